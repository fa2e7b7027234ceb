package pass

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

func (t *task) isRoot() bool {
	return (t.spec != nil && t.spec.Root) || (t.Record != nil && t.Record.Root)
}

// isUpToDate reports whether a secret's digest shows it to be right, and nothing else speaks against it.
// This is all that an unchanged pass asks, and it takes no public-key work.
func (p *pass) isUpToDate(t *task) bool {
	if t.spec == nil || t.request != nil || t.adoption != nil || len(t.witnesses) > 0 {
		return false
	}
	if _, startsOver := p.mustStartOver(t); startsOver || p.obstacle(t) != nil {
		return false
	}
	inputs := make([]*record.Record, 0, 4)
	for _, input := range t.inputs {
		d := input.decision
		if d.Err != nil || (d.Writes() && d.next == nil) {
			return false
		}
		inputs = append(inputs, cmp.Or(d.next, input.Record))
	}
	return p.writerFor(t).UpToDate(&t.spec.Header, t.Record, inputs, p.job.Now.Unix())
}

func (p *pass) decideOne(t *task) decision {
	if t.spec == nil {
		return p.decideUndeclared(t)
	}
	t.situation = &kinds.Situation{Spec: t.spec, Now: p.job.Now, Own: t.Record, Request: t.request, Signers: p.Signers, Gate: p.gateFor(t)}
	if t.adoption != nil {
		return p.decideAdoption(t)
	}
	if err := p.obstacle(t); err != nil {
		return failed(err)
	}
	if p.isLater(t.Record) && !p.hasTerms(t) {
		return p.decideOnUnknownTerms(t)
	}
	if i := slices.IndexFunc(t.inputs, func(input *task) bool { return input.decision.Err != nil }); i >= 0 {
		return blockedBy(t.inputs[i])
	}

	t.gatherInputs()
	switch {
	case t.situation.Coming == nil:
		return p.withoutNeedlessWrite(t, p.decideContent(t))
	case p.needsNoForecast(t):
		return decided(outcome.Verdict{Action: outcome.Update, Reason: outcome.InputChanged})
	}
	return p.withoutNeedlessWrite(t, p.forecast(t))
}

func blockedBy(input *task) decision {
	d := failed(input.decision.Err)
	d.Reason, d.Detail, d.blocked = outcome.Blocked, fmt.Sprintf("needs %q", input.Name), true
	return d
}

// gatherInputs puts the inputs into the situation, as they will be if that is known.
func (t *task) gatherInputs() {
	in := t.situation
	in.Inputs = make([]*record.Record, len(t.inputs))
	for i, input := range t.inputs {
		d := input.decision
		in.Inputs[i] = cmp.Or(d.next, input.Record)
		if !d.Writes() || d.next != nil {
			continue
		}
		if in.Coming == nil {
			in.Coming = make([]*kinds.Coming, len(t.inputs))
		}
		in.Coming[i] = &kinds.Coming{NewSigner: d.NewSigner, SameTrust: d.SameTrust && !d.anew}
		if d.anew {
			in.Inputs[i], in.Coming[i].NewSigner = d.SignsLike, d.SignsLike == nil
		}
	}
}

// obstacle returns the error that forbids any write to a secret with a spec.
func (p *pass) obstacle(t *task) error {
	storedAsRoot := p.survey.IsRoot(t.Entry)
	err := cmp.Or(p.set.Unusable(t.Entry), p.survey.Unconfirmed(t.Entry))
	if t.spec.Root || storedAsRoot {
		err = p.survey.JudgeRoot(t.Entry)
	}
	kindMayRepair := t.spec.Root && errors.Is(err, record.ErrAltered)
	if err != nil && !kindMayRepair {
		return err
	}
	r := t.Record
	if t.spec.Credential && (r == nil || p.survey.IsStranger(t.Entry)) && p.set.Roots.Err != nil {
		// One that was made now might displace a sound one, or be replaced again by the next pass.
		return fmt.Errorf("cannot check %q against the record of roots: %w", t.Name, p.set.Roots.Err)
	}
	storedOtherwise := r != nil && r.HasState() && (!r.Root || r.Kind != t.spec.Kind)
	stopsBeingRoot := storedAsRoot && !t.spec.Root
	if stopsBeingRoot || (t.spec.Root && storedOtherwise) {
		return outcome.Refusal(t.Name, "a root never changes its kind, and this is not stored as a %s; use another name, or delete it with Cleanup", t.spec.Kind)
	}
	return nil
}

// withoutNeedlessWrite drops a write of metadata that is not ours to make, or that cannot succeed.
func (p *pass) withoutNeedlessWrite(t *task, d decision) decision {
	onlyMetadata := d.Reason == outcome.Metadata
	if p.isLater(t.Record) && (onlyMetadata || d.Action == outcome.Keep) {
		d.Verdict, d.next = p.leftToLaterRevision(t.Record), nil
	} else if onlyMetadata && t.written == t.Record {
		if fault := p.Writer.MetadataFault(t.Record, &t.spec.Header); fault != "" {
			d.Verdict, d.next, d.Warning = outcome.Unchanged(), nil, overridden(t.Name, fault)
		}
	}
	return d
}

// decideContent decides about a secret whose inputs are as they will stay.
func (p *pass) decideContent(t *task) decision {
	w, in := p.writerFor(t), t.situation
	why, startsOver := p.mustStartOver(t)
	t.prepare(startsOver)
	d := p.withLineage(t, decision{Decision: t.spec.Decide(in)}, why, startsOver)
	return conclude(w, d, in, t.Record, p.survey.Stamp())
}

// prepare completes the situation for a kind's decision.
func (t *task) prepare(startsOver bool) {
	in, r := t.situation, t.Record
	in.History = r.History()
	if r != nil && r.Rotation.UnderWay() {
		// This history is for content that starts from nothing, which ends the rotation.
		in.History.AddEnded(record.Rotation{ID: r.Rotation.ID, Phase: record.Done, Since: in.Now.Unix()})
	}
	if startsOver {
		in.Own = nil
	}
}

// withLineage lets a secret that has lost its state or its content go on in the lineage that the set
// remembers. Whatever was made from an earlier version can then be told from what is made from this one.
func (p *pass) withLineage(t *task, d decision, why outcome.Verdict, startsOver bool) decision {
	if d.Err != nil {
		return d
	}
	if startsOver {
		d.Verdict, d.anew = why, true
	}
	if startsOver || !t.Record.HasState() {
		d.base = p.latestVersion(t)
	}
	return d
}

// latestVersion returns the latest version that the task's secret is known to have had, if the rest
// of the set knows of any.
func (p *pass) latestVersion(t *task) record.Version {
	latest := p.survey.Latest(t.Entry)
	if t.Record != nil && t.Record.Version.After(latest) {
		return t.Record.Version
	}
	return latest
}

// mustStartOver says why a secret must start from nothing, if it must. Going on with an older or a
// foreign record would bring back credentials that may have been revoked.
func (p *pass) mustStartOver(t *task) (outcome.Verdict, bool) {
	switch r := t.Record; {
	case r == nil && len(t.witnesses) > 0:
		return outcome.Because(outcome.Create, outcome.Lost, "it was stored once, and is made anew"), true
	case r == nil:
		return outcome.New(), true
	case t.Unreadable != nil:
		return outcome.Because(outcome.Renew, outcome.Damaged, "%v", t.Unreadable.Err), true
	case !r.HasState():
	case r.Kind != t.spec.Kind:
		return outcome.Because(outcome.Renew, outcome.SpecChanged, "it was a %s", r.Kind), true
	case len(t.witnesses) > 0:
		return outcome.Because(outcome.Renew, outcome.RolledBack, "it is older than the version that %q shows", t.witnesses[0].Name), true
	case !t.spec.Root && p.isNotable(t) && r != t.written && p.survey.IsStranger(t.Entry):
		return outcome.Because(outcome.Renew, outcome.Replaced, "one of another lineage was put in its place"), true
	}
	return outcome.Verdict{}, false
}
