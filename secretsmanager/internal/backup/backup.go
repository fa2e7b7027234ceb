// Package backup copies records between two stores, for a backup, a restore or a move. It always
// writes a secret after those that it is made from, so that a crash never leaves what would read as
// a rollback. What is wrong with one record never holds up another that does not hang on it.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// Job is one call of Copy or Restore.
type Job struct {
	From, To set.Location
	// OnlyLost leaves alone all that is sound in the destination, and all that it does not miss.
	OnlyLost bool
	Dry      bool
}

// transfer is one attempt, with a survey of each store.
type transfer struct {
	Job
	from, to *set.Survey
	items    []*item // Each item comes after its inputs.
	byName   map[string]*item
	// mayMissAnything means that the destination cannot tell what it has lost.
	mayMissAnything bool
}

// item is what happens to one name.
type item struct {
	source, target *set.Entry
	outcome.Verdict
	// setsAside means that the target may hold a key which the source lacks.
	setsAside bool
}

// Run carries out a job. If single records fail, it returns both the steps and their joined errors.
func Run(ctx context.Context, job Job) (steps []record.Step, err error) {
	var t *transfer
	err = set.Retry(func() (err error) {
		if t, err = prepare(ctx, job); err != nil || job.Dry {
			return err
		}
		if err := t.write(ctx); err != nil {
			return fmt.Errorf("destination: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, it := range t.items {
		steps = append(steps, record.StepOf(it.source.Name, it.Verdict, it.source.Record))
		errs = append(errs, it.Err)
	}
	return steps, errors.Join(errs...)
}

// prepare decides about every record. It reads the source live only if its list and its live record
// of roots call for anything.
func prepare(ctx context.Context, job Job) (*transfer, error) {
	source, err := set.Load(ctx, job.From)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	source.Read(ctx, source.Roots)
	t := &transfer{Job: job, from: source.Survey()}
	target, err := set.Load(ctx, job.To)
	if err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	if err := t.decide(ctx, target); err == nil && t.hasNothingToDo() {
		return t, nil
	}
	if t.from, err = source.ReadAll(ctx); err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	return t, t.decide(ctx, target)
}

func (t *transfer) hasNothingToDo() bool {
	calledFor := func(it *item) bool { return it.Writes() || it.Err != nil }
	return !slices.ContainsFunc(t.items, calledFor) && t.notes(true) == nil
}

func (t *transfer) decide(ctx context.Context, target *set.Set) (err error) {
	if err := cmp.Or(t.from.Unusable(t.from.Roots), t.from.CheckID(), t.from.CheckAlive()); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	for _, e := range t.from.All() {
		target.Entry(e.Name)
	}
	// The source's ID tells whether a foreign record of roots was put among this set's secrets.
	target.WantID = t.from.ID
	if t.to, err = target.ReadAll(ctx); err == nil {
		err = cmp.Or(t.to.Unusable(t.to.Roots), t.to.CheckAlive())
	}
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	if t.from.Empty() {
		return fmt.Errorf("source: the set %q has no secrets: %w", t.from.Identity, outcome.ErrNotFound)
	}
	if t.isAnotherSet() {
		return fmt.Errorf("destination: %w: %w: it has set %q, and the source has %q; use another store or identity, or Destroy that set first",
			outcome.ErrRefused, outcome.ErrWrongSet, t.to.ID, t.from.ID)
	}

	t.mayMissAnything = t.to.Empty() || t.to.Incomplete()
	t.items, t.byName = nil, map[string]*item{}
	for _, e := range t.from.Sorted() {
		t.visit(e)
	}
	if t.OnlyLost {
		t.addUnrestorable()
	}
	return nil
}

// isAnotherSet reports whether the destination holds a set that has nothing in common with the source.
// A set that was adopted from published copies has a new ID, and the old lineages.
func (t *transfer) isAnotherSet() bool {
	if t.to.ID == "" || t.to.ID == t.from.ID {
		return false
	}
	hasSecrets := false
	for _, e := range t.to.All() {
		lineage := lineageOf(t.to, e)
		if source := t.from.Lookup(e.Name); lineage != "" && source != nil && lineage == lineageOf(t.from, source) {
			return false
		}
		hasSecrets = hasSecrets || lineage != ""
	}
	return hasSecrets
}

// lineageOf returns the lineage that a set knows under a name, or "".
func lineageOf(v *set.Survey, e *set.Entry) string {
	if noted, ok := v.Noted(e.Name); ok {
		return noted.Lineage
	}
	if e.Record != nil && v.Unusable(e) == nil && !v.IsStranger(e) {
		return cmp.Or(e.Record.Version.Lineage, v.Latest(e).Lineage)
	}
	return v.Latest(e).Lineage
}

// visit decides about a record after those that it is made from.
func (t *transfer) visit(source *set.Entry) {
	if t.byName[source.Name] != nil || (source.Absent() && !t.from.MayBeRoot(source)) {
		return
	}
	it := &item{source: source, target: t.to.Lookup(source.Name)}
	t.byName[source.Name] = it
	for _, name := range slices.Sorted(maps.Keys(t.from.Inputs(source))) {
		t.visit(t.from.Lookup(name))
	}
	it.Verdict = t.judge(it)
	t.items = append(t.items, it)
}

// addUnrestorable reports the roots that the destination misses and the source has never had.
func (t *transfer) addUnrestorable() {
	for _, e := range t.to.Sorted() {
		if t.byName[e.Name] != nil || !t.to.MayBeRoot(e) {
			continue
		}
		if err := t.to.JudgeRoot(e); err != nil {
			verdict := outcome.Failure(fmt.Errorf("the backup does not have it: %w", err))
			t.items = append(t.items, &item{source: &set.Entry{Name: e.Name}, target: e, Verdict: verdict})
		}
	}
}
