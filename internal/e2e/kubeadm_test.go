package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
)

// documentationAddress is advertised where the server is on loopback, which kubeadm refuses. Nothing dials it.
const documentationAddress = "192.0.2.10"

// kubeadmConfig states all that kubeadm would otherwise look up on the machine or the internet.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: ` + documentationAddress + `
nodeRegistration:
  name: control-plane
  criSocket: unix:///nonexistent/cri.sock
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %s
`

// kubeadm runs a command that sees the server's directory as /etc/kubernetes, the only place where
// it looks for kubeconfigs.
func (s apiServer) kubeadm(t testing.TB, args ...string) string {
	t.Helper()
	return runKubeadmIn(t, filepath.Dir(filepath.Dir(s.dir)), kubeadmConfigFor(t, s.address), args...)
}

func kubeadmConfigFor(t testing.TB, endpoint string) string {
	return fmt.Sprintf(kubeadmConfig, run(t, "kubeadm", "version", "--output=short"), endpoint)
}

func runKubeadmIn(t testing.TB, root, config string, args ...string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(root, "kubeadm.yaml"), []byte(config), 0o600))
	args = append(args, "--rootfs="+root, "--config=/kubeadm.yaml")
	if os.Geteuid() != 0 { // --rootfs is a chroot
		return run(t, "unshare", append([]string{"--map-root-user", testenv.Program(t, "kubeadm")}, args...)...)
	}
	return run(t, "kubeadm", args...)
}
