package testenv_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/kubeconfig"
)

func TestKubeletOnAHostOfItsOwn(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	cluster := testenv.StartCluster(t, testenv.Options{APIServerFlags: []string{"--bind-address=0.0.0.0"}})
	_, port, err := net.SplitHostPort(cluster.Config.Host[len("https://"):])
	require.NoError(t, err)
	conf, err := kubeconfig.Build(kubeconfig.Config{
		Servers: []kubeconfig.Server{{Address: net.JoinHostPort(testenv.TestAddress, port), TLSServerName: "localhost"}},
		CA:      cluster.CA.CertPEM(),
		User:    kubeconfig.User{CertPEM: cluster.Config.CertData, KeyPEM: cluster.Config.KeyData},
	})
	require.NoError(t, err)
	kubelet := testenv.Kubelet{Name: "worker", Dir: t.TempDir(), Flags: []string{"--rotate-server-certificates=false"}}
	require.NoError(t, os.Mkdir(filepath.Join(kubelet.Dir, "pki"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(kubelet.Dir, "pki", "ca.crt"), cluster.CA.CertPEM(), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(kubelet.Dir, "kubelet.conf"), conf, 0o600))

	host := testenv.NewHost(t, 21)
	process := host.StartKubelet(t, kubelet)
	var node *corev1.Node
	testenv.Await(t, process, func() error {
		if node, err = cluster.Client.CoreV1().Nodes().Get(t.Context(), "worker", metav1.GetOptions{}); err != nil {
			return err
		}
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			return errors.New("the node is not ready")
		}
		return nil
	})
	assert.Contains(t, node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: host.Address})

	if os.Getenv("PLANEKEYS_OUTER_USER") == "0" {
		made, err := os.Stat(kubelet.CertDir())
		require.NoError(t, err)
		assert.NotZero(t, made.Sys().(*syscall.Stat_t).Uid, "the kubelet ran as root")
	}

	dial := func(address string) error {
		conn, err := net.Dial("tcp", net.JoinHostPort(address, "10250"))
		if err == nil {
			_ = conn.Close()
		}
		return err
	}
	require.NoError(t, dial(host.Address))
	require.Error(t, dial("127.0.0.1"), "a host has its own ports")
	process.Kill()
	testenv.Await(t, nil, func() error {
		if dial(host.Address) == nil {
			return errors.New("the kubelet still serves")
		}
		return nil
	})
}
