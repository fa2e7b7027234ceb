package testenv_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/planekeys/planekeys/internal/testenv"
)

func TestCluster(t *testing.T) {
	for name, opts := range map[string]testenv.Options{"current": {ControllerManager: true}, "1.24": {Version: "1.24"}} {
		t.Run(name, func(t *testing.T) {
			cluster := testenv.StartCluster(t, opts)
			version, err := cluster.Client.Discovery().ServerVersion()
			require.NoError(t, err)
			assert.Equal(t, opts.Version == "1.24", strings.HasPrefix(version.GitVersion, "v1.24."), version.GitVersion)

			user, err := kubernetes.NewForConfig(cluster.ConfigFor(t, "reader"))
			require.NoError(t, err)
			list := func(namespace string) error {
				_, err := user.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{})
				return err
			}
			rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list"}}}
			namespace := cluster.Namespace(t)
			assert.True(t, apierrors.IsForbidden(list(namespace)))
			cluster.Grant(t, "reader", namespace, rules)
			require.NoError(t, list(namespace))
			assert.True(t, apierrors.IsForbidden(list("default")))
			cluster.Grant(t, "reader", "", rules)
			require.NoError(t, list("default"))
		})
	}
}

// ending records how a helper ends a test.
type ending struct {
	testing.TB
	message string
}

func (e *ending) Fatalf(format string, args ...any) {
	e.message = "fail: " + fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (e *ending) Skipf(format string, args ...any) {
	e.message = "skip: " + fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func endOf(t *testing.T, run func(testing.TB)) string {
	e, done := &ending{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		run(e)
	}()
	<-done
	return e.message
}

func TestMissingProgram(t *testing.T) {
	lookUp := func(t testing.TB) { testenv.Program(t, "no-such-program") }
	t.Setenv("CI", "")
	t.Setenv("PLANEKEYS_REQUIRE_PROGRAMS", "")
	assert.Equal(t, `skip: no-such-program is not installed; run "make programs"`, endOf(t, lookUp))
	for _, variable := range []string{"CI", "PLANEKEYS_REQUIRE_PROGRAMS"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "1")
			assert.Contains(t, endOf(t, lookUp), "fail: no-such-program")
		})
	}
}

func TestProgramChecksTheRelease(t *testing.T) {
	testenv.Program(t, "sh")
	dir := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("PATH", dir)
	path := filepath.Join(dir, "kube-apiserver")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\necho Kubernetes v1.24.3\n"), 0o700))

	assert.Empty(t, endOf(t, func(t testing.TB) { assert.Equal(t, path, testenv.Program(t, "kube-apiserver@1.24")) }))
	assert.Contains(t, endOf(t, func(t testing.TB) { testenv.Program(t, "kube-apiserver") }), "1.24 is older than 1.34")
	assert.Contains(t, endOf(t, func(t testing.TB) { testenv.Program(t, "kube-apiserver@1.21") }), "1.24 is not 1.21")
}

func TestAwaitReportsAnExit(t *testing.T) {
	p := testenv.Start(t, testenv.Program(t, "sh"), "-c", "echo bad flag; exit 3")
	message := endOf(t, func(t testing.TB) { testenv.Await(t, p, func() error { return errors.New("refused") }) })
	assert.Contains(t, message, "exit status 3")
	assert.Contains(t, message, "bad flag")
}

func TestFreePort(t *testing.T) {
	seen := map[int]bool{}
	for range 200 {
		port := testenv.FreePort(t)
		require.False(t, seen[port])
		seen[port] = true
		listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		require.NoError(t, err)
		require.NoError(t, listener.Close())
	}
}
