package vpnshoot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/csaupgrade"
)

// OwnerLabel marks the objects that a [Deployer] may change and delete. Its value is "direct" or
// "managedresource", so that the two ways leave each other's objects alone.
const OwnerLabel = "planekeys.dev/vpnshoot"

const fieldManager = "planekeys-vpnshoot"

// ErrNotOwned is wrapped by the error for an object that stands in the way of a Deploy and lacks
// [OwnerLabel]. Deploy looks for such objects before it writes anything.
var ErrNotOwned = errors.New("exists and belongs to someone else")

// scope is the objects of ours in one namespace, and the cluster-scoped ones.
type scope struct {
	client    dynamic.Interface
	namespace string
	owner     string   // the value of OwnerLabel
	kinds     []string // in the order in which to delete them
}

func (s scope) resource(kindName string) dynamic.ResourceInterface {
	k := kindNamed(kindName)
	resource := s.client.Resource(schema.FromAPIVersionAndKind(k.apiVersion, kindName).GroupVersion().WithResource(k.resource))
	if k.clusterScoped {
		return resource
	}
	return resource.Namespace(s.namespace)
}

func (s scope) owns(object Object) bool { return object.GetLabels()[OwnerLabel] == s.owner }

func errNotOwned(object Object) error {
	return fmt.Errorf("%s %w; set Adopt to take it over", describe(object), ErrNotOwned)
}

func addLabel(object Object, key, value string) {
	meta := metav1.ObjectMeta{Labels: object.GetLabels()}
	metav1.SetMetaDataLabel(&meta, key, value)
	object.SetLabels(meta.Labels)
}

// get returns a finding for an object that does not exist.
func (s scope) get(ctx context.Context, kind, name string) (*unstructured.Unstructured, error) {
	object, err := s.resource(kind).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, findingf("%s %s does not exist", kind, name)
	}
	if err != nil {
		return nil, fmt.Errorf("get %s %s: %w", kind, name, err)
	}
	return object, nil
}

// list returns our objects of some kinds. A kind that the cluster does not serve has none.
func (s scope) list(ctx context.Context, kinds ...string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, kind := range kinds {
		list, err := s.resource(kind).List(ctx, metav1.ListOptions{LabelSelector: OwnerLabel + "=" + s.owner})
		// Every cluster serves Secrets, so for them this means that the client has a wrong address.
		if apierrors.IsNotFound(err) && kind != "Secret" {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("list %s objects: %w", kind, err)
		}
		for i := range list.Items {
			objects = append(objects, &list.Items[i])
		}
	}
	return objects, nil
}

// claim returns our objects, once it has made sure that those in wanted are free to be written.
func (s scope) claim(ctx context.Context, wanted []Object, adopt bool) ([]*unstructured.Unstructured, error) {
	ours, err := s.list(ctx, s.kinds...)
	if err != nil {
		return nil, err
	}
	for _, object := range wanted {
		if holds(ours, object) {
			continue
		}
		live, err := s.get(ctx, kindOf(object), object.GetName())
		switch {
		case unlessFinding(err) != nil:
			return nil, err
		case live == nil || s.owns(live):
		case !adopt:
			return nil, errNotOwned(live)
		default:
			if err := s.takeFields(ctx, live); err != nil {
				return nil, fmt.Errorf("adopt %s: %w", describe(live), err)
			}
		}
	}
	return ours, nil
}

func holds[T Object](objects []T, object Object) bool {
	return slices.ContainsFunc(objects, func(o T) bool { return o.GetName() == object.GetName() && kindOf(o) == kindOf(object) })
}

// takeFields makes every field of an object ours, so that the next apply drops those that it does
// not set, such as the volumes of another contract.
func (s scope) takeFields(ctx context.Context, live *unstructured.Unstructured) error {
	entries, managers := live.GetManagedFields(), sets.New[string]()
	for i, entry := range entries {
		if entry.Manager != fieldManager && entry.Subresource == "" {
			entries[i].Operation = metav1.ManagedFieldsOperationUpdate // csaupgrade takes no others
			managers.Insert(entry.Manager)
		}
	}
	live.SetManagedFields(entries)
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, managers, fieldManager)
	if err != nil || patch == nil {
		return err
	}
	_, err = s.resource(live.GetKind()).Patch(ctx, live.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}

// apply writes objects in order, marked as ours.
func (s scope) apply(ctx context.Context, objects []Object) error {
	for _, object := range objects {
		manifest, err := toManifest(object)
		if err != nil {
			return err
		}
		addLabel(manifest, OwnerLabel, s.owner)
		resource, options := s.resource(manifest.GetKind()), metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
		live, err := resource.Apply(ctx, manifest.GetName(), manifest, options)
		if apierrors.IsInvalid(err) && manifest.GetAnnotations()[recreateAnnotation] == "true" {
			if err = s.remove(ctx, manifest); err == nil {
				live, err = resource.Apply(ctx, manifest.GetName(), manifest, options)
			}
		}
		if err == nil && live.GetDeletionTimestamp() != nil {
			err = errTerminating
		}
		if err != nil {
			return s.writeError(object, err)
		}
	}
	return nil
}

var errTerminating = errors.New("it is being deleted; deploy again once it is gone")

func (s scope) writeError(object Object, err error) error {
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("the cluster lacks the namespace %s or the API %s: %w", s.namespace, kindNamed(kindOf(object)).apiVersion, err)
	}
	return fmt.Errorf("write %s: %w", describe(object), err)
}

// remove deletes an object, but not another that has taken its name since it was read.
func (s scope) remove(ctx context.Context, object *unstructured.Unstructured) error {
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if uid := object.GetUID(); uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	if err := s.resource(object.GetKind()).Delete(ctx, object.GetName(), options); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s: %w", describe(object), err)
	}
	return nil
}

// prune deletes the objects that are not to be kept, and goes on past a failure.
func (s scope) prune(ctx context.Context, objects []*unstructured.Unstructured, keep func(Object) bool) error {
	var errs []error
	for _, object := range objects {
		if object.GetDeletionTimestamp() == nil && !keep(object) {
			errs = append(errs, s.remove(ctx, object))
		}
	}
	return errors.Join(errs...)
}

// finish returns a finding while the object that uses our Secrets is unhealthy. Once it is
// healthy, finish deletes the Secrets for which it has no reference annotation.
func (s scope) finish(ctx context.Context, user Object, faults func(*unstructured.Unstructured) []string) error {
	live, err := s.get(ctx, kindOf(user), user.GetName())
	if err != nil {
		return err
	}
	if err := health(live, user, faults(live)); err != nil {
		return err
	}
	secrets, err := s.list(ctx, "Secret")
	if err != nil {
		return err
	}
	references := live.GetAnnotations()
	return s.prune(ctx, secrets, func(secret Object) bool { return references[referenceKey(secret.GetName())] == secret.GetName() })
}

func (s scope) destroy(ctx context.Context) error {
	ours, err := s.list(ctx, s.kinds...)
	if err != nil {
		return err
	}
	return s.prune(ctx, ours, func(Object) bool { return false })
}

// gone returns a finding that names each object of ours, and what holds up its deletion.
func (s scope) gone(ctx context.Context) error {
	ours, err := s.list(ctx, s.kinds...)
	if err != nil || len(ours) == 0 {
		return err
	}
	left := make([]string, len(ours))
	for i, object := range ours {
		left[i] = describe(object) + " still exists" + deletionObstacle(object)
	}
	return finding(strings.Join(left, "; "))
}
