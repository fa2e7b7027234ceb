package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
)

const modulePath = "github.com/planekeys/planekeys"

// TestGoGet releases the working tree in a temporary git repository, from which another module gets it.
func TestGoGet(t *testing.T) {
	t.Parallel()
	git, goCommand := testenv.Program(t, "git"), testenv.Program(t, "go")
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	repository, consumer := t.TempDir(), t.TempDir()

	// Dependencies come from the user's module cache, or else from the configured proxy. The made-up
	// release goes to a cache of its own, and -trimpath lets the build cache serve that.
	proxies := slices.DeleteFunc(strings.FieldsFunc(run(t, "go", "env", "GOPROXY"), func(r rune) bool { return r == ',' || r == '|' }),
		func(proxy string) bool { return proxy == "direct" })
	downloads := "file://" + filepath.Join(run(t, "go", "env", "GOMODCACHE"), "cache", "download")
	// A git hook that runs the tests sets GIT_DIR and its like.
	env := append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") }),
		"GOPROXY="+strings.Join(append([]string{downloads}, proxies...), ","),
		"GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GONOPROXY="+modulePath,
		"GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath,
	)
	in := func(dir, program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = dir, env
		return output(t, cmd)
	}
	in(repository, git, "init")
	in(repository, git, "--work-tree", checkout, "add", "--all")
	in(repository, git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "Release")
	in(repository, git, "tag", "v0.1.0")

	require.NoError(t, os.CopyFS(consumer, os.DirFS("testdata/consumer")))
	require.NoError(t, os.WriteFile(filepath.Join(consumer, "go.sum"), readFile(t, filepath.Join(checkout, "go.sum")), 0o600))
	in(consumer, goCommand, "mod", "init", "example.com/consumer")
	in(consumer, goCommand, "get", modulePath+"/secretsmanager/controlplane@v0.1.0", modulePath+"/secretsmanager/dirstore@v0.1.0")
	in(consumer, goCommand, "run", ".")

	goMod := string(readFile(t, filepath.Join(consumer, "go.mod")))
	assert.Contains(t, goMod, modulePath+" v0.1.0")
	for _, heavy := range []string{"controller-runtime", "gardener", "hashicorp", "prometheus", "k8s.io/apiserver"} {
		assert.NotContains(t, goMod, heavy)
	}
	store, err := dirstore.New(filepath.Join(consumer, "state"))
	require.NoError(t, err)
	s := newSet(t, store, controlplane.Config{Endpoint: "api.example.com"})
	assert.Empty(t, s.generate(t).Changed(), "the consumer has stored the whole set")
}
