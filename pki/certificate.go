package pki

import (
	"cmp"
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"time"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Certificate is a leaf with its intermediates and its key. It never changes.
type Certificate struct {
	chain  []*x509.Certificate // the leaf first
	key    hiddenKey
	capped bool
}

// Issue makes a key, unless the request brings one, and a certificate for it. It refuses to sign
// with an expired CA ([ErrExpired]), and anything that the constraints of the CA's chain forbid.
func (ca *CA) Issue(req Request) (*Certificate, error) {
	req, err := req.Normalize()
	if err != nil {
		return nil, err
	}
	template, err := ca.leafTemplate(req)
	if err != nil {
		return nil, err
	}
	key, err := keyFor(req.Key, req.Signer)
	if err != nil {
		return nil, err
	}
	return ca.signLeaf(template, key.Public(), key)
}

// leafTemplate turns a request in normal form into a template that ca may sign.
func (ca *CA) leafTemplate(req Request) (*x509.Certificate, error) {
	template := newTemplate(req.Now, cmp.Or(req.Validity, DefaultValidity))
	template.Subject, template.DNSNames, template.IPAddresses = namesOf(req)
	if req.Usage&ServerAuth != 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if req.Usage&ClientAuth != 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, issuer := range ca.chain {
		if err := checkConstraints(issuer, template); err != nil {
			return nil, err
		}
	}
	return template, ca.checkCurrent(template)
}

func (ca *CA) signLeaf(template *x509.Certificate, public crypto.PublicKey, key crypto.Signer) (*Certificate, error) {
	if _, ok := public.(*rsa.PublicKey); ok {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	wanted := template.NotAfter
	leaf, err := ca.sign(template, public)
	if err != nil {
		return nil, err
	}
	return &Certificate{
		chain:  append([]*x509.Certificate{leaf}, ca.intermediates()...),
		key:    hide(key),
		capped: leaf.NotAfter.Before(wanted),
	}, nil
}

func namesOf(req Request) (subject pkix.Name, names []string, ips []net.IP) {
	for _, host := range req.Hosts {
		if ip, ok := hostname.IP(host); ok {
			ips = append(ips, ip.AsSlice())
		} else {
			names = append(names, host)
		}
	}
	return pkix.Name{CommonName: req.CommonName, Organization: req.Organizations}, names, ips
}

// CertPEM returns the leaf and then its intermediates.
func (c *Certificate) CertPEM() []byte { return EncodeCertificates(c.chain...) }

// KeyPEM returns the private key as PKCS#8. It fails for a key that lives in a KMS or an HSM, and
// for a certificate from [CA.SignCSR], whose key the requester holds.
func (c *Certificate) KeyPEM() ([]byte, error) { return EncodePrivateKey(c.key()) }

// X509 returns the leaf, which the caller must not change.
func (c *Certificate) X509() *x509.Certificate { return c.chain[0] }

// Capped reports whether the certificate got less than the requested validity because its CA's
// chain expires sooner. It is false for one from [LoadCertificate], whose request is unknown.
func (c *Certificate) Capped() bool { return c.capped }

// Verify returns nil if a path leads from the leaf, through its intermediates, to a certificate of
// the PEM bundle roots, and all of it is valid at now (zero means time.Now()). It needs no CA key.
// It does not judge names or usage, which [CA.Check] does.
func (c *Certificate) Verify(roots []byte, now time.Time) error {
	trusted, err := ParseCertificates(roots)
	if err != nil {
		return fmt.Errorf("trusted certificates: %w", err)
	}
	_, err = c.X509().Verify(x509.VerifyOptions{
		Roots: poolOf(trusted), Intermediates: poolOf(c.chain[1:]), CurrentTime: instant(now),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if err != nil {
		return fmt.Errorf("certificate %q: %w", c.X509().Subject, err)
	}
	return nil
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// TLS returns the certificate for use in a [tls.Config].
func (c *Certificate) TLS() tls.Certificate {
	out := tls.Certificate{Leaf: c.X509(), PrivateKey: c.key()}
	for _, cert := range c.chain {
		out.Certificate = append(out.Certificate, cert.Raw)
	}
	return out
}
