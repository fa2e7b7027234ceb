package backup

import (
	"context"
	"reflect"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// write notes the roots that are yet to come first, so that a manager does not take a half-copied set
// for a new one. It notes the others last, so that an earlier copy stays usable throughout.
func (t *transfer) write(ctx context.Context) error {
	first, last := t.notes(false), t.notes(true)
	if err := t.writeNotes(ctx, first); err != nil {
		return err
	}
	if err := t.writeRecords(ctx); err != nil {
		return err
	}
	if reflect.DeepEqual(first, last) {
		return nil
	}
	return t.writeNotes(ctx, last)
}

func (t *transfer) writeNotes(ctx context.Context, notes *record.Notes) error {
	if notes == nil {
		return nil
	}
	return t.to.WriteNotes(ctx, t.from.RootsWriter(), notes)
}

// notes returns the destination's record of roots, before or after the records are written, or nil
// if it is that already.
func (t *transfer) notes(afterwards bool) *record.Notes {
	before, notes := t.to.NextNotes(), t.to.NextNotes()
	before.Version.Counter--
	// The counter is the source's where that is ahead, so that it tells later which store has moved on.
	notes.Version.Counter = max(t.from.Progress, t.to.Progress)
	if sourceKnowsAll := t.to.Empty() || t.from.Progress >= t.to.Progress; sourceKnowsAll {
		t.takeOverFacts(notes)
	}
	for _, it := range t.items {
		t.noteItem(notes, it, afterwards)
	}
	if t.to.Established() && reflect.DeepEqual(before, notes) {
		return nil
	}
	return notes
}

// takeOverFacts copies what the source knows about the set as a whole.
func (t *transfer) takeOverFacts(notes *record.Notes) {
	source := t.from.NextNotes()
	if t.from.ID != "" && (t.to.ID == "" || !t.OnlyLost) {
		notes.Version.Lineage = t.from.ID
	}
	// A rebuilt record stays incomplete until a pass has seen all roots, since the source may be old.
	notes.Incomplete = source.Incomplete || t.to.Incomplete()
	for _, lineage := range source.Former {
		notes.GiveUp(lineage)
	}
	if t.OnlyLost {
		return
	}
	for _, e := range t.to.All() {
		// The record stays. Its note goes, or the notes of a backup would grow past their limit.
		if _, noted := t.to.Noted(e.Name); noted && t.from.Lookup(e.Name) == nil && !source.Incomplete {
			notes.Strike(e.Name)
		}
	}
}

func (t *transfer) noteItem(notes *record.Notes, it *item, afterwards bool) {
	source, name := it.source, it.source.Name
	version, noted := t.from.Noted(name)
	isRoot := t.from.IsRoot(source)
	switch {
	case !noted && !isRoot:
	case it.Writes(), it.Action == outcome.Keep && !t.OnlyLost:
		if afterwards || it.target.Absent() {
			notes.Note(name, source.Record.Version, isRoot)
		}
	case it.Action == outcome.Fail && isRoot && lineageOf(t.to, it.target) == "":
		// A root that could not be copied is lost in the destination, and must not be made there.
		if !noted {
			version = source.Record.Version
		}
		notes.Note(name, version, true)
	}
}

func (t *transfer) writeRecords(ctx context.Context) error {
	var targets []*set.Entry
	for _, it := range t.items {
		if it.Writes() {
			targets = append(targets, it.target)
		}
	}
	for len(targets) > 0 {
		pending := map[string]bool{}
		for _, target := range targets {
			pending[target.Name] = true
		}
		var now []*set.Entry
		now, targets = set.NextLayer(targets, func(target *set.Entry) bool {
			for name := range t.byName[target.Name].source.Record.Inputs {
				if pending[name] {
					return true
				}
			}
			return false
		})
		t.to.Each(now, func(target *set.Entry) { t.writeRecord(ctx, t.byName[target.Name]) })
		if err := set.Errors(now); err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) writeRecord(ctx context.Context, it *item) {
	if it.setsAside {
		if aside := t.to.SetAside(ctx, it.target); aside != "" {
			it.Detail = "what it held is now in " + aside
		}
	}
	if it.target.Err == nil {
		t.to.PutOrFail(ctx, it.target, it.source.Record.CopyOver(it.target.Record))
	}
}
