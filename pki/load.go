package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// ErrKeyMismatch is wrapped by the error for loading a certificate with another's key.
var ErrKeyMismatch = errors.New("the private key does not match the certificate")

const maxChain = 10

// LoadCA reads a CA and its key. The CA is the certificate in certPEM that matches the key, or the
// last to expire if several do. Its ancestors, in any order, become its chain, and unrelated
// certificates play no part. An expired CA loads, but does not sign.
func LoadCA(certPEM, keyPEM []byte) (*CA, error) {
	key, err := ParsePrivateKey(keyPEM)
	if err != nil {
		return nil, fmt.Errorf("CA key: %w", err)
	}
	return LoadCASigner(certPEM, key)
}

// LoadCASigner is [LoadCA] for a key that is already parsed, or that lives in a KMS or an HSM.
func LoadCASigner(certPEM []byte, key crypto.Signer) (*CA, error) {
	if key == nil {
		return nil, errors.New("CA key: the signer is nil")
	}
	certs, err := ParseCertificates(certPEM)
	if err != nil {
		return nil, fmt.Errorf("CA certificate: %w", err)
	}
	first, public := certs[0], key.Public()
	slices.SortStableFunc(certs, func(a, b *x509.Certificate) int { return byExpiry(b, a) })
	i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return sameKey(c.PublicKey, public) })
	if i < 0 {
		return nil, fmt.Errorf("CA %q: %w", first.Subject, ErrKeyMismatch)
	}
	if !canSign(certs[i]) {
		return nil, fmt.Errorf("certificate %q is not a CA: it needs the basic constraint CA:TRUE and, if it has a key usage, keyCertSign", certs[i].Subject)
	}
	ca := &CA{chain: []*x509.Certificate{certs[i]}, key: hide(key)}
	if err := ca.findAncestors(certs); err != nil {
		return nil, err
	}
	return ca, nil
}

func (ca *CA) findAncestors(certs []*x509.Certificate) error {
	for len(ca.chain) <= maxChain {
		last := ca.chain[len(ca.chain)-1]
		nothingAbove := len(certs) == len(ca.chain) && claimsToBeRoot(last) // which spares checking a signature
		if ca.rooted = nothingAbove || selfSigned(last); ca.rooted {
			return nil
		}
		i := slices.IndexFunc(certs, func(c *x509.Certificate) bool {
			return canSign(c) && !slices.ContainsFunc(ca.chain, func(known *x509.Certificate) bool { return sameCA(known, c) }) &&
				bytes.Equal(last.RawIssuer, c.RawSubject) && checkSignature(last, c) == nil
		})
		if i >= 0 {
			ca.chain = append(ca.chain, certs[i])
			continue
		}
		// Verifiers do not check the signature of a trust anchor, so a root may have a wrong one.
		ca.rooted = claimsToBeRoot(last)
		return nil
	}
	return fmt.Errorf("CA %q: the chain is over the limit of %d CAs", ca.X509().Subject, maxChain)
}

// claimsToBeRoot reports whether a certificate names itself as its issuer, and no other key.
func claimsToBeRoot(c *x509.Certificate) bool {
	namesOtherKey := len(c.AuthorityKeyId) > 0 && !bytes.Equal(c.AuthorityKeyId, c.SubjectKeyId)
	return bytes.Equal(c.RawIssuer, c.RawSubject) && !namesOtherKey
}

// CheckRootSignature returns an error if the chain ends in a root whose signature on itself is wrong.
// Verifiers do not look at that signature, and neither does [LoadCA]. It shows damage to a file that
// was once right.
func (ca *CA) CheckRootSignature() error {
	if root := ca.chain[len(ca.chain)-1]; ca.rooted && !selfSigned(root) {
		return fmt.Errorf("CA %q names itself as issuer but its signature does not verify, so it is damaged", root.Subject)
	}
	return nil
}

// canSign follows verifiers, which also accept a root from before X.509 had extensions.
func canSign(c *x509.Certificate) bool {
	if c.Version < 3 {
		return bytes.Equal(c.RawIssuer, c.RawSubject)
	}
	return c.IsCA && (c.KeyUsage == 0 || c.KeyUsage&x509.KeyUsageCertSign != 0)
}

// selfSigned takes the word of a root whose algorithm is too old to check, as verifiers do.
func selfSigned(c *x509.Certificate) bool {
	if !bytes.Equal(c.RawIssuer, c.RawSubject) {
		return false
	}
	err := checkSignature(c, c)
	_, tooOld := errors.AsType[x509.InsecureAlgorithmError](err)
	return err == nil || tooOld
}

// checkSignature also takes SHA-1, so that the expiry and constraints of an old chain are known.
func checkSignature(cert, issuer *x509.Certificate) error {
	return issuer.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature)
}

// issuedBy is as strict as a verifier.
func issuedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}

// LoadCertificate reads a leaf, the intermediates that follow it, and its key, and checks that the
// key belongs to the leaf. To learn whether it is still the right one, use [CA.Check].
func LoadCertificate(certPEM, keyPEM []byte) (*Certificate, error) {
	certs, err := ParseCertificates(certPEM)
	if err != nil {
		return nil, fmt.Errorf("certificate: %w", err)
	}
	key, err := ParsePrivateKey(keyPEM)
	if err != nil {
		return nil, fmt.Errorf("key of certificate %q: %w", certs[0].Subject, err)
	}
	if !sameKey(certs[0].PublicKey, key.Public()) {
		return nil, fmt.Errorf("certificate %q, the first in the input: %w", certs[0].Subject, ErrKeyMismatch)
	}
	return &Certificate{chain: certs, key: hide(key)}, nil
}
