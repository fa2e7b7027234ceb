//go:build unix

package atomicfile_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/atomicfile"
)

func TestWriteKeepsOwnerAndGroup(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, atomicfile.Write(path, []byte("old"), 0o600))
	require.NoError(t, os.Chown(path, 1234, 5678))
	require.NoError(t, atomicfile.Write(path, []byte("new"), 0o600))
	holdsOnly(t, path, "new")
	info, err := os.Stat(path)
	require.NoError(t, err)
	owner := info.Sys().(*syscall.Stat_t)
	assert.Equal(t, []uint32{1234, 5678}, []uint32{owner.Uid, owner.Gid})
}
