package atomicfile_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/atomicfile"
)

// holdsOnly checks that the file has this content and is alone in its directory.
func holdsOnly(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, want, string(got))
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestWriteSetsContentAndMode(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("n", 255))
	for _, mode := range []fs.FileMode{0o666, 0o600} {
		require.NoError(t, atomicfile.Write(path, []byte(mode.String()), mode))
		holdsOnly(t, path, mode.String())
		info, err := os.Stat(path)
		require.NoError(t, err)
		if runtime.GOOS != "windows" {
			assert.Equal(t, mode, info.Mode())
		}
	}
}

func TestFailedWriteChangesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, atomicfile.Write(path, []byte("old"), 0o600))
	refusal := errors.New("refused")
	require.ErrorIs(t, atomicfile.WriteGuarded(path, []byte("new"), 0o600, func(func() error) error { return refusal }), refusal)
	require.ErrorContains(t, atomicfile.Write(filepath.Join(path, "below"), nil, 0o600), "below")
	holdsOnly(t, path, "old")
}

func TestWriterOutlivesASweep(t *testing.T) {
	path, attempts := filepath.Join(t.TempDir(), "key"), 0
	require.NoError(t, atomicfile.WriteGuarded(path, []byte("new"), 0o600, func(commit func() error) error {
		if attempts++; attempts == 1 {
			atomicfile.Sweep(filepath.Dir(path))
		}
		return commit()
	}))
	assert.Equal(t, 2, attempts)
	atomicfile.Sweep(filepath.Dir(path))
	holdsOnly(t, path, "new")
}

func TestMkdirAll(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	require.NoError(t, atomicfile.MkdirAll(dir, 0o700))
	require.NoError(t, atomicfile.MkdirAll(dir, 0o700))
	require.NoError(t, atomicfile.Write(filepath.Join(dir, "file"), nil, 0o600))
	require.Error(t, atomicfile.MkdirAll(filepath.Join(dir, "file"), 0o700))
}
