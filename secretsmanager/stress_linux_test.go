package secretsmanager_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The child mounts a small tmpfs in a mount namespace of its own, which ends with it.
func TestStressFullDisk(t *testing.T) {
	const cannot = "cannot mount a tmpfs here, so TestStressFileSizeLimit stands in"
	if dir := os.Getenv(stressDirEnv); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); err != nil {
			t.Fatal(cannot, err)
		}
		filler := filepath.Join(dir, "filler")
		stressRunsOutOfRoom(t, filepath.Join(dir, "state"), syscall.ENOSPC, func(step int) func() {
			require.ErrorIs(t, os.WriteFile(filler, make([]byte, 5<<20), 0o600), syscall.ENOSPC)
			if step == 0 { // there is room for a few of the roots
				require.NoError(t, os.Truncate(filler, int64(4<<20-3*os.Getpagesize())))
			}
			return func() { require.NoError(t, os.Remove(filler)) }
		})
		return
	}
	cmd := stressChild(t, t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil || strings.Contains(string(out), cannot) {
		t.Skip(cannot, err)
	}
	require.NoError(t, err, "%s", out)
}
