package secretsmanager

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/pki"
)

// role is what a generation is for.
type role string

const (
	current  role = "current"  // signs, encrypts or is presented
	next     role = "next"     // accepted, and current after the switch
	previous role = "previous" // accepted until the rotation is done
	retired  role = "retired"  // only kept
)

// generation is one key of a secret that rotates. The current one's data is under the kind's own
// data keys, and any other's under heldPrefix.
type generation struct {
	Number int    `json:"number"`
	Role   role   `json:"role"`
	Parent string `json:"parent,omitempty"` // the stored CA that signs it again

	data  Material
	marks []string // of its keys

	// The data as its kind reads it.
	ca     *pki.CA
	public crypto.PublicKey
	config encryptionconfig.Config
	tokens map[string]string
}

func (g *generation) sameKey(other *generation) bool {
	return len(g.marks) > 0 && len(other.marks) > 0 && g.marks[0] == other.marks[0]
}

func (g *generation) prefix() string {
	if g.Role == current {
		return ""
	}
	return heldPrefix + strconv.Itoa(g.Number) + "."
}

// keeper is what is particular to a kind that rotates in phases.
type keeper interface {
	// ownKeys are the data keys of the current generation.
	ownKeys() []string
	// generate makes a generation's data.
	generate(r *ring, in *situation, mk *maker) (*generation, error)
	// split reads outside material as the generation that signs and others that are accepted.
	split(data Material, in *situation) (first Material, others []Material, err error)
	// open checks a generation's data and sets its marks.
	open(g *generation, in *situation) error
	// derive returns the data that follows from the generations, and the facts.
	derive(r *ring, in *situation) (Material, facts, error)
	// tend returns what must be done unasked, or nil.
	tend(r *ring, in *situation) (*move, error)
}

// move is a change to a ring, with the verdict that announces it.
type move struct {
	verdict
	apply func(mk *maker) error
}

// ring is all generations of one secret, and where their rotation stands.
type ring struct {
	generations []*generation
	rotation    *rotation
	history     history
}

func (r *ring) with(roles ...role) []*generation {
	var found []*generation
	for _, want := range roles {
		for _, g := range r.generations {
			if g.Role == want {
				found = append(found, g)
			}
		}
	}
	return found
}

// accepted returns the generations that peers trust, the current one first.
func (r *ring) accepted() []*generation { return r.with(current, next, previous) }

// first returns the first generation with one of the roles, or nil.
func (r *ring) first(roles ...role) *generation {
	if found := r.with(roles...); len(found) > 0 {
		return found[0]
	}
	return nil
}

func (r *ring) add(g *generation, as role) {
	g.Role, g.Number = as, 1
	for _, other := range r.generations {
		g.Number = max(g.Number, other.Number+1)
	}
	r.generations = append(r.generations, g)
}

// recast gives every generation of one role another.
func (r *ring) recast(from, to role) {
	for _, g := range r.with(from) {
		g.Role = to
	}
}

// release ends the trust in the generations of some roles, and keeps or drops their keys.
func (r *ring) release(keepKeys bool, roles ...role) {
	for _, g := range r.with(roles...) {
		if g.Role = retired; !keepKeys {
			r.drop(g)
		}
	}
}

func (r *ring) drop(g *generation) {
	r.generations = slices.DeleteFunc(r.generations, func(other *generation) bool { return other == g })
}

// unpack reads the generations of a record without judging their data.
func unpack(rec *record, ownKeys []string) (*ring, error) {
	r := &ring{history: rec.history()}
	if rec.Rotation != nil {
		r.rotation = new(*rec.Rotation)
	}
	listed := rec.Generations
	if !rec.stated() {
		listed = []generation{{Number: 1, Role: current}}
	}
	held := 0
	for _, g := range listed {
		g.data = Material{}
		for key, value := range rec.secret.Data {
			if name, ok := strings.CutPrefix(key, g.prefix()); ok && (g.Role != current || slices.Contains(ownKeys, key)) {
				g.data[name] = value
				if g.Role != current {
					held++
				}
			}
		}
		r.generations = append(r.generations, &g)
	}
	for key := range rec.secret.Data {
		if strings.HasPrefix(key, heldPrefix) {
			held--
		}
	}
	for _, key := range rec.Keys {
		if _, there := rec.secret.Data[key]; !there && (strings.HasPrefix(key, heldPrefix) || slices.Contains(ownKeys, key)) {
			return nil, fmt.Errorf("its data key %q is gone", key)
		}
	}
	if held != 0 || !r.consistent() {
		return nil, fmt.Errorf("its %q does not describe the keys that it holds", stateKey)
	}
	return r, nil
}

func (r *ring) consistent() bool {
	phase := r.rotation.value().Phase
	nexts, previouses := len(r.with(next)), len(r.with(previous))
	return len(r.with(current)) == 1 && 1+nexts+previouses+len(r.with(retired)) == len(r.generations) &&
		(phase == PhaseTrust) == (nexts == 1) && nexts <= 1 && (phase == PhaseSwitch || previouses == 0)
}

// ringJudge decides for every kind that rotates in phases.
type ringJudge struct{ keeper }

func (j ringJudge) judge(in *situation) verdict {
	v := missing()
	if in.own != nil {
		r, err := j.read(in)
		switch {
		case err == nil:
			return j.judgeRing(r, in)
		case in.node.root:
			return fail(damagedRoot(in.node.name, err))
		}
		v = decision(ActionRenew, ReasonDamaged, "%v", err)
	}
	r := &ring{history: in.history}
	if _, err := j.requested(r, in); err != nil {
		return fail(err)
	}
	return j.carry(r, in, &move{verdict: v.making(true, nil), apply: func(mk *maker) error {
		return j.grow(r, in, mk, current)
	}})
}

func (j ringJudge) read(in *situation) (*ring, error) {
	r, err := unpack(in.own, j.ownKeys())
	if err != nil {
		return nil, err
	}
	for _, g := range r.accepted() {
		if err := j.open(g, in); err != nil {
			return nil, fmt.Errorf("%s generation: %w", g.Role, err)
		}
	}
	if in.node.root && in.node.kind != KindCA { // a CA's certificate vouches for its key
		if err := r.vouch(in.own); err != nil {
			return nil, err
		}
	}
	if !in.own.stated() && in.node.root {
		// With no state, only the derived data can show that another generation was accepted.
		derived, _, err := j.derive(r, in)
		if err != nil {
			return nil, err
		}
		for key, value := range derived {
			if stored := in.own.get(key); stored != nil && !bytes.Equal(stored, value) {
				return nil, fmt.Errorf("its %q is unreadable, and %q does not follow from its key", stateKey, key)
			}
		}
	}
	return r, nil
}

func (j ringJudge) judgeRing(r *ring, in *situation) verdict {
	m, err := j.requested(r, in)
	if m == nil && err == nil {
		m, err = j.tend(r, in)
	}
	switch {
	case err != nil:
		return fail(err)
	case m != nil:
		return j.carry(r, in, m)
	}
	return confirmed(j.pack(r, in))
}

func (j ringJudge) carry(r *ring, in *situation, m *move) verdict {
	return m.making(m.keygen, func(mk *maker) (*content, error) {
		// A key stays known even if this move drops it.
		r.remember()
		if err := m.apply(mk); err != nil {
			return nil, err
		}
		return j.pack(r, in)
	})
}

func (r *ring) remember() {
	for _, g := range r.accepted() {
		r.history.hold(g.marks)
	}
}

// grow adds a new generation.
func (j ringJudge) grow(r *ring, in *situation, mk *maker, as role) error {
	g, err := j.generate(r, in, mk)
	if err == nil && g.marks == nil {
		err = j.open(g, in)
	}
	if err == nil {
		r.add(g, as)
	}
	return err
}

func (j ringJudge) pack(r *ring, in *situation) (*content, error) {
	if !r.consistent() {
		return nil, errors.New("the generations do not fit the phase of the rotation")
	}
	data, f, err := j.derive(r, in)
	if err != nil {
		return nil, err
	}
	r.remember()
	f.Rotation = r.rotation
	for _, g := range r.generations {
		f.Generations = append(f.Generations, generation{Number: g.Number, Role: g.Role, Parent: g.Parent})
		for key, value := range g.data {
			data[g.prefix()+key] = value
		}
	}
	return &content{data: data, facts: f, history: r.history}, nil
}

// firstOf returns the first of the keys that data has, for reading the layouts of other tools.
func firstOf(data Material, keys ...string) ([]byte, error) {
	for _, key := range keys {
		if len(data[key]) > corev1.MaxSecretSize {
			return nil, fmt.Errorf("%s has %d bytes, over the limit of 1 MiB", key, len(data[key]))
		}
		if len(data[key]) > 0 {
			return data[key], nil
		}
	}
	return nil, fmt.Errorf("needs one of the data keys %q, and has %q", keys, slices.Sorted(maps.Keys(data)))
}

// differences collects the ways in which stored material is off its spec.
type differences []string

func (d *differences) addIf(differs bool, what string) {
	if differs {
		*d = append(*d, what)
	}
}

func (d differences) String() string { return strings.Join(d, ", ") }
