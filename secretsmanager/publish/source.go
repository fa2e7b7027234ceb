package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// Source reads a manager's secrets live. A [secretsmanager.Manager] is one, and so is its Store.
type Source interface {
	Get(ctx context.Context, name string) (*corev1.Secret, error)
}

// get reads a secret of the source. Whether a root is sound is for a manager to say, so a root that
// comes straight from a store is read again through one.
func (p *Publisher) get(ctx context.Context, name string) (*corev1.Secret, error) {
	if p.source == nil {
		return nil, fmt.Errorf("the publisher has no source for %q: %w", name, secretsmanager.ErrNotFound)
	}
	secret, err := p.source.Get(ctx, name)
	status := secretsmanager.Inspect(secret, time.Time{})
	if store, isStore := p.source.(secretsmanager.Store); isStore && err == nil && status.Root {
		secret, err = getThroughManager(ctx, store, secret)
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

func getThroughManager(ctx context.Context, store secretsmanager.Store, root *corev1.Secret) (*corev1.Secret, error) {
	identity := cmp.Or(root.Labels[secretsmanager.IdentityLabel], secretsmanager.DefaultIdentity)
	manager, err := secretsmanager.New(store, secretsmanager.WithIdentity(identity))
	if err != nil {
		return nil, err
	}
	return manager.Get(ctx, root.Name)
}

// unusableSource is a manager's error about a root. It also matches ErrNotFound, as the error for a
// root that has failed in a Result does.
type unusableSource struct{ error }

func (e unusableSource) Unwrap() []error { return []error{e.error, secretsmanager.ErrNotFound} }
