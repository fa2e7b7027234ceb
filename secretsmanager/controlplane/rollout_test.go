package controlplane_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

// describe writes a rollout as "restart | reload", with no "kube-" before a name.
func describe(r controlplane.Rollout) string {
	return strings.TrimSpace(strings.ReplaceAll(strings.Join(r.Restart, " ")+" | "+strings.Join(r.Reload, " "), "kube-", ""))
}

func TestRolloutOfRotations(t *testing.T) {
	t.Parallel()
	always := func(want string) [3]string { return [3]string{want, want, want} }
	vpn, split := controlplane.Config{Tunnel: controlplane.ReversedVPN}, controlplane.Config{ExtraCAs: []string{"client-ca", "kubelet-ca", "etcd-peer-ca"}}
	for _, c := range []struct {
		config controlplane.Config
		root   string
		want   [3]string // at trust, switch and done
	}{
		{root: "ca", want: [3]string{
			"controller-manager scheduler kubelet | apiserver", "apiserver controller-manager scheduler kubelet |", "apiserver controller-manager scheduler kubelet |",
		}},
		{root: "front-proxy-ca", want: [3]string{"| apiserver", "apiserver |", "apiserver |"}},
		{root: "etcd-ca", want: always("etcd apiserver |")},
		{root: "service-account-key", want: [3]string{"apiserver |", "apiserver controller-manager |", "apiserver |"}},
		{root: "encryption-key", want: always("| apiserver")},
		{root: "ssh-keypair", want: always("| sshd")},
		{controlplane.Config{Identities: controlplane.OpenShift, Tunnel: controlplane.Konnectivity}, "konnectivity-ca", always("konnectivity-agent konnectivity-server apiserver |")},
		{vpn, "ca-vpn", always("apiserver vpn-seed vpn-shoot |")},
		{split, "etcd-peer-ca", always("etcd |")},
		{split, "kubelet-ca", [3]string{"apiserver kubelet |", "apiserver kubelet | controller-manager", "apiserver kubelet |"}},
		{split, "client-ca", [3]string{"| apiserver", "controller-manager scheduler kubelet | apiserver", "controller-manager scheduler kubelet | apiserver"}},
		{split, "ca", [3]string{"controller-manager scheduler kubelet |", "controller-manager scheduler kubelet | apiserver", "controller-manager scheduler kubelet | apiserver"}},
		{openShiftConfig(), "admin-ca", always("| apiserver")},
		{gardenerConfig(), "konnectivity-ca", [3]string{"konnectivity-server |", "konnectivity-server apiserver |", "konnectivity-server apiserver |"}},
	} {
		cp := controlplanetest.New(t, c.config)
		for i, to := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
			assert.Equal(t, c.want[i], describe(controlplane.RolloutOf(cp.Rotate(phase(to, c.root)))), "%s at %s", c.root, to)
			assert.Zero(t, controlplane.RolloutOf(cp.Generate()))
		}
	}
}

func TestRolloutOfSingleSecrets(t *testing.T) {
	t.Parallel()
	config := gardenerConfig()
	config.Tunnel, config.VPA = controlplane.LegacyVPN, false
	cp := controlplanetest.New(t, config)
	for name, want := range map[string]string{
		"kube-apiserver": "| apiserver", "kube-apiserver-etcd-client": "| apiserver", "etcd-server": "| etcd", "etcd-healthcheck-client": "|",
		"static-tokens": "apiserver |", "kube-apiserver-basic-auth": "apiserver |", "kube-scheduler": "scheduler |", "kube-scheduler-server": "scheduler |",
		"vpn-tlsauth": "vpn-seed vpn-shoot |", "vpn-seed": "vpn-seed |", "vpn-shoot-server": "vpn-shoot |", "prometheus-kubelet": "prometheus |",
		"monitoring-ingress-credentials": "monitoring-ingress |", "cluster-autoscaler": "cluster-autoscaler |",
	} {
		result := cp.Rotate(secretsmanager.Rotation{ID: "now", Names: []string{name}, Immediate: true})
		assert.Equal(t, want, describe(controlplane.RolloutOf(result)), name)
	}
	assert.Zero(t, controlplane.RolloutOf(nil))
}
