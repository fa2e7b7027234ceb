package set

import (
	"context"
	"fmt"
	"maps"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Noted returns the version at which the record of roots knows a root.
func (s *Set) Noted(name string) (record.Version, bool) {
	version, ok := s.Inputs(s.Roots)[name]
	return version, ok
}

// IsRoot reports whether the entry's own record, or the record of roots, says that it is a root.
func (s *Set) IsRoot(e *Entry) bool {
	if e.Record != nil && e.Record.Root {
		return true
	}
	_, noted := s.Noted(e.Name)
	return noted
}

// RootsWriter returns the revision and the labels with which the record of roots was last written.
// Every revision must note its roots there, but a lower one leaves these as they are.
func (s *Set) RootsWriter() *record.Writer { return record.WriterOf(s.Identity, s.Roots.Record) }

// TryNote writes the record of roots with some roots noted and others struck out. It lowers no
// version. It reports whether the write was stored.
func (s *Set) TryNote(ctx context.Context, w *record.Writer, note map[string]record.Version, strike ...string) (stored bool) {
	roots := map[string]record.Version{}
	maps.Copy(roots, s.Inputs(s.Roots))
	for name, version := range note {
		if !roots[name].After(version) {
			roots[name] = version
		}
	}
	for _, name := range strike {
		delete(roots, name)
	}
	if last := s.RootsWriter(); last.Revision > w.Revision {
		w = last
	}
	next := w.BuildRoots(s.Roots.Record, roots)
	s.Each([]*Entry{s.Roots}, func(e *Entry) { stored = s.Put(ctx, e, next) })
	return stored
}

// Note is TryNote for operations that start over after a lost race.
func (s *Set) Note(ctx context.Context, w *record.Writer, note map[string]record.Version, strike ...string) error {
	if err := s.Unusable(s.Roots); err != nil {
		return err
	}
	if stored := s.TryNote(ctx, w, note, strike...); !stored && s.Roots.Err == nil {
		return fmt.Errorf("%q: %w", s.Roots.Name, outcome.ErrConflict)
	}
	return s.Roots.Err
}
