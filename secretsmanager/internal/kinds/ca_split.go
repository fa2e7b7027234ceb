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
func (a *authority) lenderOf(name string, stored Stored) string {
	if own := stored.Record(name); own != nil {
		for _, g := range own.Generations {
			if g.Lender != "" && g.Role != record.Retired && isSoundCA(g.Lender, stored) {
				return g.Lender
			}
		}
		return ""
	}
	if a.splitFrom == "" || stored.HasDependants(name) || !isSoundCA(a.splitFrom, stored) {
		return ""
	}
	adopted := slices.ContainsFunc(stored.Record(a.splitFrom).Generations, func(g record.Generation) bool { return g.Lifetime != 0 })
	if adopted || stored.HasDependants(a.splitFrom) {
		return a.splitFrom
	}
	return "" // Both are new.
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
// lender's, and those of the CAs that it absorbs.
func guestTrust(k *caKeyring, in *Situation) (pem []byte) {
	if borrowed(k) != nil {
		pem = in.input(fieldLender).Get(DataBundle)
	}
	return slices.Concat(pem, in.keptTrust())
}
