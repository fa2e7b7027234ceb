package kinds

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// followParent signs the generations of our own intermediate again, with the key and subject that
// they have, if they are due or their parent has moved on.
func (a *authority) followParent(k *caKeyring, in *Situation) (*change, error) {
	stored := in.input("Parent")
	if stored == nil {
		return nil, nil
	}
	parent, err := SignerOf(stored, in.Signers)
	if err != nil {
		return nil, err
	}
	cannotSign := checkCanSign(stored, in)
	offline := errors.Is(cannotSign, errNoSigner)

	children := a.children(k, stored, in)
	handTrustToParent(k, children, stored)

	var stale []*caGeneration
	why := outcome.Because(outcome.Renew, outcome.WrongIssuer, "is signed again by %q", a.parent)
	for _, g := range children {
		chain := slices.Concat(g.Data[DataCACert], parent.ChainPEM())
		switch {
		case offline && signedBy(g.Payload.X509(), parent.X509()):
			// Below an offline parent it serves until it expires, as one that someone else issued.
			g.Data[DataChain] = chain
			if err := a.Open(g, in); err != nil {
				return nil, err
			}
		case !bytes.Equal(g.Data[DataChain], chain):
			stale = append(stale, g)
		case dueForResigning(g, stored, in):
			stale = append(stale, g)
			why.Reason = outcome.Due
		}
	}
	if len(stale) == 0 {
		return nil, nil
	}
	if cannotSign != nil {
		return nil, cannotSign
	}
	resign := func(*Tools) error { return a.resign(stale, parent, in) }
	newSigner := slices.Contains(stale, k.Current()) || a.switchesOnceResigned(k, parent, in)
	return &change{Decision: Decision{Verdict: why, NewSigner: newSigner}, apply: resign}, nil
}

// switchesOnceResigned reports whether a successor that is signed again now takes over in the same
// pass. Its new expiry moves the deadline.
func (a *authority) switchesOnceResigned(k *caKeyring, parent *pki.CA, in *Situation) bool {
	successor := k.First(record.Next)
	if successor == nil {
		return false
	}
	end := min(expiry(k.Current()), parent.NotAfter().Unix())
	if lifetime := cmp.Or(a.req.Validity, inheritedLifetime(successor)); lifetime != 0 {
		end = min(end, in.Now.Add(lifetime).Unix())
	}
	return in.Now.Unix() >= between(k.Rotation.Since, end, 50)
}

// children returns the generations that the spec's parent answers for.
func (a *authority) children(k *caKeyring, parent *record.Record, in *Situation) (children []*caGeneration) {
	for _, g := range k.With(record.Current, record.Next, record.Previous) {
		adoptedWithParent := g.Parent == "" && g.Lender == "" && !g.Payload.SelfSigned() && parent != nil && issued(parent, g)
		if adoptedWithParent {
			g.Parent = a.parent
		}
		finished := g.Role == record.Previous && a.Expired(g, in)
		if g.Parent == a.parent && !finished {
			children = append(children, g)
		}
	}
	return children
}

// issued reports whether a stored CA has signed a generation. A self-signed one may have done so with
// a key that it has replaced since the generation was adopted.
func issued(parent *record.Record, g *caGeneration) bool {
	if bundleAccepts(parent, g.Payload.X509()) {
		return true
	}
	chain, _ := pemKeyHashes(g.Data[DataChain]) // It has none if it was adopted without its ancestors.
	return len(chain) == 2 && parent.Get(DataChain) == nil && parent.History().HasKeys(chain[1:])
}

func dueForResigning(g *caGeneration, parent *record.Record, in *Situation) bool {
	if g.Role == record.Previous {
		return false
	}
	now := in.Now.Unix()
	wouldLastLonger := expiry(g) < parent.NotAfter
	return now < start(g) || (now >= renewAt(g) && wouldLastLonger)
}

func (a *authority) resign(stale []*caGeneration, parent *pki.CA, in *Situation) error {
	for _, g := range stale {
		ca, err := parent.Resign(g.Payload, cmp.Or(a.req.Validity, inheritedLifetime(g)), in.Now)
		if err != nil {
			return err
		}
		if err := setCA(g, ca, holdsKey(g)); err != nil {
			return err
		}
	}
	return nil
}

// forecast is for a CA whose parent, lender or guest is about to change.
func (l caLogic) forecast(in *Situation) Decision {
	d := l.Decide(in)
	if in.Own == nil {
		return d
	}
	k, err := l.read(in)
	if err != nil {
		return d
	}
	parent := in.coming("Parent")
	followsParent := parent != nil && len(l.authority.children(k, in.input("Parent"), in)) > 0
	trustsOthers := slices.ContainsFunc(in.Coming, func(c *Coming) bool { return c != nil && c != parent })
	if !followsParent && !trustsOthers {
		return d
	}
	d.Content = nil // What it has from them is about to change.
	resigned := followsParent && parent.changesSigner()
	switch {
	case d.Reason == outcome.Requested || errors.Is(d.Err, outcome.ErrRefused):
		d.NewSigner = d.NewSigner || resigned
	case resigned:
		d = Decision{Verdict: signerIsChanging(), NewSigner: true, Awaits: d.Awaits, Advances: d.Advances}
	case k.Current().Lender != "" && in.coming(fieldLender).changesSigner():
		d = Decision{Verdict: followsLender(k.Current().Lender), NewSigner: true}
	case d.Action == "":
		d.SameTrust = in.Own.Intact() && !l.authority.showsAncestors(k) && !trustsOthers
	}
	return d
}
