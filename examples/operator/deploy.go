package main

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

const (
	// copyPrefix tells the Secrets that pods mount from the manager's records beside them.
	copyPrefix = "mount-"
	// checksumPrefix and the name of a copy make an annotation of the pods that mount it.
	checksumPrefix     = "checksum/"
	checksumAnnotation = "checksum/data"
)

// copiesOf declares the Secrets that pods mount.
func copiesOf(result *secretsmanager.Result, owner *metav1.OwnerReference) ([]publish.Copy, error) {
	copies, err := publish.All(result, publish.Copy{Owner: owner, ChecksumAnnotation: checksumAnnotation})
	if err != nil {
		return nil, err
	}
	for i := range copies {
		copies[i].Name = copyPrefix + copies[i].From
	}
	// The controller manager signs CSRs. This is the only copy with a CA's key, since it names it.
	return append(copies, publish.Copy{
		Name: copyPrefix + "csr-signer", From: controlplane.CA, Keys: []string{secretsmanager.DataCACert, secretsmanager.DataCAKey},
		Owner: owner, ChecksumAnnotation: checksumAnnotation,
	}), nil
}

// deploy publishes the copies and rolls their consumers. It reports whether all of those run with
// the present secrets.
func (r *reconciler) deploy(ctx context.Context, s set, result *secretsmanager.Result) (rolledOut bool, _ error) {
	copies, err := copiesOf(result, &s.owner)
	if err != nil {
		return false, err
	}
	publication, err := s.publisher.Publish(ctx, result, copies...)
	if publication == nil {
		return false, err
	}

	// Even if some copies failed, the consumers of the others must get their renewed certificates.
	var consumers appsv1.DeploymentList
	err = errors.Join(err, r.client.List(ctx, &consumers, client.InNamespace(s.namespace)))
	var pods []corev1.PodSpec
	rolledOut = true
	for i := range consumers.Items {
		deployment := &consumers.Items[i]
		err = errors.Join(err, r.roll(ctx, s.store, deployment, publication))
		pods, rolledOut = append(pods, deployment.Spec.Template.Spec), rolledOut && complete(deployment)
	}
	if err == nil && rolledOut { // until then, older pods may mount what no template names
		_, err = publication.Prune(ctx, publish.UsedBy(pods...))
	}
	return rolledOut, err
}

// roll puts the checksum of each copy that a Deployment mounts on its pod template.
func (r *reconciler) roll(ctx context.Context, store secretsmanager.Store, deployment *appsv1.Deployment, publication *publish.Publication) error {
	template, before, changed := &deployment.Spec.Template, deployment.DeepCopy(), false
	mounts := publish.UsedBy(template.Spec)
	for _, entry := range publication.Entries {
		key := checksumPrefix + entry.Name
		if entry.Err != nil || !mounts(entry.Object) || template.Annotations[key] == entry.Checksum {
			continue
		}
		// The entry may come from a cache that is behind the Deployment, and would roll it back.
		live, err := store.Get(ctx, entry.Object)
		if err != nil {
			return err
		}
		changed = true
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, key, live.Annotations[checksumAnnotation])
	}
	if !changed {
		return nil
	}
	return r.client.Patch(ctx, deployment, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// complete reports whether all pods of a Deployment run on its template. A pod that is terminating is
// not among Replicas, and may still serve.
func complete(d *appsv1.Deployment) bool {
	want, status := ptr.Deref(d.Spec.Replicas, 1), d.Status
	oldPodsAreGone := status.Replicas == want && ptr.Deref(status.TerminatingReplicas, 0) == 0
	return status.ObservedGeneration >= d.Generation && oldPodsAreGone && status.UpdatedReplicas == want && status.AvailableReplicas == want
}
