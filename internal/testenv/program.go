package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// kubernetesVersion is the oldest release that the tests accept unless they name one.
// It, and the directories in candidates, must agree with .ci/install.
const kubernetesVersion = "1.34"

// Program returns the path of a program. A Kubernetes program's name may end in a minor version,
// as in "kube-apiserver@1.24"; without one it must be 1.34 or newer.
//
// What .ci/install put in the user's cache directory comes before PATH. If the program is missing,
// the test is skipped, or fails if PLANEKEYS_REQUIRE_PROGRAMS or CI is set.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := find(name)
	if err != nil {
		unavailable(t, err.Error()+`; run "make programs"`)
	}
	return path
}

// Long skips a test of several minutes unless "make test" runs it or half an hour is left.
// A few such tests would use up the ten minutes that "go test" gives a package by default.
func Long(t *testing.T) {
	t.Helper()
	deadline, limited := t.Deadline()
	required := os.Getenv("PLANEKEYS_REQUIRE_PROGRAMS") != "" || os.Getenv(outerUserVariable) != ""
	if limited && !required && time.Until(deadline) < 30*time.Minute {
		t.Skip(`this test takes minutes; run "make test", or pass -timeout 1h`)
	}
}

// unavailable ends a test that cannot run on this machine.
func unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("PLANEKEYS_REQUIRE_PROGRAMS") != "" || os.Getenv("CI") != "" {
		t.Fatalf("%s", reason)
	}
	t.Skipf("%s", reason)
}

func find(name string) (string, error) {
	program, release, _ := strings.Cut(name, "@")
	var rejected string
	for _, candidate := range candidates(program, release) {
		path, err := exec.LookPath(candidate)
		if err != nil {
			continue
		}
		if err := checkRelease(path, release); err != nil {
			rejected += fmt.Sprintf(" (%s: %v)", path, err)
			continue
		}
		return path, nil
	}
	return "", fmt.Errorf("%s is not installed%s", name, rejected)
}

func candidates(program, release string) []string {
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	if release == "" {
		release = kubernetesVersion
	}
	return []string{
		filepath.Join(cache, "planekeys", "k8s-"+release, "bin", program),
		filepath.Join(cache, "planekeys", "prometheus", "bin", program),
		program,
		filepath.Join("/usr/sbin", program), // only root has this on PATH in Debian
	}
}

// checkRelease refuses a Kubernetes program of the wrong minor version. Other programs pass.
func checkRelease(path, release string) error {
	var args []string
	switch name := filepath.Base(path); {
	case name == "kubeadm":
		args = []string{"version", "-o", "short"}
	case strings.HasPrefix(name, "kube-"), name == "kubelet":
		args = []string{"--version"}
	default:
		return nil
	}
	out, err := exec.Command(path, args...).Output()
	if err != nil {
		return err
	}
	full, err := version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(string(out)), "Kubernetes "))
	if err != nil {
		return err
	}
	switch got := version.MajorMinor(full.Major(), full.Minor()); {
	case release == "" && got.LessThan(version.MustParseGeneric(kubernetesVersion)):
		return fmt.Errorf("version %s is older than %s", got, kubernetesVersion)
	case release != "" && got.String() != release:
		return fmt.Errorf("version %s is not %s", got, release)
	}
	return nil
}
