package pass

import (
	"errors"
	"time"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Report is what a pass did, and the secrets as it left them.
type Report struct {
	// Steps has one for each spec, each after those of the secrets that it needs.
	Steps []record.Step
	// NextDue is when the next pass has work to do, or zero.
	NextDue time.Time
	// Err joins the errors of single secrets.
	Err error
	// Lookup returns a secret that may be used, or nil.
	Lookup func(name string) *record.Record
}

func (p *pass) report() *Report {
	report := &Report{Steps: make([]record.Step, 0, len(p.order)), Lookup: p.lookup}
	errs := []error{p.set.Unusable(p.set.Roots)}
	var nextDue int64
	for _, t := range p.order {
		if t.decision.Err != nil && !t.decision.blocked {
			errs = append(errs, t.decision.Err)
		}
		if t.spec == nil {
			continue
		}
		report.Steps = append(report.Steps, t.step())
		if due := t.nextDue(p.job.Now.Unix()); due != 0 && (nextDue == 0 || due < nextDue) {
			nextDue = due
		}
	}
	report.NextDue, report.Err = record.Time(nextDue), errors.Join(errs...)
	return report
}

func (p *pass) lookup(name string) *record.Record {
	if t := p.byName[name]; t != nil && t.decision.Err == nil {
		return t.Record
	}
	return nil
}

// nextDue returns the time at which the secret needs another pass, or zero.
func (t *task) nextDue(now int64) int64 {
	switch r := t.Record; {
	case r == nil:
		return 0
	case r.Due > now:
		return r.Due
	case r.NotAfter > now:
		return r.NotAfter // We cannot renew it, and must report its expiry.
	}
	return 0
}

func (t *task) step() record.Step {
	d := t.decision
	if t.done != nil && d.Err == nil {
		d = t.done
	}
	step := record.StepOf(t.Name, d.Verdict, t.Record)
	step.Kind = t.spec.Kind
	if t.done != nil {
		step.ChangedKeys = record.ChangedKeys(t.before, t.Record)
	} else if d.next != nil {
		step.Pending = d.next.Pending
	}
	return step
}
