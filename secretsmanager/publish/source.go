package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// Source reads a manager's secrets live. A [secretsmanager.Manager] is one, and so is its Store.
type Source interface {
	Get(ctx context.Context, name string) (*corev1.Secret, error)
}

// visit is one call of a publisher, with what it has read of the source since it listed the target.
type visit struct {
	*Publisher
	together map[string]*corev1.Secret // read at the start
	single   sync.Map                  // from a name to the function that reads it once
}

// readTogether reads some secrets of the source together, since a manager lists its set for each root that it
// is asked about singly. Those that fail are read again when they are needed, for their own error.
func (v *visit) readTogether(ctx context.Context, names []string) {
	if len(names) < 2 {
		return
	}
	manager, _ := v.source.(*secretsmanager.Manager)
	if store, isStore := v.source.(secretsmanager.Store); isStore {
		if first, err := store.Get(ctx, names[0]); err == nil {
			manager, _ = managerOf(store, first)
		}
	}
	if manager != nil {
		v.together, _ = manager.GetAll(ctx, names...)
	}
}

// get is getLive, once for each name.
func (v *visit) get(ctx context.Context, name string) (*corev1.Secret, error) {
	if secret := v.together[name]; secret != nil {
		return secret, nil
	}
	read, _ := v.single.LoadOrStore(name, sync.OnceValues(func() (*corev1.Secret, error) { return v.getLive(ctx, name) }))
	return read.(func() (*corev1.Secret, error))()
}

// getLive reads a secret of the source. Whether a root is sound is for a manager to say, so a root that
// comes straight from a store is read again through one.
func (p *Publisher) getLive(ctx context.Context, name string) (*corev1.Secret, error) {
	if p.source == nil {
		return nil, fmt.Errorf("the publisher has no source for %q: %w", name, secretsmanager.ErrNotFound)
	}
	secret, err := p.source.Get(ctx, name)
	status := secretsmanager.Inspect(secret, time.Time{})
	if store, isStore := p.source.(secretsmanager.Store); isStore && err == nil && status.Root {
		var manager *secretsmanager.Manager
		if manager, err = managerOf(store, secret); err == nil {
			secret, err = manager.Get(ctx, name)
		}
	} else if err == nil {
		err = status.Err
	}
	if errors.As(err, new(*secretsmanager.RootError)) && !errors.Is(err, secretsmanager.ErrNotFound) {
		err = unusableSource{err}
	}
	if err != nil {
		return nil, fmt.Errorf("read its source: %w", err)
	}
	return secret, nil
}

// managerOf returns a manager for the set that a stored secret belongs to.
func managerOf(store secretsmanager.Store, secret *corev1.Secret) (*secretsmanager.Manager, error) {
	identity := cmp.Or(secret.Labels[secretsmanager.IdentityLabel], secretsmanager.DefaultIdentity)
	return secretsmanager.New(store, secretsmanager.WithIdentity(identity))
}

// rootsOf returns the sources of those copies that may be roots'.
func rootsOf(copies []*stored) (names []string) {
	for _, s := range copies {
		if s.From != "" && s.mayBeOfRoot() {
			names = append(names, s.From)
		}
	}
	return names
}

// unusableSource is a manager's error about a root. It also matches ErrNotFound, as the error for a
// root that has failed in a Result does.
type unusableSource struct{ error }

func (e unusableSource) Unwrap() []error { return []error{e.error, secretsmanager.ErrNotFound} }
