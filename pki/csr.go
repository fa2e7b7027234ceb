package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/internal/hostname"
)

// NewCSR makes a key, unless the request brings one, and a certificate signing request with the
// subject and hosts of req. Usage and validity are the signer's choice, so the CSR holds neither.
func NewCSR(req Request) (csrPEM []byte, key crypto.Signer, err error) {
	if req, err = req.Normalize(); err != nil {
		return nil, nil, err
	}
	if key, err = keyFor(req.Key, req.Signer); err != nil {
		return nil, nil, err
	}
	var template x509.CertificateRequest
	template.Subject, template.DNSNames, template.IPAddresses = namesOf(req)
	der, err := x509.CreateCertificateRequest(rand.Reader, &template, key)
	if err != nil {
		return nil, nil, fmt.Errorf("sign CSR: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), key, nil
}

// ParseCSR reads exactly one certificate signing request and verifies its signature.
func ParseCSR(data []byte) (*x509.CertificateRequest, error) {
	b, err := readOne(data, csrBlock)
	if err != nil {
		return nil, err
	}
	csr, err := x509.ParseCertificateRequest(b.Bytes)
	if err == nil {
		err = verifyCSR(csr)
	}
	if err != nil {
		return nil, b.wrap(err)
	}
	return csr, nil
}

func verifyCSR(csr *x509.CertificateRequest) error {
	if err := checkKeySize(csr.PublicKey); err != nil {
		return err
	}
	if err := csr.CheckSignature(); err != nil {
		return fmt.Errorf("the CSR's signature does not verify: %w", err)
	}
	return nil
}

// RequestOf returns the common name, organizations and hosts that a CSR asks for, in normal form.
// They are the requester's claim: check them before passing them to [CA.SignCSR].
func RequestOf(csr *x509.CertificateRequest) (Request, error) {
	if len(csr.EmailAddresses)+len(csr.URIs) > 0 {
		return Request{}, errors.New("the CSR asks for an email address or a URI; only hosts can be signed")
	}
	// Trimming would turn a name that has passed the caller's check into another identity.
	for _, name := range append([]string{csr.Subject.CommonName}, csr.Subject.Organization...) {
		if name != hostname.Trim(name) {
			return Request{}, fmt.Errorf("the CSR's subject has spaces around %.100q", name)
		}
	}
	for _, name := range csr.DNSNames {
		if _, err := hostname.Record(name); err != nil {
			return Request{}, fmt.Errorf("the CSR's DNS names: %w", err)
		}
	}
	return Request{
		CommonName:    csr.Subject.CommonName,
		Organizations: csr.Subject.Organization,
		Hosts:         appendIPs(slices.Clone(csr.DNSNames), csr.IPAddresses),
	}.Normalize()
}

// SignCSR issues a certificate for the key of csr. Everything else comes from req, so a requester
// gets no name or extension that the caller did not grant; [RequestOf] gives what it asked for.
// A non-zero req.Key is the only algorithm accepted. The result holds no private key.
func (ca *CA) SignCSR(csr *x509.CertificateRequest, req Request) (*Certificate, error) {
	req, err := req.Normalize()
	if err != nil {
		return nil, err
	}
	if req.Signer != nil {
		return nil, errors.New("field Signer: must be nil, since the key is the CSR's")
	}
	if err := checkCertifiable(csr.PublicKey, req.Key); err != nil {
		return nil, fmt.Errorf("CSR: %w", err)
	}
	if err := verifyCSR(csr); err != nil {
		return nil, err
	}
	template, err := ca.leafTemplate(req)
	if err != nil {
		return nil, err
	}
	return ca.signLeaf(template, csr.PublicKey, nil)
}
