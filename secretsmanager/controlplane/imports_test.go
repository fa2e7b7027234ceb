package controlplane_test

import (
	"go/build"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Declaring the set knows nothing of files, and writing files knows nothing of other tools' layouts.
func TestInternalImportsRunOneWay(t *testing.T) {
	for name, forbidden := range map[string][]string{"declare": {"machine", "adopt"}, "machine": {"adopt"}} {
		pkg, err := build.ImportDir(path.Join("internal", name), 0)
		require.NoError(t, err)
		require.NotEmpty(t, pkg.Imports)
		for _, imported := range pkg.Imports {
			if _, other, ok := strings.Cut(imported, "/controlplane/internal/"); ok {
				assert.NotContains(t, forbidden, other, "package %s imports it", name)
			}
		}
	}
}
