package controlplane_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func TestALeafThatCannotBeRenewedHoldsNothingBack(t *testing.T) {
	t.Parallel()
	cp, dir := writtenPlane(t)
	expiry := cp.Step("front-proxy-client").NotAfter.UTC().Format(time.RFC3339)
	require.NoError(t, os.Remove(filepath.Join(dir, "pki/front-proxy-ca.key")))
	adoptions, err := controlplane.FromKubeadm(cp.Config, os.DirFS(dir), nil)
	require.NoError(t, err)
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore(), secretsmanager.WithClock(cp.Clock))
	require.NoError(t, err)
	_, err = manager.Adopt(t.Context(), adoptions...)
	require.NoError(t, err)
	_, err = manager.Generate(t.Context(), cp.Specs...)
	require.NoError(t, err)

	for _, state := range []string{"due", "expired"} {
		cp.Clock.Step(300 * 24 * time.Hour)
		result, err := manager.Generate(t.Context(), cp.Specs...)
		require.ErrorIs(t, err, secretsmanager.ErrDue, state)
		files, err := controlplane.FilesOf(cp.Config, result, "")
		require.NoError(t, err, state)

		before := filesIn(t, dir)
		for _, err := range []error{files.Overdue, controlplane.WriteKubeadm(dir, result)} {
			assert.ErrorIs(t, err, secretsmanager.ErrDue, state)
			assert.ErrorContains(t, err, `"front-proxy-client"`, state)
			assert.ErrorContains(t, err, expiry, state)
		}
		touched := touchedSince(t, dir, before)
		assert.Subset(t, touched, []string{"pki/apiserver.crt", "pki/etcd/peer.crt", "admin.conf"}, state)
		assert.NotContains(t, touched, "pki/front-proxy-client.crt", state)

		fresh := t.TempDir()
		_, err = files.Write(fresh)
		require.NoError(t, err)
		_, written := filesIn(t, fresh)["pki/front-proxy-client.crt"]
		assert.Equal(t, state == "due", written, state)
	}
}

func TestARootThatTheResultRefusesIsNotWritten(t *testing.T) {
	t.Parallel()
	cp, dir := writtenPlane(t)
	other, _ := writtenPlane(t)
	swapped := other.Secret("ca")
	require.NoError(t, cp.Store.Delete(t.Context(), cp.Secret("ca")))
	swapped.ResourceVersion, swapped.UID = "", ""
	_, err := cp.Store.Create(t.Context(), swapped)
	require.NoError(t, err)
	result, err := cp.Manager.Generate(t.Context(), cp.Specs...)
	require.Error(t, err)

	before, empty := filesIn(t, dir), t.TempDir()
	var root *secretsmanager.RootError
	for _, err := range []error{controlplane.WriteKubeadm(dir, result), controlplane.WriteAdmin(empty, result)} {
		require.ErrorAs(t, err, &root)
		assert.Equal(t, secretsmanager.ReasonReplaced, root.Reason)
	}
	assert.Empty(t, touchedSince(t, dir, before))
	assert.Empty(t, filesIn(t, empty))
}
