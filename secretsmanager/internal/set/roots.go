package set

import (
	"cmp"
	"context"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Noted returns the version at which the record of roots knows a root or a credential.
func (v *Survey) Noted(name string) (record.Version, bool) {
	if version, ok := v.facts.Inputs[name]; ok {
		return version, true
	}
	version, ok := v.facts.Credentials[name]
	return version, ok
}

// IsRoot reports whether the entry's own record, or the record of roots, says that it is a root.
func (v *Survey) IsRoot(e *Entry) bool {
	if e.Record != nil && e.Record.Root {
		return true
	}
	_, noted := v.facts.Inputs[e.Name]
	return noted
}

// Established reports whether the record of roots has the set's ID and is behind no other record.
// Until it does, it must be written before anything else.
func (v *Survey) Established() bool { return v.hasID() && v.earlierLife == nil }

// RootsWriter returns the revision and the labels with which the record of roots was last written.
// Every revision must note its roots there, but a lower one leaves these as they are.
func (v *Survey) RootsWriter() *record.Writer { return record.WriterOf(v.Identity, v.roots, nil) }

// NextNotes returns the content for the next write of the record of roots, for the caller to amend.
func (v *Survey) NextNotes() *record.Notes {
	notes := v.roots.Notes()
	notes.Version = record.Version{Lineage: cmp.Or(v.ID, v.WantID, record.NewVersion().Lineage), Counter: v.Progress + 1}
	// A caller who has an ID for an empty store knows of an earlier life.
	notes.Incomplete = v.Incomplete() || (v.ID == "" && v.WantID != "")
	return notes
}

// TryNotes writes the record of roots, and reports whether it was stored. The survey is outdated afterwards.
func (v *Survey) TryNotes(ctx context.Context, w *record.Writer, notes *record.Notes) (stored bool) {
	if last := v.RootsWriter(); last.Revision > w.Revision {
		w = last
	}
	v.Each([]*Entry{v.Roots}, func(e *Entry) {
		if e.Record != nil && e.Record.Root {
			v.SetAside(ctx, e) // Some tool has put a key under this name.
		}
		if e.Err == nil {
			stored = v.Put(ctx, e, w.BuildRoots(e.Record, notes))
		}
	})
	return stored
}

// WriteNotes is TryNotes for operations that start over after a lost race.
func (v *Survey) WriteNotes(ctx context.Context, w *record.Writer, notes *record.Notes) error {
	if err := v.Unusable(v.Roots); err != nil {
		return err
	}
	if stored := v.TryNotes(ctx, w, notes); !stored && v.Roots.Err == nil {
		return fmt.Errorf("%q: %w", v.Roots.Name, outcome.ErrConflict)
	}
	return v.Roots.Err
}
