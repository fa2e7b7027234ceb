package kinds

import (
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// succession is implemented by the kinds that do not accept just any next generation.
type succession[P any] interface {
	// CheckSuccessor is given nil if we are to make the successor.
	CheckSuccessor(k *keyring[P], successor *generation[P], in *Situation) error
}

// requested returns the change that the caller's request calls for, or nil if it has been made.
func (r rotating[P]) requested(k *keyring[P], in *Situation) (*change, error) {
	if in.Request == nil {
		return nil, nil
	}
	c, err := r.changeFor(k, in)
	if err != nil {
		return nil, outcome.Refusal(in.Spec.Name, "%w", err)
	}
	return c, nil
}

func (r rotating[P]) changeFor(k *keyring[P], in *Situation) (*change, error) {
	move, err := generations.MoveFor(in.Request, k.Rotation, k.History)
	switch {
	case err != nil || move == generations.Stay:
		return nil, err
	case move == generations.Start:
		return r.start(k, in)
	case k.Rotation.ID == "" && r.offersAnotherKey(k, in):
		return nil, fmt.Errorf("an automatic rotation to another key is in phase %s; take it over and end it first", k.Rotation.Phase)
	case move == generations.TakeOver:
		return takeOver(k, in), nil
	}
	return r.advance(k, in)
}

func onRequest(format string, args ...any) Decision {
	return Decision{Verdict: outcome.Because(outcome.Rotate, outcome.Requested, format, args...)}
}

func (r rotating[P]) start(k *keyring[P], in *Situation) (*change, error) {
	req := in.Request
	successor, err := r.successor(k, in)
	if err != nil {
		return nil, err
	}
	started := record.Rotation{ID: req.ID, Phase: record.Trust, Immediate: req.Immediate}
	d := onRequest("enters %s", record.Trust)
	switch {
	case req.Immediate && r.guardsData:
		started.Phase = record.Switch
		d = onRequest("enters switch at once; the old keys stay until the data is rewritten")
	case req.Immediate:
		started.Phase = record.Done
		d = onRequest("is replaced at once")
	}
	d.TakesKey, d.NewSigner = successor == nil, req.Immediate
	return &change{Decision: d, apply: func(tools *Tools) (err error) {
		if successor == nil {
			if successor, err = r.Generate(k, in, tools); err != nil {
				return err
			}
		}
		k.Begin(started, successor, in.Now.Unix(), r.guardsData)
		if req.Immediate {
			k.Release(k.With(record.Trusted), false)
		}
		return nil
	}}, nil
}

// lateNote is for a request that finds the new key in use already.
const lateNote = "; the rotation was under way before this ID took it over, so the key that signed then stays, and replacing that takes another ID"

func takeOver[P any](k *keyring[P], in *Situation) *change {
	d := onRequest("takes over the automatic rotation in phase %s", k.Rotation.Phase)
	if k.Rotation.Phase == record.Switch {
		d.Detail += lateNote
	}
	return &change{Decision: d, pure: true, apply: func(*Tools) error {
		k.TakeOver(in.Request.ID)
		return nil
	}}
}

func (r rotating[P]) advance(k *keyring[P], in *Situation) (*change, error) {
	req := in.Request
	if req.To == record.Done && r.guardsData && !req.Rewritten {
		return nil, errors.New("data under the old key would become unreadable; rewrite it, then set Rewritten")
	}
	if kind, ok := r.keyKind.(certified[P]); ok {
		if err := kind.CheckStep(k, req.To, in); err != nil {
			return nil, err
		}
	}
	d := onRequest("enters %s", req.To)
	d.Advances, d.NewSigner = req.To != record.Aborted, req.To == record.Switch
	if k.Rotation.Late || (k.Rotation.ID == "" && req.To == record.Done) {
		d.Detail += lateNote
	}
	// A further credential of a secret that is no root belongs to the same user, and goes with the old one.
	dropsFurtherKeys := req.To == record.Done && (req.Exclusive || !in.Spec.Root)
	c := &change{Decision: d, pure: true, apply: func(*Tools) error {
		k.TakeOver(req.ID)
		k.Enter(req.To, in.Now.Unix(), r.guardsData)
		if dropsFurtherKeys {
			k.Release(k.With(record.Trusted), false)
		}
		return nil
	}}
	if d.Advances {
		c.gatedPhase = req.To
	}
	if kind, ok := r.keyKind.(certified[P]); ok && req.To == record.Switch {
		signBeforeSwitch(c, kind, k, in)
	}
	return c, nil
}

// signBeforeSwitch has the old key sign for the new one as a change enters the switch, if it can.
func signBeforeSwitch[P any](c *change, kind certified[P], k *keyring[P], in *Situation) {
	if !kind.SignsAtSwitch(k, in) {
		return
	}
	enter := c.apply
	c.pure = false
	c.apply = func(tools *Tools) error {
		if err := kind.SignSuccessor(k, in); err != nil {
			return err
		}
		return enter(tools)
	}
}

// offered reads the successor that the request brings, if any.
func (r rotating[P]) offered(in *Situation) (*generation[P], error) {
	data := in.Request.Successors[in.Spec.Name]
	if data == nil {
		return nil, nil
	}
	first, _, err := r.Split(data, in)
	g := &generation[P]{Data: first}
	if err == nil {
		err = r.Open(g, in)
	}
	if err != nil {
		return nil, fmt.Errorf("successor: %w", err)
	}
	if kind, ok := r.keyKind.(certified[P]); ok {
		kind.Adopt(g)
	}
	return g, nil
}

// offersAnotherKey reports whether the request brings a successor that is not the rotation's new key.
func (r rotating[P]) offersAnotherKey(k *keyring[P], in *Situation) bool {
	g, err := r.offered(in)
	if err != nil {
		return true
	}
	return g != nil && !g.SameKey(k.Newest())
}

// successor returns the generation that the request brings, or nil if we are to make one.
func (r rotating[P]) successor(k *keyring[P], in *Situation) (*generation[P], error) {
	g, err := r.offered(in)
	if err != nil {
		return nil, err
	}
	if g != nil && slices.ContainsFunc(k.Accepted(), g.SameKey) {
		return nil, errors.New("the successor has a key that is in use already")
	}
	if kind, ok := r.keyKind.(succession[P]); ok && k.Current() != nil {
		err = kind.CheckSuccessor(k, g, in)
	}
	return g, err
}
