package dirstore_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager"
)

func TestAPermissionErrorIsNoDamage(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	store := open(t, dir)
	stored := create(t, store, "ca", "1")
	create(t, store, "other", "1")
	require.NoError(t, os.Chmod(filepath.Join(dir, "ca.json"), 0))
	if os.Geteuid() == 0 {
		// Root reads everything, so this thread becomes another user. It ends with the goroutine below.
		require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
		require.NoError(t, os.Chmod(dir, 0o755))
	}
	errs := make(chan []error)
	go func() {
		runtime.LockOSThread()
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETFSUID, 65534, 0, 0) // has no effect unless we are root
		list, listErr := store.List(ctx, "set")
		assert.Empty(t, list)
		_, getErr := store.Get(ctx, "ca")
		_, createErr := store.Create(ctx, stored)
		_, updateErr := store.Update(ctx, stored)
		errs <- []error{listErr, getErr, createErr, updateErr, store.Delete(ctx, stored)}
	}()
	for _, err := range <-errs {
		require.ErrorIs(t, err, fs.ErrPermission)
		require.ErrorContains(t, err, "ca.json")
		assert.NotErrorAs(t, err, new(*secretsmanager.DamagedError))
	}
}
