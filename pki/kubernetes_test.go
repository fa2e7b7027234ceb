package pki_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/planekeys/planekeys/pki"
)

// kubeadm and the API server read their files with these functions of client-go and crypto/tls.
func TestFilesAreReadAsKubernetesReadsThem(t *testing.T) {
	a, b := newCA("a"), newCA("b")
	ecKey := must(pki.ParsePrivateKey(must(b.KeyPEM()))).(*ecdsa.PrivateKey)
	rsaKey := must(pki.GenerateKey(pki.RSA2048)).(*rsa.PrivateKey)
	const pkcs8 = 2 // the place of a's key
	parts := [][]byte{
		a.CertPEM(), b.CertPEM(), must(a.KeyPEM()), must(pki.EncodePublicKey(ecKey.Public())),
		block("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(ecKey))), block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey)),
		block("EC PARAMETERS", []byte{6, 8}), block("X509 CRL", []byte{1}), block("PKCS7", []byte{1}), block("CERTIFICATE REQUEST", []byte{1}),
		[]byte("Bag Attributes\n    localKeyID: 01\nsubject=CN = a\n"), []byte("\n# the old CA\n"),
		join([]byte("#"), replace(newCA("old").CertPEM(), "\n", "\n#"), []byte("\n")),
	}
	random := rand.New(rand.NewPCG(1, 2))
	pairs := 0
	for range 1000 {
		var file []byte
		order := random.Perm(len(parts))[:random.IntN(6)]
		for _, i := range order {
			file = append(file, parts[i]...)
		}
		if random.IntN(4) == 0 {
			file = replace(file, "\n", "\r\n")
		}

		wantCerts, theirs := certutil.ParseCertsPEM(file)
		certs, ours := pki.ParseCertificates(file)
		require.Equal(t, theirs == nil, ours == nil, "certificates of %v: %v", order, ours)
		require.Equal(t, pki.EncodeCertificates(wantCerts...), pki.EncodeCertificates(certs...), order)

		wantKey, theirs := keyutil.ParsePrivateKeyPEM(file)
		key, ours := pki.ParsePrivateKey(file)
		require.Equal(t, theirs == nil, ours == nil, "private key of %v: %v", order, ours)
		if ours == nil {
			require.Equal(t, wantKey.(crypto.Signer).Public(), key.Public(), order)
		}

		// We also take the public key from an ECDSA key in PKCS#8, which client-go passes over.
		if !slices.Contains(order, pkcs8) {
			wantPublic, theirs := keyutil.ParsePublicKeysPEM(file)
			public, ours := pki.ParsePublicKeys(file)
			require.Equal(t, theirs == nil, ours == nil, "public keys of %v: %v", order, ours)
			require.ElementsMatch(t, wantPublic, public, order)
		}

		_, theirs = tls.X509KeyPair(file, file)
		_, ours = pki.LoadCertificate(file, file)
		require.Equal(t, theirs == nil, ours == nil, "pair of %v: %v", order, ours)
		if ours == nil {
			pairs++
		}
	}
	require.Greater(t, pairs, 20)
}
