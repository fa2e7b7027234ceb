package kinds

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// A certificate whose spec names another CA moves there through the phases. In trust the former CA
// still signs it, in switch the new one does, and until done whoever trusted the former goes on doing so.

const fieldFormerCA = "FormerCA"

func (s *Spec) nameIn(field string) string {
	for _, need := range s.Needs {
		if need.Field == field {
			return need.Name
		}
	}
	return ""
}

func (c *credential) formerSigner(spec *Spec, b *bridging) Need {
	own, wanted := b.Record(spec.Name), spec.nameIn("CA")
	if c.request == nil || own == nil || own.Kind != spec.Kind {
		return Need{}
	}
	_, knowsWanted := own.Inputs[wanted]
	former := own.FormerCA
	if !knowsWanted || (own.Issuer != "" && own.Issuer != wanted) {
		former = b.signerOf(own, wanted)
	}
	if former == "" || former == wanted || !mayBeInUse(former, b) {
		return Need{}
	}
	if !b.IsFaultyRoot(former) && b.Record(former).Expired(b.now) {
		return Need{}
	}
	return Need{Field: fieldFormerCA, Name: former, Signs: true}
}

// signerOf returns the input that has signed a stored certificate, or "" if the wanted CA accepts it.
func (b *bridging) signerOf(own *record.Record, wanted string) string {
	certs, err := pki.ParseCertificates(own.Get(dataLeafCert))
	if err != nil {
		return own.Issuer
	}
	signs := func(name string) bool {
		issuers, _ := pki.ParseCertificates(b.Record(name).Get(DataCACert)) // What is no CA signs nothing.
		return len(issuers) > 0 && signedBy(certs[0], issuers[0])
	}
	if signs(wanted) || signs(b.lenders[wanted]) {
		return ""
	}
	mayHaveSigned := func(name string) bool {
		if own.Issuer != "" {
			return name == own.Issuer
		}
		return bundleAccepts(b.Record(name), certs[0]) || b.IsFaultyRoot(name)
	}
	for _, name := range slices.Sorted(maps.Keys(own.Inputs)) {
		if name == wanted || !mayHaveSigned(name) {
			continue
		}
		// A lender's leaf that is one rotation behind is issued again like any other.
		if name == b.lenders[wanted] {
			return ""
		}
		return name
	}
	return ""
}

// mayKeepTrusting is true for a CA that was in the stored ca.crt, and that the spec no longer puts there.
func (*credential) mayKeepTrusting(spec *Spec, ca string, b *bridging) bool {
	own := b.Record(spec.Name)
	trusted := cmp.Or(spec.nameIn("TrustCA"), spec.nameIn("CA"))
	if trusted == "" || trusted == ca || !b.wasMadeFrom(spec, ca) {
		return false
	}
	wasTrusted := bytes.Contains(own.Get(DataCACert), b.Record(ca).Get(DataCACert))
	return wasTrusted || slices.Contains(own.KeptCAs, ca)
}

// decideMove is Decide for a certificate that has a former CA.
func (c *credential) decideMove(in *Situation) Decision {
	rotation, history := in.Own.Rotation, in.Own.History()
	if in.Own.FormerCA != in.Spec.nameIn(fieldFormerCA) || !rotation.UnderWay() {
		rotation = record.Rotation{Phase: record.Trust, Since: in.Now.Unix()}
	}
	step, err := requestedStep(in, rotation, history)
	if err != nil {
		return fail(outcome.Refusal(in.Spec.Name, "%w", err))
	}
	var awaits record.Phase
	advances := step.Phase != rotation.Phase && !step.Immediate
	if advances && in.mustWait() {
		awaits, step = step.Phase, rotation
	}
	if !step.UnderWay() {
		history.AddEnded(step)
	}

	inPhase := *in
	inPhase.Request, inPhase.History = nil, history
	d := c.inPhase(step, in).decide(&inPhase)
	switch {
	case d.Err != nil:
		return d
	case step != rotation:
		d.Verdict = onRequest("enters %s of its move to %q", step.Phase, in.Spec.nameIn("CA")).Verdict
	case d.Action == "" && rotation != in.Own.Rotation:
		d.Verdict = entersMove(in)
	}
	d.Advances, d.Awaits = advances, awaits
	return d
}

// forecastMove is for a certificate whose new CA is yet to be made. It may need another from the former.
func (c *credential) forecastMove(in *Situation) Decision {
	var former *pki.CA
	if !in.coming(fieldFormerCA).changesSigner() {
		former, _ = SignerOf(in.input(fieldFormerCA), in.Signers) // A fault of the former CA has held this spec up already.
	}
	unasked := *in
	unasked.Request = nil
	if _, why, _ := c.inPhase(record.Rotation{Phase: record.Trust}, in).examine(&unasked, former); why != nil {
		if former != nil && in.coming(fieldFormerCA) == nil {
			if err := checkCanSign(in.input(fieldFormerCA), in); err != nil && !errors.Is(err, errNoSigner) {
				return fail(err)
			}
		}
		return Decision{Verdict: *why, TakesKey: true}
	}
	return Decision{Verdict: entersMove(in)}
}

func entersMove(in *Situation) outcome.Verdict {
	return outcome.Because(outcome.Rotate, outcome.SpecChanged, "enters trust of its move to %q", in.Spec.nameIn("CA"))
}

// requestedStep returns where the move stands once the request, if any, is carried out.
func requestedStep(in *Situation, rotation record.Rotation, history record.History) (record.Rotation, error) {
	req := in.Request
	if req == nil {
		return rotation, nil
	}
	move, err := generations.MoveFor(req, rotation, history)
	switch {
	case err != nil || move == generations.Stay:
	case move == generations.TakeOver:
		rotation.ID = req.ID
	case req.To == record.Aborted:
		err = errors.New("a move to another CA ends when the spec names the former CA again")
	case req.Immediate:
		rotation = record.Rotation{ID: req.ID, Phase: record.Done, Since: in.Now.Unix(), Immediate: true}
	default:
		rotation = record.Rotation{ID: req.ID, Phase: req.To, Since: in.Now.Unix()}
	}
	return rotation, err
}

// inPhase returns the credential as it is in one phase of its move.
func (c *credential) inPhase(rotation record.Rotation, in *Situation) *credential {
	moving := *c
	moving.rotation = rotation
	moving.reissue = rotation.Immediate
	if rotation.Phase != record.Trust {
		return &moving
	}
	moving.underFormer = true
	// The subject belongs to the CA: rights may hang on the pair, and the new one may not be granted yet.
	if certs, err := pki.ParseCertificates(in.Own.Get(dataLeafCert)); err == nil {
		req := *c.request
		req.CommonName, req.Organizations = certs[0].Subject.CommonName, certs[0].Subject.Organization
		if _, err := req.Normalize(); err == nil { // The stored certificate may be of another use.
			moving.request = &req
		}
	}
	return &moving
}

// noteMove adds to a certificate's facts who has signed it and where its move stands.
func (c *credential) noteMove(facts *record.Facts, in *Situation) {
	cas := 0
	for _, need := range in.Spec.Needs {
		if need.kind == KindCA {
			cas++
		}
		if need.kept {
			facts.KeptCAs = append(facts.KeptCAs, need.Name)
		}
	}
	if cas > 1 && c.request != nil {
		facts.Issuer = in.Spec.nameIn(c.issuerField())
	}
	facts.Rotation = c.rotation
	if c.rotation.UnderWay() {
		former := in.input(fieldFormerCA)
		facts.FormerCA, facts.Due = former.Name(), min(facts.Due, former.NotAfter)
		in.noteHold(facts, former.NotAfter)
	}
}

func (c *credential) issuerField() string {
	if c.underFormer {
		return fieldFormerCA
	}
	return "CA"
}
