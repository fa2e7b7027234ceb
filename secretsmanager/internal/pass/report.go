package pass

import (
	"cmp"
	"errors"
	"time"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Report is what a pass did, and the secrets as it left them.
type Report struct {
	// Steps has one for each spec, each after those of the secrets that it needs. A secret that has no
	// spec gets a step only with a warning.
	Steps []record.Step
	// SetID is empty if the record of roots could not be written.
	SetID string
	// NextDue is when the next pass has work to do, or zero.
	NextDue time.Time
	// Err joins the errors of single secrets.
	Err error
	// Usable returns a secret that consumers may be given, or nil.
	Usable func(name string) *record.Record
}

func (p *pass) report() *Report {
	report := &Report{Steps: make([]record.Step, 0, len(p.order)), SetID: p.survey.ID, Usable: p.usable}
	errs := []error{p.rootsError(), p.held}
	var nextDue int64
	for _, t := range p.order {
		if err := cmp.Or(t.decision.Err, t.decision.Warning); err != nil && !t.decision.blocked {
			errs = append(errs, err)
		}
		if t.spec != nil || t.decision.Warning != nil {
			report.Steps = append(report.Steps, t.step())
		}
		t.usable = t.decision.Err == nil || p.isStillValid(t)
		if due := t.nextDue(p.job.Now.Unix()); due != 0 && (nextDue == 0 || due < nextDue) {
			nextDue = due
		}
	}
	report.NextDue, report.Err = record.Time(nextDue), errors.Join(errs...)
	return report
}

func (p *pass) usable(name string) *record.Record {
	if t := p.byName[name]; t != nil && t.usable {
		return t.Record
	}
	return nil
}

// isStillValid reports whether a secret that could not be brought up to date is good as it is: it is
// sound, has not expired, and was made from the latest that the set has had of its inputs.
func (p *pass) isStillValid(t *task) bool {
	r := t.Record
	if r == nil || t.spec == nil || r.Kind != t.spec.Kind || p.survey.Judge(t.Entry) != nil {
		return false
	}
	now := p.job.Now.Unix()
	_, needsPerson := errors.AsType[*outcome.RootError](t.decision.Err)
	isFaultyRoot := r.Root && needsPerson && !t.decision.blocked
	if r.Expired(now) || now < r.NotBefore || isFaultyRoot {
		return false
	}
	if noted, _ := p.survey.Noted(t.Name); r.Root && noted.Lineage != r.Version.Lineage {
		return false
	}
	for name, version := range r.Inputs {
		input := p.set.Lookup(name)
		latest := p.survey.Latest(input)
		if input.Record != nil && (latest.Lineage == "" || input.Record.Version.After(latest)) {
			latest = input.Record.Version
		}
		if version != latest {
			return false
		}
	}
	return true
}

// nextDue returns the time at which the secret needs another pass, or zero.
func (t *task) nextDue(now int64) int64 {
	r := t.Record
	if r == nil {
		return 0
	}
	if t.decision.Awaits != "" {
		return now + retryHeld
	}
	due := r.Due
	if t.spec == nil {
		due = dueForItsKeeper(r)
	}
	if due <= now {
		due = r.NotAfter // We cannot renew it, and must report its expiry.
	}
	if due <= now {
		return 0
	}
	return due
}

func (t *task) step() record.Step {
	d := t.decision
	if t.done != nil && d.Err == nil {
		d = t.done
	}
	step := record.StepOf(t.Name, d.Verdict, t.Record)
	if t.decision.Awaits != "" {
		step.Verdict = heldVerdict(d.Verdict, t.decision.Awaits)
	}
	step.Err = cmp.Or(step.Err, t.decision.Warning)
	if t.spec != nil {
		step.Kind = t.spec.Kind
	}
	if t.done != nil {
		step.ChangedKeys = record.ChangedKeys(t.before, t.Record)
	} else if d.next != nil {
		step.Describe(d.next)
	}
	return step
}
