package e2e_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/internal/testenv"
)

// kubeadmMachine is a host on which kubeadm has made a control plane that knows nothing of us. The
// test stands in for its kubelet, and starts each static pod from its manifest.
type kubeadmMachine struct {
	*plane
	apiServer
	host *testenv.Host
	// root is the machine's file system.
	root      string
	scheduler *component
}

func newKubeadmMachine(t *testing.T) *kubeadmMachine {
	m := &kubeadmMachine{host: testenv.NewHost(t, 11), root: t.TempDir()}
	pod := func(program, port string) *component {
		return &component{program: program, dir: filepath.Join(m.root, "etc/kubernetes"), address: m.host.Address + ":" + port}
	}
	server := pod("kube-apiserver", "6443")
	m.apiServer, m.scheduler = apiServer{server, server.file("super-admin.conf")}, pod("kube-scheduler", "")
	m.plane = &plane{servers: []apiServer{m.apiServer}, etcd: pod("etcd", "2379"), controllers: pod("kube-controller-manager", "")}
	for _, phase := range []string{"certs all", "kubeconfig all", "etcd local", "control-plane all"} {
		m.runPhase(t, phase, "")
	}
	return m
}

// runPhase runs a phase of "kubeadm init", with further lines of the ClusterConfiguration.
func (m *kubeadmMachine) runPhase(t *testing.T, phase, more string) {
	config := strings.Replace(kubeadmConfigFor(t, m.address), documentationAddress, m.host.Address, 1)
	// kubeadm chooses etcd's flags by its version, which is the third word of "etcd Version: 3.5.0".
	config += "etcd: {local: {imageTag: " + strings.Fields(run(t, "etcd", "--version"))[2] + "-0}}\n"
	runKubeadmIn(t, m.root, config+more, append([]string{"init", "phase"}, strings.Fields(phase)...)...)
}

// startPod runs the command of a manifest. Its paths lead into a directory that has only the pod's volumes.
func (m *kubeadmMachine) startPod(t *testing.T, c *component) {
	var pod corev1.Pod
	require.NoError(t, yaml.Unmarshal(readFile(t, c.file("manifests/"+c.program+".yaml")), &pod))
	container, view := pod.Spec.Containers[0], t.TempDir()
	slices.SortFunc(container.VolumeMounts, func(a, b corev1.VolumeMount) int { return strings.Compare(a.MountPath, b.MountPath) })
	for _, mount := range container.VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		link := filepath.Join(view, mount.MountPath)
		if _, err := os.Lstat(link); err != nil { // or else an outer volume has it
			require.NoError(t, os.MkdirAll(filepath.Dir(link), 0o700))
			require.NoError(t, os.Symlink(filepath.Join(m.root, volume.HostPath.Path), link))
		}
	}
	c.flags = nil
	for _, flag := range container.Command[1:] {
		c.flags = append(c.flags, strings.Replace(flag, "=/", "="+view+"/", 1))
	}
	if c.program == "kube-controller-manager" { // it would make this directory outside the test's
		c.flags = append(c.flags, "--flex-volume-plugin-dir="+t.TempDir())
	}
	c.process = m.host.Start(t, testenv.Program(t, container.Command[0]), c.flags...)
}

// restartPods returns once the API server is ready, and the two other components have become the leaders.
func (m *kubeadmMachine) restartPods(t *testing.T) {
	for _, c := range append(m.components(), m.scheduler) {
		if c.process != nil {
			c.process.Kill()
		}
	}
	m.startPod(t, m.etcd)
	m.startPod(t, m.component)
	m.await(t)
	// A new leader would otherwise wait for the old lease to run out.
	leases := m.admin(t).CoordinationV1().Leases("kube-system")
	for _, c := range []*component{m.controllers, m.scheduler} {
		if c.process != nil {
			require.NoError(t, leases.Delete(t.Context(), c.program, metav1.DeleteOptions{}))
		}
		m.startPod(t, c)
	}
	for _, c := range []*component{m.controllers, m.scheduler} {
		testenv.Await(t, c.process, func() error {
			lease, err := leases.Get(t.Context(), c.program, metav1.GetOptions{})
			if err == nil && !lease.Spec.RenewTime.After(lease.Spec.AcquireTime.Time) {
				return errors.New("the leader has not renewed its lease yet")
			}
			return err
		})
	}
	m.awaitPath(t, m.controllers.process, "/api/v1/namespaces/default/serviceaccounts/default")
}
