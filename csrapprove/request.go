package csrapprove

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/cryptobyte"
	tags "golang.org/x/crypto/cryptobyte/asn1"

	"github.com/planekeys/planekeys/pki"
)

const (
	maxRequest             = 1 << 20
	maxHosts               = 1000
	minRSABits, maxRSABits = 2048, 8192
)

// parse reads a request exactly as the signer will. A more forgiving reader, such as pki.ParseCSR,
// could judge one block while the signer signs another from the same bytes.
func parse(data []byte) (*x509.CertificateRequest, error) {
	if len(data) > maxRequest {
		return nil, fmt.Errorf("it has %d bytes, over the limit of 1 MiB", len(data))
	}
	block, _ := pem.Decode(data)
	if block == nil || block.Type != "CERTIFICATE REQUEST" || bytes.Count(data, []byte("-----BEGIN")) != 1 {
		return nil, errors.New("it is not exactly one PEM block of type CERTIFICATE REQUEST")
	}
	return x509.ParseCertificateRequest(block.Bytes)
}

// vet finds what no rule may approve.
func vet(req *x509.CertificateRequest) *finding {
	if f := vetKey(req); f != nil {
		return f
	}
	if f := vetSubject(req); f != nil {
		return f
	}
	if f := vetExtensions(req); f != nil {
		return f
	}
	if err := req.CheckSignature(); err != nil {
		return found(Deny, Malformed, "the signature does not verify: %v", err)
	}
	return nil
}

func vetKey(req *x509.CertificateRequest) *finding {
	if key, ok := req.PublicKey.(*rsa.PublicKey); ok {
		switch bits := key.N.BitLen(); {
		case bits > maxRSABits:
			return found(Deny, Malformed, "the RSA key has %d bits, over the limit of %d", bits, maxRSABits)
		case bits < minRSABits:
			return found(Deny, WeakKey, "the RSA key has %d bits, and needs %d", bits, minRSABits)
		case key.E < 65537:
			return found(Deny, WeakKey, "the RSA key has the exponent %d, and needs at least 65537", key.E)
		}
		return nil
	}
	algorithm := pki.AlgorithmOf(req.PublicKey)
	if slices.Contains([]pki.KeyAlgorithm{pki.ECDSAP256, pki.ECDSAP384, "ecdsa-p521", pki.Ed25519}, algorithm) {
		return nil
	}
	return found(Deny, WeakKey, "the key is %s: use ECDSA from P-256, Ed25519 or RSA", algorithm)
}

// vetSubject finds identity that the fields of pkix.Name do not show. A signer that copies the raw
// subject would pass it on.
func vetSubject(req *x509.CertificateRequest) *finding {
	commonNames := 0
	for _, attribute := range req.Subject.Names {
		if _, text := attribute.Value.(string); !text {
			return found(Deny, Malformed, "the subject's attribute %.100v is not readable text", attribute.Type)
		}
		switch {
		case attribute.Type.Equal(asn1.ObjectIdentifier{2, 5, 4, 3}):
			commonNames++
		case attribute.Type.Equal(asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}):
			return found(Deny, Malformed, "the subject sets a Kubernetes user UID")
		}
	}
	if commonNames != 1 {
		return found(Deny, Malformed, "the subject has %d common names", commonNames)
	}
	return nil
}

// The last arc of the extensions under 2.5.29.
const (
	keyUsage         = 15
	subjectAltName   = 17
	basicConstraints = 19
)

// extension returns the value of a standard extension. The parser has refused duplicates.
func extension(req *x509.CertificateRequest, arc int) (value cryptobyte.String, ok bool) {
	for _, e := range req.Extensions {
		if e.Id.Equal(asn1.ObjectIdentifier{2, 5, 29, arc}) {
			return e.Value, true
		}
	}
	return nil, false
}

func vetExtensions(req *x509.CertificateRequest) *finding {
	if value, ok := extension(req, basicConstraints); ok {
		var fields cryptobyte.String
		ca := false
		if !value.ReadASN1(&fields, tags.SEQUENCE) || (!fields.Empty() && !fields.ReadASN1Boolean(&ca)) || ca {
			return found(Deny, CARequested, "the basic constraints are not those of a leaf")
		}
	}
	if value, ok := extension(req, keyUsage); ok {
		const certSign, crlSign = 5, 6
		var bits asn1.BitString
		if !value.ReadASN1BitString(&bits) || bits.At(certSign)+bits.At(crlSign) > 0 {
			return found(Deny, CARequested, "the key usage is not that of a leaf")
		}
	}
	return nil
}

// onlyHosts reports whether every subject alternative name is a DNS name or an IP address. It counts
// the raw entries, because the parser drops the kinds that it does not know.
func onlyHosts(req *x509.CertificateRequest) bool {
	value, ok := extension(req, subjectAltName)
	if !ok {
		return true
	}
	var names, name cryptobyte.String
	var tag tags.Tag
	if !value.ReadASN1(&names, tags.SEQUENCE) || !value.Empty() {
		return false
	}
	count := 0
	for names.ReadAnyASN1(&name, &tag) {
		count++
	}
	return names.Empty() && count == len(req.DNSNames)+len(req.IPAddresses)
}
