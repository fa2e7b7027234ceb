package removal

import (
	"context"
	"errors"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// Destroy deletes a whole set. It marks the record of roots first and deletes it last, so that in
// between no pass makes anything, and nothing reads as a loss.
func Destroy(ctx context.Context, config *pass.Config) ([]record.Step, error) {
	return remove(ctx, config, func(r remover) error {
		survey, err := r.set.ReadAll(ctx)
		if err != nil || survey.Empty() {
			return err
		}
		if err := survey.CheckID(); err != nil {
			return err
		}
		doomed, err := r.everything(survey)
		if err != nil {
			return err
		}
		if survey.CheckAlive() == nil {
			notes := survey.NextNotes()
			notes.Destroying = true
			if err := survey.WriteNotes(ctx, &r.Writer, notes); err != nil {
				return err
			}
		}
		for _, layer := range r.layers(doomed) {
			if err := r.delete(ctx, layer); err != nil {
				return err
			}
		}
		return r.finish(ctx)
	})
}

// everything returns the set's secrets, or an error if one of them cannot be deleted.
func (r remover) everything(survey *set.Survey) (doomed []*set.Entry, err error) {
	for _, e := range r.set.Sorted() {
		err := r.set.Unusable(e)
		_, noted := survey.Noted(e.Name)
		switch {
		case e.Absent() || errors.Is(err, outcome.ErrNotOwned):
		case err == nil:
			doomed = append(doomed, e)
		case e.Record == nil && !noted && len(survey.Witnesses(e)) == 0:
			// Nothing says that this unreadable record belongs to the set.
			r.report(record.StepOf(e.Name, outcome.Because(outcome.Skip, outcome.ReasonOf(err), "%v", err), nil))
		default:
			return nil, fmt.Errorf("destroy: %w: %w", outcome.ErrRefused, err)
		}
	}
	return doomed, nil
}

// finish deletes what was set aside and then the record of roots, unless a pass that was under way
// has stored something meanwhile.
func (r remover) finish(ctx context.Context) error {
	asides, err := r.set.Asides(ctx)
	if err != nil {
		return err
	}
	if err := r.delete(ctx, asides); err != nil {
		return err
	}
	again, err := set.Load(ctx, r.Location)
	if err != nil {
		return err
	}
	if _, err := again.ReadAll(ctx); err != nil {
		return err
	}
	for _, e := range again.All() {
		if !e.Absent() && again.Unusable(e) == nil {
			return fmt.Errorf("%q was stored while the set was being destroyed: %w", e.Name, outcome.ErrConflict)
		}
	}
	return r.delete(ctx, []*set.Entry{r.set.Roots})
}
