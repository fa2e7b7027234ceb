package set

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

const (
	// maxCalls is how many store calls one operation has in flight.
	maxCalls = 16
	// maxRereads is how often ReadAll goes back for what other writers have overtaken.
	maxRereads = 16
)

// Each runs a store call for every entry, several at a time, as one step in the order of reads.
func (s *Set) Each(entries []*Entry, call func(e *Entry)) {
	s.clock++
	var group errgroup.Group
	group.SetLimit(maxCalls)
	for _, e := range entries {
		group.Go(func() error {
			call(e)
			e.ReadAt = s.clock
			return nil
		})
	}
	_ = group.Wait() // Errors stay with their entries.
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

// ReadAll reads live all that is known or named, so that no secret is seen ahead of what it is made
// from. Roots go last, and whatever another writer has overtaken meanwhile is read again.
func (s *Set) ReadAll(ctx context.Context) error {
	for rereads := 0; ; {
		for _, e := range s.withRoots() {
			if e.Err != nil {
				return e.Err
			}
			for name := range s.Inputs(e) {
				s.Entry(name)
			}
		}
		next := s.unread()
		if len(next) == 0 {
			next = s.overtaken()
			rereads++
		}
		if len(next) == 0 || rereads > maxRereads {
			return nil
		}
		s.Read(ctx, next...)
	}
}

// unread returns the entries that only the list has shown. It returns roots once no others are left.
func (s *Set) unread() []*Entry {
	var roots, others []*Entry
	for _, e := range s.withRoots() {
		switch {
		case e.ReadAt != 0:
		case s.IsRoot(e):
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

// overtaken returns the entries that another names in a later version, and that were not read after it.
func (s *Set) overtaken() []*Entry {
	behind := map[*Entry]bool{}
	for _, witness := range s.withRoots() {
		for name, named := range s.Inputs(witness) {
			e := s.byName[name]
			older := e.Record == nil || named.After(e.Record.Version)
			if older && e.ReadAt <= witness.ReadAt {
				behind[e] = true
			}
		}
	}
	return slices.Collect(maps.Keys(behind))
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
	case err == nil:
		e.Record, e.Unreadable = next.As(stored), nil
	case errors.Is(err, outcome.ErrConflict) || errors.Is(err, outcome.ErrNotFound):
		s.get(ctx, e)
	default:
		e.Fail(fmt.Errorf("write %q: %w", e.Name, err))
	}
	return err == nil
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
