package removal

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// Abandon gives up a root that needs a person, so that the next pass makes a new one. The record
// goes first and the note of it last, so after a crash the root is lost, and never half forgotten.
func Abandon(ctx context.Context, config *pass.Config, name string, now time.Time) ([]record.Step, error) {
	return remove(ctx, config, func(r remover) error {
		e := r.set.Entry(name)
		survey, err := r.readAll(ctx)
		if err != nil {
			return err
		}
		if err := cmp.Or(r.set.Unusable(e), r.set.Unusable(r.set.Roots)); err != nil {
			return outcome.Refusal(name, "it may still hold its key, so remove it with the store's own tools first: %w", err)
		}
		if needed, err := needsAbandoning(survey, e, now.Unix()); !needed {
			return err
		}

		notes, step := notesWithout(survey, e), deletion(e)
		if aside := r.set.SetAside(ctx, e); aside != "" {
			step.Detail = "what it held is now in " + aside
		}
		if e.Err == nil {
			r.set.Each([]*set.Entry{e}, func(e *set.Entry) { r.set.Delete(ctx, e) })
		}
		if e.Err != nil {
			return e.Err
		}
		if err := survey.WriteNotes(ctx, survey.RootsWriter(), notes); err != nil {
			return err
		}
		r.Log.Info("Abandoned root", "name", name)
		r.report(step)
		return nil
	})
}

// needsAbandoning refuses a root that is in order, so that a repeated call cannot destroy its successor.
func needsAbandoning(survey *set.Survey, e *set.Entry, now int64) (bool, error) {
	_, noted := survey.Noted(e.Name)
	fault := survey.JudgeRoot(e)
	r := e.Record
	// Another secret's record under a lost root's name makes Generate report that root as replaced.
	misplaced := !noted && survey.IsStranger(e)
	switch {
	case !survey.IsRoot(e) && (noted || (r != nil && r.HasState() && !misplaced)):
		return false, outcome.Refusal(e.Name, "it is no root, so Generate mends it")
	case r == nil:
		return fault != nil, nil
	case fault != nil || now < r.NotBefore || r.Expired(now):
		return true, nil
	}
	return false, outcome.Refusal(e.Name, "it is sound; replace its key with Rotate, or delete it with Cleanup")
}

// notesWithout gives up every lineage that the set has known under the entry's name.
func notesWithout(survey *set.Survey, e *set.Entry) *record.Notes {
	notes := survey.NextNotes()
	notes.Strike(e.Name)
	for _, dependant := range survey.Sorted() {
		notes.GiveUp(survey.Inputs(dependant)[e.Name].Lineage)
	}
	for _, live := range notes.Roots {
		// Records that were swapped can name the lineage of another root, which goes on.
		notes.Former = slices.DeleteFunc(notes.Former, func(lineage string) bool { return lineage == live.Lineage })
	}
	if !slices.Contains(notes.Abandoned, e.Name) {
		notes.Abandoned = append(notes.Abandoned, e.Name)
	}
	return notes
}
