package secretsmanager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

// maxCalls is how many store calls one operation has in flight.
const maxCalls = 16

// slot is what one operation knows of one name.
type slot struct {
	name    string
	rec     *record       // nil if there is none
	damaged *DamagedError // the store cannot read it; rec is then its stub, or nil
	// readAt orders live reads and writes. It is zero for what only the list has shown.
	readAt int
	// failed is a store's error, or one from making the content. It lasts for the operation.
	failed error

	node      *node   // nil unless the call has a spec for it
	inputs    []*slot // match node.needs
	neededBy  []*slot
	witnesses []*slot // name a later version than rec, or name it at all if it is absent
	request   *Rotation
	adoption  *adoption
	situation *situation
	verdict   *verdict
	// done is the verdict that was carried out, and before the record that it replaced.
	done   *verdict
	before *record
}

// view is one operation's picture of a set: a list that may be stale, corrected by live reads.
type view struct {
	store    Store
	identity string
	slots    map[string]*slot
	all      []*slot
	ledger   *slot
	empty    bool // nothing shows that the set exists
	tick     int
}

func load(ctx context.Context, store Store, identity string) (*view, error) {
	secrets, err := store.List(ctx, identity)
	damaged, only := damagedIn(err)
	if !only {
		return nil, fmt.Errorf("list secrets: %w", err)
	}
	v := &view{
		store: store, identity: identity, empty: len(secrets)+len(damaged) == 0,
		slots: make(map[string]*slot, len(secrets)+1), all: make([]*slot, 0, len(secrets)+1),
	}
	for _, secret := range secrets {
		v.slot(secret.Name).set(secret, nil)
	}
	for _, d := range damaged {
		v.slot(d.Name).set(nil, d)
	}
	v.ledger = v.slot(ledgerPrefix + identity)
	return v, nil
}

// damagedIn takes apart the error of a List, and reports whether it holds nothing else.
func damagedIn(err error) (damaged []*DamagedError, only bool) {
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case nil:
		return nil, true
	case *DamagedError:
		return []*DamagedError{e}, true
	case interface{ Unwrap() []error }:
		for _, part := range e.Unwrap() {
			found, only := damagedIn(part)
			if !only {
				return nil, false
			}
			damaged = append(damaged, found...)
		}
	default:
		damaged, _ = damagedIn(errors.Unwrap(err))
	}
	return damaged, len(damaged) > 0
}

func (v *view) slot(name string) *slot {
	s := v.slots[name]
	if s == nil {
		s = &slot{name: name}
		v.slots[name], v.all = s, append(v.all, s)
	}
	return s
}

// sorted returns the slots by name, without the ledger.
func (v *view) sorted() []*slot {
	all := slices.DeleteFunc(slices.Clone(v.all), func(s *slot) bool { return s == v.ledger })
	slices.SortFunc(all, func(a, b *slot) int { return strings.Compare(a.name, b.name) })
	return all
}

// set takes in a store's answer. The verdict stands if the answer is the one that it was based on.
func (s *slot) set(secret *corev1.Secret, err error) {
	damaged, isDamaged := errors.AsType[*DamagedError](err)
	switch {
	case isDamaged:
		secret = damaged.Stub
	case errors.Is(err, ErrNotFound):
		secret = nil
	case err != nil:
		s.fail(fmt.Errorf("read %q: %w", s.name, err))
		return
	}
	if damaged == nil && s.damaged == nil && s.holds(secret) {
		return
	}
	s.rec, s.damaged, s.verdict = nil, damaged, nil
	if secret != nil {
		s.rec = readRecord(secret)
	}
}

func (s *slot) holds(secret *corev1.Secret) bool {
	if s.rec == nil || secret == nil {
		return s.rec == nil && secret == nil
	}
	return s.rec.secret.UID == secret.UID && s.rec.secret.ResourceVersion == secret.ResourceVersion
}

func (s *slot) fail(err error) { s.failed, s.verdict = err, nil }

func (s *slot) absent() bool { return s.rec == nil && s.damaged == nil }

// unusable returns the error that keeps an operation from reading or replacing the slot's record.
// A record that is certainly destroyed has none.
func (v *view) unusable(s *slot) error {
	switch {
	case s.failed != nil:
		return s.failed
	case s.damaged != nil && s.rec == nil:
		return s.damaged
	case s.damaged == nil && s.rec != nil:
		return s.rec.usableBy(v.identity)
	}
	return nil
}

// claims returns the versions of other secrets that the slot's record was made from.
func (v *view) claims(s *slot) map[string]Version {
	if s.rec == nil || !s.rec.ownedBy(v.identity) {
		return nil
	}
	return s.rec.Inputs
}

// each runs a store call for every slot, several at a time, as one step in the order of reads.
func (v *view) each(slots []*slot, call func(s *slot)) {
	v.tick++
	var group errgroup.Group
	group.SetLimit(maxCalls)
	for _, s := range slots {
		group.Go(func() error {
			call(s)
			s.readAt = v.tick
			return nil
		})
	}
	_ = group.Wait() // errors stay with their slots
}

// nextLayer parts slots into those that can be dealt with now and those that must wait for others.
func nextLayer(slots []*slot, waits func(*slot) bool) (now, rest []*slot) {
	for _, s := range slots {
		if waits(s) {
			rest = append(rest, s)
		} else {
			now = append(now, s)
		}
	}
	if len(now) == 0 { // specs of different times can leave a cycle
		return rest, nil
	}
	return now, rest
}

func (v *view) read(ctx context.Context, slots ...*slot) {
	v.each(slots, func(s *slot) { s.set(v.store.Get(ctx, s.name)) })
}

// readAll reads live all that is known or claimed, so that no secret is seen ahead of what it is made
// from. Roots go last, and whatever another writer has overtaken meanwhile is read again.
func (v *view) readAll(ctx context.Context) error {
	for again := 0; ; {
		var roots, others []*slot
		for _, s := range v.all {
			for name := range v.claims(s) {
				v.slot(name)
			}
		}
		for _, s := range v.all {
			switch {
			case s.failed != nil:
				return s.failed
			case s.readAt != 0:
			case v.isRoot(s):
				roots = append(roots, s)
			default:
				others = append(others, s)
			}
		}
		switch {
		case len(others) > 0:
			v.read(ctx, others...)
		case len(roots) > 0:
			v.read(ctx, roots...)
		default:
			overtaken := v.overtaken()
			if again++; len(overtaken) == 0 || again > maxDepth {
				return nil
			}
			v.read(ctx, overtaken...)
		}
	}
}

// overtaken returns the slots that another names in a later version, and that were not read after it.
func (v *view) overtaken() []*slot {
	behind := map[*slot]bool{}
	for _, witness := range v.all {
		for name, claimed := range v.claims(witness) {
			if s := v.slots[name]; s.readAt <= witness.readAt && (s.rec == nil || claimed.After(s.rec.Version)) {
				behind[s] = true
			}
		}
	}
	return slices.Collect(maps.Keys(behind))
}

// put writes a record over what the slot holds. If another writer came first, the slot gets that
// writer's record. It reports whether ours was stored.
func (v *view) put(ctx context.Context, s *slot, next *record) bool {
	write := v.store.Update
	if s.rec == nil {
		write = v.store.Create
	}
	stored, err := write(ctx, next.secret)
	s.verdict = nil
	switch {
	case err == nil:
		s.rec, s.damaged = &record{secret: stored, state: next.state, sum: next.sum}, nil
	case errors.Is(err, ErrConflict) || errors.Is(err, ErrNotFound):
		s.set(v.store.Get(ctx, s.name))
	default:
		s.fail(fmt.Errorf("write %q: %w", s.name, err))
	}
	return err == nil
}
