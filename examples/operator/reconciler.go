package main

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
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
	"github.com/planekeys/planekeys/secretsmanager/driver"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
	"github.com/planekeys/planekeys/secretsmanager/publish"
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
	driver    *driver.Driver
	publisher *publish.Publisher
}

// Reconcile makes no request while nothing changes and nothing is due.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cp := &ControlPlane{}
	if err := r.client.Get(ctx, req.NamespacedName, cp); apierrors.IsNotFound(err) {
		r.expiry.forget(req.Namespace)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	s, err := r.open(ctx, cp)
	if err != nil {
		return ctrl.Result{}, err
	}
	if cp.DeletionTimestamp != nil {
		return ctrl.Result{}, r.destroy(ctx, cp, s)
	}

	before := cp.deepCopy().Status
	next, err := r.pass(ctx, cp, s)
	setCondition(cp, ready, err)
	if !equality.Semantic.DeepEqual(before, cp.Status) {
		if statusErr := r.client.Status().Update(ctx, cp); statusErr != nil {
			return ctrl.Result{}, statusErr
		}
	}
	if err != nil && !errors.Is(err, errRollingOut) { // a rollout's progress starts the next pass
		return ctrl.Result{}, err
	}
	return next, nil
}

func (r *reconciler) pass(ctx context.Context, cp *ControlPlane, s set) (ctrl.Result, error) {
	specs, err := controlplane.Specs(controlplane.Config{Endpoint: cp.Spec.Endpoint, Namespace: cp.Namespace, Tunnel: cp.Spec.Tunnel})
	if err != nil {
		return ctrl.Result{}, err
	}
	if err := r.claim(ctx, cp, s); err != nil {
		return ctrl.Result{}, err
	}

	// Save first. An outcome may come with an error, and then has all the secrets that did not fail.
	outcome, refusal, err := r.step(ctx, cp, s, specs)
	if outcome == nil {
		return ctrl.Result{}, err
	}
	r.report(cp, &outcome.Result.Plan)
	err = errors.Join(err, r.noteSetID(ctx, cp, outcome.Result))

	// Then deploy.
	rolledOut, deployErr := r.deploy(ctx, s, outcome.Result)

	// Clear the trigger last. Until then each pass repeats the request, which is how it goes on.
	err = errors.Join(err, deployErr, r.answer(ctx, cp, outcome, refusal))
	switch {
	case err != nil:
	case !rolledOut:
		err = errRollingOut
	default:
		err = r.cleanup(ctx, cp, s.driver.Manager(), specs)
	}
	return ctrl.Result{RequeueAfter: outcome.RequeueAfter}, err
}

func (r *reconciler) open(ctx context.Context, cp *ControlPlane) (s set, err error) {
	cached := func(ctx context.Context, namespace string, selector labels.Selector) ([]corev1.Secret, error) {
		var list corev1.SecretList
		err := r.client.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}, client.UnsafeDisableDeepCopy)
		return list.Items, err
	}
	s.namespace = cp.Namespace
	s.owner = metav1.OwnerReference{APIVersion: groupVersion().String(), Kind: "ControlPlane", Name: cp.Name, UID: cp.UID}
	if s.store, err = kubestore.New(r.secrets, cp.Namespace, kubestore.WithCache(cached)); err != nil {
		return s, err
	}
	s.driver, err = driver.New(s.store,
		driver.Options{Gate: r.gate(cp.Namespace), Rewrite: rewrittenByHand(cp), Clock: r.clock},
		// With the ID, a set that was wiped or swapped is an error, and is not made anew.
		secretsmanager.WithSetID(cp.Annotations[setAnnotation]),
		secretsmanager.WithOwner(s.owner), secretsmanager.WithLogger(ctrl.LoggerFrom(ctx)),
	)
	if err != nil {
		return s, err
	}
	s.publisher, err = publish.New(objectName, s.driver.Manager(), s.store)
	return s, err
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
