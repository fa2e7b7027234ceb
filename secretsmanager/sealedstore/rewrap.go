package sealedstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager"
)

// rewrapAttempts bounds how often one record may lose to other writers before Rewrap reports it.
const rewrapAttempts = 10

// Rewrap seals again each record of a set that is not under the KMS's current key, under a new
// data key, and returns how many it changed. It may run beside other writers. After an error or a
// crash, call it again: finished records are skipped.
//
// Rewrap finds records by their label, in the wrapped store's List. Name in also any that may lack
// the label, or be too new for a cache. If it finds none at all, it returns ErrNotFound. Once it has
// returned no error while every writer had the new key as its current one, the set no longer needs
// the old keys; its backups still do.
func (s *Store) Rewrap(ctx context.Context, identity string, also ...string) (int, error) {
	records, problems, err := s.records(ctx, identity)
	if err != nil {
		return 0, err
	}
	names := slices.Clone(also)
	for _, record := range records {
		names = append(names, record.Name)
	}
	slices.Sort(names)
	found, changed, refused := len(problems), 0, refusals{}
	for _, name := range slices.Compact(names) {
		wrote, err := s.rewrap(ctx, name, refused)
		for n := 1; n < rewrapAttempts && errors.Is(err, secretsmanager.ErrConflict); n++ {
			wrote, err = s.rewrap(ctx, name, refused)
		}
		switch {
		case errors.Is(err, secretsmanager.ErrNotFound):
			continue
		case errors.As(err, new(*secretsmanager.DamagedError)):
			problems = append(problems, err)
		case err != nil:
			return changed, errors.Join(append(problems, fmt.Errorf("rewrap %q: %w", name, err))...)
		case wrote:
			changed++
		}
		found++
	}
	if found == 0 { // a mistyped identity must not look like leave to destroy the old key
		return 0, fmt.Errorf("rewrap the set %q: %w", identity, secretsmanager.ErrNotFound)
	}
	return changed, errors.Join(problems...)
}

// rewrap reads live, since a stale list could show a record under a key that it no longer has.
func (s *Store) rewrap(ctx context.Context, name string, refused refusals) (bool, error) {
	record, err := s.inner.Get(ctx, name)
	if err != nil {
		return false, err
	}
	secret, head, err := s.open(ctx, record, refused)
	if err != nil || head.key.id == s.keys.kms.KeyID() {
		return false, err
	}
	_, err = s.write(ctx, s.inner.Update, secret, record, head.identity)
	return err == nil, err
}
