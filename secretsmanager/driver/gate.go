package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planekeys/planekeys/secretsmanager"
)

// callbackError is an error of Gate or Rewrite. Whatever it wraps, the rotation only waits.
type callbackError struct{ error }

func (e callbackError) Unwrap() error { return e.error }

func (d *Driver) askGate(ctx context.Context, present *secretsmanager.Result, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if err := d.options.Gate(ctx, present, slices.Clone(names)); err != nil {
		return callbackError{err}
	}
	return nil
}

// gateThenRewrite is the gate of the driver's own requests. An encryption key passes it for done only
// once every server writes with the new key, and the data has been rewritten after that.
func (d *Driver) gateThenRewrite(ctx context.Context, present *secretsmanager.Result, names []string) error {
	if err := d.askGate(ctx, present, names); err != nil {
		return err
	}
	for _, key := range encryptionKeys(present, names) {
		if secret := present.Secret(key); secret != nil && secretsmanager.Inspect(secret, time.Time{}).Phase == secretsmanager.PhaseTrust {
			continue
		}
		if err := d.rewrite(ctx, present, key); err != nil {
			return callbackError{fmt.Errorf("the data must be rewritten under %q: %w", key, err)}
		}
	}
	return nil
}

func (d *Driver) rewrite(ctx context.Context, present *secretsmanager.Result, key string) error {
	if d.options.Rewrite == nil {
		return errors.New("set Options.Rewrite")
	}
	return d.options.Rewrite(ctx, present, key)
}

// canRewrite refuses secrets whose rotation could not end.
func (s *step) canRewrite(names ...string) error {
	if keys := encryptionKeys(s.result, names); len(keys) > 0 && s.options.Rewrite == nil {
		return refused("the data under %q must be rewritten before its rotation can end; set Options.Rewrite", keys[0])
	}
	return nil
}

func encryptionKeys(result *secretsmanager.Result, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return result.Step(name).Kind != secretsmanager.KindEncryptionKey
	})
}
