package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

// site is one -dir.
type site struct {
	*testing.T
	dir string
}

func newSite(t *testing.T) site { return site{t, filepath.Join(t.TempDir(), "out")} }

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) read(name string) string {
	data, err := os.ReadFile(s.path("kubernetes/" + name))
	require.NoError(s, err)
	return string(data)
}

func (s site) snapshot() map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(s.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			info, err := entry.Info()
			require.NoError(s, err)
			data, err := os.ReadFile(s.path(path))
			require.NoError(s, err)
			files[path] = info.ModTime().String() + string(data)
		}
		return nil
	})
	return files
}

// try runs the program, and returns its output and the files that it touched.
func (s site) try(args ...string) (output string, touched []string, err error) {
	var out strings.Builder
	before := s.snapshot()
	err = run(s.Context(), append([]string{"-dir", s.dir, "-key", "P256"}, args...), &out, io.Discard)
	for path, state := range s.snapshot() {
		if before[path] != state {
			touched = append(touched, path)
		}
	}
	return out.String(), touched, err
}

// run returns the output, and the touched files of the kubeadm directory.
func (s site) run(args ...string) (output string, touched []string) {
	s.Helper()
	output, all, err := s.try(args...)
	require.NoError(s, err)
	for _, path := range all {
		if name, ok := strings.CutPrefix(path, "kubernetes/"); ok && name[0] != '.' {
			touched = append(touched, name)
		}
	}
	return output, touched
}

func (s site) writesNothing(args ...string) string {
	s.Helper()
	output, touched, err := s.try(args...)
	require.NoError(s, err)
	assert.Empty(s, touched, args)
	return output
}

func (s site) refuses(want string, args ...string) {
	s.Helper()
	_, touched, err := s.try(args...)
	assert.ErrorContains(s, err, want, args)
	assert.Empty(s, touched, args)
}

func (s site) inPlace() []string {
	return []string{"-adopt", s.path("kubernetes"), "-encryption-config", s.path("kubernetes/encryption-config.yaml")}
}

func (s site) roots() (contents []string) {
	for _, name := range strings.Fields("pki/ca.key pki/ca.crt pki/etcd/ca.key pki/front-proxy-ca.key pki/sa.key encryption-config.yaml static-tokens.csv ssh/id.pub") {
		contents = append(contents, s.read(name))
	}
	return contents
}

func TestCreateRepeatAndMove(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	assert.Regexp(t, `(?m)^ca +create +Missing`, s.writesNothing("-plan"))
	assert.NoDirExists(t, s.dir)

	output, _ := s.run("-service-cidr", "10.0.0.0/16, FD00::/108,")
	assert.Regexp(t, `(?m)^kube-apiserver +create +Missing +\d{4}-\d\d-\d\d`, output)
	assert.NotContains(t, output, "Restart")
	_, hosts := namesIn(s.path("kubernetes/pki/apiserver.crt"))
	assert.Subset(t, hosts, []string{"10.0.0.1", "fd00::1"})
	cidrs := []string{"-service-cidr", "fd00::/108", "-service-cidr", "10.0.0.0/16"}
	assert.NotContains(t, s.writesNothing(cidrs...), "create")

	output, touched := s.run(append(cidrs, "-endpoint", " HTTPS://API.example.com:6443/")...)
	assert.ElementsMatch(t, strings.Fields("pki/apiserver.crt pki/apiserver.key admin.conf super-admin.conf kubelet.conf controller-manager.conf scheduler.conf"), touched)
	assert.Contains(t, s.read("admin.conf"), "https://api.example.com:6443")
	assert.Contains(t, output, "Restart: kube-controller-manager, kube-scheduler, kubelet\n")
}

func TestALaterRunKeepsTheNames(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run("-endpoint", "api.example.com:8443", "-service-cidr", "10.0.0.0/16")
	s.writesNothing()

	saved, err := os.ReadFile(s.path("settings.json"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(s.path("settings.json"), []byte("\ufeff"+strings.ReplaceAll(string(saved), "\n", "\r\n")), 0o600))
	s.writesNothing()
	require.NoError(t, os.WriteFile(s.path("settings.json"), saved[:len(saved)/2], 0o600))
	s.refuses("settings.json is unreadable")

	require.NoError(t, os.Remove(s.path("settings.json")))
	s.run("-rotate", "ca", "-id", "leak", "-immediate")
	_, hosts := namesIn(s.path("kubernetes/pki/apiserver.crt"))
	assert.Subset(t, hosts, []string{"api.example.com", "10.0.0.1"})
	assert.Contains(t, s.read("admin.conf"), "server: https://api.example.com:8443\n")
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for args, want := range map[string]string{
		"-endpoint a:b:c":                       "a:b:c",
		"-endpoint=":                            "Endpoint",
		"-service-cidr 10.0.0.0/8,10.0.0.0/33":  "10.0.0.0/33",
		"-service-cidr ,":                       "empty",
		"-key dsa":                              "dsa",
		"-dir=":                                 "-dir",
		"-plan true":                            `"true"`,
		"-id a":                                 "need -rotate",
		"-immediate":                            "need -rotate",
		"-rotate ca -to trust":                  "-id",
		"-rotate ca -id a":                      "-to",
		"-rotate ca -id a -to done -immediate":  "either",
		"-rotate ca -id a -to trust -rewritten": "-to done",
		"-rotate ca -id a -to later":            "later",
		"-rotate cb -id a -to trust":            "cb",
		"-rotate ca -id a -immediate":           "no control plane to rotate",
		"-unencrypted":                          "need -adopt",
		"-adopt x":                              "-unencrypted",
		"-adopt= -unencrypted":                  "empty",
		"-adopt x -unencrypted -encryption-config y": "either",
		"-adopt absent -unencrypted":                 "above pki, such as /etc/kubernetes: stat absent/pki/ca.crt",
		"-adopt x -encryption-config absent.yaml":    "absent.yaml",

		"-adopt x -unencrypted -rotate ca -id a -to trust": "adopt first",
	} {
		s.refuses(want, strings.Fields(args)...)
		assert.NoDirExists(t, s.dir, args)
	}
}

func TestRotation(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run()
	old := s.read("pki/ca.crt")
	to := func(phase string, more ...string) []string {
		return append([]string{"-rotate", "CA, encryption-key", "-id", "spring", "-to", phase}, more...)
	}
	s.refuses("trust first", to("switch")...)
	assert.Regexp(t, `(?m)^ca +rotate`, s.writesNothing(to("trust", "-plan")...))

	s.run(to("Trust")...)
	assert.Equal(t, old, s.read("pki/ca-signer.crt"))
	assert.Equal(t, 2, strings.Count(s.read("pki/ca.crt"), "BEGIN"))
	s.writesNothing(to("trust")...)
	s.writesNothing()

	backup := filepath.Join(t.TempDir(), "state")
	require.NoError(t, os.CopyFS(backup, os.DirFS(s.path("state"))))
	s.run(to("switch")...)
	assert.Equal(t, s.read("pki/ca-signer.crt")+old, s.read("pki/ca.crt"))
	s.refuses("encryption-key", to("done")...)
	s.run(to(" DONE", "-rewritten")...)
	assert.Equal(t, s.read("pki/ca-signer.crt"), s.read("pki/ca.crt"))

	_, touched := s.run("-rotate", "static-tokens", "-id", "leak", "-immediate")
	assert.Equal(t, []string{"static-tokens.csv"}, touched)

	require.NoError(t, os.RemoveAll(s.path("state")))
	require.NoError(t, os.Rename(backup, s.path("state")))
	s.refuses("later version")
}

func TestLossAndAdoptionInPlace(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]struct {
		harm func(site) error
		want string
	}{
		"store":        {func(s site) error { return os.RemoveAll(s.path("state")) }, "adopt"},
		"root":         {func(s site) error { return os.Remove(s.path("state/etcd-ca.json")) }, "etcd-ca"},
		"damaged root": {func(s site) error { return os.WriteFile(s.path("state/ca.json"), []byte("{"), 0o600) }, `"ca"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.run()
			roots := s.roots()
			require.NoError(t, lose.harm(s))
			s.refuses(lose.want)
			s.refuses(lose.want, "-plan")
			s.refuses("encryption-config.yaml", "-adopt", s.path("kubernetes"), "-unencrypted")
			assert.Contains(t, s.writesNothing(append(s.inPlace(), "-plan")...), "Requested")

			s.run(s.inPlace()...)
			assert.True(t, slices.Equal(roots, s.roots()))
			s.writesNothing(s.inPlace()...)
			s.writesNothing()
			s.run("-rotate", "ca,etcd-ca", "-id", "after", "-to", "trust")
		})
	}
}

func TestALostLeafHeals(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run()
	require.NoError(t, os.Remove(s.path("state/admin.json")))
	require.NoError(t, os.WriteFile(s.path("state/static-tokens.json"), []byte("{"), 0o600))
	_, touched := s.run()
	assert.ElementsMatch(t, []string{"admin.conf", "static-tokens.csv"}, touched)
}

func TestAdoptionKeepsTheClustersNames(t *testing.T) {
	t.Parallel()
	source := newSite(t)
	cp := controlplanetest.New(t, controlplane.Config{
		Endpoint: "api.example.com:8443", NodeName: "node-1", Hosts: []string{"lb.example.com"}, EtcdHosts: []string{"192.0.2.7"},
	})
	require.NoError(t, controlplane.WriteKubeadm(source.path("kubernetes"), cp.Result))
	untouched := source.snapshot()

	s := newSite(t)
	s.run(source.inPlace()...)
	s.writesNothing()
	assert.Equal(t, untouched, source.snapshot())
	assert.True(t, slices.Equal(source.roots(), s.roots()))
	assert.Contains(t, s.read("admin.conf"), "server: https://api.example.com:8443\n")
	info, err := kubeconfig.Inspect([]byte(s.read("kubelet.conf")))
	require.NoError(t, err)
	assert.Equal(t, "system:node:node-1", info.Certificate.X509().Subject.CommonName)
	for file, host := range map[string]string{"apiserver.crt": "lb.example.com", "etcd/peer.crt": "192.0.2.7"} {
		_, hosts := namesIn(s.path("kubernetes/pki/" + file))
		assert.Contains(t, hosts, host)
	}

	other := newSite(t)
	other.run()
	other.refuses("another key", source.inPlace()...)
	require.NoError(t, os.RemoveAll(other.path("state")))
	other.refuses("never held", source.inPlace()...)
}

func namesIn(path string) (commonName string, hosts []string) {
	data, _ := os.ReadFile(path)
	certs, err := pki.ParseCertificates(data)
	if err != nil {
		return "", nil
	}
	hosts = certs[0].DNSNames
	for _, ip := range certs[0].IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return certs[0].Subject.CommonName, hosts
}
