package kinds

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

type (
	keyring[P any]    = generations.Keyring[P]
	generation[P any] = generations.Generation[P]
)

// keyKind is what a kind that rotates in phases must supply. P is one key as the kind reads it.
// Further abilities are optional interfaces, each next to the code that asks for it. The methods of
// these generic interfaces are exported, since linters take them for unused otherwise.
type keyKind[P any] interface {
	// CurrentKeys are the data keys of the current generation.
	CurrentKeys() []string
	// Generate makes a generation, as Open would leave it.
	Generate(k *keyring[P], in *Situation, tools *Tools) (*generation[P], error)
	// Split reads outside material as the generation that signs and others that are accepted.
	Split(data record.Data, in *Situation) (first record.Data, others []record.Data, err error)
	// Open checks a generation's data, and sets its payload and hashes.
	Open(g *generation[P], in *Situation) error
	// Derive returns the data that follows from the generations, and the facts.
	Derive(k *keyring[P], in *Situation) (record.Data, record.Facts, error)
}

// rotating is the logic of every kind that rotates in phases.
type rotating[P any] struct {
	keyKind[P]
	// guardsData means that stored data depends on the old key. Then only the caller's word that the
	// data was rewritten ends a rotation, and old keys are kept.
	guardsData bool
	// privateKey is the data key that a generation lacks if it was adopted only to be accepted.
	privateKey string
}

// change is a change to a keyring, with the decision that announces it.
type change struct {
	Decision
	// apply is nil if the keyring stays as it is.
	apply func(tools *Tools) error
	// pure means that apply needs no tools, so that the decision can have its content at once.
	pure bool
	// gatedPhase is the phase that the change enters, if it must wait for the gate.
	gatedPhase record.Phase
}

// maintained is implemented by the kinds that change their keyring unasked.
type maintained[P any] interface {
	// Maintain returns what must be done now, or nil.
	Maintain(k *keyring[P], in *Situation) (*change, error)
}

// seeded is implemented by the kinds whose first generation may have a predecessor elsewhere.
type seeded[P any] interface {
	AfterCreation(k *keyring[P], in *Situation) error
}

// derivedKeys is implemented by the kinds whose derived data holds the keys themselves.
type derivedKeys interface {
	DerivedKeyHashes(own *record.Record) []string
}

// lenient is implemented by the kinds that adopt keys which they would otherwise take for damaged.
type lenient[P any] interface {
	// CheckUnaltered is asked about each open generation of a record that someone else has changed.
	CheckUnaltered(g *generation[P], own *record.Record) error
}

// shortening is implemented by the kinds that can store retired keys in less room.
type shortening[P any] interface {
	Shorten(retired []*generation[P])
}

func (rotating[P]) CheckRequest(bool) error { return nil }

func (r rotating[P]) Decide(in *Situation) Decision {
	if in.Own == nil {
		return r.create(in, outcome.New())
	}
	k, err := r.read(in)
	switch {
	case err != nil && in.Spec.Root:
		return fail(outcome.DamagedRoot(in.Spec.Name, err))
	case err != nil:
		return r.create(in, outcome.Because(outcome.Renew, outcome.Damaged, "%v", err))
	}

	c, err := r.nextChange(k, in)
	if err != nil {
		return fail(err)
	}
	return r.decideOn(k, in, c)
}

// nextChange returns the request's change, or else the kind's own. One that the gate holds does not
// stand in the way of another, so an expiry still takes its course.
func (r rotating[P]) nextChange(k *keyring[P], in *Situation) (*change, error) {
	sources := []func(*keyring[P], *Situation) (*change, error){r.requested}
	if kind, ok := r.keyKind.(maintained[P]); ok {
		sources = append(sources, kind.Maintain)
	}
	none := &change{}
	for _, source := range sources {
		c, err := source(k, in)
		switch {
		case err != nil:
			return nil, err
		case c == nil:
		case c.gatedPhase == "" || !in.mustWait():
			return c, nil
		case none.Awaits == "":
			none.Awaits, none.Advances = c.gatedPhase, c.Advances
		}
	}
	return none, nil
}

// create decides on a keyring that starts from nothing.
func (r rotating[P]) create(in *Situation, why outcome.Verdict) Decision {
	k := &keyring[P]{History: in.History}
	if _, err := r.requested(k, in); err != nil {
		return fail(err)
	}
	return r.decideOn(k, in, &change{Decision: Decision{Verdict: why, TakesKey: true}, apply: func(tools *Tools) error {
		g, err := r.Generate(k, in, tools)
		if err != nil {
			return err
		}
		k.Add(g, record.Current)
		if kind, ok := r.keyKind.(seeded[P]); ok {
			err = kind.AfterCreation(k, in)
		}
		k.Current().Since = in.Now.Unix()
		return err
	}})
}

func (r rotating[P]) decideOn(k *keyring[P], in *Situation, c *change) Decision {
	carryOut := func(tools *Tools) (*record.Content, error) {
		// A key stays known even if this change drops it.
		k.Remember()
		if c.apply != nil {
			if err := c.apply(tools); err != nil {
				return nil, err
			}
			if kind, ok := r.keyKind.(shortening[P]); ok {
				kind.Shorten(k.With(record.Retired))
			}
		}
		return r.pack(k, in)
	}
	d := c.Decision
	if c.apply != nil && !c.pure {
		d.Make = carryOut
		return d
	}
	var err error
	if d.Content, err = carryOut(nil); err != nil {
		return fail(err)
	}
	return d
}

func (r rotating[P]) pack(k *keyring[P], in *Situation) (*record.Content, error) {
	c, err := k.Pack(func() (record.Data, record.Facts, error) { return r.Derive(k, in) })
	if err != nil {
		return nil, err
	}
	var overriddenAt int64
	if kind, ok := r.keyKind.(certified[P]); ok {
		overriddenAt = kind.LastHold(k)
	}
	in.noteHold(&c.Facts, overriddenAt)
	return c, nil
}

// read returns the stored keyring, or what is wrong with it.
func (r rotating[P]) read(in *Situation) (*keyring[P], error) {
	k, err := generations.Unpack[P](in.Own, r.CurrentKeys())
	if err != nil {
		return nil, err
	}
	if in.Own.Set.Lineage == "" {
		r.sortOutFurtherKeys(k)
	}
	for _, g := range k.Accepted() {
		err := r.Open(g, in)
		if kind, ok := r.keyKind.(lenient[P]); ok && err == nil && !in.Own.Intact() {
			err = kind.CheckUnaltered(g, in.Own)
		}
		if err != nil {
			return nil, fmt.Errorf("%s generation: %w", g.Role, err)
		}
	}
	if !in.Spec.Root {
		return k, nil
	}
	if err := r.checkKeysAreOurs(k, in.Own); err != nil {
		return nil, err
	}
	if !in.Own.HasState() {
		return k, r.checkOneGeneration(k, in)
	}
	return k, nil
}

// sortOutFurtherKeys migrates a record of the first version, which filed the further entries of an
// adopted bundle as the previous keys of a rotation that was never under way.
func (r rotating[P]) sortOutFurtherKeys(k *keyring[P]) {
	further := k.With(record.Previous)
	hasKey := func(g *generation[P]) bool { return g.Data[r.privateKey] != nil }
	if r.privateKey == "" || k.Rotation.ID != "" || len(further) == 0 || slices.ContainsFunc(further, hasKey) {
		return
	}
	for _, g := range further {
		g.Role = record.Trusted
	}
	k.Rotation = record.Rotation{}
}

// checkKeysAreOurs refuses keys that we did not put there. Almost any bytes make a key, so only the
// state and the history can tell that one was altered, and rewriting what follows from it would drop the key in use.
func (r rotating[P]) checkKeysAreOurs(k *keyring[P], own *record.Record) error {
	if own.Intact() {
		return nil
	}
	var hashes []string
	if kind, ok := r.keyKind.(derivedKeys); ok {
		hashes = kind.DerivedKeyHashes(own)
	}
	for _, g := range k.Accepted() {
		if !g.HasStoredKeys() {
			return fmt.Errorf("its %s key was altered, or an earlier one was put in its place", g.Role)
		}
		hashes = append(hashes, g.Hashes...)
	}
	if !k.History.HasKeys(hashes) {
		return errors.New("it holds a key that was altered, or put there by someone else")
	}
	return nil
}

// checkOneGeneration is for a record with no state, in which only the derived data can show that
// another generation was accepted.
func (r rotating[P]) checkOneGeneration(k *keyring[P], in *Situation) error {
	derived, _, err := r.Derive(k, in)
	if err != nil {
		return err
	}
	for _, key := range derived.Keys() {
		if stored := in.Own.Get(key); stored != nil && !bytes.Equal(stored, derived[key]) {
			return fmt.Errorf("its %q is unreadable, and %q does not follow from its key", record.StateKey, key)
		}
	}
	return nil
}

// Retired returns the keys that a record no longer accepts but still keeps, oldest first.
func Retired(r *record.Record) ([]record.Data, error) {
	if len(r.Generations) == 0 {
		return nil, nil
	}
	k, err := generations.Unpack[struct{}](r, nil)
	if err != nil {
		return nil, outcome.DamagedRoot(r.Name(), err)
	}
	var all []record.Data
	for _, g := range k.With(record.Retired) {
		all = append(all, g.Data)
	}
	if t, _ := traitsOf(r.Kind); t.expandRetired != nil {
		t.expandRetired(all)
	}
	return all, nil
}
