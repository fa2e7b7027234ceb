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
//
// A copy with a root's keys stays unless the source holds them or shows that it once did. The error is
// then an [UnknownRootError], and the other copies are still pruned.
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
	return p.prune(ctx, ours, inUse)
}

func without(ours []*stored, entries []Entry) []*stored {
	wanted := make(sets.Set[string], len(entries))
	for _, entry := range entries {
		wanted.Insert(entry.Object)
	}
	return slices.DeleteFunc(ours, func(s *stored) bool { return wanted.Has(s.secret.Name) })
}

func (p *Publisher) prune(ctx context.Context, stale []*stored, inUse InUse) ([]string, error) {
	unused := slices.DeleteFunc(slices.Clone(stale), func(s *stored) bool {
		if inUse == nil {
			return s.Serial > 0
		}
		return inUse(s.secret.Name)
	})
	v := &visit{Publisher: p}
	v.readTogether(ctx, rootsOf(unused))
	return p.removeEach(ctx, unused, func(s *stored) (bool, error) { return true, v.guardRemoval(ctx, s) })
}

// Abandon gives up the keys that an [UnknownRootError] protects. It deletes the publisher's copies
// that hold, or were made from, keys of that root which the source does not know, and returns their
// names. The next Publish makes them anew. Copies of the root that the source has now stay.
func (p *Publisher) Abandon(ctx context.Context, root string) ([]string, error) {
	ours, err := p.list(ctx)
	if err != nil {
		return nil, err
	}
	v := &visit{Publisher: p}
	return p.removeEach(ctx, ours, func(s *stored) (bool, error) {
		var err error
		if _, madeFromRoot := s.Inputs[root]; madeFromRoot && !s.holdsRootKey() {
			err = v.guardInput(ctx, s, root)
		} else if s.From == root {
			err = v.guardRemoval(ctx, s)
		}
		if errors.As(err, new(*UnknownRootError)) {
			return true, nil
		}
		if isGone(err) {
			return false, nil
		}
		return false, err
	})
}

// removeEach removes those of the publisher's copies for which goes returns true and no error.
func (p *Publisher) removeEach(ctx context.Context, copies []*stored, goes func(*stored) (bool, error)) (removed []string, _ error) {
	var errs []error
	for _, s := range copies {
		if s.Format != recordFormat || s.usableBy(p.identity) != nil || s.secret.DeletionTimestamp != nil {
			continue
		}
		ok, err := goes(s)
		if ok && err == nil {
			ok, err = p.remove(ctx, s)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("prune %q: %w", s.secret.Name, err))
		} else if ok {
			removed = append(removed, s.secret.Name)
		}
	}
	return removed, errors.Join(errs...)
}

// remove reports false for a copy that someone has written or deleted since it was read.
func (p *Publisher) remove(ctx context.Context, s *stored) (removed bool, err error) {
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
	if errors.Is(err, secretsmanager.ErrConflict) || errors.Is(err, secretsmanager.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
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
