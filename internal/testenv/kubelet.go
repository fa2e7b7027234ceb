package testenv

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// nobody is the user and the group of a kubelet in a test that root runs.
const nobody = 65534

// kubeletSettings switch off all that needs rights over the machine. The lease is renewed every two seconds.
const kubeletSettings = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
nodeLeaseDurationSeconds: 8
featureGates:
  KubeletInUserNamespace: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 1Mi
resolvConf: ""
`

// Kubelet says how [Host.StartKubelet] runs one.
type Kubelet struct {
	// Name is the Node's.
	Name string
	// Dir stands for /etc/kubernetes, and must be below a TempDir of the test. The kubelet reads
	// pki/ca.crt and kubelet.conf there, and bootstrap-kubelet.conf if it has no certificate.
	Dir string
	// Flags follow the usual ones, which include --rotate-certificates and --rotate-server-certificates.
	Flags []string
}

// CertDir stands for /var/lib/kubelet/pki, where the kubelet keeps the certificates that it asked for.
func (k Kubelet) CertDir() string { return filepath.Join(k.Dir, "kubelet-pki") }

// StartKubelet runs a real kubelet that serves on port 10250 of the host. Its Node becomes Ready, but
// its container runtime is a fake that runs nothing. To restart it, kill the process and call again.
//
// A kubelet sets kernel parameters and makes cgroups wherever it may. So it never runs as the
// machine's root: it is an ordinary user, in user, mount and process namespaces of its own.
func (h *Host) StartKubelet(t testing.TB, k Kubelet) *Process {
	t.Helper()
	// The user may have no way to the program's directory, so the program is passed as an open file.
	program, err := os.Open(Program(t, "kubelet"))
	require.NoError(t, err)
	defer program.Close()

	work := t.TempDir()
	settings, socket := filepath.Join(work, "config.yaml"), filepath.Join(work, "cri")
	require.NoError(t, os.WriteFile(settings, []byte(kubeletSettings), 0o600))
	serveRuntime(t, socket)

	command := slices.Concat([]string{
		Program(t, "unshare"), "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c",
		`mount -t tmpfs none /var/lib && mount -t tmpfs none /var/log && exec /proc/self/fd/3 "$@"`, "kubelet",
		"--config=" + settings,
		"--container-runtime-endpoint=unix://" + socket,
		"--volume-plugin-dir=/var/lib/kubelet/volume-plugins",
		"--hostname-override=" + k.Name,
		"--node-ip=" + h.Address,
		"--kubeconfig=" + filepath.Join(k.Dir, "kubelet.conf"),
		"--bootstrap-kubeconfig=" + filepath.Join(k.Dir, "bootstrap-kubelet.conf"),
		"--client-ca-file=" + filepath.Join(k.Dir, "pki", "ca.crt"),
		"--cert-dir=" + k.CertDir(),
		"--rotate-certificates",
		"--rotate-server-certificates",
	}, k.Flags)
	if os.Getenv(outerUserVariable) == "0" {
		giveToNobody(t, work)
		giveToNobody(t, k.Dir)
		id := strconv.Itoa(nobody)
		command = append([]string{Program(t, "setpriv"), "--reuid=" + id, "--regid=" + id, "--clear-groups", "--pdeathsig=KILL"}, command...)
	}
	cmd := h.Command(t, command[0], command[1:]...)
	cmd.Dir, cmd.ExtraFiles = work, []*os.File{program}
	p := StartCommand(t, cmd)
	p.name = "kubelet " + k.Name
	return p
}

// giveToNobody hands over a directory with all that is in it, and opens the way to it.
func giveToNobody(t testing.TB, dir string) {
	t.Helper()
	below, err := filepath.Rel(privateTemp, dir)
	require.NoError(t, err)
	require.True(t, filepath.IsLocal(below), "%s is not below a TempDir of the test", dir)
	for parent := filepath.Dir(below); parent != "."; parent = filepath.Dir(parent) {
		require.NoError(t, os.Chmod(filepath.Join(privateTemp, parent), 0o711))
	}
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	}))
}
