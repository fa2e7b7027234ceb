package vpnshoot

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/planekeys/planekeys/pki"
)

// checkCredentials returns the credentials written anew from what was parsed, so that nothing
// else in the input survives, and with the leaves in the order of leafNames.
func (c *config) checkCredentials(in Credentials) (Credentials, error) {
	var (
		p   problems
		out Credentials
		err error
	)
	root := field.NewPath("credentials")
	if out.TLSAuth, err = cleanTLSAuth(in.TLSAuth); err != nil {
		p.reject(root.Child("tlsAuth"), err)
	}
	if c.Contract == Legacy {
		if out.DiffieHellman, err = cleanDiffieHellman(in.DiffieHellman); err != nil {
			p.reject(root.Child("diffieHellman"), err)
		}
	}
	cas, err := c.parseBundle(in.CABundle)
	if err != nil {
		p.reject(root.Child("caBundle"), err)
		return Credentials{}, p.err()
	}
	out.CABundle = pki.EncodeCertificates(cas...)

	names := c.leafNames()
	if len(in.Leaves) != len(names) {
		p.reject(root.Child("leaves"), fmt.Errorf("has %d entries, but needs %d: %s", len(in.Leaves), len(names), strings.Join(names, ", ")))
		return Credentials{}, p.err()
	}
	out.Leaves = make([]KeyPair, len(names))
	for i, pair := range in.Leaves {
		name, clean, err := c.checkLeaf(pair, cas)
		switch at := slices.Index(names, name); {
		case err != nil:
			p.reject(root.Child("leaves").Index(i), err)
		case at < 0:
			p.reject(root.Child("leaves").Index(i), fmt.Errorf("the common name is %.100q, but the other end expects %s", name, strings.Join(names, " or ")))
		case out.Leaves[at].Cert != nil:
			p.reject(root.Child("leaves").Index(i), fmt.Errorf("is a second certificate for %s", name))
		default:
			out.Leaves[at] = clean
		}
	}
	return out, p.err()
}

// parseBundle leaves out repeats.
func (c *config) parseBundle(data []byte) ([]*x509.Certificate, error) {
	certs, err := pki.ParseCertificates(data)
	if err != nil {
		return nil, err
	}
	var cas []*x509.Certificate
	seen, subjects := map[string]bool{}, map[string]bool{}
	for _, cert := range certs {
		if seen[string(cert.Raw)] {
			continue
		}
		if c.Contract == Legacy && subjects[string(cert.RawSubject)] {
			return nil, fmt.Errorf("two CAs have the subject %q, with which an OpenVPN server does not start", cert.Subject)
		}
		seen[string(cert.Raw)], subjects[string(cert.RawSubject)] = true, true
		cas = append(cas, cert)
	}
	return cas, nil
}

// checkLeaf returns the common name of a pair that OpenVPN's peer will accept.
func (c *config) checkLeaf(pair KeyPair, cas []*x509.Certificate) (string, KeyPair, error) {
	loaded, err := pki.LoadCertificate(pair.Cert, pair.Key)
	if err != nil {
		return "", KeyPair{}, err
	}
	// A second key is likely the CA's, which has no place in what is meant for the workload cluster.
	if keys := bytes.Count(pair.Key, []byte("PRIVATE KEY-----")) / 2; keys > 1 {
		return "", KeyPair{}, errors.New("the key file holds a second private key, where one is expected")
	}
	clean := KeyPair{Cert: loaded.CertPEM()}
	chain, err := pki.ParseCertificates(clean.Cert)
	if err != nil {
		return "", KeyPair{}, err
	}
	leaf, issuers := chain[0], slices.Concat(chain[1:], cas)
	if leaf.IsCA || slices.ContainsFunc(issuers, func(ca *x509.Certificate) bool {
		return bytes.Equal(ca.RawSubjectPublicKeyInfo, leaf.RawSubjectPublicKeyInfo)
	}) {
		return "", KeyPair{}, errors.New("the key is a CA's, which must not reach the workload cluster")
	}

	// The peer's remote-cert-tls demands both extensions, where Go lets a missing one pass.
	usage, role := x509.ExtKeyUsageClientAuth, "client"
	if c.Contract == Legacy {
		usage, role = x509.ExtKeyUsageServerAuth, "server"
	}
	if !slices.Contains(leaf.ExtKeyUsage, usage) || leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0 {
		return "", KeyPair{}, fmt.Errorf("the %s contract needs a certificate for %s authentication and digital signatures", c.Contract, role)
	}

	// OpenSSL trusts a chain only if it ends in a root.
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: c.Now, KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, issuer := range issuers {
		if !bytes.Equal(issuer.RawSubject, issuer.RawIssuer) {
			options.Intermediates.AddCert(issuer)
		} else if slices.Contains(cas, issuer) {
			options.Roots.AddCert(issuer)
		}
	}
	if _, err := leaf.Verify(options); err != nil {
		return "", KeyPair{}, fmt.Errorf("the certificate has no valid chain to a root in credentials.caBundle: %w", err)
	}
	clean.Key, err = loaded.KeyPEM()
	return leaf.Subject.CommonName, clean, err
}
