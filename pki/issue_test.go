package pki_test

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
)

func TestDefaults(t *testing.T) {
	ca := must(pki.NewCA(pki.CARequest{CommonName: "ca", Now: epoch}))
	leaf := must(ca.Issue(pki.Request{CommonName: "jane", Now: epoch.Add(time.Millisecond)}))
	assert.Equal(t, epoch.Add(3650*day), ca.NotAfter())
	assert.Equal(t, epoch.Add(365*day), leaf.X509().NotAfter)
	assert.False(t, leaf.Capped())
	assert.True(t, ca.SelfSigned())
	for _, cert := range []*x509.Certificate{ca.X509(), leaf.X509()} {
		assert.Equal(t, pki.ECDSAP256, pki.AlgorithmOf(cert.PublicKey))
		assert.Equal(t, epoch.Add(-5*time.Minute), cert.NotBefore)
	}
}

func TestUsage(t *testing.T) {
	ca, host := newCA("ca"), []string{"a.test"}
	const server, user = x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth
	for _, c := range []struct {
		req  pki.Request
		want []x509.ExtKeyUsage
	}{
		{pki.Request{Hosts: host}, []x509.ExtKeyUsage{server}},
		{pki.Request{CommonName: "a", Hosts: host}, []x509.ExtKeyUsage{server}},
		{pki.Request{CommonName: "a"}, []x509.ExtKeyUsage{user}},
		{pki.Request{CommonName: "a", Hosts: host, Usage: pki.ServerAuth | pki.ClientAuth}, []x509.ExtKeyUsage{server, user}},
	} {
		leaf := must(ca.Issue(c.req)).X509()
		assert.Equal(t, c.want, leaf.ExtKeyUsage)
		assert.Equal(t, x509.KeyUsageDigitalSignature, leaf.KeyUsage)
	}
	rsa := must(ca.Issue(pki.Request{Hosts: host, Key: "RSA 2048"})).X509()
	assert.Equal(t, x509.KeyUsageDigitalSignature|x509.KeyUsageKeyEncipherment, rsa.KeyUsage)
}

func TestEveryRequestedHostIsCovered(t *testing.T) {
	long := strings.Repeat("a", 55) + ".example.com"
	plain := []string{
		"internal-Prod-LB-1A2B.elb.example.com", long, "10.96.0.1", "2001:db8:2::1",
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local",
	}
	leaf := must(newCA("ca").Issue(pki.Request{Hosts: append(plain, "*.k8s.example.com", "bücher.example.")})).X509()
	for _, host := range append(plain, "a.k8s.example.com", "xn--bcher-kva.example") {
		assert.NoError(t, leaf.VerifyHostname(host))
	}
	assert.Contains(t, leaf.DNSNames, "internal-prod-lb-1a2b.elb.example.com")
	assert.Len(t, leaf.IPAddresses, 2)
	assert.Empty(t, leaf.Subject.CommonName, "a host must not become the common name")
}

func TestCommonNameIsNeverShortened(t *testing.T) {
	name := "system:node:" + strings.Repeat("n", 200)
	assert.Equal(t, name, must(newCA("ca").Issue(pki.Request{CommonName: name})).X509().Subject.CommonName)
}

func TestSlowClockAcceptsNewCertificates(t *testing.T) {
	ca := must(pki.NewCA(pki.CARequest{CommonName: "ca", Now: epoch}))
	leaf := must(ca.Issue(pki.Request{CommonName: "jane", Now: epoch}))
	require.NoError(t, leaf.Verify(ca.CertPEM(), epoch.Add(-2*time.Minute)))
	require.Error(t, leaf.Verify(ca.CertPEM(), epoch.Add(-6*time.Minute)))
}

func TestLeafStartsAtIssueNotWithItsCA(t *testing.T) {
	ca := must(pki.NewCA(pki.CARequest{CommonName: "ca", Now: epoch.AddDate(-3, 0, 0)}))
	assert.Equal(t, epoch.Add(-pki.Backdate), must(ca.Issue(pki.Request{CommonName: "a", Now: epoch})).X509().NotBefore)
}

func TestLeafEndsWithItsChain(t *testing.T) {
	root := must(pki.NewCA(pki.CARequest{CommonName: "root", Validity: 30 * day}))
	for _, ca := range []*pki.CA{root, below(root, "child")} {
		req := pki.Request{CommonName: "a", Validity: 365 * day}
		leaf := must(ca.Issue(req))
		assert.Equal(t, root.X509().NotAfter, leaf.X509().NotAfter)
		assert.True(t, leaf.Capped())
		assert.NoError(t, ca.Check(leaf, req), "a capped leaf meets its request")
	}
}

func TestSerialsAndKeyIdentifiers(t *testing.T) {
	serials, keyIDs := map[string]bool{}, map[string]bool{}
	for range 20 {
		ca := newCA("jane") // the leaves' subject too
		for _, cert := range []*x509.Certificate{ca.X509(), client(ca).X509(), client(ca).X509()} {
			assert.Positive(t, cert.SerialNumber.Sign())
			assert.Greater(t, cert.SerialNumber.BitLen(), 64)
			serials[cert.SerialNumber.String()], keyIDs[string(cert.SubjectKeyId)] = true, true
			if !cert.IsCA {
				assert.Equal(t, ca.X509().SubjectKeyId, cert.AuthorityKeyId)
			}
		}
	}
	assert.Len(t, serials, 60)
	assert.Len(t, keyIDs, 60)
}

func TestBadRequestsAreRefusedByField(t *testing.T) {
	ca := newCA("ca")
	for cause, req := range map[string]pki.Request{
		"field CommonName: a client":    {},
		"field CommonName: \"a\\nb\"":   {CommonName: "a\nb"},
		"field CommonName: has 1025":    {CommonName: strings.Repeat("a", 1025)},
		"field Organizations[1]":        {CommonName: "a", Organizations: []string{"a", " "}},
		"field Organizations: has 257":  {CommonName: "a", Organizations: hosts(257)},
		"field Hosts: a server":         {CommonName: "a", Usage: pki.ServerAuth},
		`field Hosts[0]: host ""`:       {Hosts: []string{""}},
		`field Hosts[1]: host "a b"`:    {Hosts: []string{"a", "a b"}},
		`"api.example.com:6443": must`:  {Hosts: []string{"api.example.com:6443"}},
		"over the limit of 1000":        {Hosts: hosts(1001)},
		"field Usage":                   {CommonName: "a", Usage: 4},
		"field Validity: -1h":           {CommonName: "a", Validity: -time.Hour},
		"field Validity: 365ns":         {CommonName: "a", Validity: 365},
		"field Key":                     {CommonName: "a", Key: "rsa-1024"},
		"field Signer: the key is ed25": {CommonName: "a", Key: pki.ECDSAP256, Signer: must(pki.GenerateKey(pki.Ed25519))},
	} {
		assert.ErrorContains(t, errOf(ca.Issue(req)), cause)
	}
	for cause, req := range map[string]pki.CARequest{
		"field CommonName":        {CommonName: " "},
		"field SerialNumber":      {CommonName: "a", SerialNumber: "ü"},
		"field MaxPathLen":        {CommonName: "a", MaxPathLen: new(-1)},
		"field PermittedNames[0]": {CommonName: "a", PermittedNames: []string{"*.example.com"}},
		"field ExcludedNames[0]":  {CommonName: "a", ExcludedNames: []string{"10.0.0.0/33"}},
	} {
		assert.ErrorContains(t, errOf(pki.NewCA(req)), cause)
	}
}

func TestLargestRequestCanBeReadBack(t *testing.T) {
	req := pki.Request{CommonName: strings.Repeat("c", 1024)}
	for i := range 1000 {
		req.Hosts = append(req.Hosts, fmt.Sprintf("%sh%060d", strings.Repeat(strings.Repeat("a", 63)+".", 3), i))
	}
	for i := range 256 {
		req.Organizations = append(req.Organizations, fmt.Sprintf("%01024d", i))
	}
	ca := newCA("ca")
	leaf := must(ca.Issue(req))
	require.NoError(t, ca.Check(must(pki.LoadCertificate(leaf.CertPEM(), must(leaf.KeyPEM()))), req))
}

func TestNormalizeLeavesTheCallersValueAlone(t *testing.T) {
	given := []string{"B.test", "a.test", "b.test."}
	req := pki.Request{CommonName: " \ufeffjane\n", Hosts: slices.Clone(given), Key: "P-384"}
	want := pki.Request{CommonName: "jane", Hosts: []string{"a.test", "b.test"}, Key: pki.ECDSAP384, Usage: pki.ServerAuth}
	assert.Equal(t, want, must(req.Normalize()))
	assert.Equal(t, given, req.Hosts)
}

func TestKeyAlgorithms(t *testing.T) {
	for name, want := range map[string]pki.KeyAlgorithm{
		"": "", "ECDSA": pki.ECDSAP256, "prime256v1": pki.ECDSAP256, "ECDSA_P384": pki.ECDSAP384, " Ed25519\r\n": pki.Ed25519,
		"rsa": pki.RSA2048, "rsa:3072": pki.RSA3072, "RSA-4096": pki.RSA4096,
	} {
		assert.Equal(t, want, must(pki.ParseKeyAlgorithm(name)))
	}
	require.ErrorContains(t, errOf(pki.GenerateKey("dsa")), `unknown key algorithm "dsa": use ecdsa-p256`)
	for _, algorithm := range append(algorithms, pki.RSA3072, pki.RSA4096) {
		assert.Equal(t, algorithm, pki.AlgorithmOf(must(pki.GenerateKey(algorithm)).Public()))
	}
}

func TestFirstAddress(t *testing.T) {
	for cidr, want := range map[string]string{
		"10.96.0.0/12": "10.96.0.1", "10.96.10.10/20": "10.96.0.1", " FD00::5/108\n": "fd00::1", "10.0.0.128/25": "10.0.0.129",
	} {
		assert.Equal(t, want, must(pki.FirstAddress(cidr)).String())
	}
	for _, cidr := range []string{"", "10.96.0.0", "10.96.0.0/33", "10.96.0.1/32", "255.255.255.255/32", "::ffff:10.0.0.0/112"} {
		assert.ErrorContains(t, errOf(pki.FirstAddress(cidr)), `"`+cidr+`"`)
	}
}
