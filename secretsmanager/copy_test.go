package secretsmanager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func (r *rig) copyFrom(source *rig) error {
	r.store.Reset()
	_, err := sm.Copy(r.t.Context(), r.store, source.store, "")
	return err
}

func TestCopyCarriesOnAndNeverGoesBack(t *testing.T) {
	source := newRig(t, everyKind()...)
	source.opts = []sm.Option{sm.WithOwner(metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "cluster", UID: "1"})}
	source.generate()
	target := newRig(t, everyKind()...)
	require.NoError(t, target.copyFrom(source))
	assert.Empty(t, target.raw("server").OwnerReferences)

	trust := source.phase("one", sm.PhaseTrust, phased()...)
	require.NoError(t, target.copyFrom(source))
	target.requireSettled()
	switched := target.phase("one", sm.PhaseSwitch, phased()...)
	requireCompatible(t, trust, switched, epoch())

	require.NoError(t, target.copyFrom(source))
	assert.Zero(t, target.store.Calls(storetest.Writes))

	target.remove("ca") // a restore
	source.opts = nil
	require.NoError(t, target.copyFrom(source))
	_, err := target.try()
	requireRootError(t, err, "ca", sm.ReasonRolledBack)
}

func TestCopyRestoresALostOrDamagedRoot(t *testing.T) {
	live, first := generated(t, everyKind()...)
	backup := newRig(t)
	require.NoError(t, backup.copyFrom(live))
	live.remove("encryption")
	live.set("ca", "ca.key", nil)

	err := backup.copyFrom(live)
	require.ErrorAs(t, err, new(*sm.RootError))
	assert.Zero(t, backup.store.Calls(storetest.Writes), "the damage reached the backup")

	require.NoError(t, live.copyFrom(backup))
	res := live.generate()
	assert.Empty(t, res.Changed())
	assert.Equal(t, first.Data("ca"), res.Data("ca"))
}

func TestCopyNeverOverwritesADifferentRoot(t *testing.T) {
	source, _ := generated(t, everyKind()...)
	other, _ := generated(t, sm.SSHKeySpec{Name: "ssh"})
	diverged, behind, foreign := newRig(t, everyKind()...), newRig(t, everyKind()...), newRig(t)
	for _, r := range []*rig{diverged, behind} {
		require.NoError(t, r.copyFrom(source))
		r.phase("one", sm.PhaseTrust, "encryption")
	}
	diverged.phase("one", sm.PhaseSwitch, "encryption")
	source.phase("one", sm.PhaseTrust, "encryption")
	source.phase("one", sm.PhaseSwitch, "encryption")
	foreign.put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "server"}})

	require.ErrorIs(t, other.copyFrom(source), sm.ErrWrongSet)
	assert.Zero(t, other.store.Calls(storetest.Writes))
	for _, target := range []*rig{diverged, behind} {
		before := target.raw("encryption")
		require.ErrorIs(t, target.copyFrom(source), sm.ErrRefused)
		assert.Equal(t, before, target.raw("encryption"))
	}
	require.ErrorIs(t, foreign.copyFrom(source), sm.ErrNotOwned)
	assert.Empty(t, foreign.raw("server").Data)
	assert.True(t, foreign.has("encryption"), "one odd record held up the others")
	require.ErrorIs(t, source.copyFrom(newRig(t)), sm.ErrNotFound)
}
