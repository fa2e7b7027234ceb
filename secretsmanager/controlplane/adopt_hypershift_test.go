package controlplane_test

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// The tables in this file follow HyperShift at commit 3ee9615567. Paths are below
// control-plane-operator/controllers/hostedcontrolplane.

// hyperShiftSigners are those of pki/ca.go and pki/konnectivity.go, named as in manifests/pki.go.
// signsClients is whether kas_pki_setup.go puts one into the ConfigMap client-ca.
var hyperShiftSigners = []struct {
	secret, commonName, ours string
	signsClients             bool
}{
	{"root-ca", "root-ca", "ca", false},
	{"kas-aggregator-client-signer", "aggregator-signer", "front-proxy-ca", false},
	{"kube-control-plane-signer", "kube-control-plane-signer", "control-plane-ca", true},
	{"kube-apiserver-to-kubelet-signer", "kube-apiserver-to-kubelet-signer", "kubelet-ca", true},
	{"system-admin-signer", "admin-kubeconfig-signer", "admin-ca", true},
	{"hcco-signer", "hcco-signer", "hcco-signer", true},
	{"kas-bootstrap-container-signer", "kas-bootstrap-container-signer", "kas-bootstrap-container-signer", true},
	{"cluster-signer-ca", "kube-csr-signer", "client-ca", true},
	{"etcd-signer", "etcd-signer", "etcd-ca", false},
	{"etcd-metrics-signer", "etcd-metrics-signer", "etcd-metrics-signer", false},
	{"konnectivity-signer", "konnectivity-signer", "konnectivity-ca", false},
}

// breakGlassSigners last seven days, and are TLS Secrets of control-plane-pki-operator's certrotationcontroller.
var breakGlassSigners = []string{"customer-system-admin-signer", "sre-system-admin-signer"}

const (
	breakGlassLife = 7 * 24 * time.Hour
	bootstrapper   = "openshift-machine-config-operator"
)

// hyperShiftLeaves are those of pki/kas.go, pki/etcd.go, pki/konnectivity.go and pki/openshift.go. The hosts
// of the first come from support/pki/kas.go. keys is the data keys' name without .crt and .key.
var hyperShiftLeaves = []struct {
	secret, keys, signer, ours string
	usage                      pki.Usage
	user, groups, hosts        string
}{
	{"kas-server-crt", "tls", "root-ca", "kube-apiserver", forServer, "kubernetes", "kubernetes", "localhost 127.0.0.1 ::1" +
		svcNames("kubernetes", "default") + svcNames("openshift", "default") + "172.31.0.1 172.20.0.1 api.example.com api.demo.hypershift.local"},
	{"kas-server-private-crt", "tls", "root-ca", "kube-apiserver", forServer, "kubernetes-private", "kubernetes", hyperShiftService("kube-apiserver")},
	{"kas-kubelet-client-crt", "tls", "kube-apiserver-to-kubelet-signer", "kube-apiserver-kubelet-client", forClient, "system:kube-apiserver", "kubernetes", ""},
	{"kas-aggregator-crt", "tls", "kas-aggregator-client-signer", "front-proxy-client", forClient, "system:openshift-aggregator", "kubernetes", ""},
	{"kube-scheduler-client", "tls", "kube-control-plane-signer", "kube-scheduler", forClient, "system:kube-scheduler", "kubernetes", ""},
	{"kube-controller-manager", "tls", "kube-control-plane-signer", "kube-controller-manager", forClient, "system:kube-controller-manager", "kubernetes", ""},
	{"system-admin-client", "tls", "system-admin-signer", "admin", forClient, "system:admin", "system:masters", ""},
	{"hcco-client", "tls", "hcco-signer", "hcco-client", forClient, "system:hosted-cluster-config", "kubernetes system:serviceaccounts:openshift", ""},
	{"kas-bootstrap-container-client", "tls", "kas-bootstrap-container-signer", "kas-bootstrap-container-client", forClient, "system:kas-bootstrap-container", "kubernetes", ""},
	{"kas-bootstrap-client", "tls", "cluster-signer-ca", "kas-bootstrap-client", forClient,
		"system:serviceaccount:" + bootstrapper + ":node-bootstrapper", "system:serviceaccounts:" + bootstrapper + " system:serviceaccounts", ""},
	{"openshift-authenticator-cert", "tls", "cluster-signer-ca", "openshift-authenticator-cert", forClient,
		"system:serviceaccount:openshift-oauth-apiserver:openshift-authenticator", "openshift", ""},
	{"metrics-client", "tls", "cluster-signer-ca", "metrics-client", forClient, "system:serviceaccount:hypershift:prometheus", "kubernetes", ""},
	{"etcd-client-tls", "etcd-client", "etcd-signer", "kube-apiserver-etcd-client", forClient, "etcd-client", "kubernetes", ""},
	{"etcd-server-tls", "server", "etcd-signer", "etcd-server", forBoth, "etcd-server", "kubernetes",
		hyperShiftService("etcd-client") + "localhost *.etcd-discovery.demo.svc *.etcd-discovery.demo.svc.cluster.local"},
	{"etcd-peer-tls", "peer", "etcd-signer", "etcd-peer", forBoth, "etcd-discovery", "kubernetes",
		"*.etcd-discovery.demo.svc *.etcd-discovery.demo.svc.cluster.local 127.0.0.1 ::1"},
	{"konnectivity-server", "tls", "konnectivity-signer", "konnectivity-server", forServer, "konnectivity-server-local", "kubernetes",
		hyperShiftService("konnectivity-server-local") + "localhost 127.0.0.1"},
	{"konnectivity-cluster", "tls", "konnectivity-signer", "konnectivity-cluster", forServer, "konnectivity-server", "kubernetes",
		hyperShiftService("konnectivity-server") + "konnectivity.apps.example.com"},
	{"konnectivity-client", "tls", "konnectivity-signer", "konnectivity-server-client-tls", forClient, "konnectivity-client", "kubernetes", ""},
	{"konnectivity-agent", "tls", "konnectivity-signer", "konnectivity-agent", forClient, "konnectivity-agent", "kubernetes", ""},
}

// hyperShiftKubeconfigs are those of v2/kas/kubeconfig.go, for a private cluster on IBM Cloud.
var hyperShiftKubeconfigs = []struct{ secret, client, server, ours string }{
	{"admin-kubeconfig", "system-admin-client", "https://api.example.com:6443", "admin"},
	{"bootstrap-kubeconfig", "kas-bootstrap-client", "https://api.demo.hypershift.local:6443", "kas-bootstrap-client"},
	{"service-network-admin-kubeconfig", "system-admin-client", "https://kube-apiserver:2040", "kube-scheduler"},
	{"hcco-kubeconfig", "hcco-client", "https://kube-apiserver:2040", "hcco-client"},
	{"kas-bootstrap-container-kubeconfig", "kas-bootstrap-container-client", "https://localhost:6443", "kas-bootstrap-container-client"},
}

func hyperShiftService(name string) string {
	return name + " " + name + ".demo.svc " + name + ".demo.svc.cluster.local "
}

// hyperShift is the namespace "demo" of a hosted cluster.
type hyperShift struct {
	adoptableSecrets
	cas map[string]*pki.CA
	// bundles has the ca.crt of each ConfigMap.
	bundles map[string][]byte
}

func newHyperShift(t *testing.T) hyperShift {
	h := hyperShift{adoptableSecrets{}, map[string]*pki.CA{}, map[string][]byte{}}
	addCA := func(secret string, req pki.CARequest, signsClients bool, keys ...string) {
		ca, err := pki.NewCA(req)
		require.NoError(t, err)
		key, err := ca.KeyPEM()
		require.NoError(t, err)
		h.cas[secret], h.adoptableSecrets[secret] = ca, map[string][]byte{}
		for _, name := range keys {
			h.adoptableSecrets[secret][name+".crt"], h.adoptableSecrets[secret][name+".key"] = ca.CertPEM(), key
		}
		if signsClients {
			h.trust("client-ca", secret)
		}
	}
	for _, s := range hyperShiftSigners {
		addCA(s.secret, pki.CARequest{CommonName: s.commonName}, s.signsClients, "ca", "tls")
	}
	for _, secret := range breakGlassSigners {
		addCA(secret, pki.CARequest{CommonName: "demo_" + secret, Validity: breakGlassLife}, true, "tls")
	}
	h.trust("root-ca", "root-ca")
	h.trust("kubelet-client-ca", "kube-apiserver-to-kubelet-signer", "cluster-signer-ca")
	h.trust("aggregator-client-ca", "kas-aggregator-client-signer")
	h.trust("etcd-ca", "etcd-signer")
	h.trust("konnectivity-ca-bundle", "konnectivity-signer")

	for _, l := range hyperShiftLeaves {
		cert, err := h.cas[l.signer].Issue(pki.Request{CommonName: l.user, Organizations: strings.Fields(l.groups), Hosts: strings.Fields(l.hosts), Usage: l.usage})
		require.NoError(t, err)
		key, err := cert.KeyPEM()
		require.NoError(t, err)
		h.adoptableSecrets[l.secret] = map[string][]byte{l.keys + ".crt": cert.CertPEM(), l.keys + ".key": key}
	}
	for _, k := range hyperShiftKubeconfigs {
		h.addKubeconfig(t, k.secret, k.client, k.server, h.cas["root-ca"].CertPEM())
	}
	private, public := adoptableKeyPair(t)
	h.adoptableSecrets["sa-signing-key"] = map[string][]byte{"service-account.key": private, "service-account.pub": public}
	h.adoptableSecrets["kas-secret-encryption-config"] = map[string][]byte{"config.yaml": []byte(adoptedEncryption)}
	return h
}

func (h hyperShift) trust(configMap string, signers ...string) {
	for _, signer := range signers {
		h.bundles[configMap] = append(h.bundles[configMap], h.cas[signer].CertPEM()...)
	}
}

func (h hyperShift) addKubeconfig(t *testing.T, secret, client, server string, trusted []byte) {
	pair := h.adoptableSecrets[client]
	file, err := kubeconfig.Build(kubeconfig.Config{
		Name: "cluster", ContextName: "admin", Namespace: "default", Servers: []kubeconfig.Server{{Address: server}}, CA: trusted,
		User: kubeconfig.User{Name: "admin", CertPEM: pair["tls.crt"], KeyPEM: pair["tls.key"]},
	})
	require.NoError(t, err)
	h.adoptableSecrets[secret] = map[string][]byte{"kubeconfig": file}
}

func (h hyperShift) configMaps() (list []corev1.ConfigMap) {
	for name, bundle := range h.bundles {
		list = append(list, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "demo"}, Data: map[string]string{"ca.crt": string(bundle)}})
	}
	return list
}

func (h hyperShift) read(t *testing.T) (controlplane.Config, []secretsmanager.Adoption) {
	t.Helper()
	config, err := controlplane.ConfigFromHyperShift(h.list(), h.configMaps())
	require.NoError(t, err)
	adoptions, err := controlplane.FromHyperShift(config, h.list(), h.configMaps(), nil)
	require.NoError(t, err)
	return config, adoptions
}

func certificatesOf(t *testing.T, pem []byte) []*x509.Certificate {
	t.Helper()
	certs, err := pki.ParseCertificates(pem)
	require.NoError(t, err)
	return certs
}

func TestAdoptingHyperShiftLosesNothing(t *testing.T) {
	t.Parallel()
	h := newHyperShift(t)
	config, adoptions := h.read(t)
	result := adoptAll(t, config, adoptions)

	for _, s := range hyperShiftSigners {
		assert.Equal(t, h.cas[s.secret].CertPEM(), result.Data(s.ours)["bundle.crt"], s.secret)
		assertAdoptedKey(t, h.adoptableSecrets[s.secret]["ca.key"], result.Data(s.ours)["ca.key"])
		assert.Empty(t, result.Step(s.ours).Phase, s.secret)
	}
	for _, name := range breakGlassSigners {
		assertAdoptedKey(t, h.adoptableSecrets[name]["tls.key"], result.Data(name)["ca.key"])
	}
	assertAdoptedKey(t, h.adoptableSecrets["sa-signing-key"]["service-account.key"], result.Data(controlplane.ServiceAccountKey)["signing.key"])
	assert.Equal(t, adoptedEncryption, string(result.Data(controlplane.EncryptionKey)["encryption-config.yaml"]))
	bundle, err := controlplane.ClientCABundle(config)
	require.NoError(t, err)
	assert.ElementsMatch(t, certificatesOf(t, h.bundles["client-ca"]), certificatesOf(t, result.Data(bundle)["ca.crt"]))

	for _, l := range hyperShiftLeaves {
		ours := certificatesOf(t, result.Data(l.ours)["tls.crt"])[0]
		assert.NoError(t, ours.CheckSignatureFrom(h.cas[l.signer].X509()), l.secret)
		assert.Subset(t, hostsOf(ours), strings.Fields(l.hosts), l.secret)
		assert.Equal(t, certificatesOf(t, h.adoptableSecrets[l.secret][l.keys+".crt"])[0].ExtKeyUsage, ours.ExtKeyUsage, l.secret)
		assert.ElementsMatch(t, strings.Fields(l.groups), ours.Subject.Organization, l.secret)
		if l.secret != "kas-server-private-crt" { // the set has one certificate for all names
			assert.Equal(t, l.user, ours.Subject.CommonName, l.secret)
		}
	}
	for _, k := range hyperShiftKubeconfigs {
		info, err := kubeconfig.Inspect(result.Data(k.ours)["kubeconfig"])
		require.NoError(t, err)
		assert.Equal(t, k.server, info.Server, k.secret)
	}
}

func TestFromHyperShift(t *testing.T) {
	t.Parallel()
	t.Run("says what a Config lacks", func(t *testing.T) {
		h := newHyperShift(t)
		_, err := controlplane.FromHyperShift(controlplane.Config{Endpoint: "api.example.com", KeptCAs: []string{"hcco-signer"}}, h.list(), h.configMaps(), nil)
		requireAdoptionRefused(t, err, `"admin-ca" to Config.ExtraCAs`, "Config.Tunnel", `"etcd-metrics-signer" to Config.KeptCAs`,
			`"hcco-signer" to Config.KeptClientCAs`, `"sre-system-admin-signer" to Config.KeptClientCAs`)

		byHand := controlplane.Config{Endpoint: "api.example.com:6443", Namespace: "demo", Identities: controlplane.OpenShift, Tunnel: controlplane.Konnectivity}
		_, err = controlplane.FromHyperShift(byHand, h.list(), h.configMaps(), nil)
		requireAdoptionRefused(t, err, "api.demo.hypershift.local", "172.31.0.1", "*.etcd-discovery.demo.svc", "konnectivity.apps.example.com",
			`"kubelet-ca" to Config.KeptClientCAs`, "kube-apiserver:2040")
	})

	t.Run("needs the bundle, and knows that it is encrypted", func(t *testing.T) {
		h := newHyperShift(t)
		config, _ := h.read(t)
		_, err := controlplane.FromHyperShift(config, h.list(), nil, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, `ConfigMap "client-ca"`, `"kas-secret-encryption-config" has a key`)
	})

	t.Run("keeps trust that no Secret has", func(t *testing.T) {
		h, users, ingress := newHyperShift(t), pkitest.NewCA(t), pkitest.NewCA(t)
		named, _ := pkitest.NewCA(t).Server("api.example.com").PEM()
		h.bundles["client-ca"] = append(h.bundles["client-ca"], users.CertPEM()...)
		h.bundles["root-ca"] = append(h.bundles["root-ca"], ingress.CertPEM()...)
		h.addKubeconfig(t, "admin-kubeconfig", "system-admin-client", "api.example.com:6443", append(h.cas["root-ca"].CertPEM(), named...))
		config, adoptions := h.read(t)
		result := adoptAll(t, config, adoptions)
		assertAdoptedTrust(t, result, "client-cas", users.Client("jo"), true)
		assertAdoptedTrust(t, result, "ca-bundle", ingress.Server("oauth.example.com"), true)
		assertAdoptedTrust(t, result, "client-cas", ingress.Client("jo"), false)
		assert.Contains(t, string(result.Data(controlplane.Admin)["ca.crt"]), string(named))
	})

	t.Run("unmanaged etcd", func(t *testing.T) {
		h, etcd := newHyperShift(t), pkitest.NewCA(t)
		cert, key := etcd.Client("tenant").PEM()
		h.adoptableSecrets["etcd-client-tls"] = map[string][]byte{"etcd-client-ca.crt": etcd.CertPEM(), "etcd-client.crt": cert, "etcd-client.key": key}
		config, adoptions := h.read(t)
		require.True(t, config.ExternalEtcd)
		client := adoptAll(t, config, adoptions).Data("kube-apiserver-etcd-client")
		assert.Equal(t, cert, client["tls.crt"])
		assert.Equal(t, etcd.CertPEM(), client["ca.crt"])
	})
}
