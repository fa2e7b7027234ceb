package set

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/parallel"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// maxCalls is how many store calls one operation has in flight.
const maxCalls = 16

// Each runs a store call for every entry, several at a time, as one step in the order of reads.
func (s *Set) Each(entries []*Entry, call func(e *Entry)) {
	s.clock++
	var group parallel.Group
	group.SetLimit(maxCalls)
	for _, e := range entries {
		group.Go(func() error {
			changes := e.Changes
			call(e)
			if e.ReadAt == 0 || e.Changes != changes {
				e.knownSince = s.clock
			}
			e.ReadAt = s.clock
			return nil
		})
	}
	_ = group.Wait() // Errors stay with their entries.
	s.addNamed(entries)
}

// Read reads entries live.
func (s *Set) Read(ctx context.Context, entries ...*Entry) {
	s.Each(entries, func(e *Entry) { s.get(ctx, e) })
}

func (s *Set) get(ctx context.Context, e *Entry) {
	answer, err := s.Store.Get(ctx, e.Name)
	if err != nil {
		e.Fail(fmt.Errorf("read %q: %w", e.Name, err))
		return
	}
	s.take(e, answer)
}

// ReadAll reads live all that is known or named, and returns the survey that holds then. Roots go
// last, since a secret must not be seen ahead of what it is made from.
func (s *Set) ReadAll(ctx context.Context) (*Survey, error) {
	for {
		if err := Errors(s.withRoots()); err != nil {
			return nil, err
		}
		if unread := s.unread(); len(unread) > 0 {
			s.Read(ctx, unread...)
			continue
		}
		v := s.Confirm(ctx, nil)
		if len(s.unread()) == 0 && Errors(s.withRoots()) == nil {
			return v, nil
		}
	}
}

// unread returns the entries that only the list has shown. It returns roots once no others are left.
func (s *Set) unread() []*Entry {
	var roots, others []*Entry
	for _, e := range s.withRoots() {
		switch {
		case e.ReadAt != 0:
		case e.Record != nil && e.Record.Root:
			roots = append(roots, e)
		default:
			others = append(others, e)
		}
	}
	if len(others) > 0 {
		return others
	}
	return roots
}

// Put writes a record over what an entry holds, and reports whether it was stored. If another writer
// came first, the entry gets that writer's record. Call it from Each.
func (s *Set) Put(ctx context.Context, e *Entry, next *record.Record) bool {
	write := s.Store.Update
	if e.Record == nil {
		write = s.Store.Create
	}
	stored, err := write(ctx, next.Secret)
	e.Changes++
	switch {
	case err == nil && !hasData(stored, next.Secret):
		e.Fail(fmt.Errorf("the store changed the data of %q as it was written; exempt this set's Secrets from whatever does that, such as an admission webhook", e.Name))
		return false
	case err == nil:
		e.Record, e.Unreadable = next.As(stored), nil
	case errors.Is(err, outcome.ErrConflict) || errors.Is(err, outcome.ErrNotFound):
		s.get(ctx, e)
	default:
		e.Fail(fmt.Errorf("write %q: %w", e.Name, err))
	}
	return err == nil
}

func hasData(stored, written *corev1.Secret) bool {
	for key, value := range written.Data {
		if !bytes.Equal(stored.Data[key], value) {
			return false
		}
	}
	return true
}

// PutOrFail is Put for operations that start over after a lost race. It leaves any error in the entry.
func (s *Set) PutOrFail(ctx context.Context, e *Entry, next *record.Record) {
	if !s.Put(ctx, e, next) && e.Err == nil {
		e.Fail(fmt.Errorf("%q: %w", e.Name, outcome.ErrConflict))
	}
}

// Delete removes an entry's record, if it is still the one that was read. It leaves any error in the
// entry. Call it from Each.
func (s *Set) Delete(ctx context.Context, e *Entry) {
	if e.Record == nil {
		return
	}
	if err := s.Store.Delete(ctx, e.Record.Secret); err != nil && !errors.Is(err, outcome.ErrNotFound) {
		e.Fail(fmt.Errorf("delete %q: %w", e.Name, err))
		return
	}
	e.Record, e.Unreadable = nil, nil
	e.Changes++
}
