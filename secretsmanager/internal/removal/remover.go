package removal

import (
	"context"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// remover is what every removal works with.
type remover struct {
	*pass.Config
	set   *set.Set
	steps *[]record.Step
}

// remove runs an attempt on a fresh picture of the set, and again while it loses races.
func remove(ctx context.Context, config *pass.Config, attempt func(remover) error) (steps []record.Step, err error) {
	err = set.Retry(func() error {
		s, err := set.Load(ctx, config.Location)
		if err != nil {
			return err
		}
		defer config.Memory.Remember(s)
		steps = slices.DeleteFunc(steps, func(step record.Step) bool { return step.Action != outcome.Delete })
		return attempt(remover{Config: config, set: s, steps: &steps})
	})
	return steps, err
}

func (r remover) report(steps ...record.Step) { *r.steps = append(*r.steps, steps...) }

// deleteAll deletes secrets in layers, each before those that it is made from.
func (r remover) deleteAll(ctx context.Context, doomed []*set.Entry) error {
	for len(doomed) > 0 {
		inUse := map[string]bool{}
		for _, e := range doomed {
			for name := range r.set.Inputs(e) {
				inUse[name] = true
			}
		}
		var now []*set.Entry
		now, doomed = set.NextLayer(doomed, func(e *set.Entry) bool { return inUse[e.Name] })
		if err := r.strike(ctx, now); err != nil {
			return err
		}
		if err := r.delete(ctx, now); err != nil {
			return err
		}
	}
	return nil
}

// strike takes secrets out of the record of roots, if they are in it.
func (r remover) strike(ctx context.Context, entries []*set.Entry) error {
	var noted []string
	for _, e := range entries {
		if _, ok := r.set.Noted(e.Name); ok {
			noted = append(noted, e.Name)
		}
	}
	if len(noted) == 0 {
		return nil
	}
	return r.set.Note(ctx, &r.Writer, nil, noted...)
}

func (r remover) delete(ctx context.Context, entries []*set.Entry) error {
	steps := make([]record.Step, len(entries))
	for i, e := range entries {
		steps[i] = record.Step{Name: e.Name, Verdict: outcome.Verdict{Action: outcome.Delete, Reason: outcome.Requested}}
		if e.Record != nil {
			steps[i].Kind = e.Record.Kind
		}
	}
	r.set.Each(entries, func(e *set.Entry) { r.set.Delete(ctx, e) })
	for i, e := range entries {
		if e.Err == nil {
			r.Log.Info("Deleted secret", "name", e.Name, "kind", steps[i].Kind)
			r.report(steps[i])
		}
	}
	return set.Errors(entries)
}
