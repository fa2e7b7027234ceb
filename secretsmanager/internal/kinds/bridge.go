package kinds

import (
	"maps"
	"slices"
	"strconv"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Stored is what Bridge may ask about the set.
type Stored interface {
	// Record returns the set's own record of a name, or nil.
	Record(name string) *record.Record
	// IsFaultyRoot reports whether the set has or remembers a root of that name which cannot be used now.
	IsFaultyRoot(name string) bool
	HasDependants(name string) bool
	// Dependants returns the readable records that were made from a secret.
	Dependants(name string) []*record.Record
}

// mayBeInUse reports whether consumers may rely on a CA. One that is lost or out of reach counts, and
// so holds up what moves away from it: going on without it would skip the phases.
func mayBeInUse(ca string, stored Stored) bool {
	r := stored.Record(ca)
	return (r != nil && r.Kind == KindCA) || stored.IsFaultyRoot(ca)
}

// bridging is one call of Bridge.
type bridging struct {
	Stored
	specs []*Spec
	now   int64
	added map[*Spec][]Need
	// lenders has the lender of each CA that borrows a key, and leaving the CAs that leaves are moving from.
	lenders map[string]string
	leaving map[string]bool
	// arriving has the CAs that leaves are moving to.
	arriving map[string]bool
}

// bridged is implemented by the logic of the kinds that take part in a move between CAs.
type bridged interface {
	// formerSigner returns a reference to the stored CA that still signs for the spec, if any does.
	formerSigner(spec *Spec, b *bridging) Need
	// mayKeepTrusting reports whether the spec goes on trusting a CA for as long as leaves are leaving it.
	mayKeepTrusting(spec *Spec, ca string, b *bridging) bool
}

// Bridge gives specs further inputs while they move from one CA to another, so that the old CA signs
// and is trusted until the phases say otherwise. The specs come each after those that it needs.
// It returns nil if none moves.
func Bridge(specs []*Spec, stored Stored, now int64) []*Spec {
	b := &bridging{Stored: stored, specs: specs, now: now}
	for _, spec := range specs {
		if logic, ok := spec.Logic.(bridged); ok {
			b.add(spec, logic.formerSigner(spec, b))
		}
	}
	if b.added == nil {
		return nil
	}
	b.addAbsorbed()
	leaving := slices.Sorted(maps.Keys(b.leaving))
	bridged := slices.Clone(specs)
	for i, spec := range specs {
		b.keepTrust(spec, leaving)
		if needs := b.added[spec]; needs != nil {
			variant := *spec
			variant.Needs = slices.Concat(spec.Needs, needs)
			bridged[i] = &variant
		}
	}
	return bridged
}

func (b *bridging) add(spec *Spec, need Need) {
	if need.Name == "" {
		return
	}
	if b.added == nil {
		b.added, b.lenders, b.leaving = map[*Spec][]Need{}, map[string]string{}, map[string]bool{}
		b.arriving = map[string]bool{}
	}
	need.kind = KindCA
	b.added[spec] = append(b.added[spec], need)
	switch need.Field {
	case fieldLender:
		b.lenders[spec.Name] = need.Name
	case fieldFormerCA:
		b.leaving[need.Name], b.arriving[spec.nameIn("CA")] = true, true
	}
}

// addAbsorbed counts an absorbed CA as being left while others are, if its own leaves have only lost
// their specs. Their holders, and those of certificates outside the store, need the same time.
func (b *bridging) addAbsorbed() {
	for _, spec := range b.specs {
		logic, isCA := spec.Logic.(caLogic)
		if !isCA || !b.arriving[spec.Name] {
			continue
		}
		for _, ca := range logic.authority.absorbs {
			hasHolders := slices.ContainsFunc(b.Dependants(ca), isLeaf) || b.wasMadeFrom(spec, ca)
			if hasHolders && mayBeInUse(ca, b) {
				b.leaving[ca] = true
			}
		}
	}
}

func isLeaf(r *record.Record) bool { return r.Get(dataLeafCert) != nil }

func (b *bridging) keepTrust(spec *Spec, leaving []string) {
	logic, ok := spec.Logic.(bridged)
	for i, ca := range leaving {
		if ok && logic.mayKeepTrusting(spec, ca, b) {
			b.add(spec, Need{Field: "KeptCA[" + strconv.Itoa(i) + "]", Name: ca, kept: true})
		}
	}
}

// wasMadeFrom reports whether a spec's record has a CA among its inputs.
func (b *bridging) wasMadeFrom(spec *Spec, ca string) bool {
	r := b.Record(spec.Name)
	if r == nil {
		return false
	}
	_, was := r.Inputs[ca]
	return was
}

// keptTrust returns the bundles of the CAs that a spec trusts only while leaves are leaving them.
func (in *Situation) keptTrust() (pem []byte) {
	for i, need := range in.Spec.Needs {
		if need.kept {
			pem = append(pem, in.Inputs[i].Get(DataBundle)...)
		}
	}
	return pem
}

func (l caLogic) formerSigner(spec *Spec, b *bridging) Need {
	return Need{Field: fieldLender, Name: l.authority.lenderOf(spec.Name, b)}
}

func (l caLogic) mayKeepTrusting(spec *Spec, ca string, b *bridging) bool {
	return b.arriving[spec.Name] && slices.Contains(l.authority.absorbs, ca)
}

func (bundle) formerSigner(*Spec, *bridging) Need { return Need{} }

func (bundle) mayKeepTrusting(spec *Spec, ca string, b *bridging) bool {
	return b.wasMadeFrom(spec, ca) && !slices.ContainsFunc(spec.Needs, func(need Need) bool { return need.Name == ca })
}
