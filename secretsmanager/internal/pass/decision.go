package pass

import (
	"bytes"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// decision is a kind's decision with what the pass adds to it.
type decision struct {
	kinds.Decision
	// anew and base are as in record.Draft.
	anew bool
	base record.Version
	// next is the record to write, if it is known already.
	next *record.Record
	// setsAside means that the old record may hold a key which the new one lacks.
	setsAside bool
	// blocked means that the error is an input's.
	blocked bool
}

func decided(v outcome.Verdict) decision { return decision{Decision: kinds.Decision{Verdict: v}} }

func failed(err error) decision { return decided(outcome.Failure(err)) }

func (d *decision) leavesAlone() bool {
	stays := d.Action == outcome.Keep || d.Action == outcome.Skip
	return d.blocked || (stays && d.Awaits == "")
}

func (d *decision) draft(in *kinds.Situation, old *record.Record, c *record.Content, stamp record.Version) record.Draft {
	return record.Draft{Header: &in.Spec.Header, Old: old, Inputs: in.Inputs, Content: c, Base: d.base, Anew: d.anew, Set: stamp}
}

// conclude builds the record for a decision that has content, and names its action by what would change.
func conclude(w *record.Writer, d decision, in *kinds.Situation, old *record.Record, stamp record.Version) decision {
	if d.Content == nil {
		return d
	}
	next, err := w.Build(d.draft(in, old, d.Content, stamp))
	if err != nil {
		return failed(err)
	}
	if d.Action == "" {
		d.Verdict = explain(w, in.Spec, old, next)
	}
	if d.Writes() {
		d.next = next
	}
	return d
}

// explain gives the verdict on a secret whose credential stays.
func explain(w *record.Writer, spec *kinds.Spec, old, next *record.Record) outcome.Verdict {
	if !old.Intact() {
		return repaired()
	}
	for _, need := range spec.Needs {
		if was, ok := old.Inputs[need.Name]; ok && was != next.Inputs[need.Name] {
			return follows(need.Name)
		}
	}
	switch fault := w.MetadataFault(old, &spec.Header); {
	case old.Sum != next.Sum:
		return outcome.Verdict{Action: outcome.Update, Reason: outcome.SpecChanged}
	case fault != "":
		return outcome.Because(outcome.Update, outcome.Metadata, "%s", fault)
	case !bytes.Equal(old.Get(record.DigestKey), next.Get(record.DigestKey)):
		return outcome.Because(outcome.Update, outcome.Metadata, "records that the data is right")
	}
	return outcome.Unchanged()
}

func repaired() outcome.Verdict {
	return outcome.Because(outcome.Repair, outcome.Damaged, "its data or state was changed by someone else")
}

func follows(input string) outcome.Verdict {
	return outcome.Because(outcome.Update, outcome.InputChanged, "follows %q", input)
}

// carryOut returns the record that the decision wants stored.
func (d *decision) carryOut(w *record.Writer, in *kinds.Situation, old *record.Record, stamp record.Version, tools *kinds.Tools) (*record.Record, error) {
	if d.Make == nil {
		return d.next, nil
	}
	c, err := d.Make(tools)
	if err != nil {
		return nil, fmt.Errorf("make %q: %w", in.Spec.Name, err)
	}
	return w.Build(d.draft(in, old, c, stamp))
}
