package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

func TestAdoptionKeepsRolesInLaterRuns(t *testing.T) {
	t.Parallel()
	source, s := newSite(t), newSite(t)
	cp := controlplanetest.New(t, controlplane.Config{Endpoint: "api.example.com:6443", Hosts: []string{"192.0.2.1"}, Roles: map[string]controlplane.Role{
		controlplane.Admin:     {User: "kubernetes-admin", Groups: []string{"system:masters"}},
		controlplane.Scheduler: {Server: "192.0.2.1:6443"},
	}})
	require.NoError(t, controlplane.WriteKubeadm(source.path("kubernetes"), cp.Result))

	s.run(append(source.inPlace(), "-endpoint", "new.example.com:6443")...)
	s.writesNothing()
	assert.Contains(t, s.read("admin.conf"), "server: https://new.example.com:6443\n")
	assert.Contains(t, s.read("scheduler.conf"), "server: https://192.0.2.1:6443\n")
	_, hosts := namesIn(s.path("kubernetes/pki/apiserver.crt"))
	assert.Contains(t, hosts, "api.example.com")
	config, err := controlplane.ConfigFromKubeadm(os.DirFS(s.path("kubernetes")))
	require.NoError(t, err)
	assert.Equal(t, []string{"system:masters"}, config.Roles[controlplane.Admin].Groups)

	s.run("-machines", "control-plane=192.0.2.1,cp2=192.0.2.2")
	scheduler, err := os.ReadFile(s.path("machines/cp2/scheduler.conf"))
	require.NoError(t, err)
	assert.Contains(t, string(scheduler), "server: https://192.0.2.2:6443\n")
}

func TestAdoptTheDirectoriesOfSeveralMachines(t *testing.T) {
	t.Parallel()
	source, s := newSite(t), newSite(t)
	source.run("-endpoint", "api.example.com:6443", "-machines", "cp1=192.0.2.1,cp2=192.0.2.2")
	s.run(append(source.inPlace(), "-adopt", source.path("machines/cp1"), "-adopt", source.path("machines/cp2"))...)
	s.writesNothing()
	assert.True(t, slices.Equal(source.roots(), s.roots()))
	node, hosts := namesIn(s.path("machines/cp2/pki/etcd/peer.crt"))
	assert.Equal(t, "cp2", node)
	assert.Contains(t, hosts, "192.0.2.2")
	assert.NotContains(t, hosts, "192.0.2.1")
}

func TestAdoptedMachinesKeepTheirPortsHoweverTheyAreTyped(t *testing.T) {
	t.Parallel()
	source, s := newSite(t), newSite(t)
	cp := controlplanetest.New(t, controlplane.Config{Endpoint: "api.example.com:6443", Machines: []controlplane.Machine{
		{Name: "cp1", Address: "192.0.2.1", Port: 7443, Hosts: []string{"one.example.com"}}, {Name: "cp2", Address: "fd00::2", Port: 7443},
	}})
	require.NoError(t, controlplane.WriteAdmin(source.path("kubernetes"), cp.Result))
	args := source.inPlace()
	for _, name := range []string{"cp1", "cp2"} {
		files, err := controlplane.FilesOf(cp.Config, cp.Result, name)
		require.NoError(t, err)
		_, err = files.Write(source.path(name))
		require.NoError(t, err)
		args = append(args, "-adopt", source.path(name))
	}
	s.run(args...)
	s.writesNothing("-machines", " CP1 = 192.0.2.1, cp2=[FD00:0::2]")
}

func TestRecoverASetThatHasGrown(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run("-endpoint", "api.example.com:6443")
	s.run("-machines", twoMachines)
	roots := s.roots()
	require.NoError(t, os.RemoveAll(s.path("state")))
	adopt := append(s.inPlace(), "-adopt", s.path("machines/cp1"), "-adopt", s.path("machines/cp2"))
	s.refuses("delete pki/apiserver.crt", adopt...)
	require.NoError(t, os.Remove(s.path("kubernetes/pki/apiserver.crt")))
	s.run(adopt...)
	assert.True(t, slices.Equal(roots, s.roots()))
}

func TestRestartsAreAdvisedAlsoIfAFileIsHeldBack(t *testing.T) {
	t.Parallel()
	for dir, args := range map[string][]string{"kubernetes": nil, "machines/cp1": {"-machines", twoMachines}} {
		s := newSite(t)
		s.run(args...)
		manifest := s.path(dir + "/manifests/kube-apiserver.yaml")
		require.NoError(t, os.MkdirAll(filepath.Dir(manifest), 0o700))
		require.NoError(t, os.WriteFile(manifest, []byte(`{"spec": {"containers": [{"args": ["--secure-port=6443"]}]}}`), 0o600))
		output, touched, err := s.try("-rotate", "encryption-key,service-account-key", "-id", "leak", "-immediate")
		assert.ErrorContains(t, err, "encryption-provider-config", dir)
		assert.Contains(t, touched, dir+"/pki/sa.key")
		assert.Regexp(t, "Restart( on cp1)?: kube-apiserver, kube-controller-manager", output, dir)
	}
}

func TestARotationWaitsForTheManifests(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run()
	signWith := func(file string) {
		manifest := s.path("kubernetes/manifests/kube-controller-manager.yaml")
		require.NoError(t, os.MkdirAll(filepath.Dir(manifest), 0o700))
		require.NoError(t, os.WriteFile(manifest, []byte(`{"spec": {"volumes": [{"name": "pki", "hostPath": {"path": "/etc/kubernetes/pki"}}],
"containers": [{"args": ["--cluster-signing-cert-file=/pki/`+file+`"], "volumeMounts": [{"name": "pki", "mountPath": "/pki"}]}]}}`), 0o600))
	}
	signWith("ca.crt")
	assert.Contains(t, s.writesNothing(append(s.inPlace(), "-plan")...), "ca-signer.crt")
	trust := []string{"-rotate", "ca", "-id", "spring", "-to", "trust"}
	s.refuses("--cluster-signing-cert-file=/pki/ca-signer.crt", trust...)
	signWith("ca-signer.crt")
	s.run(trust...)
}
