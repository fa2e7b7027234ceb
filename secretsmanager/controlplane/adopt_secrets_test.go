package controlplane_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func TestFromClusterAPI(t *testing.T) {
	config := controlplane.Config{Endpoint: "api.example.com:6443"}
	source := func() (adoptableSecrets, *pkitest.CA) {
		s := adoptableSecrets{}
		for _, name := range []string{"demo-ca", "demo-proxy", "demo-2-ca"} {
			s.addCA(t, name, "tls.crt", "tls.key")
		}
		private, public := adoptableKeyPair(t)
		s["demo-sa"] = map[string][]byte{"tls.key": private, "tls.crt": public}
		return s, s.addCA(t, "demo-etcd", "tls.crt", "tls.key")
	}
	from := func(config controlplane.Config, secrets []corev1.Secret) ([]secretsmanager.Adoption, error) {
		return controlplane.FromClusterAPI(config, " Demo ", secrets, controlplane.Encrypted([]byte(adoptedEncryption)))
	}

	t.Run("keeps every root", func(t *testing.T) {
		s, _ := source()
		adoptions, err := from(config, s.list())
		require.NoError(t, err)
		result := adoptAll(t, config, adoptions)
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
		cert, key := etcd.Leaf(pki.Request{CommonName: "etcd-1-client", Hosts: []string{"etcd-1"}, Usage: pki.ServerAuth | pki.ClientAuth}).PEM()
		s["demo-apiserver-etcd-client"] = map[string][]byte{"tls.crt": cert, "tls.key": key}
		_, err := from(config, s.list())
		requireAdoptionRefused(t, err, `"demo-etcd"`, "Config.ExternalEtcd")

		external := config
		external.ExternalEtcd = true
		adoptions, err := from(external, s.list())
		require.NoError(t, err)
		result := adoptAll(t, external, adoptions)
		assert.Equal(t, cert, result.Data("kube-apiserver-etcd-client")["tls.crt"])
		assert.NoError(t, controlplane.WriteKubeadm(t.TempDir(), result))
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

func TestFromHyperShift(t *testing.T) {
	s, cas := adoptableSecrets{}, map[string]*pkitest.CA{"retired": pkitest.NewCA(t)}
	roots := map[string]string{
		"root-ca": controlplane.CA, "kas-aggregator-client-signer": controlplane.FrontProxyCA, "etcd-signer": controlplane.EtcdCA,
		"cluster-signer-ca": controlplane.ClientCA, "kube-control-plane-signer": controlplane.ControlPlaneCA,
		"system-admin-signer": controlplane.AdminCA, "kube-apiserver-to-kubelet-signer": controlplane.KubeletCA,
		"konnectivity-signer": controlplane.KonnectivityCA, "hcco-signer": "hcco-signer", "etcd-metrics-signer": "etcd-metrics-signer",
	}
	for name := range roots {
		cas[name] = s.addCA(t, name, "ca.crt", "ca.key")
	}
	const breakGlass = "customer-system-admin-signer"
	cas[breakGlass] = s.addCA(t, breakGlass, "tls.crt", "tls.key")
	private, public := adoptableKeyPair(t)
	s["sa-signing-key"] = map[string][]byte{"service-account.key": private, "service-account.pub": public}
	s["kas-secret-encryption-config"] = map[string][]byte{"config.yaml": []byte(adoptedEncryption)}
	cert, key := cas["root-ca"].Server("kubernetes").PEM()
	s["kas-server-crt"] = map[string][]byte{"tls.crt": cert, "tls.key": key, "ca.crt": s["root-ca"]["ca.crt"]}

	trusted := map[string]bool{
		"cluster-signer-ca": true, "kube-control-plane-signer": true, "system-admin-signer": true, "hcco-signer": true, breakGlass: true, "retired": true,
	}
	configMaps := []corev1.ConfigMap{{ObjectMeta: metav1.ObjectMeta{Name: "client-ca", Namespace: "demo"}, Data: map[string]string{}}}
	for name := range trusted {
		configMaps[0].Data["ca.crt"] += string(cas[name].CertPEM())
	}
	config := controlplane.Config{
		Endpoint: "api.example.com", Namespace: "demo", Identities: controlplane.OpenShift, Tunnel: controlplane.Konnectivity,
		KeptCAs: []string{"etcd-metrics-signer"}, KeptClientCAs: []string{"hcco-signer", breakGlass},
	}

	t.Run("keeps every root and trusts the same clients", func(t *testing.T) {
		adoptions, err := controlplane.FromHyperShift(config, s.list(), configMaps, nil)
		require.NoError(t, err)
		result := adoptAll(t, config, adoptions)
		for name, root := range roots {
			assert.Equal(t, s[name]["ca.crt"], result.Data(root)["ca.crt"], name)
			assertAdoptedKey(t, s[name]["ca.key"], result.Data(root)["ca.key"])
		}
		assertAdoptedKey(t, s[breakGlass]["tls.key"], result.Data(breakGlass)["ca.key"])
		assertAdoptedKey(t, private, result.Data(controlplane.ServiceAccountKey)["signing.key"])
		assert.Equal(t, adoptedEncryption, string(result.Data(controlplane.EncryptionKey)["encryption-config.yaml"]))
		bundle, err := controlplane.ClientCABundle(config)
		require.NoError(t, err)
		for name, ca := range cas {
			assertAdoptedTrust(t, result, bundle, ca.Client(name), trusted[name])
		}
	})

	t.Run("says what Config lacks", func(t *testing.T) {
		_, err := controlplane.FromHyperShift(controlplane.Config{Endpoint: "api.example.com", KeptCAs: []string{"hcco-signer"}}, s.list(), configMaps, nil)
		requireAdoptionRefused(t, err, `"admin-ca" to Config.ExtraCAs`, "Config.Tunnel", `"etcd-metrics-signer" to Config.KeptCAs`,
			`"hcco-signer" to Config.KeptClientCAs`, `"`+breakGlass+`" to Config.KeptClientCAs`)
	})

	t.Run("needs the bundle, and knows that it is encrypted", func(t *testing.T) {
		_, err := controlplane.FromHyperShift(config, s.list(), nil, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, `ConfigMap "client-ca"`, `"kas-secret-encryption-config" has a key`)
	})

	t.Run("unmanaged etcd", func(t *testing.T) {
		etcd, external := pkitest.NewCA(t), config
		external.ExternalEtcd, external.KeptCAs = true, []string{"etcd-metrics-signer", "etcd-signer"}
		cert, key := etcd.Client("tenant").PEM()
		secrets := append(s.list(), adoptableSecrets{
			"etcd-client-tls": {"etcd-client-ca.crt": etcd.CertPEM(), "etcd-client.crt": cert, "etcd-client.key": key},
		}.list()...)
		adoptions, err := controlplane.FromHyperShift(external, secrets, configMaps, nil)
		require.NoError(t, err)
		client := adoptAll(t, external, adoptions).Data("kube-apiserver-etcd-client")
		assert.Equal(t, cert, client["tls.crt"])
		assert.Equal(t, etcd.CertPEM(), client["ca.crt"])
	})
}

// The tests on Secrets from Gardener's own manager are in internal/bench.
func TestFromGardenerNeedsItsRoots(t *testing.T) {
	s := adoptableSecrets{}
	s.addCA(t, "ca", "ca.crt", "ca.key") // without the manager's labels
	_, err := controlplane.FromGardener(controlplane.Config{Endpoint: "api.example.com"}, s.list(), nil)
	requireAdoptionRefused(t, err, "name=ca is missing", "name=ca-etcd is missing", "name=service-account-key is missing", "encryption configuration is needed")
}
