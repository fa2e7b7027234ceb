package removal

import (
	"cmp"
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

// readAll reads the whole set live, and checks that it is the caller's and not being destroyed.
func (r remover) readAll(ctx context.Context) (*set.Survey, error) {
	survey, err := r.set.ReadAll(ctx)
	if err != nil {
		return nil, err
	}
	return survey, cmp.Or(survey.CheckID(), survey.CheckAlive())
}

func (r remover) report(steps ...record.Step) { *r.steps = append(*r.steps, steps...) }

// layers orders secrets for deletion, each before those that it is made from.
func (r remover) layers(doomed []*set.Entry) (layers [][]*set.Entry) {
	for len(doomed) > 0 {
		inUse := map[string]bool{}
		for _, e := range doomed {
			for name := range r.set.Inputs(e) {
				inUse[name] = true
			}
		}
		var layer []*set.Entry
		layer, doomed = set.NextLayer(doomed, func(e *set.Entry) bool { return inUse[e.Name] })
		layers = append(layers, layer)
	}
	return layers
}

func deletion(e *set.Entry) record.Step {
	step := record.Step{Name: e.Name, Verdict: outcome.Verdict{Action: outcome.Delete, Reason: outcome.Requested}}
	if e.Record != nil {
		step.Kind = e.Record.Kind
	}
	return step
}

func (r remover) delete(ctx context.Context, entries []*set.Entry) error {
	steps := make([]record.Step, len(entries))
	for i, e := range entries {
		steps[i] = deletion(e)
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
