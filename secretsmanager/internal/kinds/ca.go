package kinds

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// The data keys of a CA.
const (
	DataCACert = "ca.crt"
	DataCAKey  = "ca.key"
	DataBundle = "bundle.crt"
	DataChain  = "chain.crt"
	// dataAncestors holds all that is accepted above an intermediate CA.
	dataAncestors = "ancestors.crt"
)

// CA has the fields of secretsmanager.CASpec.
type CA struct {
	Name                          string
	CommonName                    string
	Organizations                 []string
	Validity                      time.Duration
	Key                           pki.KeyAlgorithm
	Parent                        string
	IncludeAncestors              bool
	SkipCrossSigning              bool
	SplitFrom                     string
	Absorbs                       []string
	MaxPathLen                    *int
	PermittedNames, ExcludedNames []string
	Labels                        map[string]string
}

// Compile returns the spec in normal form.
func (s CA) Compile() (*Spec, error) {
	if err := CheckName(s.Name); err != nil || len(BundleName(s.Name)) > 253 {
		return nil, fmt.Errorf("field Name: %w", cmp.Or(err, CheckName(BundleName(s.Name))))
	}
	req, err := pki.CARequest{
		CommonName: cmp.Or(s.CommonName, s.Name), Organizations: s.Organizations, Validity: s.Validity, Key: s.Key,
		MaxPathLen: s.MaxPathLen, PermittedNames: s.PermittedNames, ExcludedNames: s.ExcludedNames,
	}.Normalize()
	if err != nil {
		return nil, err
	}
	if err := s.checkRelatives(); err != nil {
		return nil, err
	}
	a := &authority{
		req: req, named: s.CommonName != "", parent: s.Parent, ancestors: s.IncludeAncestors,
		skipCross: s.SkipCrossSigning, splitFrom: s.SplitFrom, absorbs: s.Absorbs,
	}
	spec := newSpec(s.Name, KindCA, s.Labels, a.logic())
	spec.Key = cmp.Or(req.Key, pki.ECDSAP256)
	spec.Companion = bundleOf(s.Name, s.Labels)
	spec.need(Need{Field: "Parent", Name: s.Parent, Signs: true, kind: KindCA})
	pathLen := -1
	if req.MaxPathLen != nil {
		pathLen = *req.MaxPathLen
	}
	return spec.finish(record.NewFields().Text(req.CommonName, string(req.Key)).Text(req.Organizations...).
		Text(req.PermittedNames...).Text(req.ExcludedNames...).
		Number(int64(req.Validity)).Number(int64(pathLen)).Flag(a.named).Flag(a.ancestors))
}

// checkRelatives validates the fields that act only when something moves, and so are not in the spec's hash.
func (s CA) checkRelatives() error {
	if len(s.Absorbs) > maxNeeds {
		return fmt.Errorf("field Absorbs: has %d entries, over the limit of %d", len(s.Absorbs), maxNeeds)
	}
	check := func(field, name string) error {
		if name == s.Name {
			return fmt.Errorf("field %s: names the CA itself", field)
		}
		if err := CheckName(name); err != nil {
			return fmt.Errorf("field %s: %w", field, err)
		}
		return nil
	}
	for _, name := range s.Absorbs {
		if err := check("Absorbs", name); err != nil {
			return err
		}
	}
	if s.SplitFrom == "" {
		return nil
	}
	return check("SplitFrom", s.SplitFrom)
}

type (
	caKeyring    = keyring[*pki.CA]
	caGeneration = generation[*pki.CA]
)

// authority is the keyKind of a CA.
type authority struct {
	req       pki.CARequest
	named     bool // The spec sets a common name.
	parent    string
	ancestors bool
	skipCross bool
	splitFrom string
	absorbs   []string
}

type caLogic struct {
	rotating[*pki.CA]
	authority *authority
}

func (a *authority) logic() caLogic {
	return caLogic{rotating: rotating[*pki.CA]{keyKind: a, privateKey: DataCAKey}, authority: a}
}

func (*authority) CurrentKeys() []string { return []string{DataCACert, DataCAKey, DataChain} }

func (a *authority) Generate(k *caKeyring, in *Situation, tools *Tools) (*caGeneration, error) {
	req := a.req
	entry := record.Generation{Parent: a.parent}
	if old := k.Current(); old != nil {
		if in.Request == nil {
			req = asNarrow(req, old.Payload.X509())
		}
		if req.Validity == 0 {
			req.Validity = inheritedLifetime(old)
			entry.Lifetime = int64(req.Validity / time.Second)
		}
		entry.Ancestors = old.Ancestors
	}
	// OpenVPN refuses a bundle with two equal subjects.
	req.Now, req.SerialNumber = in.Now, rand.Text()[:16]
	create := pki.NewCA
	if a.parent != "" {
		parent, err := SignerOf(in.input("Parent"), in.Signers)
		if err != nil {
			return nil, err
		}
		create = parent.NewIntermediate
	}
	var err error
	if req.Signer, err = tools.NewKey(); err != nil {
		return nil, err
	}
	ca, err := create(req)
	if err != nil {
		return nil, err
	}
	g := &caGeneration{Generation: entry}
	return g, setCA(g, ca, true)
}

// asNarrow fills the constraints that a request leaves open from a certificate, so that the clock
// never widens what a CA may sign.
func asNarrow(req pki.CARequest, old *x509.Certificate) pki.CARequest {
	if req.MaxPathLen == nil && old.BasicConstraintsValid && old.MaxPathLen >= 0 {
		req.MaxPathLen = &old.MaxPathLen
	}
	permitted, excluded := constraintsOf(old)
	if len(req.PermittedNames) == 0 {
		req.PermittedNames = permitted
	}
	if len(req.ExcludedNames) == 0 {
		req.ExcludedNames = excluded
	}
	return req
}

func constraintsOf(cert *x509.Certificate) (permitted, excluded []string) {
	names := func(domains []string, ranges []*net.IPNet) []string {
		domains = slices.Clone(domains)
		for _, ipRange := range ranges {
			domains = append(domains, ipRange.String())
		}
		return domains
	}
	return names(cert.PermittedDNSDomains, cert.PermittedIPRanges), names(cert.ExcludedDNSDomains, cert.ExcludedIPRanges)
}

func (*authority) Open(g *caGeneration, in *Situation) error {
	if g.Role == record.Trusted {
		return openTrusted(g)
	}
	ca, err := loadCA(g.Data, in.Signers)
	if err != nil {
		return err
	}
	return setCA(g, ca, holdsKey(g))
}

func holdsKey(g *caGeneration) bool {
	_, ok := g.Data[DataCAKey]
	return ok
}

// setCA puts a CA into a generation, in the one spelling that we store.
func setCA(g *caGeneration, ca *pki.CA, withKey bool) (err error) {
	successor := g.Data[dataSuccessor]
	g.Payload, g.Data = ca, record.Data{DataCACert: ca.CertPEM()}
	if successor != nil {
		g.Data[dataSuccessor] = successor
	}
	chain := ca.ChainPEM()
	if !bytes.Equal(chain, g.Data[DataCACert]) {
		g.Data[DataChain] = chain
	}
	if withKey {
		if g.Data[DataCAKey], err = ca.KeyPEM(); err != nil {
			return err
		}
	}
	g.Hashes, err = pemKeyHashes(chain)
	return err
}

func (a *authority) Derive(k *caKeyring, in *Situation) (record.Data, record.Facts, error) {
	var own, above []byte
	for _, g := range k.Accepted() {
		cert := g.Data[DataCACert]
		own = append(own, cert...)
		above = append(above, bytes.TrimPrefix(g.Data[DataChain], cert)...)
		if parent := in.input("Parent"); parent != nil && g.Parent == a.parent {
			above = slices.Concat(above, parent.Get(DataBundle), parent.Get(dataAncestors))
		}
	}
	data := record.Data{}
	var err error
	if len(above) > 0 {
		if data[dataAncestors], err = joinCertificates(above); err != nil {
			return nil, record.Facts{}, err
		}
	}
	further := guestTrust(k, in)
	if a.showsAncestors(k) {
		further = slices.Concat(data[dataAncestors], further)
	}
	data[DataBundle] = own
	if len(further) > 0 {
		if data[DataBundle], err = joinCertificates(slices.Concat(own, further)); err != nil {
			return nil, record.Facts{}, err
		}
	}
	if cross := a.crossCertificates(k, in); len(cross) > 0 {
		data[DataCross] = cross
	}
	signer := k.Current().Payload
	facts := validity(signer.X509().NotBefore, signer.NotAfter())
	facts.Due, facts.Pending = a.due(k, in), a.pending(k.Newest())
	return data, facts, nil
}

func (a *authority) showsAncestors(k *caKeyring) bool { return a.ancestors || k.Current().Ancestors }

// pending says how a generation differs from the spec.
func (a *authority) pending(g *caGeneration) string {
	cert, req := g.Payload.X509(), a.req
	permitted, excluded := constraintsOf(cert)
	same := func(want, got []string) bool {
		return len(want) == 0 || slices.Equal(want, slices.Compact(slices.Sorted(slices.Values(got))))
	}
	life := cert.NotAfter.Sub(cert.NotBefore) - pki.Backdate
	var d differences
	d.addIf(a.named && cert.Subject.CommonName != req.CommonName, "CommonName")
	d.addIf(!same(req.Organizations, cert.Subject.Organization), "Organizations")
	d.addIf(req.Key != "" && pki.AlgorithmOf(cert.PublicKey) != req.Key, "Key "+string(req.Key))
	d.addIf(req.Validity != 0 && life != req.Validity && g.Parent == "", "Validity")
	d.addIf(req.MaxPathLen != nil && cert.MaxPathLen != *req.MaxPathLen, "MaxPathLen")
	d.addIf(!same(req.PermittedNames, permitted), "PermittedNames")
	d.addIf(!same(req.ExcludedNames, excluded), "ExcludedNames")
	d.addIf(g.Parent != a.parent, "Parent")
	return d.String()
}
