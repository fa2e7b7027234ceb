package kinds

import (
	"bytes"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// A CA that is split from one in use begins as a rotation away from that one. Its current generation
// is borrowed: a copy of the lender's, which follows the lender until the rotation is done.

const fieldLender = "SplitFrom"

// lenderOf returns the CA whose key a CA's spec borrows, or "".
func (a *authority) lenderOf(name string, b *bridging) string {
	if own := b.Record(name); own != nil {
		return storedLender(own, b, record.Current, record.Previous)
	}
	if a.splitFrom == "" || b.HasDependants(name) {
		return ""
	}
	// If the duty is being split off twice, the CA in use is the one at the start.
	if lender := b.signingLenderOf(a.splitFrom); lender != "" {
		return lender
	}
	return b.ifInUse(a.splitFrom)
}

func storedLender(r *record.Record, stored Stored, roles ...record.Role) string {
	for _, g := range r.Generations {
		if g.Lender != "" && slices.Contains(roles, g.Role) && mayBeInUse(g.Lender, stored) {
			return g.Lender
		}
	}
	return ""
}

// signingLenderOf returns the CA with whose key another signs, or will once it is made, or "".
func (b *bridging) signingLenderOf(name string) string {
	if r := b.Record(name); r != nil {
		return storedLender(r, b, record.Current)
	}
	for _, spec := range b.specs {
		if logic, isCA := spec.Logic.(caLogic); isCA && spec.Name == name && logic.authority.splitFrom != "" {
			return b.ifInUse(logic.authority.splitFrom)
		}
	}
	return ""
}

// ifInUse returns the name of a CA that others may rely on, and "" for one that is new or absent.
func (b *bridging) ifInUse(ca string) string {
	switch {
	case b.IsFaultyRoot(ca):
		return ca
	case !mayBeInUse(ca, b):
		return ""
	}
	adopted := slices.ContainsFunc(b.Record(ca).Generations, func(g record.Generation) bool { return g.Lifetime != 0 })
	if adopted || b.HasDependants(ca) {
		return ca
	}
	return ""
}

func (l caLogic) Decide(in *Situation) Decision {
	d := l.rotating.Decide(in)
	if in.Own == nil {
		d.SignsLike = in.input(fieldLender)
	}
	return d
}

// AfterCreation turns the first generation of a CA that has a lender into the successor of the lender's.
func (a *authority) AfterCreation(k *caKeyring, in *Situation) error {
	lender := in.input(fieldLender)
	if lender == nil {
		return nil
	}
	lent, err := generations.Unpack[*pki.CA](lender, a.CurrentKeys())
	if err != nil {
		return err
	}
	k.Current().Role = record.Next
	k.Rotation = record.Rotation{Phase: record.Trust, Since: in.Now.Unix()}
	for _, source := range lent.With(record.Current, record.Trusted) {
		g := &caGeneration{Data: maps.Clone(source.Data)}
		if source.Role == record.Current {
			g.Lender = lender.Name()
		}
		k.Add(g, source.Role)
		if err := a.Open(g, in); err != nil {
			return err
		}
	}
	return nil
}

func borrowed(k *caKeyring) *caGeneration {
	for _, g := range k.With(record.Current, record.Previous) {
		if g.Lender != "" {
			return g
		}
	}
	return nil
}

// followLender returns the change that brings the borrowed generation up to date, or nil. So a key
// that the lender has replaced, after a leak too, is replaced here as well.
func (a *authority) followLender(k *caKeyring, in *Situation) *change {
	g, lender := borrowed(k), in.input(fieldLender)
	if g == nil || lender == nil {
		return nil
	}
	lent := record.Data{}
	for _, key := range a.CurrentKeys() {
		if value := lender.Get(key); value != nil {
			lent[key] = value
		}
	}
	if bytes.Equal(lent[DataCACert], g.Data[DataCACert]) && bytes.Equal(lent[DataChain], g.Data[DataChain]) {
		return nil
	}
	d := Decision{Verdict: followsLender(lender.Name()), NewSigner: g.Role == record.Current}
	return &change{Decision: d, pure: true, apply: func(*Tools) error {
		g.Data = lent
		return a.Open(g, in)
	}}
}

func followsLender(name string) outcome.Verdict {
	return outcome.Because(outcome.Update, outcome.InputChanged, "follows %q", name)
}

// guestTrust returns the bundles of the other CAs that this one's verifiers accept for now: its
// lender's, and those of the CAs that it absorbs. It notes them in the history, so that a copy of the
// bundle is still known as this CA's once they have left.
func guestTrust(k *caKeyring, in *Situation) (pem []byte) {
	if borrowed(k) != nil {
		pem = in.input(fieldLender).Get(DataBundle)
	}
	if pem = slices.Concat(pem, in.keptTrust()); len(pem) > 0 {
		hashes, _ := pemKeyHashes(pem) // An unreadable bundle is reported where it is joined.
		k.History.AddKeys(hashes)
	}
	return pem
}
