package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

// The conditions of a ControlPlane.
const (
	ready    = "Ready"   // all that the spec asks for is stored, rolled out and cleaned up
	rotation = "Rotated" // the last request was carried out and rolled out
)

var errRollingOut = errors.New("waiting for Deployments to roll out")

type reconciler struct {
	client  client.Client              // reads from the cache
	secrets corev1client.SecretsGetter // goes to the API server
	events  events.EventRecorder
	expiry  expiry
	clock   clock.PassiveClock
}

// set is the secrets of one control plane. It is cheap, so each pass makes its own.
type set struct {
	namespace string
	owner     metav1.OwnerReference
	store     secretsmanager.Store
	manager   *secretsmanager.Manager
}

// Reconcile makes no request while nothing changes and nothing is due.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cp := &ControlPlane{}
	err := r.client.Get(ctx, req.NamespacedName, cp)
	if apierrors.IsNotFound(err) || cp.DeletionTimestamp != nil {
		// Garbage collection deletes all but the roots, which have no owner.
		r.expiry.forget(req.Namespace)
		return ctrl.Result{}, nil
	}
	if err != nil {
		return ctrl.Result{}, err
	}

	next, err := r.pass(ctx, cp)
	if setCondition(cp, ready, err) {
		if statusErr := r.client.Status().Update(ctx, cp); statusErr != nil {
			return ctrl.Result{}, statusErr
		}
	}
	if err != nil && !errors.Is(err, errRollingOut) { // a rollout's progress starts the next pass
		return ctrl.Result{}, err
	}
	return next, nil
}

func (r *reconciler) pass(ctx context.Context, cp *ControlPlane) (ctrl.Result, error) {
	specs, err := controlplane.Specs(controlplane.Config{Endpoint: cp.Spec.Endpoint, Namespace: cp.Namespace, Tunnel: cp.Spec.Tunnel})
	if err != nil {
		return ctrl.Result{}, err
	}
	s, err := r.open(ctx, cp)
	if err != nil {
		return ctrl.Result{}, err
	}

	// Save first. A result may come with an error, and then has all the secrets that did not fail.
	result, refusal, err := generate(ctx, cp, s.manager, specs)
	if result == nil {
		return ctrl.Result{}, err
	}
	r.report(cp, &result.Plan)

	// Then deploy.
	rolledOut, deployErr := r.deploy(ctx, s, result)
	err = errors.Join(err, deployErr)

	// Clear the trigger last. Until then each pass repeats the request, which changes nothing.
	if _, asked := cp.Annotations[rotateAnnotation]; asked && (refusal != nil || err == nil && rolledOut) {
		err = errors.Join(err, r.clearTrigger(ctx, cp, refusal))
	}
	switch {
	case err != nil:
	case !rolledOut:
		err = errRollingOut
	default:
		err = r.cleanup(ctx, cp, s.manager, specs)
	}
	return ctrl.Result{RequeueAfter: result.RequeueAfter}, err
}

func (r *reconciler) open(ctx context.Context, cp *ControlPlane) (set, error) {
	cached := func(ctx context.Context, namespace string, selector labels.Selector) ([]corev1.Secret, error) {
		var list corev1.SecretList
		err := r.client.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}, client.UnsafeDisableDeepCopy)
		return list.Items, err
	}
	store, err := kubestore.New(r.secrets, cp.Namespace, kubestore.WithCache(cached))
	if err != nil {
		return set{}, err
	}
	owner := metav1.OwnerReference{APIVersion: groupVersion().String(), Kind: "ControlPlane", Name: cp.Name, UID: cp.UID}
	manager, err := secretsmanager.New(store, secretsmanager.WithOwner(owner), secretsmanager.WithClock(r.clock), secretsmanager.WithLogger(ctrl.LoggerFrom(ctx)))
	return set{cp.Namespace, owner, store, manager}, err
}

// clearTrigger records the outcome of a request and then removes it. Both writes fail if the object
// was changed since it was read, so a newer request is never lost.
func (r *reconciler) clearTrigger(ctx context.Context, cp *ControlPlane, refusal error) error {
	if refusal != nil {
		r.events.Eventf(cp, nil, corev1.EventTypeWarning, "RotationRefused", "rotate", "%s", brief(refusal))
	}
	setCondition(cp, rotation, refusal)
	if err := r.client.Status().Update(ctx, cp); err != nil {
		return err
	}
	delete(cp.Annotations, rotateAnnotation)
	return r.client.Update(ctx, cp)
}

// cleanup deletes what an earlier spec wanted, such as the last tunnel's CA. It reads live, so it
// does not run while the control plane stays ready.
func (r *reconciler) cleanup(ctx context.Context, cp *ControlPlane, manager *secretsmanager.Manager, specs []secretsmanager.Spec) error {
	if c := meta.FindStatusCondition(cp.Status.Conditions, ready); c != nil && c.Status == metav1.ConditionTrue && c.ObservedGeneration == cp.Generation {
		return nil
	}
	// A cached spec may be out of date, and must not cost the newer one its roots. This write fails if so.
	if err := r.client.Status().Update(ctx, cp); err != nil {
		return err
	}
	plan, err := manager.Cleanup(ctx, specs, controlplane.ObsoleteRoots(specs)...)
	r.report(cp, plan)
	return err
}
