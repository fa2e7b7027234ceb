package pki_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
)

func TestTwoTiers(t *testing.T) {
	root := newCA("root")
	child := below(root, "child")
	issued := client(child)
	assert.Equal(t, join(pki.EncodeCertificates(issued.X509()), child.CertPEM()), issued.CertPEM())
	assert.Len(t, issued.TLS().Certificate, 2)

	key := must(issued.KeyPEM())
	leaf := must(pki.LoadCertificate(issued.CertPEM(), key))
	assert.Equal(t, issued.CertPEM(), leaf.CertPEM())
	require.NoError(t, leaf.Verify(root.CertPEM(), time.Time{}))
	require.NoError(t, leaf.Verify(join(newCA("root").CertPEM(), root.CertPEM()), time.Time{}))
	require.ErrorContains(t, leaf.Verify(newCA("root").CertPEM(), time.Time{}), "unknown authority")
	require.ErrorContains(t, leaf.Verify(nil, time.Time{}), "empty")
	alone := must(pki.LoadCertificate(pki.EncodeCertificates(leaf.X509()), key))
	require.ErrorContains(t, alone.Verify(root.CertPEM(), time.Time{}), "unknown authority")
}

func TestLoadCAFindsItsChainBySignature(t *testing.T) {
	root, twin := newCA("same"), newCA("same")
	child := below(root, "same")
	key := must(child.KeyPEM())

	ca := must(pki.LoadCA(join(twin.CertPEM(), root.CertPEM(), below(twin, "same").CertPEM(), child.CertPEM()), key))
	assert.Equal(t, child.ChainPEM(), ca.ChainPEM())
	assert.False(t, ca.SelfSigned())
	require.NoError(t, client(ca).Verify(root.CertPEM(), time.Time{}))

	orphan := must(pki.LoadCA(join(twin.CertPEM(), child.CertPEM()), key))
	assert.Equal(t, child.CertPEM(), orphan.ChainPEM())
	assert.False(t, orphan.SelfSigned())
	require.NoError(t, client(orphan).Verify(root.CertPEM(), time.Time{}))
}

func TestLoadCATakesTheLatestCertificateOfAKey(t *testing.T) {
	key := must(pki.GenerateKey(""))
	short := must(pki.NewCA(pki.CARequest{CommonName: "ca", Signer: key, Validity: day}))
	long := must(pki.NewCA(pki.CARequest{CommonName: "ca", Signer: key}))
	assert.Equal(t, long.CertPEM(), must(pki.LoadCASigner(join(short.CertPEM(), long.CertPEM()), key)).ChainPEM())
}

// Gardener, OpenShift and HyperShift make their CAs with crypto/x509, from templates of these shapes.
func TestLoadCAAcceptsOtherToolsShapes(t *testing.T) {
	key := must(pki.GenerateKey(pki.RSA2048)).(*rsa.PrivateKey)
	const usage = x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign
	for name, template := range map[string]x509.Certificate{
		"CRL signing":     {KeyUsage: usage | x509.KeyUsageCRLSign},
		"serial 0, a SAN": {KeyUsage: usage, SerialNumber: big.NewInt(0), DNSNames: []string{"kubernetes"}},
		"serial 1, AKI":   {KeyUsage: usage, SerialNumber: big.NewInt(1), SubjectKeyId: []byte{1}, AuthorityKeyId: []byte{1}},
		"no key usage":    {},
		"both usages":     {KeyUsage: usage, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}},
		"PSS":             {KeyUsage: usage, SignatureAlgorithm: x509.SHA256WithRSAPSS},
	} {
		for _, der := range [][]byte{x509.MarshalPKCS1PrivateKey(key), must(x509.MarshalPKCS8PrivateKey(key))} {
			certPEM := foreignCA(template, key)
			ca, err := pki.LoadCA(certPEM, block("RSA PRIVATE KEY", der))
			require.NoError(t, err, name)
			assert.True(t, ca.SelfSigned(), name)
			require.NoError(t, client(ca).Verify(certPEM, time.Time{}), name)
		}
	}
}

func TestLoadRefuses(t *testing.T) {
	ca := newCA("ca")
	key, leaf := must(ca.KeyPEM()), client(ca)
	require.ErrorIs(t, errOf(pki.LoadCA(newCA("ca").CertPEM(), key)), pki.ErrKeyMismatch)
	require.ErrorIs(t, errOf(pki.LoadCertificate(leaf.CertPEM(), key)), pki.ErrKeyMismatch)
	require.ErrorContains(t, errOf(pki.LoadCA(leaf.CertPEM(), must(leaf.KeyPEM()))), "is not a CA")
	require.ErrorContains(t, errOf(pki.LoadCA(key, ca.CertPEM())), "CA key: no private key found")
	require.ErrorContains(t, errOf(pki.LoadCASigner(ca.CertPEM(), nil)), "signer is nil")

	damaged := join(ca.X509().Raw)
	damaged[len(damaged)-1] ^= 1
	anchor := must(pki.LoadCA(block("CERTIFICATE", damaged), key))
	require.NoError(t, must(anchor.Issue(pki.Request{CommonName: "jane"})).Verify(anchor.CertPEM(), time.Time{}), "no verifier minds")
	require.ErrorContains(t, anchor.CheckRootSignature(), "damaged")
	require.NoError(t, ca.CheckRootSignature())
}

func TestExpiredCALoadsButDoesNotSign(t *testing.T) {
	then := time.Now().Add(-2 * day)
	root := must(pki.NewCA(pki.CARequest{CommonName: "root", Now: then, Validity: day}))
	for _, old := range []*pki.CA{root, must(root.NewIntermediate(pki.CARequest{CommonName: "child", Now: then}))} {
		ca := must(pki.LoadCA(old.ChainPEM(), must(old.KeyPEM())))
		assert.Equal(t, old.ChainPEM(), ca.ChainPEM())
		require.ErrorIs(t, errOf(ca.Issue(pki.Request{CommonName: "a"})), pki.ErrExpired)
		require.ErrorIs(t, errOf(ca.Issue(pki.Request{CommonName: "a", Now: ca.NotAfter()})), pki.ErrExpired)
		require.ErrorIs(t, errOf(ca.NewIntermediate(pki.CARequest{CommonName: "a"})), pki.ErrExpired)
		require.ErrorContains(t, errOf(ca.Issue(pki.Request{CommonName: "a", Now: then.Add(-2 * day)})), "not valid until")
	}
}

func TestAncestorThatExpiresFirstCapsLeaves(t *testing.T) {
	rootKey, key := must(pki.GenerateKey("")), must(pki.GenerateKey(""))
	root := must(pki.NewCA(pki.CARequest{CommonName: "root", Signer: rootKey, Validity: day}))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "child"}, NotAfter: time.Now().Add(900 * day), IsCA: true, BasicConstraintsValid: true}
	child := block("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, root.X509(), key.Public(), rootKey)))
	assert.Equal(t, root.NotAfter(), client(must(pki.LoadCASigner(join(child, root.CertPEM()), key))).X509().NotAfter)
}

func TestExternalSigner(t *testing.T) {
	key := opaque{must(pki.GenerateKey(""))}
	made := must(pki.NewCA(pki.CARequest{CommonName: "kms", Signer: key}))
	ca := must(pki.LoadCASigner(made.CertPEM(), key))
	require.NoError(t, client(ca).Verify(made.CertPEM(), time.Time{}))
	require.ErrorContains(t, errOf(ca.KeyPEM()), "cannot be exported")
}

func TestPathLength(t *testing.T) {
	next := pki.CARequest{CommonName: "next"}
	for limit := range 3 {
		ca := must(pki.NewCA(pki.CARequest{CommonName: "root", MaxPathLen: &limit}))
		root := ca.CertPEM()
		for i := range limit {
			ca = below(ca, fmt.Sprint(i))
		}
		require.NoError(t, client(ca).Verify(root, time.Time{}))
		require.ErrorContains(t, errOf(ca.NewIntermediate(next)), `path length of CA "CN=root"`)
	}
	ca := newCA("root")
	for i := range 9 {
		ca = below(ca, fmt.Sprint(i))
	}
	assert.Equal(t, ca.ChainPEM(), must(pki.LoadCA(ca.ChainPEM(), must(ca.KeyPEM()))).ChainPEM())
	require.ErrorContains(t, errOf(ca.NewIntermediate(next)), "limit of 10 CAs")
}

func TestConstraintsBindEveryCABelow(t *testing.T) {
	root := must(pki.NewCA(pki.CARequest{
		CommonName: "root", PermittedNames: []string{"Example.com.", "10.1.2.3/8"}, ExcludedNames: []string{"secret.example.com", "10.0.0.1"},
	}))
	ca := below(root, "child")
	require.NoError(t, must(ca.Issue(pki.Request{Hosts: []string{"example.com", "*.a.example.com", "10.9.9.9"}})).Verify(root.CertPEM(), time.Time{}))
	for _, host := range []string{"badexample.com", "a.secret.example.com", "*.example.com", "10.0.0.1", "11.0.0.1", "::1"} {
		assert.ErrorContains(t, errOf(ca.Issue(pki.Request{Hosts: []string{host}})), `outside the name constraints of CA "CN=root"`, host)
	}

	key := must(pki.GenerateKey(""))
	servers := must(pki.LoadCASigner(foreignCA(x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}, key), key))
	require.NoError(t, errOf(servers.Issue(pki.Request{Hosts: []string{"a"}})))
	require.ErrorContains(t, errOf(servers.Issue(pki.Request{CommonName: "a"})), "does not allow client certificates")
}

func TestResignKeepsLeavesValid(t *testing.T) {
	oldRoot, newRoot := newCA("old"), newCA("new")
	child := must(oldRoot.NewIntermediate(pki.CARequest{CommonName: "child", MaxPathLen: new(0), PermittedNames: []string{"example.com"}}))
	leaf := client(child)

	moved := must(newRoot.Resign(child, 30*day, time.Time{}))
	rechained := must(pki.LoadCertificate(join(pki.EncodeCertificates(leaf.X509()), moved.CertPEM()), must(leaf.KeyPEM())))
	require.NoError(t, rechained.Verify(newRoot.CertPEM(), time.Time{}))
	assert.Equal(t, newRoot.X509().SubjectKeyId, moved.X509().AuthorityKeyId)
	assert.Equal(t, 30*day+pki.Backdate, moved.NotAfter().Sub(moved.X509().NotBefore))
	assert.Equal(t, []string{"example.com"}, moved.X509().PermittedDNSDomains)
	assert.True(t, moved.X509().MaxPathLenZero)
	require.ErrorContains(t, errOf(child.Resign(oldRoot, 0, time.Time{})), "by a CA below it")
}
