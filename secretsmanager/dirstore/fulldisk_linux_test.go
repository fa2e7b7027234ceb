package dirstore_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The child mounts a small tmpfs in a mount namespace of its own, which ends with it.
func TestFullDisk(t *testing.T) {
	const cannot = "cannot mount a tmpfs here, so TestFileSizeLimit stands in"
	if dir := os.Getenv(childDir); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"); err != nil {
			t.Fatal(cannot, err)
		}
		refusesLargeWrites(t, dir, syscall.ENOSPC)
		return
	}
	cmd := child(t, t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil || strings.Contains(string(out), cannot) {
		t.Skip(cannot, err)
	}
	require.NoError(t, err, "%s", out)
}
