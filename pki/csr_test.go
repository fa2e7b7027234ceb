package pki_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
)

func TestSignCSRGrantsOnlyTheRequest(t *testing.T) {
	asked := pki.Request{CommonName: "jane", Organizations: []string{"system:masters"}, Hosts: []string{"A.test", "::1"}}
	csrPEM, key, err := pki.NewCSR(asked)
	require.NoError(t, err)
	csr := must(pki.ParseCSR(csrPEM))
	assert.Equal(t, must(asked.Normalize()), must(pki.RequestOf(csr)))

	ca, granted := newCA("ca"), pki.Request{CommonName: "jane"}
	cert := must(ca.SignCSR(csr, granted))
	require.NoError(t, ca.Check(must(pki.LoadCertificate(cert.CertPEM(), must(pki.EncodePrivateKey(key)))), granted))
	assert.Empty(t, cert.X509().Subject.Organization)
	require.ErrorContains(t, errOf(cert.KeyPEM()), "no private key")

	require.ErrorContains(t, errOf(ca.SignCSR(csr, pki.Request{CommonName: "a", Key: pki.Ed25519})), "asks for ed25519")
	require.ErrorContains(t, errOf(ca.SignCSR(csr, pki.Request{CommonName: "a", Signer: key})), "field Signer")
	require.ErrorContains(t, errOf(pki.ParseCSR(join(csrPEM, csrPEM))), "second certificate request")

	csr.Raw[len(csr.Raw)-1] ^= 1 // the signature is a slice of Raw
	require.ErrorContains(t, errOf(ca.SignCSR(csr, granted)), "signature does not verify")
	require.ErrorContains(t, errOf(pki.ParseCSR(block("CERTIFICATE REQUEST", csr.Raw))), "signature does not verify")
}

func TestSignCSRRefusesAWeakKey(t *testing.T) {
	key := must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader))
	csr := must(x509.ParseCertificateRequest(must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key))))
	require.ErrorContains(t, errOf(newCA("ca").SignCSR(csr, pki.Request{CommonName: "a"})), "the key is ecdsa-p224")
}

func TestRequestOfRefusesWhatWouldChangeMeaning(t *testing.T) {
	for cause, csr := range map[string]*x509.CertificateRequest{
		"email address": {EmailAddresses: []string{"jane@example.com"}},
		"spaces around": {Subject: pkix.Name{CommonName: "a", Organization: []string{"system:masters "}}},
		"DNS names":     {DNSNames: []string{"10.96.0.1"}},
	} {
		assert.ErrorContains(t, errOf(pki.RequestOf(csr)), cause)
	}
}
