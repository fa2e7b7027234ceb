package main

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func TestCheckNamesTheServersThatAreBehind(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	s := newSite(t)
	check := func(args ...string) (string, error) {
		output, touched, err := s.try(append([]string{"-check"}, args...)...)
		assert.Empty(t, touched)
		return output, err
	}
	_, err := check()
	require.ErrorContains(t, err, "no control plane to check")
	assert.NoDirExists(t, s.dir)
	_, err = check("-plan")
	require.ErrorContains(t, err, "-check goes with none of")

	s.run()
	output, err := check()
	require.EqualError(t, err, "not current: [127.0.0.1:6443]")
	assert.Contains(t, output, "API server 127.0.0.1:6443 is unproven")
	assert.Contains(t, output, "etcd was not checked")

	s.run("-endpoint", "127.0.0.2:6443", "-machines", "cp1=127.0.0.2")
	config := controlplane.Config{Endpoint: "127.0.0.2:6443", Machines: []controlplane.Machine{{Name: "cp1", Address: "127.0.0.2"}}}
	flags, err := controlplane.Flags(config, controlplane.Machine{Name: "cp1", Dir: filepath.Join(s.dir, "machines", "cp1")})
	require.NoError(t, err)
	etcdFlags := append(flags.Etcd, "--data-dir="+t.TempDir())
	etcd := testenv.Start(t, testenv.Program(t, "etcd"), etcdFlags...)
	server := testenv.Start(t, testenv.Program(t, "kube-apiserver"), flags.APIServer...)
	awaitCheck := func(want string) {
		testenv.Await(t, server, func() error {
			if output, err = check(); fmt.Sprint(err) != want {
				return fmt.Errorf("the check gives %v:\n%s", err, output)
			}
			return nil
		})
	}
	awaitCheck("<nil>")
	assert.Contains(t, output, "Every server that was asked is current.")

	s.run("-rotate", "etcd-ca,service-account-key", "-id", "1", "-to", "trust")
	output, err = check()
	require.EqualError(t, err, "not current: [127.0.0.2:2379 127.0.0.2:2380 127.0.0.2:6443]")
	assert.Contains(t, output, `etcd 127.0.0.2:2379 is behind: it does not accept`)
	assert.Contains(t, output, `API server 127.0.0.2:6443 is behind: it does not accept the service-account key`)

	etcd.Kill()
	testenv.Start(t, testenv.Program(t, "etcd"), etcdFlags...)
	awaitCheck("not current: [127.0.0.2:6443]")
}

func TestCheckAsksTheEtcdOfASingleMachine(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	s := newSite(t)
	s.run("-endpoint", "127.0.0.1:6443")
	flags, err := controlplane.Flags(controlplane.Config{Endpoint: "127.0.0.1:6443"}, controlplane.Machine{Dir: filepath.Join(s.dir, "kubernetes")})
	require.NoError(t, err)
	testenv.Start(t, testenv.Program(t, "etcd"), append(flags.Etcd, "--data-dir="+t.TempDir())...)
	server := testenv.Start(t, testenv.Program(t, "kube-apiserver"), flags.APIServer...)
	testenv.Await(t, server, func() error {
		_, _, err := s.try("-check")
		return err
	})

	s.run("-rotate", "etcd-ca", "-id", "1", "-to", "trust")
	output, touched, err := s.try("-check")
	require.EqualError(t, err, "not current: [127.0.0.1:2379 127.0.0.1:2380]")
	assert.NotContains(t, output, "etcd was not checked")
	assert.Empty(t, touched)
}
