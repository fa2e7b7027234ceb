package controlplane_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// addClusterAPICA follows util/secret/certificates.go of Cluster API at commit ae7ff047db: every CA is
// called kubernetes, has the serial number 0 and may sign no other CA, and its RSA key is in PKCS#1.
func addClusterAPICA(t *testing.T, s adoptableSecrets, name string, key *rsa.PrivateKey) *pki.CA {
	template := &x509.Certificate{
		SerialNumber: new(big.Int), Subject: pkix.Name{CommonName: "kubernetes"},
		NotBefore: time.Now().Add(-5 * time.Minute), NotAfter: time.Now().Add(3650 * 24 * time.Hour),
		KeyUsage: x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	s[name] = map[string][]byte{"tls.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), "tls.key": pkcs1(key)}
	ca, err := pki.LoadCA(s[name]["tls.crt"], s[name]["tls.key"])
	require.NoError(t, err)
	return ca
}

func pkcs1(key *rsa.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
}

func issuePEM(t *testing.T, ca *pki.CA, req pki.Request) (cert, key []byte) {
	leaf, err := ca.Issue(req)
	require.NoError(t, err)
	key, err = leaf.KeyPEM()
	require.NoError(t, err)
	return leaf.CertPEM(), key
}

func TestFromClusterAPI(t *testing.T) {
	t.Parallel()
	config := controlplane.Config{Endpoint: "api.example.com:6443"}
	var keys [4]*rsa.PrivateKey
	for i := range keys {
		var err error
		keys[i], err = rsa.GenerateKey(rand.Reader, 2048)
		require.NoError(t, err)
	}
	// The names are those of util/secret/consts.go, and the kubeconfig that of util/kubeconfig/kubeconfig.go.
	source := func() (adoptableSecrets, *pki.CA) {
		s := adoptableSecrets{}
		s.addCA(t, "demo-2-ca", "tls.crt", "tls.key") // of a neighbour
		ca := addClusterAPICA(t, s, "demo-ca", keys[0])
		addClusterAPICA(t, s, "demo-proxy", keys[1])
		public, err := pki.EncodePublicKey(keys[2].Public())
		require.NoError(t, err)
		s["demo-sa"] = map[string][]byte{"tls.key": pkcs1(keys[2]), "tls.crt": public}

		user := kubeconfig.User{Name: "demo-admin"}
		user.CertPEM, user.KeyPEM = issuePEM(t, ca, pki.Request{CommonName: "kubernetes-admin", Organizations: []string{"system:masters"}, Usage: forClient})
		file, err := kubeconfig.Build(kubeconfig.Config{
			Name: "demo", ContextName: "demo-admin@demo", Servers: []kubeconfig.Server{{Address: config.Endpoint}}, CA: ca.CertPEM(), User: user,
		})
		require.NoError(t, err)
		s["demo-kubeconfig"] = map[string][]byte{"value": file}
		return s, addClusterAPICA(t, s, "demo-etcd", keys[3])
	}
	from := func(config controlplane.Config, secrets []corev1.Secret) ([]secretsmanager.Adoption, error) {
		return controlplane.FromClusterAPI(config, " Demo ", secrets, controlplane.Encrypted([]byte(adoptedEncryption)))
	}

	t.Run("keeps every root, and the kubeconfig's user and address", func(t *testing.T) {
		s, _ := source()
		config, err := controlplane.ConfigFromClusterAPI("demo", s.list())
		require.NoError(t, err)
		adoptions, err := from(config, s.list())
		require.NoError(t, err)
		result := adoptAll(t, config, adoptions)
		info, err := kubeconfig.Inspect(result.Data("demo-kubeconfig")["value"])
		require.NoError(t, err)
		assert.Equal(t, []string{"https://api.example.com:6443", "demo"}, []string{info.Server, info.ClusterName})
		assert.Equal(t, "CN=kubernetes-admin,O=system:masters", info.Certificate.X509().Subject.String())
		for root, name := range map[string]string{controlplane.CA: "demo-ca", controlplane.FrontProxyCA: "demo-proxy", controlplane.EtcdCA: "demo-etcd"} {
			assert.Equal(t, s[name]["tls.crt"], result.Data(root)["ca.crt"])
			assertAdoptedKey(t, s[name]["tls.key"], result.Data(root)["ca.key"])
		}
		assertAdoptedKey(t, s["demo-sa"]["tls.key"], result.Data(controlplane.ServiceAccountKey)["signing.key"])
		assert.Equal(t, adoptedEncryption, string(result.Data(controlplane.EncryptionKey)["encryption-config.yaml"]))
	})

	t.Run("external etcd", func(t *testing.T) {
		s, etcd := source()
		delete(s["demo-etcd"], "tls.key")
		cert, key := issuePEM(t, etcd, pki.Request{CommonName: "etcd-1-client", Hosts: []string{"etcd-1"}, Usage: forBoth})
		s["demo-apiserver-etcd-client"] = map[string][]byte{"tls.crt": cert, "tls.key": key}
		_, err := from(config, s.list())
		requireAdoptionRefused(t, err, `"demo-etcd"`, "Config.ExternalEtcd")

		external, err := controlplane.ConfigFromClusterAPI("demo", s.list())
		require.NoError(t, err)
		adoptions, err := from(external, s.list())
		require.NoError(t, err)
		result := adoptAll(t, external, adoptions)
		assert.Equal(t, cert, result.Data("kube-apiserver-etcd-client")["tls.crt"])
		assert.NoError(t, controlplane.WriteKubeadm(t.TempDir(), result))
	})

	t.Run("another endpoint", func(t *testing.T) {
		s, _ := source()
		_, err := from(controlplane.Config{Endpoint: "api.example.com"}, s.list())
		requireAdoptionRefused(t, err, `Secret "demo-kubeconfig" dials api.example.com:6443`)
	})

	t.Run("names every fault", func(t *testing.T) {
		s, _ := source()
		delete(s, "demo-proxy")
		s["demo-ca"]["tls.key"] = s["demo-2-ca"]["tls.key"]
		_, s["demo-sa"]["tls.crt"] = adoptableKeyPair(t)
		_, err := controlplane.FromClusterAPI(config, "demo", s.list(), nil)
		requireAdoptionRefused(t, err, `"demo-proxy" is missing`, `Secret "demo-ca"`, `Secret "demo-sa"`, "Unencrypted")
		assert.ErrorIs(t, err, pki.ErrKeyMismatch)
	})

	t.Run("two namespaces", func(t *testing.T) {
		s, _ := source()
		secrets := s.list()
		secrets[0].Namespace = "other"
		_, err := from(config, secrets)
		require.ErrorContains(t, err, `"other"`)
	})
}

// The tests on Secrets from Gardener's own manager are in internal/bench.
func TestFromGardenerNeedsItsRoots(t *testing.T) {
	s := adoptableSecrets{}
	s.addCA(t, "ca", "ca.crt", "ca.key") // without the manager's labels
	_, err := controlplane.FromGardener(controlplane.Config{Endpoint: "api.example.com"}, s.list(), nil)
	requireAdoptionRefused(t, err, "name=ca is missing", "name=ca-etcd is missing", "name=service-account-key is missing", "encryption configuration is needed")
}
