package planekeys_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/planekeys/planekeys"

// linked returns the distinct values of a "go list" template over all that some packages link.
func linked(t *testing.T, template string, packages ...string) []string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps", "-f", template}, packages...)...).Output()
	require.NoError(t, err)
	return slices.Compact(slices.Sorted(slices.Values(strings.Fields(string(out)))))
}

func modules(t *testing.T, packages ...string) []string {
	return linked(t, "{{with .Module}}{{.Path}}{{end}}", packages...)
}

func TestPKILinksNoKubernetesModule(t *testing.T) {
	found := modules(t, "./pki")
	require.Contains(t, found, "golang.org/x/crypto")
	for _, path := range found {
		assert.NotContains(t, path, "k8s.io")
	}
}

func TestManagerOnADirectoryLinksFewModules(t *testing.T) {
	found := modules(t, "./secretsmanager", "./secretsmanager/dirstore")
	require.Contains(t, found, "k8s.io/api")
	assert.LessOrEqual(t, len(found), 32, found)
}

func TestImportsRunOneWay(t *testing.T) {
	independent := []string{"kubeconfig", "dnszone", "csrapprove", "vpnshoot"}
	for _, name := range independent {
		packages := linked(t, "{{.ImportPath}}", "./"+name)
		require.Contains(t, packages, module+"/"+name)
		for _, other := range append([]string{"secretsmanager"}, independent...) {
			if other != name {
				assert.NotContains(t, packages, module+"/"+other, name)
			}
		}
	}
	for _, path := range linked(t, "{{.ImportPath}}", "./secretsmanager", "./secretsmanager/controlplane") {
		assert.NotContains(t, path, "k8s.io/client-go/kubernetes", "a typed client")
	}
}

// Each layer of the manager imports only those that ARCHITECTURE.md puts below it.
func TestManagerIsLayered(t *testing.T) {
	const internal = module + "/secretsmanager/internal/"
	below := map[string][]string{
		"outcome":     nil,
		"record":      {"outcome"},
		"generations": {"outcome", "record"},
		"set":         {"outcome", "record", "generations"},
		"kinds":       {"outcome", "record", "generations"},
		"pass":        {"outcome", "record", "generations", "set", "kinds"},
		"backup":      {"outcome", "record", "generations", "set", "kinds"},
		"removal":     {"outcome", "record", "generations", "set", "kinds", "pass"},
	}
	layers, err := os.ReadDir("secretsmanager/internal")
	require.NoError(t, err)
	require.Len(t, layers, len(below))
	for layer, allowed := range below {
		for _, path := range linked(t, "{{.ImportPath}}", internal+layer) {
			if strings.HasPrefix(path, module+"/secretsmanager") {
				assert.Contains(t, append(allowed, layer), strings.TrimPrefix(path, internal), layer)
			}
		}
	}
}

func TestImportersKeepTheirVersions(t *testing.T) {
	gomod, err := os.ReadFile("go.mod")
	require.NoError(t, err)
	require.Contains(t, string(gomod), "k8s.io/client-go")
	for _, heavy := range []string{"controller-runtime", "gardener", "vault", "prometheus", "k8s.io/apiserver"} {
		assert.NotContains(t, string(gomod), heavy)
	}
}
