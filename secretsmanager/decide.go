package secretsmanager

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// decide gives every slot of the pass a verdict. It is a pure function of the specs, the view and
// the time. A verdict is kept from the last round unless something that it rests on has changed.
func (p *pass) decide() {
	p.findWitnesses()
	redone := map[*slot]bool{}
	first := p.rounds == 0
	for _, s := range p.order {
		if s.verdict == nil || slices.ContainsFunc(s.inputs, func(input *slot) bool { return redone[input] }) {
			v := p.judge(s)
			s.verdict = &v
			if !first {
				redone[s] = true
			}
		}
	}
}

// findWitnesses finds the records that prove another to be lost or rolled back.
func (p *pass) findWitnesses() {
	found := map[*slot][]*slot{}
	for _, witness := range p.all {
		for name, claimed := range p.claims(witness) {
			if s := p.slots[name]; s != nil && (s.rec == nil || !s.rec.stated() || claimed.After(s.rec.Version)) {
				found[s] = append(found[s], witness)
			}
		}
	}
	ledgerMoved := p.ledger.readAt != p.ledgerSeen
	p.ledgerSeen = p.ledger.readAt
	for _, s := range p.order {
		if ledgerMoved && s.isRoot() || !slices.Equal(s.witnesses, found[s]) || s.unconfirmed() != nil {
			s.witnesses, s.verdict = found[s], nil
		}
	}
}

func (s *slot) isRoot() bool { return s.node != nil && s.node.root || s.rec != nil && s.rec.Root }

// claimed returns the latest version of s that another record names. The ledger's lineage wins.
func (p *pass) claimed(s *slot) Version {
	latest, _ := p.noted(s.name)
	for _, witness := range s.witnesses {
		if version := p.claims(witness)[s.name]; latest.Lineage == "" || version.After(latest) {
			latest = version
		}
	}
	return latest
}

func (p *pass) judge(s *slot) verdict {
	if s.node == nil {
		return p.judgeStored(s)
	}
	s.situation = &situation{node: s.node, now: p.now, own: s.rec, request: s.request, signers: p.m.signers}
	if s.adoption != nil {
		return p.judgeAdoption(s)
	}
	if err := p.obstacle(s); err != nil {
		return fail(err)
	}
	if s.rec != nil && s.rec.Revision > p.m.revision {
		return p.judgeLaterRevision(s)
	}

	var unknown *slot // an input that is about to get content which cannot be foreseen
	waits, usable := false, true
	s.situation.inputs = make([]*record, len(s.inputs))
	for i, input := range s.inputs {
		v := input.verdict
		if v.err != nil {
			blocked := fail(v.err)
			blocked.reason, blocked.detail, blocked.blocked = ReasonBlocked, fmt.Sprintf("needs %q", input.name), true
			return blocked
		}
		if waits = waits || v.writes(); v.writes() && v.next == nil {
			unknown, usable = input, usable && !v.anew
		}
		s.situation.inputs[i] = cmp.Or(v.next, input.rec)
	}
	var v verdict
	if unknown != nil {
		v = p.forecast(s, unknown, usable)
	} else {
		v = p.judgeContent(s)
	}
	v.waits = waits
	return v
}

// obstacle returns the error that forbids any write to a slot with a spec.
func (p *pass) obstacle(s *slot) error {
	n := s.node
	if s.damaged != nil && s.failed == nil && (n.root || p.isRoot(s)) {
		return damagedRoot(s.name, s.damaged)
	}
	if err := p.unusable(s); err != nil {
		return err
	}
	if err := s.unconfirmed(); err != nil {
		return err
	}
	if r := s.rec; !n.root && p.isRoot(s) || n.root && r != nil && r.stated() && (!r.Root || r.Kind != n.kind) {
		return refusal(s.name, "a root never changes its kind, and this is not stored as a %s; use another name, or delete it with Cleanup", n.kind)
	}
	if !n.root {
		return nil
	}
	if err := p.rootObstacle(s); err != nil {
		return err
	}
	if err := p.unusable(p.ledger); err != nil && s.rec == nil {
		return fmt.Errorf("cannot tell whether root %q is new or lost: %w", s.name, err)
	}
	return nil
}

// unconfirmed returns the error of a witness that could not be read live.
func (s *slot) unconfirmed() error {
	for _, witness := range s.witnesses {
		if witness.failed != nil {
			return fmt.Errorf("cannot check %q against its dependants: %w", s.name, witness.failed)
		}
	}
	return nil
}

// rootObstacle returns the error for a root that is not what the rest of the set remembers.
func (p *pass) rootObstacle(s *slot) error {
	noted, isNoted := p.noted(s.name)
	switch {
	case s.rec == nil && len(s.witnesses) > 0:
		return lostRoot(s.name, s.witnesses[0].name)
	case s.rec == nil || !s.rec.stated():
	case len(s.witnesses) > 0:
		return rootError(s.name, ReasonRolledBack, "is older than the version that %q was made from; "+restoreHint, s.witnesses[0].name)
	case s.rec.Root && p.ledger.failed != nil && noted.Lineage != s.rec.Version.Lineage:
		return fmt.Errorf("%q is stored, but cannot be used until it is noted: %w", s.name, p.ledger.failed)
	case isNoted && s.rec.Kind != KindCA && noted.Lineage != s.rec.Version.Lineage:
		// Leaves can follow another CA, but data, tokens and nodes cannot follow another key.
		return rootError(s.name, ReasonReplaced, "was replaced by another set's key; "+restoreHint)
	}
	return nil
}

// judgeStored is for a secret that a spec names and that has no spec in this call.
func (p *pass) judgeStored(s *slot) verdict {
	err := errors.Join(p.unusable(s), s.unconfirmed())
	switch {
	case err != nil:
	case s.damaged != nil:
		err = s.damaged
	case s.rec == nil && len(s.witnesses) > 0 && !p.isRoot(s):
		err = fmt.Errorf("%q has no spec in this call: %w", s.name, ErrNotFound)
	case len(s.witnesses) > 0 || s.rec != nil:
		if err = p.rootObstacle(s); err == nil {
			err = s.rec.sound()
		}
	}
	if err != nil {
		return fail(err)
	}
	for _, user := range s.neededBy {
		for _, ref := range user.node.needs {
			if ref.name != s.name {
				continue
			}
			if s.rec == nil {
				return fail(ref.refuse(user.node, fmt.Errorf("%q is neither among the specs nor stored", s.name)))
			}
			err := ref.accepts(s.rec.Kind)
			if err == nil && ref.user != "" {
				_, err = s.rec.token(ref.user)
			}
			if err != nil {
				return fail(ref.refuse(user.node, err))
			}
		}
	}
	return keep()
}

func (p *pass) judgeLaterRevision(s *slot) verdict {
	why := fmt.Sprintf("it was written at revision %d, and this manager has %d", s.rec.Revision, p.m.revision)
	switch {
	case s.request != nil:
		return fail(refusal(s.name, "%s", why))
	case !s.rec.intact() || len(s.witnesses) > 0 || s.rec.NotAfter != 0 && p.now.Unix() >= s.rec.NotAfter:
		v := fail(fmt.Errorf("%q is damaged or expired, but %s", s.name, why))
		v.reason = ReasonNewer
		return v
	}
	return decision(ActionSkip, ReasonNewer, "%s", why)
}

// judgeContent decides about a secret whose inputs are as they will stay.
func (p *pass) judgeContent(s *slot) verdict {
	in, r := s.situation, s.rec
	if r != nil && s.request == nil && len(s.witnesses) == 0 && p.m.settled(s.node, r, in.inputs, p.now.Unix()) {
		return keep()
	}
	in.history = r.history()
	if r != nil && r.Rotation.open() {
		// This history is for content that starts from nothing, which ends the rotation.
		in.history.ended(rotation{ID: r.Rotation.ID, Phase: PhaseDone})
	}
	why, discard := s.discarded()
	if discard {
		in.own = nil
	}
	v := s.node.judge.judge(in)
	if discard && v.err == nil {
		v.action, v.reason, v.detail, v.anew = why.action, why.reason, why.detail, true
	} else if r != nil && !r.stated() {
		v.base = p.claimed(s)
	}
	return p.m.conclude(v, in, r)
}

// discarded says why a secret must start from nothing, if it must.
func (s *slot) discarded() (verdict, bool) {
	switch r := s.rec; {
	case r == nil && len(s.witnesses) > 0:
		return decision(ActionCreate, ReasonLost, "it was stored once, and is made anew"), true
	case r == nil:
		return missing(), true
	case s.damaged != nil:
		return decision(ActionRenew, ReasonDamaged, "%v", s.damaged.Err), true
	case r.stated() && r.Kind != s.node.kind:
		return decision(ActionRenew, ReasonSpecChanged, "it was a %s", r.Kind), true
	case r.stated() && len(s.witnesses) > 0:
		// Going on with it would bring back credentials that may have been revoked.
		return decision(ActionRenew, ReasonRolledBack, "it is older than the version that %q was made from", s.witnesses[0].name), true
	}
	return verdict{}, false
}

// forecast says what will happen to a secret once an input has its new content. Usable says whether
// the inputs, as they are now, give any basis for a judgement.
func (p *pass) forecast(s, input *slot, usable bool) verdict {
	if usable {
		if v := p.judgeContent(s); v.make != nil || errors.Is(v.err, ErrRefused) {
			return v
		}
	}
	if v, discard := s.discarded(); discard {
		v.anew, v.keygen = true, s.node.key != ""
		return v
	}
	signed := s.node.key != "" && slices.ContainsFunc(s.node.needs, func(ref need) bool {
		signer := p.slots[ref.name].verdict
		return (ref.field == "CA" || ref.field == "Parent") && (signer.resigns || signer.anew)
	})
	if !signed {
		return decision(ActionUpdate, ReasonInputChanged, "follows %q", input.name)
	}
	v := decision(ActionRenew, ReasonWrongIssuer, "its CA is about to change")
	v.keygen, v.resigns = !s.node.root, s.node.root
	return v
}
