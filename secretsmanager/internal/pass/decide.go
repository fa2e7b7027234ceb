package pass

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// decide gives every task a decision. It is a pure function of the specs, the picture of the set and
// the time. A decision is kept from the last round unless something that it rests on has changed.
func (p *pass) decide() {
	witnesses := p.set.Witnesses()
	rootsMoved := p.set.Roots.ReadAt != p.rootsReadAt
	p.rootsReadAt = p.set.Roots.ReadAt
	redone := map[*task]bool{}
	for _, t := range p.order {
		if t.decision != nil {
			changed := t.decidedAt != t.Changes || (rootsMoved && t.isRoot())
			witnessChanged := !slices.Equal(t.witnesses, witnesses[t.Entry]) || set.Unconfirmed(t.Entry, t.witnesses) != nil
			inputRedone := slices.ContainsFunc(t.inputs, func(input *task) bool { return redone[input] })
			if !changed && !witnessChanged && !inputRedone {
				continue
			}
			redone[t] = true
		}
		t.witnesses, t.decidedAt = witnesses[t.Entry], t.Changes
		t.decision = new(p.decideOne(t))
	}
}

func (t *task) isRoot() bool {
	return (t.spec != nil && t.spec.Root) || (t.Record != nil && t.Record.Root)
}

func (p *pass) decideOne(t *task) decision {
	if t.spec == nil {
		return p.decideUndeclared(t)
	}
	t.situation = &kinds.Situation{Spec: t.spec, Now: p.job.Now, Own: t.Record, Request: t.request, Signers: p.Signers}
	if t.adoption != nil {
		return p.decideAdoption(t)
	}
	if err := p.obstacle(t); err != nil {
		return failed(err)
	}
	if t.Record != nil && t.Record.Revision > p.Writer.Revision {
		return p.decideLaterRevision(t)
	}

	var unforeseen *task // An input that is about to get content which cannot be known yet.
	isForecast, comparable := false, true
	t.situation.Inputs = make([]*record.Record, len(t.inputs))
	for i, input := range t.inputs {
		d := input.decision
		if d.Err != nil {
			return blockedBy(input)
		}
		isForecast = isForecast || d.Writes()
		if d.Writes() && d.next == nil {
			unforeseen = input
			comparable = comparable && !d.anew
		}
		t.situation.Inputs[i] = cmp.Or(d.next, input.Record)
	}
	var d decision
	if unforeseen != nil {
		d = p.forecast(t, unforeseen, comparable)
	} else {
		d = p.decideContent(t)
	}
	d.isForecast = isForecast
	return d
}

func blockedBy(input *task) decision {
	d := failed(input.decision.Err)
	d.Reason, d.Detail, d.blocked = outcome.Blocked, fmt.Sprintf("needs %q", input.Name), true
	return d
}

// obstacle returns the error that forbids any write to a secret with a spec.
func (p *pass) obstacle(t *task) error {
	storedAsRoot := p.set.IsRoot(t.Entry)
	if t.Unreadable != nil && t.Err == nil && (t.spec.Root || storedAsRoot) {
		return outcome.DamagedRoot(t.Name, t.Unreadable)
	}
	if err := cmp.Or(p.set.Unusable(t.Entry), set.Unconfirmed(t.Entry, t.witnesses)); err != nil {
		return err
	}
	changesKind := storedAsRoot
	if r := t.Record; t.spec.Root {
		changesKind = r != nil && r.HasState() && (!r.Root || r.Kind != t.spec.Kind)
	}
	if changesKind {
		return outcome.Refusal(t.Name, "a root never changes its kind, and this is not stored as a %s; use another name, or delete it with Cleanup", t.spec.Kind)
	}
	if !t.spec.Root {
		return nil
	}
	if err := p.checkRoot(t); err != nil {
		return err
	}
	if err := p.set.Unusable(p.set.Roots); err != nil && t.Record == nil {
		return fmt.Errorf("cannot tell whether root %q is new or lost: %w", t.Name, err)
	}
	return nil
}

func (p *pass) checkRoot(t *task) error {
	return p.set.CheckRoot(t.Entry, t.witnesses, kinds.Swappable(t.Record))
}

// decideUndeclared is for a secret that a spec names and that has no spec in this call.
func (p *pass) decideUndeclared(t *task) decision {
	err := errors.Join(p.set.Unusable(t.Entry), set.Unconfirmed(t.Entry, t.witnesses))
	switch {
	case err != nil:
	case t.Unreadable != nil:
		err = t.Unreadable
	case t.Record == nil && len(t.witnesses) > 0 && !p.set.IsRoot(t.Entry):
		err = fmt.Errorf("%q has no spec in this call: %w", t.Name, outcome.ErrNotFound)
	case len(t.witnesses) > 0 || t.Record != nil:
		if err = p.checkRoot(t); err == nil {
			err = t.Record.CheckData()
		}
	}
	if err == nil {
		err = t.checkNeeds()
	}
	if err != nil {
		return failed(err)
	}
	return decided(outcome.Unchanged())
}

// checkNeeds returns the error of a spec that names a stored secret which is not what it needs.
func (t *task) checkNeeds() error {
	for _, user := range t.neededBy {
		for _, need := range user.spec.Needs {
			if need.Name != t.Name {
				continue
			}
			if t.Record == nil {
				return user.spec.BadNeed(need, fmt.Errorf("%q is neither among the specs nor stored", t.Name))
			}
			if err := need.CheckRecord(t.Record); err != nil {
				return user.spec.BadNeed(need, err)
			}
		}
	}
	return nil
}

func (p *pass) decideLaterRevision(t *task) decision {
	r := t.Record
	why := fmt.Sprintf("it was written at revision %d, and this manager has %d", r.Revision, p.Writer.Revision)
	expired := r.NotAfter != 0 && p.job.Now.Unix() >= r.NotAfter
	switch {
	case t.request != nil:
		return failed(outcome.Refusal(t.Name, "%s", why))
	case !r.Intact() || len(t.witnesses) > 0 || expired:
		d := failed(fmt.Errorf("%q is damaged or expired, but %s", t.Name, why))
		d.Reason = outcome.Newer
		return d
	}
	return decided(outcome.Because(outcome.Skip, outcome.Newer, "%s", why))
}

// decideContent decides about a secret whose inputs are as they will stay.
func (p *pass) decideContent(t *task) decision {
	in, r := t.situation, t.Record
	undisturbed := r != nil && t.request == nil && len(t.witnesses) == 0
	if undisturbed && p.Writer.UpToDate(&t.spec.Header, r, in.Inputs, p.job.Now.Unix()) {
		return decided(outcome.Unchanged())
	}
	in.History = r.History()
	if r != nil && r.Rotation.UnderWay() {
		// This history is for content that starts from nothing, which ends the rotation.
		in.History.AddEnded(record.Rotation{ID: r.Rotation.ID, Phase: record.Done})
	}
	why, discard := t.mustStartOver()
	if discard {
		in.Own = nil
	}
	d := decision{Decision: t.spec.Decide(in)}
	if discard && d.Err == nil {
		d.Verdict, d.anew = why, true
	} else if r != nil && !r.HasState() {
		d.base = p.set.Latest(t.Entry, t.witnesses)
	}
	return conclude(&p.Writer, d, in, r)
}

// mustStartOver says why a secret must start from nothing, if it must.
func (t *task) mustStartOver() (outcome.Verdict, bool) {
	switch r := t.Record; {
	case r == nil && len(t.witnesses) > 0:
		return outcome.Because(outcome.Create, outcome.Lost, "it was stored once, and is made anew"), true
	case r == nil:
		return outcome.New(), true
	case t.Unreadable != nil:
		return outcome.Because(outcome.Renew, outcome.Damaged, "%v", t.Unreadable.Err), true
	case r.HasState() && r.Kind != t.spec.Kind:
		return outcome.Because(outcome.Renew, outcome.SpecChanged, "it was a %s", r.Kind), true
	case r.HasState() && len(t.witnesses) > 0:
		// Going on with it would bring back credentials that may have been revoked.
		return outcome.Because(outcome.Renew, outcome.RolledBack, "it is older than the version that %q was made from", t.witnesses[0].Name), true
	}
	return outcome.Verdict{}, false
}

// forecast says what will happen to a secret once an input has its new content. Comparable says
// whether the inputs, as they are now, give any basis for a decision.
func (p *pass) forecast(t, input *task, comparable bool) decision {
	if comparable {
		if d := p.decideContent(t); d.Make != nil || errors.Is(d.Err, outcome.ErrRefused) {
			return d
		}
	}
	if why, discard := t.mustStartOver(); discard {
		d := decided(why)
		d.anew, d.TakesKey = true, t.spec.Key != ""
		return d
	}
	if !t.signerChanges() {
		return decided(follows(input.Name))
	}
	d := decided(outcome.Because(outcome.Renew, outcome.WrongIssuer, "its CA is about to change"))
	d.TakesKey, d.NewSigner = !t.spec.Root, t.spec.Root
	return d
}

func (t *task) signerChanges() bool {
	for i, need := range t.spec.Needs {
		if d := t.inputs[i].decision; need.Signs && (d.NewSigner || d.anew) {
			return true
		}
	}
	return false
}
