package secretsmanager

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
)

// dataAncestors holds all that is accepted above an intermediate CA.
const dataAncestors = "ancestors.crt"

// CASpec declares a certificate authority. It is a root.
//
// Its Secret has ca.crt (the one certificate that signs), ca.key, bundle.crt (all that verifiers
// must trust) and, for an intermediate, chain.crt. A second Secret, NAME-bundle, has that bundle as
// ca.crt and no key. It is the one for consumers to mount.
//
// A self-signed CA rotates by itself before it expires. A changed field takes effect at the next
// rotation, except IncludeAncestors and Labels.
type CASpec struct {
	Name string
	// CommonName defaults to Name.
	CommonName    string
	Organizations []string
	// Validity defaults to ten years.
	Validity time.Duration
	Key      pki.KeyAlgorithm
	// Parent names the CA that signs this one. The intermediate keeps its key and subject, and is
	// signed again when it is due and when its parent switches.
	Parent string
	// IncludeAncestors adds the CAs above an intermediate to its bundle, as OpenSSL's verifiers need.
	// Such a bundle also admits the clients of every sibling CA.
	IncludeAncestors bool
	// MaxPathLen, PermittedNames and ExcludedNames are as in [pki.CARequest].
	MaxPathLen                    *int
	PermittedNames, ExcludedNames []string
	Labels                        map[string]string
}

// SecretName returns Name.
func (s CASpec) SecretName() string { return s.Name }

func (s CASpec) compile() (*node, error) {
	if err := checkName(s.Name); err != nil || len(BundleName(s.Name)) > 253 {
		return nil, fmt.Errorf("field Name: %w", cmp.Or(err, checkName(BundleName(s.Name))))
	}
	req, err := pki.CARequest{
		CommonName: cmp.Or(s.CommonName, s.Name), Organizations: s.Organizations, Validity: s.Validity, Key: s.Key,
		MaxPathLen: s.MaxPathLen, PermittedNames: s.PermittedNames, ExcludedNames: s.ExcludedNames,
	}.Normalize()
	if err != nil {
		return nil, err
	}
	k := &authority{req: req, named: s.CommonName != "", parent: s.Parent, ancestors: s.IncludeAncestors}
	n := &node{name: s.Name, kind: KindCA, labels: s.Labels, key: cmp.Or(req.Key, pki.ECDSAP256), judge: ringJudge{k}}
	n.needing(need{field: "Parent", name: s.Parent, kind: KindCA})
	pathLen := -1
	if req.MaxPathLen != nil {
		pathLen = *req.MaxPathLen
	}
	return n.finish(newFingerprint().text(req.CommonName, string(req.Key)).text(req.Organizations...).
		text(req.PermittedNames...).text(req.ExcludedNames...).
		number(int64(req.Validity)).number(int64(pathLen)).flag(k.named).flag(k.ancestors))
}

// authority is the keeper of a CA.
type authority struct {
	req       pki.CARequest
	named     bool // the spec sets a common name
	parent    string
	ancestors bool
}

func (*authority) ownKeys() []string { return []string{DataCACert, DataCAKey, DataChain} }

func (k *authority) generate(r *ring, in *situation, mk *maker) (*generation, error) {
	req := k.req
	if old := r.first(current); old != nil && in.request == nil {
		req = asNarrow(req, old.ca.X509())
	}
	// OpenVPN refuses a bundle with two equal subjects.
	req.Now, req.SerialNumber = in.now, rand.Text()[:16]
	create := pki.NewCA
	if k.parent != "" {
		parent, err := in.input("Parent").authority(in.signers)
		if err != nil {
			return nil, err
		}
		create = parent.NewIntermediate
	}
	var err error
	if req.Signer, err = mk.key(); err != nil {
		return nil, err
	}
	ca, err := create(req)
	if err != nil {
		return nil, err
	}
	g := &generation{Parent: k.parent}
	return g, g.setCA(ca, true)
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

func (*authority) open(g *generation, in *situation) error {
	ca, err := loadCA(g.data, in.signers)
	if err != nil {
		return err
	}
	return g.setCA(ca, g.holdsKey())
}

func (g *generation) holdsKey() bool {
	_, ok := g.data[DataCAKey]
	return ok
}

// setCA puts a CA into a generation, in the one spelling that we store.
func (g *generation) setCA(ca *pki.CA, withKey bool) (err error) {
	g.ca, g.data = ca, Material{DataCACert: ca.CertPEM()}
	chain := ca.ChainPEM()
	if !bytes.Equal(chain, g.data[DataCACert]) {
		g.data[DataChain] = chain
	}
	if withKey {
		if g.data[DataCAKey], err = ca.KeyPEM(); err != nil {
			return err
		}
	}
	g.marks, err = fileMarks(KindCA, chain)
	return err
}

func (k *authority) derive(r *ring, in *situation) (Material, facts, error) {
	var own, above []byte
	for _, g := range r.accepted() {
		cert := g.data[DataCACert]
		own, above = append(own, cert...), append(above, bytes.TrimPrefix(g.data[DataChain], cert)...)
		if parent := in.input("Parent"); parent != nil && g.Parent == k.parent {
			above = slices.Concat(above, parent.get(DataBundle), parent.get(dataAncestors))
		}
	}
	data := Material{DataBundle: own}
	if len(above) > 0 {
		ancestors, err := joinCertificates(above)
		if err != nil {
			return nil, facts{}, err
		}
		if data[dataAncestors] = ancestors; k.ancestors {
			data[DataBundle] = slices.Concat(own, ancestors)
		}
	}
	signer := r.first(current).ca
	f := validity(signer.X509().NotBefore, signer.NotAfter())
	f.Due, f.Pending = k.due(r, in), k.pending(r.first(next, current))
	return data, f, nil
}

func (k *authority) pending(g *generation) string {
	cert, req := g.ca.X509(), k.req
	permitted, excluded := constraintsOf(cert)
	same := func(want, got []string) bool {
		return len(want) == 0 || slices.Equal(want, slices.Compact(slices.Sorted(slices.Values(got))))
	}
	life := cert.NotAfter.Sub(cert.NotBefore) - pki.Backdate
	var d differences
	d.addIf(k.named && cert.Subject.CommonName != req.CommonName, "CommonName")
	d.addIf(!same(req.Organizations, cert.Subject.Organization), "Organizations")
	d.addIf(req.Key != "" && pki.AlgorithmOf(cert.PublicKey) != req.Key, "Key "+string(req.Key))
	d.addIf(req.Validity != 0 && life != req.Validity && g.Parent == "", "Validity")
	d.addIf(req.MaxPathLen != nil && cert.MaxPathLen != *req.MaxPathLen, "MaxPathLen")
	d.addIf(!same(req.PermittedNames, permitted), "PermittedNames")
	d.addIf(!same(req.ExcludedNames, excluded), "ExcludedNames")
	d.addIf(g.Parent != k.parent, "Parent")
	return d.String()
}

func signedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}
