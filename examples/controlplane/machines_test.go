package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const twoMachines = "cp1=10.0.0.1,cp2=10.0.0.2"

func TestMachinesAreWrittenAndRemembered(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.writesNothing("-machines", twoMachines, "-plan")
	output, _ := s.run("-machines", " CP1 = 10.0.0.1, cp2=10.0.0.2,")
	assert.NotContains(t, output, "Restart")
	assert.FileExists(t, s.path("machines/cp1/pki/etcd/peer.key"))
	assert.NoFileExists(t, s.path("machines/cp2/super-admin.conf"))
	assert.FileExists(t, s.path("kubernetes/super-admin.conf"))
	assert.NotContains(t, s.writesNothing(), "Restart")

	output, _ = s.run("-rotate", "etcd-ca", "-id", "spring", "-to", "trust")
	assert.Contains(t, output, "Restart on cp1: etcd, kube-apiserver\n")
	assert.Contains(t, output, "Restart on cp2: etcd, kube-apiserver\n")
	assert.NotContains(t, s.writesNothing(), "Restart")

	require.NoError(t, os.RemoveAll(s.path("kubernetes")))
	require.NoError(t, os.Rename(s.path("state"), s.path("elsewhere")))
	s.refuses("expected set")
	require.NoError(t, os.Remove(s.path("settings.json")))
	s.refuses("never held", "-machines", twoMachines)
}

func TestTheSettingsTieTheDirectoryToItsSet(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	s.run()
	other.run()
	require.NoError(t, os.RemoveAll(s.path("kubernetes")))
	require.NoError(t, os.RemoveAll(s.path("state")))
	s.refuses("restore the store")
	require.NoError(t, os.Rename(other.path("state"), s.path("state")))
	s.refuses("expected set")
	s.refuses("expected set", "-check")
}

func TestMachinesComeAndGo(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run()
	roots := s.roots()
	output, _ := s.run("-machines", twoMachines)
	assert.Equal(t, roots, s.roots())
	assert.Contains(t, output, "kubernetes are no longer renewed")

	output, touched, err := s.try("-machines", "cp2=10.0.0.2,cp3=fd00::3")
	require.NoError(t, err)
	assert.NotContains(t, strings.Join(touched, " "), "cp2")
	assert.NotContains(t, output, "Restart on cp2")
	assert.Contains(t, output, "cp1 is no longer renewed")
	assert.NoFileExists(t, s.path("state/etcd-peer.cp1.json"))

	s.run("-machines", "cp2=10.0.0.2")
	assert.NotContains(t, s.writesNothing(), "etcd-peer.cp3")
}

func TestBadMachines(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for machines, want := range map[string]string{
		",": "empty", "cp1": `"cp1" is not NAME=IP`, "../x=10.0.0.1": "../x", "cp1=10.0.0.999": "10.0.0.999",
		"cp1=10.0.0.1,CP1=10.0.0.2": `"cp1" is also`, "cp1=10.0.0.1,cp2=10.0.0.1": "10.0.0.1 is also",
	} {
		s.refuses(want, "-machines", machines)
		assert.NoDirExists(t, s.dir)
	}
}
