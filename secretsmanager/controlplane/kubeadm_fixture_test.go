package controlplane_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// kubeadmNode is a machine's directory, whose manifests know it as /etc/kubernetes.
type kubeadmNode string

// nodeOptions default to the one machine node-1 at 192.0.2.10, made by a current kubeadm.
type nodeOptions struct {
	name, address string
	// cluster has further lines of the ClusterConfiguration.
	cluster string
	// rootsOf has roots to start from, as does the machine whose cluster this one joins.
	rootsOf kubeadmNode
	// old asks for kubeadm 1.24.
	old bool
	// rsa asks for kubeadm's default keys, which take longer.
	rsa bool
}

// runKubeadm has the real kubeadm write certificates, kubeconfigs and manifests.
func runKubeadm(t *testing.T, o nodeOptions) kubeadmNode {
	program, api, more := "kubeadm", "v1beta4", "kubernetesVersion: v1.34.0\nencryptionAlgorithm: ECDSA-P256"
	if o.old {
		program, api, more = "kubeadm@1.24", "v1beta3", "kubernetesVersion: v1.24.0\nfeatureGates: {PublicKeysECDSA: true}"
	}
	if o.rsa {
		more, _, _ = strings.Cut(more, "\n")
	}
	kubeadm, n := testenv.Program(t, program), kubeadmNode(t.TempDir())
	if o.rootsOf != "" {
		for _, path := range []string{"ca.crt", "ca.key", "sa.pub", "sa.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key"} {
			if data, err := os.ReadFile(o.rootsOf.path("pki/" + path)); err == nil {
				n.put(t, "pki/"+path, data)
			}
		}
	}
	scratch := kubeadmNode(t.TempDir())
	scratch.put(t, "kubeadm.yaml", fmt.Appendf(nil, `apiVersion: kubeadm.k8s.io/%[1]s
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %[2]s}
nodeRegistration: {name: %[3]q, criSocket: "unix://%[4]s/none"}
---
apiVersion: kubeadm.k8s.io/%[1]s
kind: ClusterConfiguration
certificatesDir: %[4]s/pki
%[5]s
%[6]s
`, api, cmp.Or(o.address, "192.0.2.10"), cmp.Or(o.name, "node-1"), n, more, o.cluster))
	phases := [][]string{{"certs", "all"}, {"kubeconfig", "all", "--kubeconfig-dir", string(n)}}
	if !o.old { // only a dry run leaves the machine alone, and 1.24 has none for these phases
		phases = append(phases, []string{"control-plane", "all", "--dry-run"}, []string{"etcd", "local", "--dry-run"})
	}
	for _, phase := range phases {
		cmd := exec.CommandContext(t.Context(), kubeadm, slices.Concat([]string{"init", "phase"}, phase, []string{"--config", scratch.path("kubeadm.yaml")})...)
		cmd.Env = append(os.Environ(), "KUBEADM_INIT_DRYRUN_DIR="+string(scratch))
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	for _, name := range []string{"etcd.yaml", "kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml"} {
		if manifest, err := os.ReadFile(scratch.path(name)); err == nil {
			n.put(t, "manifests/"+name, []byte(strings.ReplaceAll(string(manifest), string(n), "/etc/kubernetes")))
		}
	}
	return n
}

func (n kubeadmNode) path(name string) string { return filepath.Join(string(n), name) }

func (n kubeadmNode) fs() fs.FS { return os.DirFS(string(n)) }

func (n kubeadmNode) get(t *testing.T, name string) []byte {
	data, err := os.ReadFile(n.path(name))
	require.NoError(t, err)
	return data
}

func (n kubeadmNode) put(t *testing.T, name string, data []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(n.path(name)), 0o700))
	require.NoError(t, os.WriteFile(n.path(name), data, 0o600))
}

func (n kubeadmNode) remove(t *testing.T, names ...string) {
	for _, name := range names {
		require.NoError(t, os.RemoveAll(n.path(name)))
	}
}

func (n kubeadmNode) copy(t *testing.T) kubeadmNode {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, n.fs()))
	return kubeadmNode(dir)
}

func (n kubeadmNode) replace(t *testing.T, name, old, with string) {
	require.Contains(t, string(n.get(t, name)), old)
	n.put(t, name, []byte(strings.Replace(string(n.get(t, name)), old, with, 1)))
}

// addFlags appends to a component's command, where a flag wins over an earlier one.
func (n kubeadmNode) addFlags(t *testing.T, component string, flags ...string) {
	n.replace(t, "manifests/"+component+".yaml", "\n    image: ", "\n    - "+strings.Join(flags, "\n    - ")+"\n    image: ")
}

// mountAll gives the API server the whole directory.
func (n kubeadmNode) mountAll(t *testing.T) {
	const manifest = "manifests/kube-apiserver.yaml"
	n.replace(t, manifest, "    volumeMounts:\n", "    volumeMounts:\n    - {name: all, mountPath: /etc/kubernetes}\n")
	n.replace(t, manifest, "\n  volumes:\n", "\n  volumes:\n  - {name: all, hostPath: {path: /etc/kubernetes}}\n")
}

func (n kubeadmNode) ca(t *testing.T, base string) *pki.CA {
	ca, err := pki.LoadCA(n.get(t, base+".crt"), n.get(t, base+".key"))
	require.NoError(t, err)
	return ca
}

// issue has the cluster's CA sign a certificate outside the set.
func (n kubeadmNode) issue(t *testing.T, base string, req pki.Request) {
	cert, err := n.ca(t, "pki/ca").Issue(req)
	require.NoError(t, err)
	key, err := cert.KeyPEM()
	require.NoError(t, err)
	n.put(t, base+".crt", cert.CertPEM())
	n.put(t, base+".key", key)
}

// face is what the peers of a certificate or a kubeconfig go by.
type face struct {
	user, server  string
	groups, hosts []string
}

// faces returns the face of each certificate and kubeconfig that is not a CA's, by path.
func (n kubeadmNode) faces(t *testing.T) map[string]face {
	faces := map[string]face{}
	for path, file := range adoptableFiles(t, string(n)) {
		var f face
		data := file.Data
		if strings.HasSuffix(path, ".conf") {
			info, err := kubeconfig.Inspect(data)
			require.NoError(t, err, path)
			data, f.server = info.User.CertPEM, info.Server
		}
		if certs, err := pki.ParseCertificates(data); err == nil && !certs[0].IsCA {
			f.user, f.groups, f.hosts = certs[0].Subject.CommonName, certs[0].Subject.Organization, hostsOf(certs[0])
			faces[path] = f
		}
	}
	require.NotEmpty(t, faces)
	return faces
}

func (n kubeadmNode) requireFaces(t *testing.T, before map[string]face) {
	t.Helper()
	after := n.faces(t)
	for path, was := range before {
		now := after[path]
		require.Subset(t, now.hosts, was.hosts, path)
		now.hosts = was.hosts
		require.Equal(t, was, now, path)
	}
}

// adoptedSet is a store that has adopted a source.
type adoptedSet struct {
	config  controlplane.Config
	specs   []secretsmanager.Spec
	manager *secretsmanager.Manager
	clock   *clocktesting.FakeClock
}

// adopt makes the two calls, for a cluster that is not encrypted.
func (n kubeadmNode) adopt(t *testing.T) *adoptedSet {
	t.Helper()
	config, adoptions, err := n.read(t, secretsmanager.Unencrypted())
	require.NoError(t, err)
	return newAdoptedSet(t, config, adoptions)
}

func (n kubeadmNode) read(t *testing.T, encryption secretsmanager.Material) (controlplane.Config, []secretsmanager.Adoption, error) {
	config, err := controlplane.ConfigFromKubeadm(n.fs())
	require.NoError(t, err)
	config.Key = pki.ECDSAP256
	adoptions, err := controlplane.FromKubeadm(config, n.fs(), encryption)
	return config, adoptions, err
}

func newAdoptedSet(t *testing.T, config controlplane.Config, adoptions []secretsmanager.Adoption) *adoptedSet {
	t.Helper()
	s := &adoptedSet{config: config, clock: clocktesting.NewFakeClock(time.Now())}
	var err error
	s.specs, err = controlplane.Specs(config)
	require.NoError(t, err)
	s.manager, err = secretsmanager.New(secretsmanager.NewMemoryStore(), secretsmanager.WithClock(s.clock))
	require.NoError(t, err)
	_, err = s.manager.Adopt(t.Context(), adoptions...)
	require.NoError(t, err)
	return s
}

func (s *adoptedSet) generate(t *testing.T) *secretsmanager.Result {
	t.Helper()
	result, err := s.manager.Generate(t.Context(), s.specs...)
	require.NoError(t, err)
	return result
}

func (s *adoptedSet) rotate(t *testing.T, to secretsmanager.Phase, names ...string) *secretsmanager.Result {
	t.Helper()
	result, err := s.manager.Rotate(t.Context(), phase(to, names...), s.specs...)
	require.NoError(t, err)
	return result
}

func (n kubeadmNode) write(t *testing.T, result *secretsmanager.Result) {
	t.Helper()
	require.NoError(t, controlplane.WriteKubeadm(string(n), result))
}

// holdsBack requires that a write is refused for some files, which are separated by spaces, and leaves them alone.
func (n kubeadmNode) holdsBack(t *testing.T, result *secretsmanager.Result, paths string, texts ...string) {
	t.Helper()
	before := filesIn(t, string(n))
	requireAdoptionRefused(t, controlplane.WriteKubeadm(string(n), result), append(texts, strings.Fields(paths)...)...)
	touched := touchedSince(t, string(n), before)
	for _, path := range strings.Fields(paths) {
		require.NotContains(t, touched, path)
	}
}
