package pass

import (
	"cmp"
	"errors"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// needsNoForecast reports whether a forecast would go unused: no plan shows it, it cannot refuse a
// request, and no slow key could be made ahead. The secret is decided once its inputs are stored.
func (p *pass) needsNoForecast(t *task) bool {
	return !p.job.Dry && t.Record != nil && t.request == nil && !t.spec.Root && !hasSlowKey(t.spec)
}

// forecast says what will happen to a secret once its coming inputs have their new content.
func (p *pass) forecast(t *task) decision {
	why, startsOver := p.mustStartOver(t)
	t.prepare(startsOver)
	d := decision{Decision: t.spec.Forecast(t.situation)}
	if startsOver {
		if !errors.Is(d.Err, outcome.ErrRefused) {
			d = decision{Decision: kinds.Decision{TakesKey: t.spec.Key != "", SignsLike: d.SignsLike}}
		}
		return p.withLineage(t, d, why, true)
	}
	if d.Action != "" && d.Content == nil {
		return d
	}

	hasVerdict := d.Action != ""
	switch {
	case d.Content != nil:
		// The record is only for dependants to look at, so it can do without inputs that are yet to be made.
		in := *t.situation
		in.Inputs = slices.DeleteFunc(slices.Clone(in.Inputs), func(r *record.Record) bool { return r == nil })
		d = conclude(p.writerFor(t), p.withLineage(t, d, why, false), &in, t.Record, p.survey.Stamp())
	case t.Record.Intact():
		d.Verdict = outcome.Verdict{Action: outcome.Update, Reason: outcome.SpecChanged}
	default:
		d.Verdict = repaired()
	}
	if hasVerdict || d.Err != nil || d.Action == outcome.Repair {
		return d
	}
	for i, input := range t.inputs {
		if _, madeFromIt := t.Record.Inputs[input.Name]; madeFromIt && t.situation.Coming[i] != nil {
			d.Verdict = follows(input.Name)
			if d.Content != nil {
				d.next = cmp.Or(d.next, t.Record)
			}
			break
		}
	}
	return d
}
