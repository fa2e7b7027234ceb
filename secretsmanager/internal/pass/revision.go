package pass

import (
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// A record that a later revision wrote is kept on that revision's terms: with its spec, its labels
// and its number. So a program that was rolled back reverts nothing, and lets nothing expire.

func (p *pass) isLater(r *record.Record) bool { return r != nil && r.Revision > p.Writer.Revision }

// laterSpec returns the spec that a later revision has stored in place of ours, or nil.
func (p *pass) laterSpec(ours *kinds.Spec) *kinds.Spec {
	r := p.set.Entry(ours.Name).Record
	if !p.isLater(r) || r.Spec == ours.ShortSpecHash() || r.UsableBy(p.Identity) != nil {
		return nil
	}
	t := p.byName[ours.Name]
	if t.laterSpec == nil || t.laterSpec.ShortSpecHash() != r.Spec {
		t.laterSpec = kinds.StoredSpec(r)
	}
	return t.laterSpec
}

// writerFor returns the writer for a task's record.
func (p *pass) writerFor(t *task) *record.Writer {
	if p.isLater(t.Record) {
		return record.WriterOf(p.Identity, t.Record, t.spec.Labels)
	}
	return &p.Writer
}

// hasTerms reports whether the task's spec is the one for which a later revision wrote its record.
func (p *pass) hasTerms(t *task) bool {
	if t.Record.Spec != "" {
		return t.Record.Spec == t.spec.ShortSpecHash()
	}
	// The first version stored no spec. Its digest shows an equal one, until an input changes.
	inputs := make([]*record.Record, len(t.inputs))
	for i, input := range t.inputs {
		inputs[i] = input.Record
	}
	if !slices.Contains(inputs, nil) && p.writerFor(t).Verified(&t.spec.Header, t.Record, inputs) {
		t.sameTerms = t.Record
	}
	return t.sameTerms == t.Record
}

func (p *pass) leftToLaterRevision(r *record.Record) outcome.Verdict {
	return outcome.Because(outcome.Skip, outcome.Newer, "it was written at revision %d, and this manager has %d", r.Revision, p.Writer.Revision)
}

// decideOnUnknownTerms is for a record whose spec a later revision has changed in a way that we cannot know.
func (p *pass) decideOnUnknownTerms(t *task) decision {
	r, now := t.Record, p.job.Now.Unix()
	d := decided(p.leftToLaterRevision(r))
	cure := fmt.Sprintf("%s and does not know that spec; run that release again, or give this one a revision above %d", d.Detail, r.Revision)
	switch {
	case t.request != nil:
		return failed(outcome.Refusal(t.Name, "%s", cure))
	case !r.Intact() || len(t.witnesses) > 0 || r.Expired(now):
		d = failed(fmt.Errorf("%q is damaged or has expired, but %s", t.Name, cure))
		d.Reason = outcome.Newer
	case r.Due != 0 && now >= r.Due:
		d.Warning = fmt.Errorf("%q %w before it expires at %s: %s", t.Name, outcome.ErrDue, record.Timestamp(r.NotAfter), cure)
	}
	return d
}
