package secretsmanager

import (
	"errors"
	"fmt"
	"slices"
)

// Phase is a stage of a rotation. Any two neighbouring phases work together, so consumers can be
// rolled from one to the next in any order.
type Phase string

// The phases, in order.
const (
	// PhaseTrust: the old key signs, and both are accepted.
	PhaseTrust Phase = "trust"
	// PhaseSwitch: the new key signs, and both are accepted.
	PhaseSwitch Phase = "switch"
	// PhaseDone: only the new key is accepted.
	PhaseDone Phase = "done"
	// PhaseAborted: from PhaseTrust, the new key is withdrawn.
	PhaseAborted Phase = "aborted"
)

// rotation is the stored state of one rotation. One with no ID was started by the clock or found by
// Adopt, and the first request takes it over.
type rotation struct {
	ID        string `json:"id,omitempty"`
	Phase     Phase  `json:"phase"`
	Since     int64  `json:"since,omitempty"`
	Immediate bool   `json:"immediate,omitempty"`
}

func (r *rotation) open() bool { return r != nil && (r.Phase == PhaseTrust || r.Phase == PhaseSwitch) }

func (r *rotation) value() rotation {
	if r == nil {
		return rotation{}
	}
	return *r
}

// enter moves the ring to a phase. The new generation must be in it already.
func (r *ring) enter(phase Phase, in *situation, keepKeys bool) {
	switch phase {
	case PhaseTrust:
	case PhaseSwitch, PhaseDone:
		if r.first(next) != nil {
			r.recast(current, previous)
			r.recast(next, current)
		}
		if phase == PhaseDone {
			r.release(keepKeys, previous)
		}
	case PhaseAborted:
		r.release(keepKeys, next)
	}
	r.rotation.Phase, r.rotation.Since = phase, in.now.Unix()
	if !r.rotation.open() {
		r.history.ended(*r.rotation)
	}
}

// begin starts a rotation with a successor, or else a new generation, and takes it to a phase.
// It supersedes a rotation that is under way.
func (j ringJudge) begin(r *ring, in *situation, mk *maker, started rotation, successor *generation, keepKeys bool) error {
	if r.rotation.open() && r.rotation.ID != started.ID {
		r.history.ended(rotation{ID: r.rotation.ID, Phase: PhaseDone})
	}
	r.recast(next, previous)
	if successor != nil {
		r.add(successor, next)
	} else if err := j.grow(r, in, mk, next); err != nil {
		return err
	}
	r.rotation = &started
	r.enter(started.Phase, in, keepKeys)
	return nil
}

// requested returns the move that the caller's request calls for, or nil if it has been made.
func (j ringJudge) requested(r *ring, in *situation) (*move, error) {
	req := in.request
	if req == nil {
		return nil, nil
	}
	name, now := in.node.name, r.rotation.value()
	if ended := r.history.find(req.ID); ended != nil {
		return nil, req.repeats(name, *ended)
	}
	switch {
	case req.Immediate && now.ID == req.ID && now.Immediate:
		return nil, nil
	case req.Immediate || !r.rotation.open() && req.To == PhaseTrust:
		return j.starting(r, in)
	case !r.rotation.open():
		return nil, refusal(name, "rotation %q has not started; ask for %s first", req.ID, PhaseTrust)
	case now.ID != "" && now.ID != req.ID:
		return nil, refusal(name, "rotation %q is in phase %s, and must end before %q starts", now.ID, now.Phase, req.ID)
	case now.ID == "" && req.Successors[name] != nil && !j.hasSuccessor(r, in):
		return nil, refusal(name, "an automatic rotation to another key is in phase %s; take it over and end it first", now.Phase)
	}
	return advancing(r, in)
}

func (j ringJudge) starting(r *ring, in *situation) (*move, error) {
	req, encryption := in.request, in.node.kind == KindEncryptionKey
	successor, err := j.successor(r, in)
	if err != nil {
		return nil, refusal(in.node.name, "%w", err)
	}
	started := rotation{ID: req.ID, Phase: PhaseTrust, Immediate: req.Immediate}
	v := decision(ActionRotate, ReasonRequested, "enters %s", PhaseTrust)
	switch {
	case req.Immediate && encryption:
		started.Phase, v.detail = PhaseSwitch, "enters switch at once; the old keys stay until the data is rewritten"
	case req.Immediate:
		started.Phase, v.detail = PhaseDone, "is replaced at once"
	}
	v.keygen, v.resigns = successor == nil, req.Immediate
	return &move{verdict: v, apply: func(mk *maker) error {
		return j.begin(r, in, mk, started, successor, encryption)
	}}, nil
}

func advancing(r *ring, in *situation) (*move, error) {
	req, name, from := in.request, in.node.name, r.rotation.Phase
	encryption := in.node.kind == KindEncryptionKey
	v := decision(ActionRotate, ReasonRequested, "enters %s", req.To)
	switch {
	case req.To == from || req.To == PhaseTrust:
		if r.rotation.ID != "" {
			return nil, nil
		}
		v.detail = fmt.Sprintf("takes over the automatic rotation in phase %s", from)
		return &move{verdict: v, apply: func(*maker) error { r.rotation.ID = req.ID; return nil }}, nil
	case req.To == PhaseDone && from == PhaseTrust:
		return nil, refusal(name, "rotation %q is in phase %s, and %s cannot be skipped", req.ID, from, PhaseSwitch)
	case req.To == PhaseAborted && from == PhaseSwitch:
		return nil, refusal(name, "rotation %q has switched to the new key, and can only go on to %s", req.ID, PhaseDone)
	case req.To == PhaseDone && encryption && !req.Rewritten:
		return nil, refusal(name, "data under the old key would become unreadable; rewrite it, then set Rewritten")
	}
	v.advance, v.resigns = req.To != PhaseAborted, req.To == PhaseSwitch
	return &move{verdict: v, apply: func(*maker) error {
		r.rotation.ID = req.ID
		r.enter(req.To, in, encryption)
		return nil
	}}, nil
}

// repeats returns nil if a request for a rotation that has ended asks for nothing new.
func (req *Rotation) repeats(name string, ended rotation) error {
	switch aborted := ended.Phase == PhaseAborted; {
	case req.Immediate && !ended.Immediate:
		return refusal(name, "the ID %q was used for another rotation; choose a new one", req.ID)
	case aborted && (req.To == PhaseSwitch || req.To == PhaseDone):
		return refusal(name, "rotation %q was aborted; start another under a new ID", req.ID)
	case !aborted && req.To == PhaseAborted:
		return refusal(name, "rotation %q is done, and cannot be aborted", req.ID)
	}
	return nil
}

// offered reads the successor that the request brings, if any.
func (j ringJudge) offered(in *situation) (*generation, error) {
	data := in.request.Successors[in.node.name]
	if data == nil {
		return nil, nil
	}
	first, _, err := j.split(data, in)
	g := &generation{data: first}
	if err == nil {
		err = j.open(g, in)
	}
	if err != nil {
		return nil, fmt.Errorf("successor: %w", err)
	}
	return g, nil
}

func (j ringJudge) hasSuccessor(r *ring, in *situation) bool {
	g, err := j.offered(in)
	return err == nil && g.sameKey(r.first(next, current))
}

// succession is implemented by the kinds that do not accept just any next generation.
type succession interface {
	// admits is given a nil successor if we are to make one.
	admits(r *ring, successor *generation, in *situation) error
}

// successor returns the generation that the request brings, or nil if we are to make one.
func (j ringJudge) successor(r *ring, in *situation) (*generation, error) {
	g, err := j.offered(in)
	if err != nil {
		return nil, err
	}
	if g != nil && slices.ContainsFunc(r.accepted(), g.sameKey) {
		return nil, errors.New("the successor has a key that is in use already")
	}
	if s, picky := j.keeper.(succession); picky && r.first(current) != nil {
		err = s.admits(r, g, in)
	}
	return g, err
}

// replacement is the verdict on a request for a secret whose old and new value cannot overlap. It
// is nil if the request calls for nothing now. It notes the ID in the situation's history.
func (in *situation) replacement() (*verdict, error) {
	req := in.request
	if req == nil {
		return nil, nil
	}
	if ended := in.history.find(req.ID); ended != nil {
		return nil, req.repeats(in.node.name, *ended)
	}
	if !req.Immediate && (req.To == PhaseTrust || req.To == PhaseAborted) {
		return nil, nil
	}
	in.history.ended(rotation{ID: req.ID, Phase: PhaseDone, Immediate: req.Immediate})
	return new(decision(ActionRotate, ReasonRequested, "is replaced in one step")), nil
}
