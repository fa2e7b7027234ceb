package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/planekeys/planekeys/secretsmanager"
)

// InUse reports whether something still needs the object of a name. See [UsedBy].
type InUse func(object string) bool

// Prune deletes the publisher's copies that Publish found in the target and did not want, and returns
// their names. It is refused ([secretsmanager.ErrRefused]) unless every copy was published.
//
// A copy stays while inUse says so. If inUse is nil, all immutable copies stay, since a pod that
// mounts an earlier one could not start again without it. A copy that was written since Publish
// stays too. From one that holds someone else's data keys, only what is ours is removed.
func (p *Publication) Prune(ctx context.Context, inUse InUse) ([]string, error) {
	if p == nil || p.prune == nil {
		return nil, fmt.Errorf("publish: %w: nothing is pruned after an incomplete publication", secretsmanager.ErrRefused)
	}
	return p.prune(ctx, inUse)
}

// Withdraw is [Publication.Prune] for all of the publisher's copies.
func (p *Publisher) Withdraw(ctx context.Context, inUse InUse) ([]string, error) {
	ours, err := p.list(ctx)
	if err != nil {
		return nil, err
	}
	return p.remove(ctx, ours, inUse)
}

func without(ours []*stored, entries []Entry) []*stored {
	wanted := make(sets.Set[string], len(entries))
	for _, entry := range entries {
		wanted.Insert(entry.Object)
	}
	return slices.DeleteFunc(ours, func(s *stored) bool { return wanted.Has(s.secret.Name) })
}

func (p *Publisher) remove(ctx context.Context, stale []*stored, inUse InUse) (removed []string, _ error) {
	var errs []error
	for _, s := range stale {
		name := s.secret.Name
		ours := s.Format == recordFormat && s.usableBy(p.identity) == nil
		if !ours || s.secret.DeletionTimestamp != nil || inUse == nil && s.Serial > 0 || inUse != nil && inUse(name) {
			continue
		}
		var err error
		if len(s.foreignKeys()) == 0 {
			err = p.target.Delete(ctx, s.secret)
		} else {
			rest := s.stripped()
			for _, key := range requiredKeys(rest.Type) {
				if _, ok := rest.Data[key]; !ok {
					rest.Data[key] = []byte{}
				}
			}
			_, err = p.target.Update(ctx, rest)
		}
		switch {
		case err == nil:
			removed = append(removed, name)
		case !errors.Is(err, secretsmanager.ErrConflict) && !errors.Is(err, secretsmanager.ErrNotFound):
			errs = append(errs, fmt.Errorf("prune %q: %w", name, err))
		}
	}
	slices.Sort(removed)
	return removed, errors.Join(errs...)
}

// UsedBy knows the Secrets and ConfigMaps that some pods name: in Secret, ConfigMap, projected and
// CSI volumes, in their environment, and for pulling images. Pass the namespace's pods and the
// templates of whatever makes more, such as ReplicaSets. With no pods, nothing is in use.
func UsedBy(pods ...corev1.PodSpec) InUse {
	names := sets.New[string]()
	for _, pod := range pods {
		for _, ref := range pod.ImagePullSecrets {
			names.Insert(ref.Name)
		}
		for _, volume := range pod.Volumes {
			addVolume(names, volume)
		}
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			addEnvironment(names, container.Env, container.EnvFrom)
		}
		for _, container := range pod.EphemeralContainers {
			addEnvironment(names, container.Env, container.EnvFrom)
		}
	}
	return names.Has
}

func addVolume(names sets.Set[string], volume corev1.Volume) {
	switch {
	case volume.Secret != nil:
		names.Insert(volume.Secret.SecretName)
	case volume.ConfigMap != nil:
		names.Insert(volume.ConfigMap.Name)
	case volume.CSI != nil && volume.CSI.NodePublishSecretRef != nil:
		names.Insert(volume.CSI.NodePublishSecretRef.Name)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				names.Insert(source.Secret.Name)
			}
			if source.ConfigMap != nil {
				names.Insert(source.ConfigMap.Name)
			}
		}
	}
}

func addEnvironment(names sets.Set[string], variables []corev1.EnvVar, sources []corev1.EnvFromSource) {
	for _, variable := range variables {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			names.Insert(from.SecretKeyRef.Name)
		case from.ConfigMapKeyRef != nil:
			names.Insert(from.ConfigMapKeyRef.Name)
		}
	}
	for _, source := range sources {
		switch {
		case source.SecretRef != nil:
			names.Insert(source.SecretRef.Name)
		case source.ConfigMapRef != nil:
			names.Insert(source.ConfigMapRef.Name)
		}
	}
}
