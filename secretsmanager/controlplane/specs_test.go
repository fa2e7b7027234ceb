package controlplane_test

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

func TestStandardSet(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{
		Endpoint: "api.example.com:6443", ServiceCIDRs: []string{"10.96.10.10/20", "fd00:1::/108"}, ClusterDomain: "corp.internal",
		NodeName: "node-1", Hosts: []string{"*.k8s.example.com"}, EtcdHosts: []string{"192.0.2.7"},
	})
	const url, etcd = "https://api.example.com:6443", "node-1 localhost 127.0.0.1 ::1 192.0.2.7"
	checkLeaves(t, cp,
		leafRow{"kube-apiserver", "kube-apiserver", "", forServer, "ca", ""},
		leafRow{"kube-apiserver-kubelet-client", "kube-apiserver-kubelet-client", "kubeadm:cluster-admins", forClient, "ca", ""},
		leafRow{"front-proxy-client", "front-proxy-client", "", forClient, "front-proxy-ca", ""},
		leafRow{"etcd-server", "node-1", "", forBoth, "etcd-ca", etcd},
		leafRow{"etcd-peer", "node-1", "", forBoth, "etcd-ca", etcd},
		leafRow{"etcd-healthcheck-client", "kube-etcd-healthcheck-client", "", forClient, "etcd-ca", ""},
		leafRow{"kube-apiserver-etcd-client", "kube-apiserver-etcd-client", "", forClient, "etcd-ca", ""},
		leafRow{"admin", "kubernetes-admin", "kubeadm:cluster-admins", forClient, "ca", url},
		leafRow{"super-admin", "kubernetes-super-admin", "system:masters", forClient, "ca", url},
		leafRow{"kubelet", "system:node:node-1", "system:nodes", forClient, "ca", url},
		leafRow{"kube-controller-manager", "system:kube-controller-manager", "", forClient, "ca", url},
		leafRow{"kube-scheduler", "system:kube-scheduler", "", forClient, "ca", url},
	)
	assert.ElementsMatch(t, []string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.corp.internal", "localhost", "127.0.0.1", "::1",
		"api.example.com", "*.k8s.example.com", "node-1", "10.96.0.1", "fd00:1::1",
	}, hostsOf(leafOf(t, cp, "kube-apiserver").X509()))
	for name, commonName := range map[string]string{"ca": "kubernetes", "front-proxy-ca": "front-proxy-ca", "etcd-ca": "etcd-ca"} {
		assert.Equal(t, commonName, caOf(t, cp, name).Subject.CommonName)
	}
	assert.Equal(t, "kubernetes-admin@kubernetes", kubeconfigOf(t, cp, "admin").ContextName)

	token, err := controlplane.HealthCheckToken(cp.Result)
	require.NoError(t, err)
	const probe = "kube-apiserver-health-check"
	assert.Equal(t, map[string][]string{probe: {token, probe, probe}}, tokenRows(t, cp), "no static token has any right")
	assert.Len(t, cp.Steps, 22)
	assert.Empty(t, cp.Generate().Changed())
}

func TestEndpoint(t *testing.T) {
	t.Parallel()
	for typed, want := range map[string][2]string{
		"api.example.com":                    {"https://api.example.com", "api.example.com"},
		" HTTPS://API.Example.com.:8443/ \n": {"https://api.example.com:8443", "api.example.com"},
		"2001:DB8::1":                        {"https://[2001:db8::1]", "2001:db8::1"},
		"[2001:db8::1]:6443":                 {"https://[2001:db8::1]:6443", "2001:db8::1"},
	} {
		cp := controlplanetest.New(t, controlplane.Config{Endpoint: typed})
		assert.Equal(t, want[0], kubeconfigOf(t, cp, "admin").Server)
		assert.NoError(t, leafOf(t, cp, "kube-apiserver").X509().VerifyHostname(want[1]))
	}
}

func TestChangedEndpointRebuildsOnlyWhatContainsIt(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{Endpoint: "a.example.com:6443"})
	kubeconfigs := []string{"admin", "super-admin", "kubelet", "kube-controller-manager", "kube-scheduler"}
	cp.Config.Endpoint = "a.example.com:8443"
	assert.ElementsMatch(t, kubeconfigs, cp.Generate().Changed())
	cp.Config.Endpoint = "b.example.com:8443"
	assert.ElementsMatch(t, append(kubeconfigs, "kube-apiserver"), cp.Generate().Changed())
	assert.Equal(t, []string{"kubeconfig"}, cp.Step("admin").ChangedKeys)
	assert.NotContains(t, hostsOf(leafOf(t, cp, "kube-apiserver").X509()), "a.example.com")
}

func TestKeyAlgorithms(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		config         controlplane.Config
		certs, sa, ssh pki.KeyAlgorithm
	}{
		{controlplane.Config{}, pki.ECDSAP256, pki.RSA2048, pki.Ed25519},
		{controlplane.Config{Key: " ED25519"}, pki.Ed25519, pki.RSA2048, pki.Ed25519},
		{controlplane.Config{Key: "P-384"}, pki.ECDSAP384, pki.ECDSAP384, pki.ECDSAP384},
		{controlplane.Config{Key: pki.Ed25519, ServiceAccountKey: pki.ECDSAP256, SSHKey: pki.ECDSAP384}, pki.Ed25519, pki.ECDSAP256, pki.ECDSAP384},
	} {
		c.config.Endpoint = "127.0.0.1"
		specs, err := controlplane.Specs(c.config)
		require.NoError(t, err)
		manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
		require.NoError(t, err)
		result, err := manager.Generate(t.Context(), specs...)
		require.NoError(t, err)
		want := map[string]pki.KeyAlgorithm{"ca.key": c.certs, "tls.key": c.certs, "signing.key": c.sa, "ssh-privatekey": c.ssh}
		keys := 0
		for _, step := range result.Steps {
			for dataKey, data := range result.Data(step.Name) {
				if algorithm, ok := want[dataKey]; ok {
					key, err := pki.ParsePrivateKey(data)
					require.NoError(t, err)
					assert.Equal(t, algorithm, pki.AlgorithmOf(key.Public()), step.Name)
					keys++
				}
			}
		}
		assert.Equal(t, 17, keys)
	}
}

func TestLifetimesAndEncryption(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{
		Validity: 24 * time.Hour, CAValidity: 1000 * time.Hour, EncryptionProvider: "aescbc", EncryptedResources: []string{"secrets", "", " configmaps"},
	})
	now := cp.Clock.Now()
	for _, name := range []string{"kube-apiserver", "admin"} {
		cert := leafOf(t, cp, name).X509()
		assert.WithinDuration(t, now.Add(24*time.Hour), cert.NotAfter, 0)
		assert.WithinDuration(t, now.Add(-5*time.Minute), cert.NotBefore, 0)
		assert.Equal(t, x509.KeyUsageDigitalSignature, cert.KeyUsage, "key encipherment is for RSA alone")
	}
	assert.WithinDuration(t, now.Add(1000*time.Hour), caOf(t, cp, "etcd-ca").NotAfter, 0)
	config := string(cp.Data("encryption-key")["encryption-config.yaml"])
	assert.Contains(t, config, "aescbc:")
	assert.Contains(t, config, "- configmaps\n")

	cp.Config.Validity = 2000 * time.Hour
	cp.Generate()
	assert.Equal(t, caOf(t, cp, "ca").NotAfter, leafOf(t, cp, "admin").X509().NotAfter, "a leaf ends with its CA")
}

func TestExternalEtcd(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{ExternalEtcd: true})
	assert.Contains(t, storedNames(t, cp), "kube-apiserver-etcd-client")
	assert.NotContains(t, storedNames(t, cp), "etcd-server")
	assert.NoError(t, controlplane.WriteKubeadm(t.TempDir(), cp.Result))
}

func TestBadConfig(t *testing.T) {
	t.Parallel()
	type config = controlplane.Config
	client := func(c controlplane.Client) config { return config{Clients: []controlplane.Client{c}} }
	for _, c := range []struct {
		config       config
		field, value string
	}{
		{config{Endpoint: " "}, "Endpoint", "is required"},
		{config{Endpoint: "bad host:6443"}, "Endpoint", "bad host"},
		{config{Endpoint: "api.example.com:70000"}, "Endpoint", "70000"},
		{config{Endpoint: "http://api.example.com"}, "Endpoint", "http"},
		{config{InternalEndpoint: "a b"}, "InternalEndpoint", "a b"},
		{config{ServiceCIDRs: []string{"10.0.0.0/16", "10.96.0.0/33"}}, "ServiceCIDRs", "10.96.0.0/33"},
		{config{ServiceCIDRs: []string{"10.96.0.1/32"}}, "ServiceCIDRs", "10.96.0.1/32"},
		{config{Hosts: []string{"api.example.com:6443"}}, "Hosts", "api.example.com:6443"},
		{config{EtcdHosts: []string{"a b"}}, "EtcdHosts", "a b"},
		{config{ClusterDomain: "10.0.0.1"}, "ClusterDomain", "10.0.0.1"},
		{config{NodeName: "a,b=c"}, "NodeName", "a,b=c"},
		{config{NodeInternalIP: "node"}, "NodeInternalIP", "node"},
		{config{Key: "dsa"}, "Key", "dsa"},
		{config{ServiceAccountKey: "Ed25519"}, "ServiceAccountKey", "Ed25519"},
		{config{Validity: -1}, "Validity", "negative"},
		{config{Identities: "k3s"}, "Identities", "k3s"},
		{config{Tunnel: "ssh"}, "Tunnel", "ssh"},
		{config{VPNClients: 101}, "VPNClients", "101"},
		{config{ExtraCAs: []string{"etcd-ca"}}, "ExtraCAs", `"etcd-ca"`},
		{config{Namespace: "a.b"}, "Namespace", "a.b"},
		{config{ServicePort: 65536}, "ServicePort", "65536"},
		{config{Monitoring: map[string][]string{"grafana": {""}}}, "Monitoring", "grafana"},
		{config{Monitoring: map[string][]string{"grafana": {"a b"}}}, "Monitoring", "a b"},
		{client(controlplane.Client{User: "jane"}), "Clients[0]", "Name"},
		{client(controlplane.Client{Name: "a", CA: controlplane.FrontProxyCA}), "Clients[0]", "front-proxy-ca"},
		{client(controlplane.Client{Name: "a", CA: controlplane.EtcdCA}), "Clients[0]", "etcd-ca"},
		{client(controlplane.Client{Name: "a", Scope: "mars"}), "Scope", "mars"},
		{client(controlplane.Client{Name: "a", ServiceAccount: "builder"}), "ServiceAccount", "builder"},
		{client(controlplane.Client{Name: "a", ServiceAccount: "a/b:c"}), "ServiceAccount", "b:c"},
		{client(controlplane.Client{Name: "a", ServiceAccount: "a/b", User: "jane"}), "ServiceAccount", "User"},
		{client(controlplane.Client{Name: "a", Token: true, CA: "ca"}), "CA", "token"},
		{client(controlplane.Client{Name: "a", Token: true, DataKey: "value"}), "DataKey", "Scope"},
	} {
		if c.config.Endpoint == "" {
			c.config.Endpoint = "127.0.0.1"
		}
		specs, err := controlplane.Specs(c.config)
		assert.Nil(t, specs)
		assert.ErrorContains(t, err, c.field)
		assert.ErrorContains(t, err, c.value)
	}
}

func TestSpellingChangesNothing(t *testing.T) {
	t.Parallel()
	config := func(text func(string) string, list func(...string) []string) controlplane.Config {
		return controlplane.Config{
			Endpoint: text("api.example.com:6443"), InternalEndpoint: text("in.example.com"), NodeName: text("node"), Key: pki.KeyAlgorithm(text("p256")),
			ClusterDomain: text("corp.internal"), Namespace: text("demo"), NodeInternalIP: text("fd00::a"), Tunnel: controlplane.Tunnel(text("reversed-vpn")),
			Identities: controlplane.Identities(text("gardener")), ExtraCAs: list("client-ca", "etcd-peer-ca"),
			ServiceCIDRs: list("10.0.0.0/16", "fd00:b::/108"), Hosts: list("a.example.com", "192.0.2.1"), EtcdHosts: list("etcd.example.com"),
			Monitoring: map[string][]string{text("grafana"): list("g.example.com", "h.example.com")},
		}
	}
	cp := controlplanetest.New(t, config(strings.ToLower, func(list ...string) []string { return list }))
	rapid.Check(t, func(t *rapid.T) {
		padding := rapid.SampledFrom([]string{"", " ", "\t", "\r\n", "\ufeff"})
		text := func(s string) string {
			if rapid.Bool().Draw(t, "upper") {
				s = strings.ToUpper(s)
			}
			return padding.Draw(t, "before") + s + padding.Draw(t, "after")
		}
		messy := config(text, func(list ...string) []string {
			typed := []string{"", text(list[0])}
			for _, entry := range list {
				typed = append(typed, text(entry))
			}
			return rapid.Permutation(typed).Draw(t, "order")
		})
		before := fmt.Sprint(messy)
		specs, err := controlplane.Specs(messy)
		require.NoError(t, err)
		require.Equal(t, before, fmt.Sprint(messy), "the caller's config is not modified")
		plan, err := cp.Manager.Plan(t.Context(), specs...)
		require.NoError(t, err)
		require.Len(t, plan.Steps, len(cp.Steps))
		for _, step := range plan.Steps {
			require.Equal(t, secretsmanager.ActionKeep, step.Action, step.Name)
		}
	})
}

func BenchmarkSpecs(b *testing.B) {
	run := func(name string, config controlplane.Config) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := controlplane.Specs(config); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("standard", controlplane.Config{Endpoint: "api.example.com:6443"})
	run("gardener", gardenerConfig())
	for _, n := range []int{100, 1000, 9900} {
		config := controlplane.Config{Endpoint: "api.example.com:6443"}
		for i := range n {
			config.Clients = append(config.Clients, controlplane.Client{Name: fmt.Sprint("client-", i)})
		}
		run(fmt.Sprint(n, "-clients"), config)
	}
}
