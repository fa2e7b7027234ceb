package secretsmanager

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// backend presents a Store to the layers below, which do not know its error types.
type backend struct{ Store }

func locate(store Store, identity string) set.Location {
	return set.Location{Store: backend{store}, Identity: identity, Catalog: kinds.Catalog}
}

func (b backend) List(ctx context.Context, identity string) ([]set.Answer, error) {
	secrets, err := b.Store.List(ctx, identity)
	damaged, only := damagedIn(err)
	if !only {
		return nil, unavailable(ctx, err)
	}
	answers := make([]set.Answer, 0, len(secrets)+len(damaged))
	for _, secret := range secrets {
		answers = append(answers, set.Answer{Secret: secret})
	}
	for _, d := range damaged {
		answers = append(answers, d.answer())
	}
	return answers, nil
}

func (b backend) Get(ctx context.Context, name string) (set.Answer, error) {
	secret, err := b.Store.Get(ctx, name)
	if damaged, ok := errors.AsType[*DamagedError](err); ok {
		return damaged.answer(), nil
	}
	if errors.Is(err, ErrNotFound) {
		return set.Answer{}, nil
	}
	return set.Answer{Secret: secret}, unavailable(ctx, err)
}

func (b backend) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	stored, err := b.Store.Create(ctx, secret)
	return stored, unavailable(ctx, err)
}

func (b backend) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	stored, err := b.Store.Update(ctx, secret)
	return stored, unavailable(ctx, err)
}

func (b backend) Delete(ctx context.Context, secret *corev1.Secret) error {
	return unavailable(ctx, b.Store.Delete(ctx, secret))
}

// unavailable marks an error that is the store's own, and says nothing about any secret.
func unavailable(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || errors.Is(err, ErrConflict) || errors.Is(err, ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func (e *DamagedError) answer() set.Answer {
	remains := func() map[string][]byte { return e.Remains }
	return set.Answer{Secret: e.Stub, Unreadable: &outcome.UnreadableError{Name: e.Name, Err: e.Err, Reported: e, Remains: remains}}
}

// damagedIn takes apart the error of a List, and reports whether it holds nothing else.
func damagedIn(err error) (damaged []*DamagedError, only bool) {
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case nil:
		return nil, true
	case *DamagedError:
		return []*DamagedError{e}, true
	case interface{ Unwrap() []error }:
		for _, part := range e.Unwrap() {
			found, only := damagedIn(part)
			if !only {
				return nil, false
			}
			damaged = append(damaged, found...)
		}
	default:
		damaged, _ = damagedIn(errors.Unwrap(err))
	}
	return damaged, len(damaged) > 0
}
