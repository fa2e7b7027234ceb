package secretsmanager_test

import (
	"fmt"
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

func TestRootThatWasDeletedAndMadeAgainBlocksNoCopy(t *testing.T) {
	r, first, backup := backedUp(t, everyKind()...)
	r.specs = without(everyKind(), "sub", "client", "clients")
	r.generate()
	_, err := r.cleanup("sub")
	require.NoError(t, err)
	r.specs = everyKind()
	again := r.generate()

	r.remove("encryption")
	require.NoError(t, r.copyFrom(backup))
	assert.Equal(t, again.Data("sub"), r.generate().Data("sub"))

	require.NoError(t, backup.copyFrom(r))
	assert.Equal(t, again.Data("client"), backup.generate().Data("client"))
	assert.True(t, backup.holdsAside(first.Data("sub")["ca.key"]))
}

func TestLostRootHoldsUpNoOtherBackupAndStaysLostThere(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.remove("encryption")
	backup := newRig(t, everyKind()...)
	requireRootError(t, backup.copyFrom(r), "encryption", sm.ReasonLost)
	res, err := backup.try()
	requireRootError(t, err, "encryption", sm.ReasonLost)
	assert.Empty(t, res.Changed())
}

func TestBackupOfRootsAtTheirLimitStaysWithinIt(t *testing.T) {
	roots := func(round int) (specs []sm.Spec, names []string) {
		for i := range corev1.MaxSecretSize / (253 + 32) {
			names = append(names, fmt.Sprintf("%d-%0251d", round, i))
			specs = append(specs, sm.CustomSpec{Name: names[i], Root: true, Generate: cookieSpec().Generate})
		}
		return specs, names
	}
	r, backup := newRig(t), newRig(t)
	keeper := []sm.Spec{sm.TLSAuthSpec{Name: "a"}}
	for round := range 2 {
		specs, names := roots(round)
		_, err := r.manager().Generate(t.Context(), append(specs, keeper...)...)
		require.NoError(t, err)
		require.NoError(t, backup.copyFrom(r))
		assert.Less(t, len(backup.raw(ledgerName).Data[stateKey]), corev1.MaxSecretSize)
		_, err = r.manager().Cleanup(t.Context(), keeper, names...)
		require.NoError(t, err)
	}
}

func TestCallsThatHaveNothingToDoCostFewReads(t *testing.T) {
	r, _, backup := backedUp(t, everyKind()...)
	r.store.Reset()
	require.NoError(t, backup.copyFrom(r))
	assert.Equal(t, 2, r.store.Calls(storetest.All))

	r.phase("one", sm.PhaseTrust, phased()...)
	_, err := r.tryRotate(sm.Rotation{ID: "one", Names: phased(), To: sm.PhaseTrust})
	require.NoError(t, err)
	assert.Equal(t, 2, r.store.Calls(storetest.All))
}
