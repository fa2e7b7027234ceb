package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrExpired is wrapped by the error for signing with an expired CA, and for a [Bundle] in which
// every certificate has expired.
var ErrExpired = errors.New("expired")

// maxSkew is how far in the future a CA may start and still sign. It covers a clock that was set
// in the wrong time zone.
const maxSkew = 24 * time.Hour

// CA is a certificate authority: a certificate, its known ancestors and its key. It never changes,
// and is safe for concurrent use if its key is.
type CA struct {
	chain  []*x509.Certificate // its own certificate, then each issuer in turn
	rooted bool                // the last of chain is self-signed
	key    hiddenKey
}

// NewCA makes a self-signed CA.
func NewCA(req CARequest) (*CA, error) { return newCA(req, nil) }

// NewIntermediate makes a CA that is signed by ca.
func (ca *CA) NewIntermediate(req CARequest) (*CA, error) { return newCA(req, ca) }

func newCA(req CARequest, parent *CA) (*CA, error) {
	req, err := req.Normalize()
	if err != nil {
		return nil, err
	}
	template := caTemplate(req.Now, req.Validity)
	template.Subject = pkix.Name{CommonName: req.CommonName, Organization: req.Organizations, SerialNumber: req.SerialNumber}
	if req.MaxPathLen != nil {
		template.MaxPathLen, template.MaxPathLenZero = *req.MaxPathLen, true
	}
	template.PermittedDNSDomainsCritical = true // marks the whole extension, if there is one
	template.PermittedDNSDomains, template.PermittedIPRanges = splitConstraints(req.PermittedNames)
	template.ExcludedDNSDomains, template.ExcludedIPRanges = splitConstraints(req.ExcludedNames)
	key, err := keyFor(req.Key, req.Signer)
	if err != nil {
		return nil, err
	}
	if parent != nil {
		return parent.signCA(template, key)
	}
	cert, err := sign(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &CA{chain: []*x509.Certificate{cert}, rooted: true, key: hide(key)}, nil
}

// Resign returns child with a new certificate from ca. Its key, subject, key identifier and
// constraints stay, so the leaves that child has issued verify through the new certificate.
// A zero validity or time means the default, as in [CARequest].
func (ca *CA) Resign(child *CA, validity time.Duration, now time.Time) (*CA, error) {
	validity, _, err := normalTerms(validity, "")
	if err != nil {
		return nil, err
	}
	old := child.X509()
	if slices.ContainsFunc(ca.chain, func(c *x509.Certificate) bool { return sameCA(c, old) }) {
		return nil, fmt.Errorf("CA %q cannot be signed by itself or by a CA below it", old.Subject)
	}
	template := caTemplate(now, validity)
	template.RawSubject, template.SubjectKeyId = old.RawSubject, old.SubjectKeyId
	template.ExtraExtensions = slices.DeleteFunc(slices.Clone(old.Extensions), describesIssuer)
	return ca.signCA(template, child.key())
}

func describesIssuer(e pkix.Extension) bool {
	return slices.ContainsFunc([]asn1.ObjectIdentifier{
		{2, 5, 29, 18},              // issuer alternative name
		{2, 5, 29, 31},              // CRL distribution points
		{2, 5, 29, 35},              // authority key identifier
		{1, 3, 6, 1, 5, 5, 7, 1, 1}, // authority information access
	}, e.Id.Equal)
}

// newTemplate starts a certificate that is issued at now.
func newTemplate(now time.Time, validity time.Duration) *x509.Certificate {
	now = instant(now)
	return &x509.Certificate{
		NotBefore:             now.Add(-Backdate),
		NotAfter:              now.Add(validity),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
}

func caTemplate(now time.Time, validity time.Duration) *x509.Certificate {
	template := newTemplate(now, cmp.Or(validity, DefaultCAValidity))
	template.IsCA = true
	template.KeyUsage |= x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	return template
}

func (ca *CA) signCA(template *x509.Certificate, key crypto.Signer) (*CA, error) {
	if err := checkPathLen(ca.chain); err != nil {
		return nil, err
	}
	if err := ca.checkCurrent(template); err != nil {
		return nil, err
	}
	cert, err := ca.sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	return &CA{chain: append([]*x509.Certificate{cert}, ca.chain...), rooted: ca.rooted, key: hide(key)}, nil
}

// checkCurrent refuses to sign if the chain is not valid at the template's time of issue.
func (ca *CA) checkCurrent(template *x509.Certificate) error {
	now := template.NotBefore.Add(Backdate)
	for _, cert := range ca.chain {
		if expired(cert, now) {
			return fmt.Errorf("CA %q %w at %s", cert.Subject, ErrExpired, stamp(cert.NotAfter))
		}
		if cert.NotBefore.After(now.Add(maxSkew)) {
			return fmt.Errorf("CA %q is not valid until %s, and the clock says %s", cert.Subject, stamp(cert.NotBefore), stamp(now))
		}
	}
	return nil
}

func (ca *CA) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	if end := ca.NotAfter(); template.NotAfter.After(end) {
		template.NotAfter = end
	}
	// Left to itself, crypto/x509 omits this when subject and issuer have one name.
	template.AuthorityKeyId = ca.X509().SubjectKeyId
	return sign(template, ca.X509(), key, ca.key())
}

func sign(template, issuer *x509.Certificate, key crypto.PublicKey, issuerKey crypto.Signer) (*x509.Certificate, error) {
	if len(template.SubjectKeyId) == 0 {
		der, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, fmt.Errorf("encode public key: %w", err)
		}
		sum := sha256.Sum256(der)
		template.SubjectKeyId = sum[:20]
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key, issuerKey)
	if err != nil {
		return nil, fmt.Errorf("sign with CA %q: %w", issuer.Subject, err)
	}
	return x509.ParseCertificate(der)
}

// CertPEM returns the CA's own certificate alone.
func (ca *CA) CertPEM() []byte { return EncodeCertificates(ca.X509()) }

// ChainPEM returns the CA's own certificate and then its known ancestors, the root included.
func (ca *CA) ChainPEM() []byte { return EncodeCertificates(ca.chain...) }

// KeyPEM returns the private key as PKCS#8. It fails for a key that lives in a KMS or an HSM.
func (ca *CA) KeyPEM() ([]byte, error) { return EncodePrivateKey(ca.key()) }

// X509 returns the CA's own certificate, which the caller must not change.
func (ca *CA) X509() *x509.Certificate { return ca.chain[0] }

// SelfSigned reports whether the CA is a root.
func (ca *CA) SelfSigned() bool { return ca.rooted && len(ca.chain) == 1 }

// NotAfter returns the earliest expiry among the CA and its known ancestors.
func (ca *CA) NotAfter() time.Time { return slices.MinFunc(ca.chain, byExpiry).NotAfter }

// intermediates returns what a leaf of this CA must present: the chain without its root.
func (ca *CA) intermediates() []*x509.Certificate {
	if ca.rooted {
		return ca.chain[:len(ca.chain)-1]
	}
	return ca.chain
}

func sameCA(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubject, b.RawSubject) && sameKey(a.PublicKey, b.PublicKey)
}

func byExpiry(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }

// expired counts the last second as past, as OpenSSL does.
func expired(cert *x509.Certificate, now time.Time) bool { return !now.Before(cert.NotAfter) }
