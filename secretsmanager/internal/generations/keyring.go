// Package generations is the one state machine of rotation. It moves the keys of a secret through
// the phases, and treats each key as an opaque payload. It knows neither kinds nor the store.
package generations

import (
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Generation is one key of a secret that rotates.
type Generation[P any] struct {
	record.Generation
	// Data is the key as it is stored, and Payload the same as its kind reads it.
	Data    record.Data
	Payload P
	// Hashes name the keys in Data for the history. The generation's own key comes first.
	Hashes []string
}

// SameKey reports whether two generations have the same key.
func (g *Generation[P]) SameKey(other *Generation[P]) bool {
	return len(g.Hashes) > 0 && len(other.Hashes) > 0 && g.Hashes[0] == other.Hashes[0]
}

// keysHash returns what the state says of the generation's keys.
func (g *Generation[P]) keysHash() string {
	if g.Role == record.Retired || len(g.Hashes) == 0 {
		return ""
	}
	return record.ShortHash(record.Fields(nil).Text(g.Hashes...))
}

// HasStoredKeys reports whether an open generation has the keys that it was stored with, if the state says.
func (g *Generation[P]) HasStoredKeys() bool { return g.Keys == "" || g.Keys == g.keysHash() }

// Keyring is all generations of one secret, and where their rotation stands.
type Keyring[P any] struct {
	All      []*Generation[P]
	Rotation record.Rotation
	History  record.History
}

// With returns the generations of some roles, in the order of the roles.
func (k *Keyring[P]) With(roles ...record.Role) []*Generation[P] {
	var found []*Generation[P]
	for _, role := range roles {
		for _, g := range k.All {
			if g.Role == role {
				found = append(found, g)
			}
		}
	}
	return found
}

// First returns the first generation with one of the roles, or nil.
func (k *Keyring[P]) First(roles ...record.Role) *Generation[P] {
	if found := k.With(roles...); len(found) > 0 {
		return found[0]
	}
	return nil
}

// Current returns the generation that signs, encrypts or is presented. It is nil in a new keyring.
func (k *Keyring[P]) Current() *Generation[P] { return k.First(record.Current) }

// Newest returns the generation that will be current once the rotation is done.
func (k *Keyring[P]) Newest() *Generation[P] { return k.First(record.Next, record.Current) }

// Accepted returns the generations that peers trust, the current one first.
func (k *Keyring[P]) Accepted() []*Generation[P] {
	return k.With(record.Current, record.Next, record.Previous, record.Trusted)
}

// Add gives a generation a role and the next number.
func (k *Keyring[P]) Add(g *Generation[P], role record.Role) {
	g.Role, g.Number = role, 1
	for _, other := range k.All {
		g.Number = max(g.Number, other.Number+1)
	}
	k.All = append(k.All, g)
}

// Drop forgets a generation and its key.
func (k *Keyring[P]) Drop(g *Generation[P]) {
	k.All = slices.DeleteFunc(k.All, func(other *Generation[P]) bool { return other == g })
}

// Remember puts the accepted keys into the history.
func (k *Keyring[P]) Remember() {
	var hashes []string
	for _, g := range k.Accepted() {
		hashes = append(hashes, g.Hashes...)
	}
	k.History.AddKeys(hashes)
}

// changeRole gives every generation of one role another.
func (k *Keyring[P]) changeRole(from, to record.Role) {
	for _, g := range k.With(from) {
		g.Role = to
	}
}

// Release ends the trust in some generations, and keeps or drops their keys.
func (k *Keyring[P]) Release(released []*Generation[P], keepKeys bool) {
	for _, g := range released {
		g.Role = record.Retired
		if !keepKeys {
			k.Drop(g)
		}
	}
}

// fitsPhase reports whether the roles of some generations are those of a phase.
func fitsPhase(listed []record.Generation, phase record.Phase) bool {
	count := map[record.Role]int{}
	for _, g := range listed {
		count[g.Role]++
	}
	wantNext := 0
	if phase == record.Trust {
		wantNext = 1
	}
	allKnown := count[record.Current]+count[record.Next]+count[record.Previous]+count[record.Trusted]+count[record.Retired] == len(listed)
	previousFits := count[record.Previous] == 0 || phase == record.Switch
	return allKnown && count[record.Current] == 1 && count[record.Next] == wantNext && previousFits
}
