package pass

import (
	"cmp"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// decide gives every task a decision. It is a pure function of the specs, the survey and the time.
// A decision is kept from the last round unless something that it rests on has changed.
func (p *pass) decide() {
	now := setState{rootsChanges: p.set.Roots.Changes, stamp: p.survey.Stamp(), incomplete: p.survey.Incomplete()}
	before := p.decidedIn
	p.decidedIn = now
	for _, t := range p.order {
		if t.decision == nil || p.isOutdated(t, before) {
			t.witnesses, t.decidedAt = p.survey.Witnesses(t.Entry), t.Changes
			switch {
			case !p.isUpToDate(t):
				t.decision = new(p.decideOne(t))
			case p.isLater(t.Record):
				t.decision = new(decided(p.leftToLaterRevision(t.Record)))
			default:
				t.decision = &p.unchanged
			}
			if offer := t.currentOffer(); offer != t.offer {
				t.offer, t.offeredIn = offer, p.rounds
			}
		}
	}
}

// offer is what the dependants of a secret can know of it. While it stays the same, so do their decisions.
type offer struct {
	version record.Version
	dataSum string
	// failure is the text of the secret's error.
	failure string
	// coming is set if the secret is about to get content which is not known yet.
	coming, anew, newSigner, sameTrust bool
	signsLike                          *record.Record
}

func (t *task) currentOffer() (o offer) {
	d := t.decision
	if r := cmp.Or(d.next, t.Record); r != nil {
		o.version, o.dataSum = r.Version, r.DataSum
	}
	if d.Err != nil {
		o.failure = d.Err.Error()
	}
	if d.Writes() && d.next == nil {
		o.coming, o.anew, o.newSigner, o.sameTrust, o.signsLike = true, d.anew, d.NewSigner, d.SameTrust, d.SignsLike
	}
	return o
}

// setState is what decisions take from the set as a whole.
type setState struct {
	rootsChanges int
	stamp        record.Version
	incomplete   bool
}

func (p *pass) isOutdated(t *task, before setState) bool {
	setChanged := before != p.decidedIn
	switch {
	case t.decidedAt != t.Changes:
		return true
	case slices.ContainsFunc(t.inputs, func(input *task) bool { return input.offeredIn == p.rounds }):
		return true
	case !slices.Equal(t.witnesses, p.survey.Witnesses(t.Entry)) || p.survey.Unconfirmed(t.Entry) != nil:
		return true
	case t.decision.Err != nil && !t.decision.blocked:
		return t.isRoot() || setChanged // A root's judgement rests on all other records.
	}
	// A record that is built already has a stamp, of which only a new lineage needs the latest counter.
	staleStamp := t.decision.next != nil && (t.decision.anew || before.stamp.Lineage != p.decidedIn.stamp.Lineage)
	return setChanged && (p.isNotable(t) || staleStamp)
}
