package vpnshoot

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/planekeys/planekeys/internal/retry"
)

const (
	managedResourceName = "shoot-core-vpn-shoot"
	payloadName         = "managedresource-" + managedResourceName
)

// ManagedResource is a [Deployer] that hands the manifests to Gardener's resource manager, which
// applies and prunes them in the workload cluster.
type ManagedResource struct {
	// Client talks to the hosting cluster, and Namespace is the control plane's there.
	Client    dynamic.Interface
	Namespace string
	// Manifests may be nil for Destroy and WaitCleanup.
	Manifests *Manifests
	// Monitoring also deploys [Manifests.MonitoringObjects], which need the Prometheus operator.
	Monitoring bool
	// Adopt lets Deploy take over objects that have our names and lack [OwnerLabel], such as the
	// ManagedResource that Gardener wrote, with its payload.
	Adopt   bool
	Polling Polling
}

var _ Deployer = ManagedResource{}

func (r ManagedResource) scope() (scope, error) {
	if r.Client == nil {
		return scope{}, errors.New("the deployer has no Client")
	}
	// An empty namespace would mean all of them.
	if validation.IsDNS1123Label(r.Namespace) != nil {
		return scope{}, fmt.Errorf("the deployer's Namespace %.100q is not the name of a namespace", r.Namespace)
	}
	return scope{client: r.Client, namespace: r.Namespace, owner: "managedresource", kinds: []string{
		"ScrapeConfig", "PrometheusRule", "Secret", "ManagedResource",
	}}, nil
}

// prepare returns the payload and the ManagedResource. The payload is named after its content, so
// a change raises the resource's generation, and old conditions cannot pass for new ones.
func (r ManagedResource) prepare() (s scope, payload Object, resource *unstructured.Unstructured, err error) {
	s, err = r.scope()
	_, workloadErr := r.Manifests.workload()
	if err := errors.Join(err, workloadErr); err != nil {
		return s, nil, nil, err
	}
	data, err := r.Manifests.Payload()
	if err != nil {
		return s, nil, nil, err
	}
	payload = uniqueSecret(r.Namespace, payloadName, data)
	resource = custom("ManagedResource", r.Namespace, managedResourceName, fields{
		"secretRefs":   []any{fields{"name": payload.GetName()}},
		"keepObjects":  false,
		"injectLabels": fields{"shoot.gardener.cloud/no-cleanup": "true"},
	})
	resource.SetLabels(map[string]string{"origin": "gardener", OwnerLabel: s.owner})
	resource.SetAnnotations(map[string]string{referenceKey(payload.GetName()): payload.GetName()})
	return s, payload, resource, nil
}

// Deploy writes the payload, then the ManagedResource, then the monitoring objects.
//
// It also deletes the Secrets "vpn-shoot", "vpn-shoot-client" and "vpn-shoot-server", which early
// Gardener releases left in the namespace, but only if someone has given them [OwnerLabel]: a
// secrets manager keeps live credentials under the same names.
func (r ManagedResource) Deploy(ctx context.Context) error {
	s, payload, resource, err := r.prepare()
	if err != nil {
		return err
	}
	var monitoring []Object
	if r.Monitoring {
		monitoring = r.Manifests.MonitoringObjects(r.Namespace)
	}
	wanted := append([]Object{payload, resource}, monitoring...)
	ours, err := s.claim(ctx, wanted, r.Adopt)
	if err != nil {
		return err
	}
	if err := s.apply(ctx, []Object{payload}); err != nil {
		return err
	}
	if err := retry.OnConflict(func() error { return r.replaceSpec(ctx, s, resource) }); err != nil {
		return s.writeError(resource, err)
	}
	if err := s.apply(ctx, monitoring); err != nil {
		return err
	}
	if err := s.prune(ctx, ours, func(o Object) bool { return strings.HasPrefix(o.GetName(), payloadName) || holds(wanted, o) }); err != nil {
		return err
	}
	return unlessFinding(s.finish(ctx, resource, managedResourceFaults))
}

// replaceSpec writes the ManagedResource. An apply would leave the spec fields of others, and a
// stray class would send the objects to the wrong cluster.
func (r ManagedResource) replaceSpec(ctx context.Context, s scope, wanted *unstructured.Unstructured) error {
	client := s.resource(wanted.GetKind())
	live, err := client.Get(ctx, wanted.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(ctx, wanted, metav1.CreateOptions{FieldManager: fieldManager})
		return err
	}
	if err != nil {
		return err
	}
	if live.GetDeletionTimestamp() != nil {
		return errTerminating
	}
	if !s.owns(live) {
		if !r.Adopt {
			return errNotOwned(live)
		}
		if err := adoptPayloads(ctx, s, live); err != nil {
			return err
		}
	}
	next := live.DeepCopy()
	next.Object["spec"] = wanted.Object["spec"]
	next.SetAnnotations(withReferences(live.GetAnnotations(), wanted.GetAnnotations()))
	for key, value := range wanted.GetLabels() {
		addLabel(next, key, value)
	}
	if !equality.Semantic.DeepEqual(live, next) {
		_, err = client.Update(ctx, next, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	return err
}

// adoptPayloads marks the payloads of an adopted ManagedResource, so that their keys do not stay behind.
func adoptPayloads(ctx context.Context, s scope, resource *unstructured.Unstructured) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q,%q:"true"}}}`, OwnerLabel, s.owner, collectableLabel)
	refs, _, _ := unstructured.NestedSlice(resource.Object, "spec", "secretRefs")
	for _, entry := range refs {
		ref, _ := entry.(fields)
		if name, _ := ref["name"].(string); strings.HasPrefix(name, payloadName) {
			_, err := s.resource("Secret").Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("adopt Secret %s: %w", name, err)
			}
		}
	}
	return nil
}

// Wait returns once the resource manager reports these manifests applied, healthy and rolled out.
func (r ManagedResource) Wait(ctx context.Context) error {
	s, _, resource, err := r.prepare()
	if err != nil {
		return err
	}
	return r.Polling.until(ctx, "the VPN is rolled out", func(ctx context.Context) error { return s.finish(ctx, resource, managedResourceFaults) })
}

// Destroy deletes the monitoring objects, the payloads and the ManagedResource. The resource manager
// then clears the workload cluster.
func (r ManagedResource) Destroy(ctx context.Context) error {
	s, err := r.scope()
	if err != nil {
		return err
	}
	return s.destroy(ctx)
}

// WaitCleanup returns once those are gone.
func (r ManagedResource) WaitCleanup(ctx context.Context) error {
	s, err := r.scope()
	if err != nil {
		return err
	}
	return r.Polling.until(ctx, "the VPN is removed", s.gone)
}
