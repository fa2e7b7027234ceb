package join

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/pki"
)

// Certificates is a list of certificates that JSON and YAML carry as PEM. The result of
// [pki.ParseCertificates] can be assigned to it.
type Certificates []*x509.Certificate

// MarshalText returns the certificates as PEM.
func (c Certificates) MarshalText() ([]byte, error) { return c.pem(), nil }

// UnmarshalText reads PEM, and leaves out a private key in it. Empty text gives an empty list.
func (c *Certificates) UnmarshalText(text []byte) (err error) {
	*c = nil
	if len(text) > 0 {
		*c, err = pki.ParseCertificates(text)
	}
	return err
}

// String returns the subjects.
func (c Certificates) String() string {
	subjects := make([]string, len(c))
	for i, cert := range c {
		subjects[i] = cert.Subject.String()
	}
	return fmt.Sprintf("%q", subjects)
}

func (c Certificates) pem() []byte { return pki.EncodeCertificates(c...) }

func (c Certificates) has(cert *x509.Certificate) bool { return slices.ContainsFunc(c, cert.Equal) }

func (c Certificates) hasAll(others Certificates) bool {
	return !slices.ContainsFunc(others, func(other *x509.Certificate) bool { return !c.has(other) })
}

// sameAs reports whether two lists trust the same CAs. Their order plays no part in that.
func (c Certificates) sameAs(others Certificates) bool { return c.hasAll(others) && others.hasAll(c) }

// readable returns the certificates of a trust file. One that is damaged trusts nothing, and is
// replaced like any other that is out of date.
func readable(pem []byte) Certificates {
	certs, _ := pki.ParseCertificates(pem)
	return certs
}

func signedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}
