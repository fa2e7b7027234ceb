//go:build unix

package controlplane_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func TestARenewedKeyKeepsItsOwner(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file to another user")
	}
	cp, dir := writtenPlane(t)
	const key = "pki/etcd/server.key"
	require.NoError(t, os.Chown(filepath.Join(dir, key), 1234, 4321))
	before := filesIn(t, dir)
	cp.Clock.Step(300 * 24 * time.Hour)
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Generate()))
	require.Contains(t, touchedSince(t, dir, before), key)
	stat := filesIn(t, dir)[key].info.Sys().(*syscall.Stat_t)
	assert.Equal(t, []uint32{1234, 4321}, []uint32{stat.Uid, stat.Gid})
}
