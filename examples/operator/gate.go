package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

// errNotRolledOut ends the gate's objection to some Deployments.
var errNotRolledOut = errors.New("have not rolled out")

// gate passes once every copy holds the present data, and every consumer has rolled out on the copies.
// It reads the cache, which can be late but never early.
//
// It knows only the Deployments. An operator whose control planes have nodes would also call
// probe.Cluster.Gate here.
func (r *reconciler) gate(namespace string) secretsmanager.Gate {
	return func(ctx context.Context, present *secretsmanager.Result, _ []string) error {
		checksums, err := r.published(ctx, namespace, present)
		if err != nil {
			return err
		}
		var consumers appsv1.DeploymentList
		if err := r.client.List(ctx, &consumers, client.InNamespace(namespace)); err != nil {
			return err
		}
		var behind []string
		for i := range consumers.Items {
			if deployment := &consumers.Items[i]; !runsOn(deployment, checksums) {
				behind = append(behind, deployment.Name)
			}
		}
		if behind != nil {
			slices.Sort(behind)
			return fmt.Errorf("the Deployments %q %w", behind, errNotRolledOut)
		}
		return nil
	}
}

// published returns the checksum of each copy, or an error if one is behind the result.
func (r *reconciler) published(ctx context.Context, namespace string, present *secretsmanager.Result) (map[string]string, error) {
	copies, err := copiesOf(present, nil)
	if err != nil {
		return nil, err
	}
	checksums := map[string]string{}
	for _, c := range copies {
		var secret corev1.Secret
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: c.Name}, &secret); err != nil {
			return nil, err
		}
		for key, value := range present.Data(c.From) {
			if copied, has := secret.Data[key]; has && !bytes.Equal(copied, value) {
				return nil, fmt.Errorf("the copy %q is not up to date", c.Name)
			}
		}
		checksums[c.Name] = secret.Annotations[checksumAnnotation]
	}
	return checksums, nil
}

func runsOn(deployment *appsv1.Deployment, checksums map[string]string) bool {
	template := deployment.Spec.Template
	mounts := publish.UsedBy(template.Spec)
	for name, checksum := range checksums {
		if mounts(name) && template.Annotations[checksumPrefix+name] != checksum {
			return false
		}
	}
	return complete(deployment)
}
