package e2e_test

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// hostedIdentities returns who the client of each Secret must be.
func hostedIdentities(identities controlplane.Identities) map[string]identity {
	const monitoring, watchdog = "gardener.cloud:monitoring", "gardener.cloud:system:dependency-watchdog"
	want := map[string]identity{
		"kube-controller-manager":        {"system:kube-controller-manager"},
		"kube-scheduler":                 {"system:kube-scheduler"},
		"user-kubeconfig":                {"system:cluster-admin", "system:masters"},
		"konnectivity-server-kubeconfig": {"system:konnectivity-server"},
		"backup":                         {"jo", "backup", "ops"},
		"csi":                            {"system:serviceaccount:storage:csi", "system:serviceaccounts", "system:serviceaccounts:storage"},
		"probe":                          {"probe", "ops"},
	}
	vpa := "system:vpa:"
	switch identities {
	case controlplane.Kubeadm:
		for _, name := range []string{"admin", "super-admin", "kubelet"} {
			want[name] = kubeadmIdentities[name+".conf"]
		}
	case controlplane.Gardener:
		vpa = "gardener.cloud:vpa:"
		maps.Copy(want, map[string]identity{
			"gardener":                           {"gardener", "system:masters"},
			"gardener-internal":                  {"gardener", "system:masters"},
			"gardener-resource-manager":          {"gardener.cloud:system:gardener-resource-manager", "system:masters"},
			"cluster-autoscaler":                 {"system:cluster-autoscaler"},
			"kube-proxy":                         {"system:kube-proxy"},
			"cloud-config-downloader":            {"cloud-config-downloader"},
			"kube-state-metrics":                 {monitoring + ":kube-state-metrics", monitoring},
			"prometheus":                         {monitoring + ":prometheus", monitoring},
			"dependency-watchdog-internal-probe": {watchdog},
			"dependency-watchdog-external-probe": {watchdog},
		})
	case controlplane.OpenShift:
		maps.Copy(want, map[string]identity{
			"admin":                   {"system:admin", "system:masters"},
			"kube-controller-manager": {"system:kube-controller-manager", "kubernetes"},
			"kube-scheduler":          {"system:kube-scheduler", "kubernetes"},
			"kas-bootstrap-client": {
				"system:serviceaccount:openshift-machine-config-operator:node-bootstrapper",
				"system:serviceaccounts", "system:serviceaccounts:openshift-machine-config-operator",
			},
		})
	}
	for _, component := range []string{"admission-controller", "recommender", "updater"} {
		want["vpa-"+component] = identity{vpa + component}
	}
	return want
}

// Each kubeconfig keeps its own server name, so the serving certificate is checked for all of them.
func TestHosted(t *testing.T) {
	t.Parallel()
	for identities, admin := range map[controlplane.Identities]string{
		controlplane.Kubeadm: "super-admin", controlplane.Gardener: "gardener", controlplane.OpenShift: "admin",
	} {
		t.Run(string(identities), func(t *testing.T) {
			p := newPlane(t, controlplane.Config{
				Endpoint: "api.external.example", InternalEndpoint: "api.internal.example", Namespace: "tenant", Identities: identities,
				Key: pki.ECDSAP256, Tunnel: controlplane.Konnectivity, UserKubeconfig: true, BasicAuth: true, VPA: true,
				Clients: []controlplane.Client{
					{Name: "backup", User: "jo", Groups: []string{"ops", "backup"}, Scope: controlplane.ScopeService},
					{Name: "csi", ServiceAccount: "storage/csi"},
					{Name: "probe", Groups: []string{"ops"}, Token: true},
				},
			}, 1)
			p.servers[0].adminFile = filepath.Join(t.TempDir(), "kubeconfig")
			require.NoError(t, os.WriteFile(p.servers[0].adminFile, p.generate(t).Data(admin)[secretsmanager.DataKubeconfig], 0o600))
			b := booted{p, p.servers[0], p.boot(t)}

			t.Run("Clients", b.hostedClients)
			t.Run("CSR", func(t *testing.T) { b.sees(t, p.throughCSR(t, identity{"jo"}), identity{"jo"}) })
			t.Run("FrontProxy", b.frontProxy)
			t.Run("ShortLivedAdmin", b.shortLivedAdmin)
			if identities == controlplane.Gardener {
				t.Run("Revoke", b.revoke)
			}
		})
	}
}

// clientsOf returns the client of every kubeconfig and token Secret.
func (b booted) clientsOf(t *testing.T, result *secretsmanager.Result) map[string]*rest.Config {
	clients := map[string]*rest.Config{}
	for _, step := range result.Steps {
		switch data := result.Data(step.Name); step.Kind {
		case secretsmanager.KindKubeconfig:
			clients[step.Name] = restConfig(t, data[secretsmanager.DataKubeconfig])
		case secretsmanager.KindToken:
			clients[step.Name] = b.withToken(t, string(data[secretsmanager.DataToken]))
			clients[step.Name].CAData = data[secretsmanager.DataCACert]
		}
	}
	return clients
}

func (b booted) hostedClients(t *testing.T) {
	want, clients := hostedIdentities(b.plane.config.Identities), b.clientsOf(t, b.result)
	require.Len(t, clients, len(want))
	for name, config := range clients {
		require.Contains(t, want, name)
		b.sees(t, config, want[name])
	}
	strangers := []string{"kube-apiserver-etcd-client", "konnectivity-server-client-tls"}
	if b.plane.config.Identities != controlplane.Kubeadm {
		strangers = append(strangers, "kube-apiserver-kubelet-client")
	}
	for _, name := range strangers {
		b.refuses(t, b.withCertificate(t, b.result.Data(name)), name)
	}
}

func (b booted) shortLivedAdmin(t *testing.T) {
	issue := func(validity time.Duration) *rest.Config {
		kubeconfig, err := controlplane.AdminKubeconfig(t.Context(), b.plane.Manager, b.plane.config, controlplane.AdminRequest{User: "jo", Validity: validity})
		require.NoError(t, err)
		return restConfig(t, kubeconfig)
	}
	config := issue(0)
	b.sees(t, config, identity{"jo", "kubeadm:cluster-admins"})
	assert.True(t, apierrors.IsForbidden(b.listSecrets(t, config)), "it has rights that no binding gave it")
	b.plane.makeAdmins(t, "kubeadm:cluster-admins", config)

	config = issue(time.Second)
	time.Sleep(2 * time.Second)
	b.refuses(t, config, "an expired kubeconfig")
}

func (b booted) revoke(t *testing.T) {
	result, rollout, err := controlplane.Revoke(t.Context(), b.plane.Manager, "leak", b.plane.specs...)
	require.NoError(t, err)
	require.Contains(t, rollout.Restart, controlplane.APIServer)
	b.write(t, result)
	b.restart(t)

	want, old := hostedIdentities(b.plane.config.Identities), b.clientsOf(t, b.result)
	require.NotEmpty(t, old[controlplane.UserKubeconfig].BearerToken)
	for name, config := range b.clientsOf(t, result) {
		b.sees(t, config, want[name])
		if old[name].BearerToken != "" {
			b.refuses(t, old[name], "the old "+name)
		} else {
			b.sees(t, old[name], want[name])
		}
	}
}
