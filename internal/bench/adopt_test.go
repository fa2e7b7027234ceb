package main

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	secretsutils "github.com/gardener/gardener/pkg/utils/secrets"
	gardener "github.com/gardener/gardener/pkg/utils/secrets/manager"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// configOf returns the Config that the Secrets give, with the monitoring hosts that they do not show.
func configOf(t *testing.T, secrets []corev1.Secret) controlplane.Config {
	config, err := controlplane.ConfigFromGardener(secrets)
	require.NoError(t, err)
	config.Monitoring = map[string][]string{"grafana": {"grafana.example.com"}}
	return config
}

// adopted is our set after an adoption and a pass.
type adopted struct {
	*secretsmanager.Result
	manager *secretsmanager.Manager
	specs   []secretsmanager.Spec
}

func adopt(t *testing.T, config controlplane.Config, secrets []corev1.Secret) (a adopted) {
	adoptions, err := controlplane.FromGardener(config, secrets, nil)
	require.NoError(t, err)
	a.specs, err = controlplane.Specs(config)
	require.NoError(t, err)
	a.manager, err = secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	for range 2 {
		_, err = a.manager.Adopt(t.Context(), adoptions...)
		require.NoError(t, err)
		a.Result, err = a.manager.Generate(t.Context(), a.specs...)
		require.NoError(t, err)
	}
	require.Empty(t, a.Changed(), "the second time")
	return a
}

// keysOf returns the keys for a resource in their order. The first one writes.
func keysOf(t *testing.T, file []byte, resource string) (keys []string) {
	config, err := encryptionconfig.Parse(file)
	require.NoError(t, err)
	for i, provider := range config.ProvidersFor(resource) {
		kind, own := provider.Type()
		require.True(t, i > 0 || own != nil, "%s are not encrypted", resource)
		for _, key := range own {
			keys = append(keys, kind+" "+key.Name+" "+key.Secret)
		}
	}
	return keys
}

func publicKeysOf(t *testing.T, pem []byte) any {
	keys, err := pki.ParsePublicKeys(pem)
	require.NoError(t, err)
	return keys
}

// assertTakesOver checks that our set signs and encrypts as Gardener's does, and accepts what it has issued.
func assertTakesOver(t *testing.T, s *shoot, ours adopted) {
	load := func(data map[string][]byte) *pki.Certificate {
		cert, err := pki.LoadCertificate(data["tls.crt"], data["tls.key"])
		require.NoError(t, err)
		return cert
	}
	for _, leaf := range shootLeaves(stage{}) {
		theirs, own := load(s.data(leaf.name, gardener.Current)).X509(), load(ours.Data(leaf.ours))
		assert.NoError(t, own.Verify(s.data(leaf.ca, gardener.Bundle)["bundle.crt"], time.Time{}), leaf.name)
		assert.Subset(t, own.X509().DNSNames, theirs.DNSNames, leaf.name)
		assert.Subset(t, own.X509().IPAddresses, theirs.IPAddresses, leaf.name)
		if leaf.kind != secretsutils.ServerCert {
			assert.Equal(t, theirs.Subject.String(), own.X509().Subject.String(), leaf.name)
		}
		// Gardener moves the clients of these two CAs ahead of their servers, and we move both at once.
		if movesEarly := leaf.kind == secretsutils.ClientCert && (leaf.ca == "ca-etcd" || leaf.ca == "ca-vpn"); !movesEarly {
			assert.Equal(t, theirs.Issuer.String(), own.X509().Issuer.String(), leaf.name)
		}
	}
	assert.Equal(t, s.data("ca-client", gardener.Current)["ca.crt"], ours.Data(controlplane.ClientCA)["ca.crt"])
	for theirs, root := range map[string]string{
		"ca": controlplane.CA, "ca-client": controlplane.ClientCA, "ca-kubelet": controlplane.KubeletCA, "ca-front-proxy": controlplane.FrontProxyCA,
		"ca-etcd": controlplane.EtcdCA, "ca-etcd-peer": controlplane.EtcdPeerCA, "ca-metrics-server": controlplane.MetricsServerCA,
		"ca-vpn": controlplane.VPNCA, "ca-istio-basic-auth-server": "ca-istio-basic-auth-server",
	} {
		assert.Subset(t, publicKeysOf(t, ours.Data(root)["bundle.crt"]), publicKeysOf(t, s.data(theirs, gardener.Bundle)["bundle.crt"]), theirs)
	}

	signing := ours.Data(controlplane.ServiceAccountKey)
	assert.Equal(t, publicKeysOf(t, s.data("service-account-key", gardener.Current)["id_rsa"]), publicKeysOf(t, signing["signing.key"]))
	assert.Subset(t, publicKeysOf(t, signing["signing.pub"]), publicKeysOf(t, s.data("service-account-key", gardener.Bundle)["bundle.key"]))
	assert.Equal(t, string(s.data("ssh-keypair", gardener.Current)["id_rsa.pub"])+"\n", string(ours.Data(controlplane.SSHKeyPair)["ssh-publickey"]))
	token, _, _ := strings.Cut(string(s.data("kube-apiserver-static-token", gardener.Current)["static_tokens.csv"]), ",")
	assert.Equal(t, token, string(ours.Data("health-check")["token"]))
	assert.Equal(t, s.data("observability-ingress-users", gardener.Current)["password"], ours.Data("monitoring-ingress-credentials-users")["password"])
	for _, resource := range []string{"secrets", "configmaps"} {
		assert.Equal(t, keysOf(t, s.encryption.Data["encryption-configuration.yaml"], resource),
			keysOf(t, ours.Data(controlplane.EncryptionKey)["encryption-config.yaml"], resource))
	}
}

func TestAdoptAtEachStageOfARotation(t *testing.T) {
	const trust, switched = secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch
	s := newShoot(t)
	started := s.clock.Now().Add(time.Minute)
	for _, c := range []struct {
		name string
		stage
		ca, clientCA, encryption secretsmanager.Phase
	}{
		{name: "never rotated"},
		{"rolling out etcd's peer CA", stage{started: started, oldKey: true, oldPeers: true, provider: "secretbox"}, trust, switched, trust},
		{"preparing", stage{started: started, oldKey: true, provider: "secretbox"}, trust, switched, trust},
		{"prepared", stage{started: started, provider: "secretbox"}, trust, switched, switched},
		{"completing", stage{started: started, completing: true, provider: "secretbox"}, switched, switched, switched},
	} {
		s.reconcile(c.stage)
		t.Run(c.name, func(t *testing.T) {
			ours := adopt(t, configOf(t, s.secrets()), s.secrets())
			assertTakesOver(t, s, ours)
			assert.Equal(t, c.ca, ours.Step(controlplane.CA).Phase)
			assert.Equal(t, c.clientCA, ours.Step(controlplane.ClientCA).Phase)
			assert.Equal(t, c.clientCA, ours.Step(controlplane.ServiceAccountKey).Phase)
			assert.Equal(t, c.encryption, ours.Step(controlplane.EncryptionKey).Phase)
		})
	}

	t.Run("completed", func(t *testing.T) {
		require.NoError(t, s.manager.Cleanup(t.Context()))
		ours := adopt(t, configOf(t, s.secrets()), s.secrets())
		assertTakesOver(t, s, ours)
		assert.Empty(t, ours.Step(controlplane.CA).Phase)
		assert.Contains(t, string(ours.Data(controlplane.SSHKeyPair)["authorized_keys"]), string(s.data("ssh-keypair", gardener.Old)["id_rsa.pub"]))
	})
}

func midRotation(t *testing.T) *shoot {
	s := newShoot(t)
	s.reconcile(stage{})
	s.reconcile(stage{started: s.clock.Now()})
	return s
}

func TestFinishGardenersRotation(t *testing.T) {
	s := midRotation(t)
	ours := adopt(t, configOf(t, s.secrets()), s.secrets())
	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		var err error
		ours.Result, err = ours.manager.Rotate(t.Context(), secretsmanager.Rotation{
			ID: "takeover", To: phase, Names: []string{controlplane.CA, controlplane.ClientCA, controlplane.EncryptionKey}, Rewritten: phase == secretsmanager.PhaseDone,
		}, ours.specs...)
		require.NoError(t, err)
	}
	assert.Equal(t, s.data("ca", gardener.Current)["ca.crt"], ours.Data(controlplane.CA)["bundle.crt"])
	assert.Equal(t, s.data("ca-client", gardener.Current)["ca.crt"], ours.Data(controlplane.ClientCA)["bundle.crt"])
	key := s.data(constants.SecretNameETCDEncryptionKey, gardener.Current)
	assert.Equal(t, []string{"aescbc " + string(key["key"]) + " " + base64.StdEncoding.EncodeToString(key["secret"])},
		keysOf(t, ours.Data(controlplane.EncryptionKey)["encryption-config.yaml"], "configmaps"))
}

func withoutLabel(secrets []corev1.Secret, key, value string) []corev1.Secret {
	return slices.DeleteFunc(secrets, func(s corev1.Secret) bool { return s.Labels[key] == value })
}

// A restore brings back the manager's Secrets all at once, and no encryption configuration.
func TestAdoptAfterARestore(t *testing.T) {
	s := midRotation(t)
	config := configOf(t, s.secrets())
	secrets := withoutLabel(s.secrets(), "role", constants.SecretNamePrefixETCDEncryptionConfiguration)
	for i := range secrets {
		secrets[i].CreationTimestamp = metav1.NewTime(s.clock.Now())
	}
	_, err := controlplane.FromGardener(config, secrets, nil)
	require.ErrorContains(t, err, "Config.EncryptedResources")
	config.EncryptedResources = []string{"secrets", "configmaps"}
	assertTakesOver(t, s, adopt(t, config, secrets))
}

// Earlier releases stored the text for the configuration, and no "encoding".
func TestAdoptAKeyThatIsAlreadyEncoded(t *testing.T) {
	const text = "Zq3xP0aLm7Rt5VbN8cYd2EfG4hJk6MsW"
	s := newShoot(t)
	s.reconcile(stage{})
	key, _ := s.manager.Get(constants.SecretNameETCDEncryptionKey, gardener.Current)
	key.Data = map[string][]byte{"key": []byte("key1600000000"), "secret": []byte(text)}
	require.NoError(t, s.client.Update(t.Context(), key))
	s.reconcile(stage{})
	s.reconcile(stage{started: s.clock.Now()})

	ours := adopt(t, configOf(t, s.secrets()), s.secrets())
	assertTakesOver(t, s, ours)
	assert.Contains(t, keysOf(t, ours.Data(controlplane.EncryptionKey)["encryption-config.yaml"], "secrets"), "aescbc key1600000000 "+text)
}

// Some releases take the old key out of the configuration when a rotation completes.
func TestAnEncryptionKeyThatGardenerDroppedStaysOut(t *testing.T) {
	s := midRotation(t)
	key := s.data(constants.SecretNameETCDEncryptionKey, gardener.Current)
	file, err := encryptionconfig.New(encryptionconfig.Entry{Resources: []string{"secrets", "configmaps"}, Providers: []encryptionconfig.Provider{
		encryptionconfig.NewProvider("aescbc", encryptionconfig.Key{Name: string(key["key"]), Secret: base64.StdEncoding.EncodeToString(key["secret"])}),
		encryptionconfig.NewProvider("identity"),
	}}).YAML()
	require.NoError(t, err)
	s.encryption.Data["encryption-configuration.yaml"] = file
	require.NoError(t, s.client.Update(t.Context(), s.encryption))

	ours := adopt(t, configOf(t, s.secrets()), s.secrets())
	assertTakesOver(t, s, ours)
	assert.Empty(t, ours.Step(controlplane.EncryptionKey).Phase)
}

func TestGardenersSecretsGiveTheirConfig(t *testing.T) {
	config := configOf(t, midRotation(t).secrets())
	assert.Equal(t, []string{"api.demo.example.com", "api.demo.internal.example.com", shootNamespace}, []string{config.Endpoint, config.InternalEndpoint, config.Namespace})
	assert.Equal(t, controlplane.ReversedVPN, config.Tunnel)
	assert.Equal(t, 2, config.VPNClients)
	assert.Equal(t, []string{"ca-istio-basic-auth-server"}, config.KeptCAs)
}

func TestAdoptWithoutWorkers(t *testing.T) {
	secrets := slices.DeleteFunc(midRotation(t).secrets(), func(s corev1.Secret) bool { return strings.Contains(s.Name, "kubelet") })
	assert.NotEmpty(t, adopt(t, configOf(t, secrets), secrets).Data(controlplane.KubeletCA))
}

func TestAdoptionIsRefused(t *testing.T) {
	s := midRotation(t)
	whole := configOf(t, s.secrets())
	refused := func(config controlplane.Config, secrets []corev1.Secret, encryption secretsmanager.Material, texts ...string) {
		t.Helper()
		_, err := controlplane.FromGardener(config, secrets, encryption)
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
		for _, text := range texts {
			assert.ErrorContains(t, err, text)
		}
	}
	refused(controlplane.Config{Endpoint: "api.example.com"}, s.secrets(), nil,
		`"client-ca" to Config.ExtraCAs`, `"etcd-peer-ca" to Config.ExtraCAs`, `"kubelet-ca" to Config.ExtraCAs`,
		"Config.Tunnel", `"ca-istio-basic-auth-server" to Config.KeptCAs`, "Config.Clients")
	byHand := whole
	byHand.InternalEndpoint, byHand.Hosts, byHand.EtcdHosts, byHand.VPNClients = "", nil, nil, 0
	refused(byHand, s.secrets(), nil, "api.demo.internal.example.com", "100.64.0.1", "*.etcd-main-peer."+shootNamespace+".svc", "Config.VPNClients")
	refused(whole, withoutLabel(s.secrets(), "name", "ca-kubelet"), nil, "name=ca-kubelet is missing")
	refused(whole, s.secrets(), secretsmanager.Unencrypted(), s.encryption.Name)
	refused(whole, withoutLabel(s.secrets(), "role", constants.SecretNamePrefixETCDEncryptionConfiguration), secretsmanager.Unencrypted(), "has none")

	change := func(name string, edit func(*corev1.Secret)) ([]corev1.Secret, string) {
		secrets := s.secrets()
		current, _ := s.manager.Get(name, gardener.Current)
		edit(&secrets[slices.IndexFunc(secrets, func(s corev1.Secret) bool { return s.Name == current.Name })])
		return secrets, current.Name
	}
	secrets, name := change("ca", func(ca *corev1.Secret) { ca.Data["ca.key"] = s.data("ca", gardener.Old)["ca.key"] })
	refused(whole, secrets, nil, name, "does not match")
	secrets, name = change(constants.SecretNameETCDEncryptionKey, func(key *corev1.Secret) { key.Data["secret"][0]++ })
	refused(whole, secrets, nil, name, "has a key that is not in")
	old, _ := s.manager.Get("ca", gardener.Old)
	secrets, name = change("ca", func(ca *corev1.Secret) { ca.Labels, ca.CreationTimestamp = old.Labels, old.CreationTimestamp })
	refused(whole, secrets, nil, name, "equally new")
}
