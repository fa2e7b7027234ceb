package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

// claim adds the finalizer before any key is made. It refuses keys that an earlier ControlPlane has
// left behind, since that one's administrators could log in to this one.
func (r *reconciler) claim(ctx context.Context, cp *ControlPlane, s set) error {
	if controllerutil.ContainsFinalizer(cp, finalizer) {
		return nil
	}
	stored, err := s.store.List(ctx, secretsmanager.DefaultIdentity)
	if err != nil {
		return err
	}
	isOwn := func(secret *corev1.Secret) bool {
		return slices.ContainsFunc(secret.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == cp.UID })
	}
	if len(stored) > 0 && cp.Annotations[setAnnotation] == "" && !slices.ContainsFunc(stored, isOwn) {
		return fmt.Errorf("an earlier ControlPlane has left its keys here; delete the Secrets labelled %s, or add the finalizer %s to take them over",
			secretsmanager.IdentityLabel, finalizer)
	}
	controllerutil.AddFinalizer(cp, finalizer)
	return r.update(ctx, cp)
}

func (r *reconciler) noteSetID(ctx context.Context, cp *ControlPlane, result *secretsmanager.Result) error {
	if cp.Annotations[setAnnotation] != "" || result.SetID == "" {
		return nil
	}
	metav1.SetMetaDataAnnotation(&cp.ObjectMeta, setAnnotation, result.SetID)
	return r.update(ctx, cp)
}

// destroy deletes the copies and the set, roots included, and then lets the ControlPlane go.
func (r *reconciler) destroy(ctx context.Context, cp *ControlPlane, s set) error {
	if !controllerutil.ContainsFinalizer(cp, finalizer) {
		return nil
	}
	// A cached object may be gone already, and must not cost its successor its keys. This write fails if so.
	if err := r.client.Status().Update(ctx, cp); err != nil {
		return err
	}
	// Garbage collection takes the copies whose root is gone already.
	if _, err := s.publisher.Withdraw(ctx, publish.UsedBy()); err != nil && !errors.Is(err, secretsmanager.ErrRefused) {
		return err
	}
	// ErrWrongSet means that the store holds nothing of this ControlPlane's.
	if _, err := s.driver.Manager().Destroy(ctx); err != nil && !errors.Is(err, secretsmanager.ErrWrongSet) {
		return err
	}
	controllerutil.RemoveFinalizer(cp, finalizer)
	return r.update(ctx, cp)
}

// update writes the metadata, and keeps the status that the pass has gathered so far.
func (r *reconciler) update(ctx context.Context, cp *ControlPlane) error {
	status := cp.deepCopy().Status
	err := r.client.Update(ctx, cp)
	cp.Status = status
	return err
}
