// Package backup copies records between two stores, for a backup, a restore or a move. It always
// writes a secret after those that it is made from, so that a crash never leaves what would read as
// a rollback.
package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// transfer is one attempt, with a picture of each store.
type transfer struct {
	from, to *set.Set
}

// Copy copies a whole set.
func Copy(ctx context.Context, dst, src set.Location) (steps []record.Step, err error) {
	err = set.Retry(func() (err error) {
		var t transfer
		if t.from, err = snapshot(ctx, src, nil); err != nil {
			return fmt.Errorf("source: %w", err)
		}
		if t.to, err = snapshot(ctx, dst, t.from.All()); err != nil {
			return fmt.Errorf("destination: %w", err)
		}
		steps, err = t.copy(ctx)
		return err
	})
	return steps, err
}

// snapshot reads a set live, together with the names of some further entries.
func snapshot(ctx context.Context, at set.Location, also []*set.Entry) (*set.Set, error) {
	s, err := set.Load(ctx, at)
	if err != nil {
		return nil, err
	}
	for _, e := range also {
		s.Entry(e.Name)
	}
	return s, s.ReadAll(ctx)
}

func (t transfer) copy(ctx context.Context) (steps []record.Step, err error) {
	roots := map[string]record.Version{}
	var targets []*set.Entry
	errs := []error{t.from.Unusable(t.from.Roots), t.to.Unusable(t.to.Roots)}
	for _, source := range t.from.Sorted() {
		if source.Absent() && !t.from.IsRoot(source) {
			continue
		}
		target := t.to.Entry(source.Name)
		if err := t.check(source, target); err != nil {
			errs = append(errs, err)
			continue
		}
		verdict := compare(source.Record, target.Record)
		steps = append(steps, record.StepOf(source.Name, verdict, source.Record))
		if source.Record.Root {
			roots[source.Name] = source.Record.Version
		}
		if verdict.Writes() {
			targets = append(targets, target)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if len(steps) == 0 {
		return nil, fmt.Errorf("source: the set %q has no secrets: %w", t.from.Identity, outcome.ErrNotFound)
	}
	if err := t.write(ctx, targets, roots); err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	return steps, nil
}

// write notes the roots that are yet to come first, so that a manager does not take a half-copied set
// for a new one. It notes the others last, so that an earlier copy stays usable throughout.
func (t transfer) write(ctx context.Context, targets []*set.Entry, roots map[string]record.Version) error {
	coming := maps.Clone(roots)
	maps.DeleteFunc(coming, func(name string, _ record.Version) bool { return !t.to.Entry(name).Absent() })
	if err := t.note(ctx, coming); err != nil {
		return err
	}
	if err := t.writeInLayers(ctx, targets); err != nil {
		return err
	}
	return t.note(ctx, roots)
}

// note brings the destination's record of roots up to the given versions, if it is behind.
func (t transfer) note(ctx context.Context, roots map[string]record.Version) error {
	for name, version := range roots {
		if noted, _ := t.to.Noted(name); noted != version && !noted.After(version) {
			return t.to.Note(ctx, t.from.RootsWriter(), roots)
		}
	}
	return nil
}

func (t transfer) writeInLayers(ctx context.Context, targets []*set.Entry) error {
	for len(targets) > 0 {
		pending := map[string]bool{}
		for _, target := range targets {
			pending[target.Name] = true
		}
		var now []*set.Entry
		now, targets = set.NextLayer(targets, func(target *set.Entry) bool {
			for name := range t.from.Inputs(t.from.Lookup(target.Name)) {
				if pending[name] {
					return true
				}
			}
			return false
		})
		t.to.Each(now, func(target *set.Entry) {
			t.to.PutOrFail(ctx, target, t.from.Lookup(target.Name).Record.CopyOver(target.Record))
		})
		if err := set.Errors(now); err != nil {
			return err
		}
	}
	return nil
}
