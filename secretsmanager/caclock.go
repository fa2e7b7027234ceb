package secretsmanager

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/pki"
)

// maxRetiredCAs bounds the keys that are kept in case the clock was wrong.
const maxRetiredCAs = 32

func (g *generation) expiry() int64 { return g.ca.NotAfter().Unix() }

func (g *generation) renewAt() int64 { return validity(g.ca.X509().NotBefore, g.ca.NotAfter()).RenewAt }

// replaceable reports whether the generation is a CA that we may replace unasked.
func (g *generation) replaceable() bool { return g.holdsKey() && g.ca.SelfSigned() }

// tend keeps a CA from running into its expiry.
func (k *authority) tend(r *ring, in *situation) (*move, error) {
	if m, err := k.followParent(r, in); m != nil || err != nil {
		return m, err
	}
	now, signer := in.now.Unix(), r.first(current)
	j := ringJudge{k}
	step := func(reason Reason, detail string, apply func(mk *maker) error) *move {
		return &move{verdict: decision(ActionRotate, reason, "%s", detail), apply: func(mk *maker) error {
			err := apply(mk)
			for old := r.with(retired); len(old) > maxRetiredCAs; old = old[1:] {
				r.drop(old[0])
			}
			return err
		}}
	}
	enter := func(reason Reason, phase Phase) *move {
		m := step(reason, "enters "+string(phase)+" by the clock", func(*maker) error { r.enter(phase, in, true); return nil })
		m.resigns = phase != PhaseAborted && r.first(next) != nil
		return m
	}
	begin := func(reason Reason, phase Phase, detail string) *move {
		m := step(reason, detail, func(mk *maker) error { return j.begin(r, in, mk, rotation{Phase: phase}, nil, true) })
		m.keygen, m.resigns = true, phase == PhaseDone
		return m
	}

	successor := r.first(next)
	switch {
	case now < signer.ca.X509().NotBefore.Unix():
		return nil, rootError(in.node.name, ReasonNotYetValid, "is not valid until %s, and the clock says %s",
			stamp(signer.ca.X509().NotBefore.Unix()), stamp(now))
	case now >= signer.expiry() && successor != nil && now < successor.expiry():
		return enter(ReasonExpired, PhaseDone), nil
	case now >= signer.expiry() && signer.replaceable():
		return begin(ReasonExpired, PhaseDone, "has expired, and is replaced"), nil
	case now >= signer.expiry():
		return nil, rootError(in.node.name, ReasonExpired, "%w at %s, and is not ours to replace; rotate it at once to a successor",
			pki.ErrExpired, stamp(signer.expiry()))
	case now < k.deadline(r):
		return nil, nil
	case successor != nil && now >= successor.expiry():
		return enter(ReasonExpired, PhaseAborted), nil
	case successor != nil:
		return enter(ReasonDue, PhaseSwitch), nil
	case !r.rotation.open():
		return begin(ReasonDue, PhaseTrust, "enters trust by the clock"), nil
	}
	old := r.with(previous)
	expired := slices.DeleteFunc(slices.Clone(old), func(g *generation) bool { return now < g.expiry() })
	if len(expired) == 0 || len(expired) == len(old) {
		return enter(ReasonDue, PhaseDone), nil
	}
	return step(ReasonExpired, "stops trusting an expired CA", func(*maker) error {
		for _, g := range expired {
			g.Role = retired
		}
		return nil
	}), nil
}

// deadline returns the time of the clock's next step.
func (*authority) deadline(r *ring) int64 {
	signer := r.first(current)
	end := signer.expiry()
	switch {
	case r.first(next) != nil:
		successor := r.first(next)
		halfway := between(r.rotation.Since, min(end, successor.expiry()), 50)
		return min(end, max(halfway, successor.ca.X509().NotBefore.Unix()))
	case r.rotation.open():
		// The old CA goes at its expiry, or in time for the new one's own rotation if that is sooner.
		end = min(end, max(between(signer.renewAt(), end, 50), between(r.rotation.Since, end, 50)))
		for _, g := range r.with(previous) {
			end = min(end, g.expiry())
		}
		return end
	case signer.replaceable():
		return signer.renewAt()
	}
	return end
}

// due returns the time at which tend next has something to do.
func (k *authority) due(r *ring, in *situation) int64 {
	due := k.deadline(r)
	if record := in.input("Parent"); record != nil {
		for _, g := range r.with(current, next) {
			if g.Parent == k.parent && g.expiry() < record.NotAfter {
				due = min(due, g.renewAt())
			}
		}
	}
	return due
}

// followParent signs the generations of our own intermediate again, with the key and subject that
// they have, if they are due or their parent has moved on.
func (k *authority) followParent(r *ring, in *situation) (*move, error) {
	record := in.input("Parent")
	if record == nil {
		return nil, nil
	}
	parent, err := record.authority(in.signers)
	if err != nil {
		return nil, err
	}
	cannotSign := record.canSign(in)
	var stale []*generation
	v := decision(ActionRenew, ReasonWrongIssuer, "is signed again by %q", k.parent)
	for _, g := range r.accepted() {
		if g.Parent == "" && !g.ca.SelfSigned() && record.accepts(g.ca) {
			g.Parent = k.parent // it was adopted together with its parent
		}
		switch now, chain := in.now.Unix(), slices.Concat(g.data[DataCACert], parent.ChainPEM()); {
		case g.Parent != k.parent || g.Role == previous && now >= g.expiry():
		case errors.Is(cannotSign, errNoSigner) && signedBy(g.ca.X509(), parent.X509()):
			// Below an offline parent it serves until it expires, as one that someone else issued.
			g.data[DataChain] = chain
			if err := k.open(g, in); err != nil {
				return nil, err
			}
		case !bytes.Equal(g.data[DataChain], chain):
			stale = append(stale, g)
		case g.Role != previous && (now >= g.renewAt() && g.expiry() < record.NotAfter || in.now.Before(g.ca.X509().NotBefore)):
			stale, v.reason = append(stale, g), ReasonDue
		}
	}
	if len(stale) == 0 {
		return nil, nil
	}
	if cannotSign != nil {
		return nil, cannotSign
	}
	v.resigns = true
	return &move{verdict: v, apply: func(*maker) error {
		for _, g := range stale {
			ca, err := parent.Resign(g.ca, k.req.Validity, in.now)
			if err == nil {
				err = g.setCA(ca, g.holdsKey())
			}
			if err != nil {
				return err
			}
		}
		return nil
	}}, nil
}

// accepts reports whether a CA in the record's bundle has signed child.
func (r *record) accepts(child *pki.CA) bool {
	issuers, _ := pki.ParseCertificates(r.get(DataBundle)) // a settled record's bundle is readable
	for _, issuer := range issuers {
		if signedBy(child.X509(), issuer) {
			return true
		}
	}
	return false
}

func (k *authority) admits(r *ring, successor *generation, in *situation) error {
	signer := r.first(current)
	canSign := func(g *generation) bool { return g.holdsKey() || signerFor(g.ca.X509(), in.signers) != nil }
	parent, parentReplaced := in.input("Parent"), in.request.Immediate && in.request.Successors[k.parent] != nil
	switch {
	case successor == nil && parent != nil && !parentReplaced && errors.Is(parent.canSign(in), errNoSigner):
		return fmt.Errorf("it needs a successor, since %q cannot sign: %w", k.parent, errNoSigner)
	case successor == nil && (!signer.holdsKey() || !signer.ca.SelfSigned() && signer.Parent == "" && k.parent == ""):
		return errors.New("someone else issued this CA or holds its key, so it needs a successor")
	case successor == nil:
		return nil
	case in.now.Unix() >= successor.expiry() || in.now.Before(successor.ca.X509().NotBefore):
		return fmt.Errorf("the successor is valid from %s to %s, and not now", stamp(successor.ca.X509().NotBefore.Unix()), stamp(successor.expiry()))
	case canSign(signer) && !canSign(successor):
		return fmt.Errorf("the successor cannot sign: %w", errNoSigner)
	}
	for _, g := range r.accepted() {
		if !in.request.Immediate && bytes.Equal(g.ca.X509().RawSubject, successor.ca.X509().RawSubject) {
			return fmt.Errorf("the successor has the subject of the present CA, %q, and OpenVPN refuses a bundle with two alike", g.ca.X509().Subject)
		}
	}
	return nil
}
