package controlplane_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

func flagValues(flags []string) map[string]string {
	values := map[string]string{}
	for _, flag := range flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		values[name] = value
	}
	return values
}

func TestFlagsNameTheRightFiles(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		config               controlplane.Config
		signerFlag, signerCA string
	}{
		{controlplane.Config{}, "cluster-signing-cert-file", "ca"},
		{gardenerConfig(), "cluster-signing-kubelet-serving-cert-file", "kubelet-ca"},
		{openShiftConfig(), "cluster-signing-cert-file", "client-ca"},
		{controlplane.Config{ExtraCAs: []string{"client-ca", "kubelet-ca", "etcd-peer-ca"}}, "cluster-signing-kubelet-client-cert-file", "client-ca"},
	} {
		cp, dir := controlplanetest.New(t, c.config), t.TempDir()
		require.NoError(t, controlplane.WriteKubeadm(dir, cp.Rotate(phase("trust", c.signerCA, "service-account-key"))))
		lines, err := controlplane.Flags(cp.Config, controlplane.Machine{Dir: dir})
		require.NoError(t, err)
		for _, flag := range slices.Concat(lines.Etcd, lines.APIServer, lines.ControllerManager, lines.Scheduler) {
			if _, value, _ := strings.Cut(flag, "="); filepath.IsAbs(value) {
				assert.FileExists(t, value)
			}
		}
		holds := func(flags []string, flag, secret, key string) {
			data, err := os.ReadFile(flagValues(flags)[flag])
			require.NoError(t, err, flag)
			assert.Equal(t, string(cp.Data(secret)[key]), string(data), flag)
		}
		clientCAs, err := controlplane.ClientCABundle(cp.Config)
		require.NoError(t, err)
		holds(lines.APIServer, "client-ca-file", clientCAs, "ca.crt")
		holds(lines.APIServer, "requestheader-client-ca-file", "front-proxy-ca-bundle", "ca.crt")
		holds(lines.APIServer, "service-account-key-file", "service-account-key", "signing.pub")
		holds(lines.Etcd, "trusted-ca-file", "kube-apiserver-etcd-client", "ca.crt")
		holds(lines.Etcd, "peer-trusted-ca-file", "etcd-peer", "ca.crt")
		holds(lines.ControllerManager, "root-ca-file", "ca-bundle", "ca.crt")
		holds(lines.ControllerManager, c.signerFlag, c.signerCA, "ca.crt")
		holds(lines.ControllerManager, strings.Replace(c.signerFlag, "cert", "key", 1), c.signerCA, "ca.key")
		assert.Equal(t, leafOf(t, cp, "front-proxy-client").X509().Subject.CommonName, flagValues(lines.APIServer)["requestheader-allowed-names"])
	}
}

func TestFlagsAddresses(t *testing.T) {
	t.Parallel()
	lines, err := controlplane.Flags(controlplane.Config{Endpoint: "localhost:7443"}, controlplane.Machine{})
	require.NoError(t, err)
	assert.Subset(t, lines.APIServer, []string{
		"--secure-port=7443", "--bind-address=127.0.0.1", "--etcd-servers=https://127.0.0.1:2379", "--client-ca-file=/etc/kubernetes/pki/ca.crt",
	})
	assert.Subset(t, lines.Etcd, []string{"--listen-client-urls=https://127.0.0.1:2379", "--initial-cluster=control-plane=https://127.0.0.1:2380"})

	config := controlplane.Config{
		Endpoint: "api.example.com", EtcdHosts: []string{"*.etcd.example.com"}, ServiceCIDRs: []string{"10.96.10.10/20", "10.97.0.0/16", "fd00::/108"},
	}
	lines, err = controlplane.Flags(config, controlplane.Machine{Etcd: "a.etcd.example.com", EtcdPeer: "[::1]:9"})
	require.NoError(t, err)
	assert.Subset(t, lines.APIServer, []string{"--secure-port=443", "--service-cluster-ip-range=10.96.0.0/20,fd00::/108"})
	assert.NotContains(t, flagValues(lines.APIServer), "bind-address")
	assert.Subset(t, lines.Etcd, []string{
		"--listen-client-urls=https://0.0.0.0:2379", "--advertise-client-urls=https://a.etcd.example.com:2379", "--listen-peer-urls=https://[::1]:9",
	})

	_, err = controlplane.Flags(config, controlplane.Machine{Etcd: "192.0.2.1", Port: -1})
	assert.ErrorContains(t, err, "EtcdHosts")
	assert.ErrorContains(t, err, "Port")
	config.ExternalEtcd = true
	lines, err = controlplane.Flags(config, controlplane.Machine{Etcd: "192.0.2.1", Port: 6443})
	require.NoError(t, err)
	assert.Empty(t, lines.Etcd)
	assert.Subset(t, lines.APIServer, []string{"--secure-port=6443", "--etcd-servers=https://192.0.2.1:2379"})
}
