package secretsmanager

import (
	"bytes"
	"context"
	"crypto"
	"fmt"
	"maps"
	"time"
)

// situation is all that a decision about one secret depends on.
type situation struct {
	node *node
	now  time.Time
	// own is the stored record, or nil if there is none whose content may be used.
	own *record
	// history outlasts content that is thrown away.
	history history
	// inputs match node.needs.
	inputs  []*record
	request *Rotation
	signers []crypto.Signer
}

// input returns the record that a field of the spec names, or nil.
func (in *situation) input(field string) *record {
	for i, ref := range in.node.needs {
		if ref.field == field {
			return in.inputs[i]
		}
	}
	return nil
}

// verdict is the decision about one secret. It has an error, or content, or a way to make content,
// or it leaves the secret alone.
type verdict struct {
	action Action
	reason Reason
	detail string
	err    error

	content *content
	make    func(mk *maker) (*content, error)
	keygen  bool // make takes a new key
	resigns bool // what the secret has signed must be signed again afterwards
	advance bool // a rotation moves on, which needs all dependants to be up to date
	anew    bool // see draft
	base    Version

	next *record // content, sealed
	// waits means that an input is about to change, so this is only a forecast.
	waits bool
	// blocked means that err is an input's.
	blocked bool
}

// maker is what a verdict's make may use.
type maker struct {
	ctx context.Context
	key func() (crypto.Signer, error)
}

func (v *verdict) writes() bool {
	return v.action != ActionKeep && v.action != ActionSkip && v.action != ActionFail
}

func keep() verdict { return verdict{action: ActionKeep, reason: ReasonUpToDate} }

func fail(err error) verdict {
	return verdict{action: ActionFail, reason: reasonOf(err), detail: err.Error(), err: err}
}

func decision(action Action, reason Reason, format string, args ...any) verdict {
	return verdict{action: action, reason: reason, detail: fmt.Sprintf(format, args...)}
}

func missing() verdict { return verdict{action: ActionCreate, reason: ReasonMissing} }

// making completes a verdict with the way to carry it out.
func (v verdict) making(keygen bool, make func(mk *maker) (*content, error)) verdict {
	v.keygen, v.make = keygen, make
	return v
}

// confirmed is the verdict on material that stays. [stamper.conclude] works out whether anything
// around it must be written.
func confirmed(c *content, err error) verdict {
	if err != nil {
		return fail(err)
	}
	return verdict{content: c}
}

func (v *verdict) draft(in *situation, old *record, c *content) draft {
	return draft{node: in.node, old: old, inputs: in.inputs, content: c, base: v.base, anew: v.anew}
}

// conclude seals the content of a verdict, and names its action by what would change.
func (st *stamper) conclude(v verdict, in *situation, old *record) verdict {
	if v.content == nil {
		return v
	}
	next, err := st.seal(v.draft(in, old, v.content))
	if err != nil {
		return fail(err)
	}
	if v.action == "" {
		v = st.explain(in.node, old, next)
	}
	if v.writes() {
		v.next = next
	}
	return v
}

func (st *stamper) explain(n *node, old, next *record) verdict {
	switch {
	case !old.intact():
		return decision(ActionRepair, ReasonDamaged, "its data or state was changed by someone else")
	case !maps.Equal(old.Inputs, next.Inputs):
		for _, ref := range n.needs {
			if was, ok := old.Inputs[ref.name]; ok && was != next.Inputs[ref.name] {
				return decision(ActionUpdate, ReasonInputChanged, "follows %q", ref.name)
			}
		}
	}
	switch {
	case old.Sum != next.Sum:
		return verdict{action: ActionUpdate, reason: ReasonSpecChanged}
	case !st.marked(old.secret, n):
		return decision(ActionUpdate, ReasonMetadata, "labels or owners are missing")
	case !bytes.Equal(old.get(digestKey), next.get(digestKey)):
		return decision(ActionUpdate, ReasonMetadata, "records that the data is right")
	}
	return keep()
}

// carryOut returns the record that a verdict wants stored.
func (st *stamper) carryOut(v *verdict, in *situation, old *record, mk *maker) (*record, error) {
	if v.make == nil {
		return v.next, nil
	}
	c, err := v.make(mk)
	if err != nil {
		return nil, fmt.Errorf("make %q: %w", in.node.name, err)
	}
	return st.seal(v.draft(in, old, c))
}
