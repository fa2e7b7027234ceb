package secretsmanager

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
)

// Adoption brings existing key material into a set.
type Adoption struct {
	Spec Spec
	// Data is the material that signs, encrypts or is presented now, under the data keys of its kind:
	//
	//	CA              ca.crt and ca.key, or tls.crt and tls.key; ancestors may follow or be in chain.crt
	//	signing key     signing.key, and optionally signing.pub
	//	SSH key         ssh-privatekey, and optionally authorized_keys
	//	encryption key  encryption-config.yaml, or the result of Unencrypted
	//	static tokens   static_tokens.csv
	//	certificate     tls.crt and tls.key, as for a kubeconfig
	//	basic auth      password
	//	TLS-auth key    vpn.tlsauth
	//
	// A CA without its key signs through [WithSigners], or not at all. Further CAs in ca.crt, and
	// further public keys, count as Previous.
	Data Material
	// Next and Previous are for material that is being rotated: the generation that is accepted but
	// not yet used, or those that are still accepted. The secret is then in PhaseTrust or PhaseSwitch
	// of a rotation that the first ID takes over.
	Next     Material
	Previous []Material
}

// Adopt stores existing material, which Generate then keeps and uses. It checks all adoptions before
// it writes any, and repeating it changes nothing.
//
// It never displaces a sound root: one with other keys is refused ([ErrRefused]), and moving to them
// is a [Rotation] with a successor. It does restore a root that is lost or damaged, and keeps what
// was there as [Retired]. A stored CA takes in its renewed certificate, and its key if it had
// none. A Secret that has the spec's name and belongs to no set is taken over in place, provided that
// it is mutable and holds the very material that is adopted.
//
// A leaf takes the place of a stored one only if it was issued later. If its CA cannot sign, it is
// kept until it is due even though it is off its spec, and the difference is pending.
func (m *Manager) Adopt(ctx context.Context, adoptions ...Adoption) (*Plan, error) {
	if len(adoptions) > maxSpecs {
		return nil, fmt.Errorf("%d adoptions are over the limit of %d in one call", len(adoptions), maxSpecs)
	}
	nodes := make([]*node, len(adoptions))
	read := make(map[string]*adoption, len(adoptions))
	for i, a := range adoptions {
		if isNil(a.Spec) {
			return nil, &SpecError{Err: fmt.Errorf("adoption %d has no spec", i)}
		}
		n, err := a.Spec.compile()
		if err == nil && read[n.name] != nil {
			err = errors.New("field Name: it is adopted twice")
		}
		if err == nil {
			// With no inputs and no print, the next pass checks the record against the whole spec.
			n.needs, n.print = nil, [len(n.print)]byte{}
			read[n.name], err = a.read(&situation{node: n, now: m.now(), signers: m.signers})
		}
		if err != nil {
			return nil, &SpecError{Name: a.Spec.SecretName(), Err: err}
		}
		nodes[i] = n
	}
	p, err := m.newPass(ctx, nodes)
	if err != nil {
		return nil, err
	}
	p.live = true
	for name, a := range read {
		p.slots[name].adoption = a
	}
	if err := p.run(ctx); err != nil {
		return nil, err
	}
	return planOf(p.result())
}

// adoption is an Adoption that has been read.
type adoption struct {
	source Material
	ring   *ring    // for a kind that rotates in phases
	data   Material // for any other
}

func (a Adoption) read(in *situation) (*adoption, error) {
	out := &adoption{source: a.Data}
	j, rotates := in.node.judge.(ringJudge)
	if !rotates {
		if a.Next != nil || len(a.Previous) > 0 {
			return nil, fmt.Errorf("fields Next and Previous: a %s has only one generation", in.node.kind)
		}
		var err error
		if out.data, err = adoptable(in.node, a.Data); err != nil {
			return nil, fmt.Errorf("field Data: %w", err)
		}
		return out, nil
	}

	out.ring = &ring{}
	var accepted []Material
	take := func(field string, data Material, as role) error {
		first, others, err := j.split(data, in)
		if accepted = append(accepted, others...); err == nil {
			err = out.ring.admit(j, in, first, as)
		}
		if err != nil {
			return fmt.Errorf("field %s: %w", field, err)
		}
		return nil
	}
	errs := []error{take("Data", a.Data, current)}
	if a.Next != nil {
		errs = append(errs, take("Next", a.Next, next))
	}
	for _, data := range a.Previous {
		errs = append(errs, take("Previous", data, previous))
	}
	for _, data := range accepted {
		errs = append(errs, out.ring.admit(j, in, data, previous))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	switch coming, going := out.ring.first(next) != nil, out.ring.first(previous) != nil; {
	case coming && going:
		return nil, errors.New("field Next: there are also previous keys, and a rotation has only one direction")
	case coming:
		out.ring.rotation = &rotation{Phase: PhaseTrust, Since: in.now.Unix()}
	case going:
		out.ring.rotation = &rotation{Phase: PhaseSwitch, Since: in.now.Unix()}
	}
	return out, nil
}

// maxAdopted bounds the generations of one adoption.
const maxAdopted = 200

// admit adds outside material to a ring, unless the ring has its key already.
func (r *ring) admit(j ringJudge, in *situation, data Material, as role) error {
	if len(r.generations) == maxAdopted {
		return fmt.Errorf("there are more keys than the limit of %d", maxAdopted)
	}
	g := &generation{Role: as, data: data}
	if err := j.open(g, in); err != nil {
		return err
	}
	if as == previous && g.ca != nil && in.now.Unix() >= g.expiry() {
		r.history.hold(g.marks)
	} else if !slices.ContainsFunc(r.generations, g.within) {
		r.add(g, as)
	}
	return nil
}

// ownMarks leaves out the keys of a CA's ancestors.
func (g *generation) ownMarks() []string {
	if g.ca != nil {
		return g.marks[:1]
	}
	return g.marks
}

// within reports whether g has no key beyond those of other. An encryption configuration can have many.
func (g *generation) within(other *generation) bool {
	return g.sameKey(other) && history{Keys: other.marks}.holds(g.ownMarks())
}

// asTyped undoes what an editor adds to a text.
func asTyped(text []byte) []byte {
	return bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
}

// adoptable checks the material of a kind that has one generation, and picks what we keep of it.
func adoptable(n *node, data Material) (Material, error) {
	pick := func(err error, keys ...string) (Material, error) {
		picked := Material{}
		for _, key := range keys {
			picked[key] = data[key]
		}
		return picked, err
	}
	switch {
	case n.kind == KindCustom:
		return pick(checkMaterial(data), data.keys()...)
	case n.kind == KindBasicAuth:
		if user := hostname.Trim(string(data[corev1.BasicAuthUsernameKey])); user != "" && user != n.judge.(basicAuth).user.Name {
			return nil, errors.New("its username is not the spec's; set Username to it")
		}
		password := bytes.TrimRight(asTyped(data[corev1.BasicAuthPasswordKey]), "\r\n")
		return Material{corev1.BasicAuthPasswordKey: password}, checkPassword(password)
	case n.kind == KindTLSAuth:
		key := asTyped(data[DataTLSAuth])
		return Material{DataTLSAuth: key}, pki.CheckTLSAuthKey(key)
	case n.key != "":
		_, err := pki.LoadCertificate(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
		return pick(err, corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	}
	return nil, errors.New("it has no credential of its own; adopt what it is made from")
}

func (p *pass) judgeAdoption(s *slot) verdict {
	a, in, r := s.adoption, s.situation, s.rec
	err := errors.Join(p.unusable(s), s.unconfirmed(), p.unusable(p.ledger))
	foreign := errors.Is(p.unusable(s), ErrNotOwned) && r.secret.Labels[IdentityLabel] == "" && r.Identity == "" && r.opaque == nil
	if foreign && p.unusable(p.ledger) == nil {
		err = nil
	}
	switch {
	case err != nil:
		return fail(err)
	case r != nil && r.Revision > p.m.revision:
		return p.judgeLaterRevision(s)
	case r != nil && r.stated() && r.Kind != s.node.kind:
		return fail(refusal(s.name, "it is stored as a %s", r.Kind))
	}

	v := decision(ActionCreate, ReasonRequested, "is adopted")
	restores := r != nil && !foreign
	if restores && s.damaged == nil {
		if v, done := p.judgeReadoption(s); done {
			return v
		}
		v = decision(ActionRepair, ReasonRequested, "is restored")
	}
	if v.base = p.claimed(s); r != nil && r.stated() && (v.base.Lineage == "" || r.Version.After(v.base)) {
		v.base = r.Version
	}
	v.content = &content{data: a.data}
	if a.data[corev1.TLSCertKey] != nil && s.node.kind != KindCustom {
		v.content.Pending = "the check against its spec"
	}
	if a.ring != nil {
		adopted := *a.ring
		adopted.generations = slices.Clone(adopted.generations)
		if restores {
			adopted.inherit(r)
		}
		if v.content, err = s.node.judge.(ringJudge).pack(&adopted, in); err != nil {
			return fail(err)
		}
	}
	if foreign {
		if err := a.takesOver(r, v.content.data); err != nil {
			return fail(fmt.Errorf("secret %q %w: %w", s.name, ErrNotOwned, err))
		}
		v.action = ActionUpdate
	}
	return p.m.conclude(v, in, r)
}

// judgeReadoption decides about an adoption over a record of ours. It is not done if that record is
// a root that must be restored.
func (p *pass) judgeReadoption(s *slot) (v verdict, done bool) {
	a, in, r := s.adoption, s.situation, s.rec
	if !s.node.root {
		return keep(), r.stated() && !issuedLater(a.data[corev1.TLSCertKey], r.get(corev1.TLSCertKey))
	}
	if p.rootObstacle(s) != nil {
		return v, false
	}
	other := fail(refusal(s.name, "the store holds another key; rotate to the new one as a successor"))
	if a.ring == nil {
		if maps.EqualFunc(r.visible(), a.data, bytes.Equal) {
			return keep(), r.intact()
		}
		return other, r.intact()
	}
	j := s.node.judge.(ringJudge)
	stored, err := j.read(in)
	if err != nil {
		return v, false
	}
	stored.remember()
	signer, offered := stored.first(current), a.ring.first(current)
	switch {
	case slices.ContainsFunc(a.ring.generations, func(g *generation) bool { return !stored.history.holds(g.ownMarks()) }):
		return other, true
	case signer.ca == nil || !signer.sameKey(offered) || !bytes.Equal(signer.ca.X509().RawSubject, offered.ca.X509().RawSubject):
		return keep(), true
	}
	switch key, hadKey := signer.data[DataCAKey]; {
	case offered.expiry() > signer.expiry() && (signer.Parent == "" || issuedLater(offered.data[DataCACert], signer.data[DataCACert])):
		v, signer.data = decision(ActionUpdate, ReasonRequested, "gets the renewed certificate"), maps.Clone(offered.data)
		if hadKey {
			signer.data[DataCAKey] = key
		}
	case offered.holdsKey() && !hadKey:
		v, signer.data[DataCAKey] = decision(ActionUpdate, ReasonRequested, "gets its key"), offered.data[DataCAKey]
	default:
		return keep(), true
	}
	if err = j.open(signer, in); err == nil {
		v.content, err = j.pack(stored, in)
	}
	if err != nil {
		return fail(err), true
	}
	return p.m.conclude(v, in, r), true
}

// issuedLater reports whether an offered certificate is a renewal of the stored one.
func issuedLater(offered, stored []byte) bool {
	a, errA := pki.ParseCertificates(offered)
	b, errB := pki.ParseCertificates(stored)
	return errA == nil && errB == nil && cmp.Or(a[0].NotBefore.Compare(b[0].NotBefore), a[0].NotAfter.Compare(b[0].NotAfter)) > 0
}

// inherit keeps all that a damaged record holds, as a retired generation.
func (r *ring) inherit(old *record) {
	keys := r.history.Keys
	r.history = old.history()
	r.history.hold(keys)
	remains := Material{}
	for key, value := range old.secret.Data {
		ours := !old.stated() || slices.Contains(old.Keys, key) || strings.HasPrefix(key, heldPrefix)
		if ours && len(value) > 0 && key != stateKey && key != digestKey && key != historyKey {
			remains[strings.TrimPrefix(key, hiddenPrefix)] = value
		}
	}
	if len(remains) > 0 && old.Kind != KindStaticTokens {
		r.add(&generation{data: remains}, retired)
	}
}

// takesOver returns an error unless someone else's Secret is the source of the adoption, and
// writing data into it destroys nothing.
func (a *adoption) takesOver(r *record, data Material) error {
	if r.secret.Immutable != nil && *r.secret.Immutable {
		return errors.New("it is immutable, so adopt its data under another name or into another store")
	}
	among := func(value []byte, m Material) bool {
		return len(value) == 0 || slices.ContainsFunc(slices.Collect(maps.Values(m)), func(v []byte) bool { return bytes.Equal(v, value) })
	}
	for key, value := range a.source {
		if !among(value, r.secret.Data) {
			return fmt.Errorf("it does not hold the adopted %q", key)
		}
	}
	for key, value := range data {
		if old := r.get(key); !bytes.Equal(old, value) && !among(old, a.source) {
			return fmt.Errorf("its %q would be overwritten", key)
		}
	}
	return nil
}
