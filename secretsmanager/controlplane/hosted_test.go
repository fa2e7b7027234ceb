package controlplane_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

const shoot = "shoot--dev--demo"

func gardenerConfig() controlplane.Config {
	return controlplane.Config{
		Identities: controlplane.Gardener, Namespace: shoot, ServiceCIDRs: []string{"100.64.0.0/13"},
		Endpoint: "api.demo.example.com", InternalEndpoint: "api.demo.internal.example.com", Hosts: []string{"demo.example.com", "192.0.2.9"},
		Tunnel: controlplane.Konnectivity, UserKubeconfig: true, BasicAuth: true, VPA: true,
		Monitoring: map[string][]string{
			"alertmanager": {"au-dev--demo.ingress.example.com"},
			"grafana":      {"go-dev--demo.ingress.example.com", "gu-dev--demo.ingress.example.com"},
			"prometheus":   {"p-dev--demo.ingress.example.com"},
		},
	}
}

func openShiftConfig() controlplane.Config {
	return controlplane.Config{
		Identities: controlplane.OpenShift, Namespace: "clusters-demo", ServiceCIDRs: []string{"172.31.0.0/16", "fd02::/112"},
		Endpoint: "[2001:db8::1]:6443", InternalEndpoint: "api.demo.hypershift.local:6443", ScopeLabel: "hypershift.openshift.io/kubeconfig",
	}
}

func TestGardenerCertificates(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, gardenerConfig())
	const (
		local, service, internal = "https://kube-apiserver", "https://kube-apiserver." + shoot + ".svc", "https://api.demo.internal.example.com"
		monitoring, watchdog     = "gardener.cloud:monitoring", "gardener.cloud:system:dependency-watchdog"
	)
	checkLeaves(t, cp,
		leafRow{"kube-apiserver", "system:apiserver", "", forServer, "ca", svcNames("kube-apiserver", shoot) + svcNames("kubernetes", "default") +
			"api.demo.internal.example.com demo.example.com api.demo.example.com 127.0.0.1 100.64.0.1 192.0.2.9"},
		leafRow{"kube-apiserver-kubelet-client", "system:kube-apiserver:kubelet", "", forClient, "kubelet-ca", ""},
		leafRow{"front-proxy-client", "system:kube-aggregator", "", forClient, "front-proxy-ca", ""},
		leafRow{"kube-controller-manager", "system:kube-controller-manager", "", forClient, "ca", local},
		leafRow{"kube-scheduler", "system:kube-scheduler", "", forClient, "ca", local},
		leafRow{"cluster-autoscaler", "system:cluster-autoscaler", "", forClient, "ca", local},
		leafRow{"kube-controller-manager-server", "kube-controller-manager", "", forServer, "ca", svcNames("kube-controller-manager", shoot)},
		leafRow{"kube-scheduler-server", "kube-scheduler", "", forServer, "ca", svcNames("kube-scheduler", shoot)},
		leafRow{"gardener-resource-manager", "gardener.cloud:system:gardener-resource-manager", "system:masters", forClient, "ca", local},
		leafRow{"kube-proxy", "system:kube-proxy", "", forClient, "ca", internal},
		leafRow{"kube-state-metrics", monitoring + ":kube-state-metrics", monitoring, forClient, "ca", local},
		leafRow{"prometheus", monitoring + ":prometheus", monitoring, forClient, "ca", local},
		leafRow{"prometheus-kubelet", monitoring + ":prometheus", monitoring, forClient, "kubelet-ca", ""},
		leafRow{"gardener", "gardener", "system:masters", forClient, "ca", internal},
		leafRow{"gardener-internal", "gardener", "system:masters", forClient, "ca", service},
		leafRow{"cloud-config-downloader", "cloud-config-downloader", "", forClient, "ca", internal},
		leafRow{"dependency-watchdog-internal-probe", watchdog, "", forClient, "ca", service},
		leafRow{"dependency-watchdog-external-probe", watchdog, "", forClient, "ca", internal},
		leafRow{"etcd-server", "etcd-server", "", forBoth, "etcd-ca", "etcd-main-local etcd-events-local" + svcNames("etcd-main-client", shoot) + svcNames("etcd-events-client", shoot)},
		leafRow{"kube-apiserver-etcd-client", "etcd-client", "", forClient, "etcd-ca", ""},
		leafRow{"metrics-server", "metrics-server", "", forBoth, "metrics-server-ca", svcNames("metrics-server", "kube-system")},
		leafRow{"alertmanager-tls", "alertmanager", monitoring + ":ingress", forServer, "ca", "au-dev--demo.ingress.example.com"},
		leafRow{"grafana-tls", "grafana", monitoring + ":ingress", forServer, "ca", "go-dev--demo.ingress.example.com gu-dev--demo.ingress.example.com"},
		leafRow{"prometheus-tls", "prometheus", monitoring + ":ingress", forServer, "ca", "p-dev--demo.ingress.example.com"},
		leafRow{"konnectivity-server", "konnectivity-server", "", forServer, "ca", "api.demo.internal.example.com" + svcNames("konnectivity-server", shoot)},
		leafRow{"konnectivity-server-client-tls", "kube-apiserver", "", forClient, "konnectivity-ca", ""},
		leafRow{"vpa-tls-certs", "vpa-webhook." + shoot + ".svc", "", forServer, "ca", svcNames("vpa-webhook", shoot)},
	)
	for name, commonName := range map[string]string{
		"ca": "kubernetes", "etcd-ca": "etcd", "front-proxy-ca": "front-proxy", "kubelet-ca": "kubelet",
		"metrics-server-ca": "metrics-server", "konnectivity-ca": "konnectivity-server",
	} {
		assert.Equal(t, commonName, caOf(t, cp, name).Subject.CommonName)
	}
	assert.WithinDuration(t, cp.Clock.Now().Add(730*24*time.Hour), leafOf(t, cp, "grafana-tls").X509().NotAfter, 0)
	info := kubeconfigOf(t, cp, "kube-proxy")
	assert.Equal(t, []string{shoot, shoot, shoot}, []string{info.ClusterName, info.ContextName, info.User.Name})
	assert.Empty(t, cp.Generate().Changed())
}

func TestGardenerTokensAndPasswords(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, gardenerConfig())
	tokens := tokenRows(t, cp)
	assert.Len(t, tokens, 6)
	assert.Equal(t, []string{"system:cluster-admin", "system:masters"}, tokens["system:cluster-admin"][2:])
	assert.Equal(t, []string{"system:konnectivity-server"}, tokens["system:konnectivity-server"][2:])
	assert.Equal(t, []string{"kube-apiserver-health-check"}, tokens["kube-apiserver-health-check"][2:])
	for _, c := range []string{"admission-controller", "recommender", "updater"} {
		row := tokens["gardener.cloud:vpa:"+c]
		assert.Equal(t, []string{"vpa-" + c}, row[2:])
		assert.Equal(t, secretsmanager.Material{"token": []byte(row[0]), "ca.crt": bundleOf(cp, "ca")}, cp.Data("vpa-"+c))
	}

	password := string(cp.Data("kube-apiserver-basic-auth")["password"])
	assert.Equal(t, password+",admin,admin,system:masters", strings.TrimSpace(string(cp.Data("kube-apiserver-basic-auth")["basic_auth.csv"])))
	user := cp.Data("user-kubeconfig")
	assert.ElementsMatch(t, []string{"ca.crt", "token", "kubeconfig", "username", "password"}, slices.Collect(maps.Keys(user)))
	config, err := clientcmd.Load(user["kubeconfig"])
	require.NoError(t, err)
	assert.Equal(t, "https://api.demo.example.com", config.Clusters[shoot].Server)
	assert.Equal(t, shoot+"-token", config.Contexts[shoot].AuthInfo)
	assert.Equal(t, tokens["system:cluster-admin"][0], config.AuthInfos[shoot+"-token"].Token)
	assert.Equal(t, password, config.AuthInfos[shoot+"-basic-auth"].Password)

	tunnel := kubeconfigOf(t, cp, "konnectivity-server-kubeconfig")
	assert.Equal(t, "https://kube-apiserver."+shoot, tunnel.Server)
	assert.Equal(t, []string{shoot + "-token", tokens["system:konnectivity-server"][0]}, []string{tunnel.User.Name, tunnel.User.Token})
	for key, value := range cp.Data("konnectivity-server-kubeconfig") {
		assert.NotContains(t, string(value), password, key)
	}

	passwords := map[string]bool{password: true}
	for _, name := range []string{"monitoring-ingress-credentials", "monitoring-ingress-credentials-users"} {
		data := cp.Data(name)
		assert.ElementsMatch(t, []string{"username", "password", "auth"}, slices.Collect(maps.Keys(data)), "no line for system:masters")
		hash, ok := strings.CutPrefix(strings.TrimSpace(string(data["auth"])), "admin:")
		assert.True(t, ok)
		assert.NoError(t, bcrypt.CompareHashAndPassword([]byte(hash), data["password"]))
		passwords[string(data["password"])] = true
	}
	assert.Len(t, passwords, 3)
}

func TestOpenShiftIdentities(t *testing.T) {
	t.Parallel()
	config := openShiftConfig()
	config.Clients = []controlplane.Client{
		{Name: "csi", ServiceAccount: "storage/driver"},
		{Name: "service-admin", User: "system:admin", Groups: []string{"system:masters"}, CA: controlplane.AdminCA, Scope: controlplane.ScopeService},
		{Name: "capi", CA: controlplane.AdminCA, DataKey: "value", Labels: map[string]string{config.ScopeLabel: "capi", "team": "a"}},
	}
	cp := controlplanetest.New(t, config)
	const local, operator = "https://kube-apiserver:6443", "openshift-machine-config-operator"
	checkLeaves(t, cp,
		leafRow{"kube-apiserver", "kubernetes", "kubernetes", forServer, "ca", svcNames("kubernetes", "default") + svcNames("openshift", "default") +
			svcNames("kube-apiserver", "clusters-demo") + "localhost 127.0.0.1 ::1 172.31.0.1 fd02::1 172.20.0.1 2001:db8::1 api.demo.hypershift.local"},
		leafRow{"kube-apiserver-kubelet-client", "system:kube-apiserver", "kubernetes", forClient, "kubelet-ca", ""},
		leafRow{"kas-bootstrap-client", "system:serviceaccount:" + operator + ":node-bootstrapper", "system:serviceaccounts system:serviceaccounts:" + operator,
			forClient, "client-ca", "https://api.demo.hypershift.local:6443"},
		leafRow{"front-proxy-client", "system:openshift-aggregator", "kubernetes", forClient, "front-proxy-ca", ""},
		leafRow{"kube-scheduler", "system:kube-scheduler", "kubernetes", forClient, "control-plane-ca", local},
		leafRow{"kube-controller-manager", "system:kube-controller-manager", "kubernetes", forClient, "control-plane-ca", local},
		leafRow{"admin", "system:admin", "system:masters", forClient, "admin-ca", "https://[2001:db8::1]:6443"},
		leafRow{"service-admin", "system:admin", "system:masters", forClient, "admin-ca", "https://kube-apiserver.clusters-demo.svc:6443"},
		leafRow{"csi", "system:serviceaccount:storage:driver", "system:serviceaccounts system:serviceaccounts:storage", forClient, "client-ca", local},
	)
	for name, commonName := range map[string]string{
		"ca": "root-ca", "kubelet-ca": "kube-apiserver-to-kubelet-signer", "client-ca": "kube-csr-signer", "front-proxy-ca": "aggregator-signer",
		"control-plane-ca": "kube-control-plane-signer", "admin-ca": "admin-kubeconfig-signer",
	} {
		assert.Equal(t, commonName, caOf(t, cp, name).Subject.CommonName)
	}
	for name, scope := range map[string]string{"csi": "local", "admin": "external", "kas-bootstrap-client": "bootstrap", "service-admin": "service", "capi": "capi"} {
		assert.Equal(t, scope, cp.Secret(name).Labels[config.ScopeLabel], name)
	}
	assert.Equal(t, "a", cp.Secret("capi").Labels["team"])
	info, err := kubeconfig.Inspect(cp.Data("capi")["value"])
	require.NoError(t, err)
	assert.Equal(t, []string{"cluster", "admin", "admin", "default"}, []string{info.ClusterName, info.ContextName, info.User.Name, info.Namespace})

	// What others have put in the Secret survives a rebuild.
	secret := cp.Secret("csi")
	secret.Data["note"], secret.Labels["team"] = []byte("mine"), "b"
	_, err = cp.Store.Update(t.Context(), secret)
	require.NoError(t, err)
	cp.Config.ServicePort, cp.Config.ServiceCIDRs = 2040, []string{"fd02::/112"}
	secret = cp.Generate().Secret("csi")
	assert.Equal(t, "https://kube-apiserver:2040", kubeconfigOf(t, cp, "csi").Server)
	assert.Equal(t, []string{"mine", "b"}, []string{string(secret.Data["note"]), secret.Labels["team"]})
	assert.Contains(t, hostsOf(leafOf(t, cp, "kube-apiserver").X509()), "fd00::1")
}

func TestHostedNames(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{
		Endpoint: "api.example.com", Namespace: "demo", ServiceName: "api", HostingDomain: "seed.internal", ClusterDomain: "shoot.internal",
		NodeInternalIP: "172.20.0.9", ClusterName: "blue", ExtraCAs: []string{controlplane.MetricsServerCA, controlplane.EtcdPeerCA}, VPA: true,
	})
	checkLeaves(t, cp,
		leafRow{"kube-apiserver", "kube-apiserver", "", forServer, "ca", "api api.demo.svc.seed.internal kubernetes.default.svc.shoot.internal 172.20.0.9"},
		leafRow{"kube-scheduler", "system:kube-scheduler", "", forClient, "ca", "https://api:6443"},
		leafRow{"etcd-server", "control-plane", "", forBoth, "etcd-ca", "etcd-client.demo.svc.seed.internal"},
		leafRow{"etcd-peer", "control-plane", "", forBoth, "etcd-peer-ca", ""},
		leafRow{"metrics-server", "metrics-server", "", forBoth, "metrics-server-ca", "metrics-server.kube-system.svc.shoot.internal"},
		leafRow{"vpa-tls-certs", "vpa-webhook.demo.svc", "", forServer, "ca", "vpa-webhook.demo.svc.seed.internal"},
	)
	assert.Equal(t, "blue", kubeconfigOf(t, cp, "admin").ClusterName)
	assert.NotContains(t, strings.Join(hostsOf(leafOf(t, cp, "kube-apiserver").X509()), " "), "cluster.local")
}

// Every kubeconfig must pass both ends of a handshake, and no other CA's certificate may get in.
func TestWhomTheAPIServerTrusts(t *testing.T) {
	t.Parallel()
	split := gardenerConfig()
	split.ExtraCAs, split.Tunnel = []string{controlplane.ClientCA}, controlplane.ReversedVPN
	for name, config := range map[string]controlplane.Config{
		"ca-bundle":        gardenerConfig(),
		"client-ca-bundle": split,
		"client-cas":       openShiftConfig(),
	} {
		cp := controlplanetest.New(t, config)
		got, err := controlplane.ClientCABundle(config)
		require.NoError(t, err)
		require.Equal(t, name, got)
		trusted, serving := cp.Data(name)["ca.crt"], leafOf(t, cp, "kube-apiserver")
		for _, spec := range cp.Specs {
			switch s := spec.(type) {
			case secretsmanager.KubeconfigSpec:
				info := kubeconfigOf(t, cp, s.Name)
				assert.NoError(t, serving.Verify(info.CA, time.Time{}), s.Name)
				assert.NoError(t, serving.X509().VerifyHostname(hostOfURL(t, info.Server)), s.Name)
				if info.Certificate != nil {
					assert.NoError(t, info.Certificate.Verify(trusted, time.Time{}), s.Name)
				}
			case secretsmanager.CertificateSpec:
				if s.Usage&pki.ClientAuth != 0 {
					assert.Error(t, leafOf(t, cp, s.Name).Verify(trusted, time.Time{}), s.Name)
				}
			}
		}
	}
}

func TestVPN(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{Namespace: "demo", Tunnel: controlplane.ReversedVPN})
	checkLeaves(t, cp,
		leafRow{"vpn-seed-server", "vpn-seed-server", "", forServer, "ca-vpn", svcNames("vpn-seed-server", "demo")},
		leafRow{"vpn-shoot-client", "vpn-shoot-client", "", forClient, "ca-vpn", ""},
		leafRow{"kube-apiserver-http-proxy-client", "kube-apiserver-http-proxy-client", "", forClient, "ca-vpn", ""},
	)
	assert.NoError(t, pki.CheckTLSAuthKey(cp.Data("vpn-tlsauth")["vpn.tlsauth"]))

	cp.Config.VPNClients = 2
	assert.ElementsMatch(t, []string{"vpn-shoot-client-0", "vpn-shoot-client-1", "kube-apiserver-http-proxy", "vpn-seed-client"}, cp.Generate().Changed())
	checkLeaves(t, cp,
		leafRow{"vpn-shoot-client-1", "vpn-shoot-client-1", "", forClient, "ca-vpn", ""},
		leafRow{"kube-apiserver-http-proxy", "kube-apiserver-http-proxy", "", forServer, "ca-vpn", "kube-apiserver-http-proxy"},
		leafRow{"vpn-seed-client", "vpn-seed-client", "", forClient, "ca-vpn", ""},
	)
	assert.Nil(t, cp.Data("vpn-shoot-client"))

	cp.Config.Tunnel = controlplane.LegacyVPN
	assert.ElementsMatch(t, []string{"vpn-shoot-server", "vpn-seed"}, cp.Generate().Changed())
	checkLeaves(t, cp,
		leafRow{"vpn-shoot-server", "vpn-shoot-server", "", forServer, "ca-vpn", svcNames("vpn-shoot", "kube-system")},
		leafRow{"vpn-seed", "vpn-seed", "", forClient, "ca-vpn", ""},
	)
}

func TestTokenClients(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{Clients: []controlplane.Client{
		{Name: "probe", Token: true, User: `a,b "c"`, Groups: []string{"one", "", "two"}},
		{Name: "robot", Token: true, Scope: controlplane.ScopeExternal},
	}})
	tokens := tokenRows(t, cp)
	assert.Equal(t, []string{string(cp.Data("probe")["token"]), `a,b "c"`, "probe", "one,two"}, tokens[`a,b "c"`])
	assert.Equal(t, tokens["robot"][0], kubeconfigOf(t, cp, "robot").User.Token)
}
