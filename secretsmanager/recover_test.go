package secretsmanager_test

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// backedUp returns a set after its first pass, that pass, and a backup of it.
func backedUp(t *testing.T, specs ...sm.Spec) (*rig, *sm.Result, *rig) {
	live, first := generated(t, specs...)
	backup := newRig(t, specs...)
	require.NoError(t, backup.copyFrom(live))
	return live, first, backup
}

// written returns the names that a plan writes.
func written(plan *sm.Plan) (names []string) {
	for _, step := range plan.Steps {
		if step.Action != sm.ActionKeep && step.Action != sm.ActionSkip && step.Action != sm.ActionFail {
			names = append(names, step.Name)
		}
	}
	return names
}

// restore also checks that the plan foretells it, and writes nothing.
func (r *rig) restore(backup *rig) (*sm.Plan, error) {
	r.store.Reset()
	foretold, _ := r.manager().PlanRestore(r.t.Context(), backup.store)
	require.Zero(r.t, r.store.Calls(storetest.Writes))
	plan, err := r.manager().Restore(r.t.Context(), backup.store)
	if plan != nil {
		require.Equal(r.t, written(foretold), written(plan))
	}
	return plan, err
}

// holdsAside reports whether any Secret that was set aside has a value.
func (r *rig) holdsAside(value []byte) bool {
	asides, err := r.inner.List(r.t.Context(), "set.aside")
	require.NoError(r.t, err)
	return slices.ContainsFunc(asides, func(s *corev1.Secret) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(s.Data)), func(v []byte) bool { return bytes.Equal(v, value) })
	})
}

func TestRestoreBringsBackOnlyWhatIsLostOrDamaged(t *testing.T) {
	r, first, backup := backedUp(t, everyKind()...)
	_, other := generated(t, everyKind()...)
	r.remove("tokens", "admin")
	r.generate()
	sound := r.rotate(sm.Rotation{ID: "leak", Names: []string{"password", "signing"}, Immediate: true})
	r.remove("ssh")
	r.set("encryption", "encryption-key.yaml", nil)
	r.overwrite("ca", other.Secret("ca"))

	plan, err := r.restore(backup)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"ssh", "encryption", "ca"}, written(plan))
	assert.Contains(t, plan.Step("ca").Detail, "planekeys-aside.")
	assert.True(t, r.holdsAside(other.Data("ca")["ca.key"]), "the other set's key may have been its last copy")
	res := r.generate()
	assert.Empty(t, res.Changed())
	for _, step := range res.Steps {
		assert.Equal(t, sound.Data(step.Name), res.Data(step.Name), step.Name)
	}
	assert.Equal(t, first.SetID, res.SetID)
}

func TestCopyAsARestoreReplacesNothingSound(t *testing.T) {
	for _, losesRecordOfRoots := range []bool{false, true} {
		r, _, backup := backedUp(t, everyKind()...)
		r.remove("tokens", "password", "tlsauth", "admin")
		sound := r.generate()
		r.remove("ssh")
		if losesRecordOfRoots {
			r.remove(ledgerName)
		}
		require.NoError(t, r.copyFrom(backup))
		res := r.generate()
		for _, step := range res.Steps {
			assert.Equal(t, sound.Data(step.Name), res.Data(step.Name), step.Name)
		}
		require.NoError(t, backup.copyFrom(r))
		for _, name := range []string{"tokens", "tlsauth", "admin", "user"} {
			assert.Equal(t, r.raw(name).Data, backup.raw(name).Data, "the backup follows what was made anew")
		}
	}
}

func TestRestoreRefusesAnOlderRootAndAnotherSet(t *testing.T) {
	r, _, backup := backedUp(t, everyKind()...)
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"signing", "tokens"}, Immediate: true})
	r.specs = append(r.specs, sm.SSHKeySpec{Name: "later"})
	r.generate()
	r.remove("signing", "tokens", "ssh", "later")
	plan, err := r.restore(backup)
	require.ErrorContains(t, err, "find a later backup")
	requireStep(t, plan, "later", sm.ActionFail, sm.ReasonLost)
	assert.Equal(t, []string{"ssh"}, written(plan))

	other, _ := generated(t, everyKind()...)
	_, err = r.restore(other)
	require.ErrorIs(t, err, sm.ErrWrongSet)
}

func TestSetIDMakesAnEmptyOrForeignStoreAnError(t *testing.T) {
	_, first, backup := backedUp(t, everyKind()...)
	require.NotEmpty(t, first.SetID)
	assert.Equal(t, first.SetID, backup.generate().SetID)

	foreign, _ := generated(t, everyKind()...)
	empty := newRig(t, everyKind()...)
	for _, r := range []*rig{foreign, empty} {
		r.opts = []sm.Option{sm.WithSetID(" " + strings.ToUpper(first.SetID) + "\n")}
		r.store.Reset()
		m, ctx := r.manager(), t.Context()
		errs := map[string]error{"Purge": m.Purge(ctx, "ca")}
		_, errs["Generate"] = m.Generate(ctx, r.specs...)
		_, errs["Rotate"] = m.Rotate(ctx, sm.Rotation{ID: "a", Names: []string{"ca"}, Immediate: true}, r.specs...)
		_, errs["Get"] = m.Get(ctx, "server")
		_, errs["Status"] = m.Status(ctx)
		_, errs["Cleanup"] = m.Cleanup(ctx, r.specs[:1])
		_, errs["Abandon"] = m.Abandon(ctx, "ca")
		if r == foreign {
			_, errs["Destroy"] = m.Destroy(ctx)
			_, errs["Adopt"] = m.Adopt(ctx, adoptionsOf(first, "ca")...)
			_, errs["Restore"] = m.Restore(ctx, backup.store)
		}
		for call, err := range errs {
			assert.ErrorIs(t, err, sm.ErrWrongSet, call)
		}
		assert.Zero(t, r.store.Calls(storetest.Writes))
	}

	_, err := empty.restore(backup)
	require.NoError(t, err)
	assert.Empty(t, empty.generate().Changed())
}

func TestAdoptionIntoAnEmptyStoreKeepsTheIDAndMakesNoOtherRoot(t *testing.T) {
	_, first := generated(t, everyKind()...)
	r := newRig(t, everyKind()...)
	r.opts = []sm.Option{sm.WithSetID(first.SetID)}
	r.adopt(adoptionsOf(first, "ca", "sub", "signing", "ssh")...)
	res, err := r.try()
	requireRootError(t, err, "encryption", sm.ReasonLost)
	assert.Equal(t, first.SetID, res.SetID)
}

func TestAbandonStartsOneRootOver(t *testing.T) {
	_, other := generated(t, everyKind()...)
	for name, key := range rootKeys() {
		for _, harm := range []func(*rig){
			func(r *rig) { r.remove(name) },
			func(r *rig) { r.remove(name, ledgerName) },
			func(r *rig) { r.overwrite(name, other.Secret(name)) },
		} {
			r, first := generated(t, everyKind()...)
			harm(r)
			replaced := r.has(name)
			for range 2 {
				_, err := r.manager().Abandon(t.Context(), name)
				require.NoError(t, err)
			}
			assert.Equal(t, replaced, r.holdsAside(other.Data(name)[key]))
			res := r.generate()
			requireWhole(t, res, r)
			for root, own := range rootKeys() {
				assert.Equal(t, root != name, bytes.Equal(first.Data(root)[own], res.Data(root)[own]), root)
			}
			_, err := r.manager().Abandon(t.Context(), name)
			require.ErrorIs(t, err, sm.ErrRefused, "a repeated call must not destroy the new root")
		}
	}
}

func TestDestroyResumesAfterACrashAtEveryCall(t *testing.T) {
	for n, finished := 1, false; !finished; n++ {
		r, first := generated(t, stressSpecs()...)
		neighbour, err := sm.New(r.inner, sm.WithIdentity("other"))
		require.NoError(t, err)
		_, err = neighbour.Generate(t.Context(), sm.SSHKeySpec{Name: "theirs"})
		require.NoError(t, err)
		r.opts = []sm.Option{sm.WithSetID(first.SetID)}
		key := r.raw("ssh").Data["ssh-privatekey"]
		r.set("ssh", "authorized_keys", nil)
		_, err = r.manager().Abandon(t.Context(), "ssh")
		require.NoError(t, err)

		r.store.Reset()
		r.store.FailAt(storetest.Writes, n, storetest.CrashAfter)
		_, err = r.manager().Destroy(t.Context())
		if finished = err == nil; !finished {
			_, err = r.try()
			require.Error(t, err)
			require.Zero(t, r.store.Calls(storetest.Writes), "a pass made something in a set that is being destroyed")
		}
		r.store.Reset()
		_, err = r.manager().Destroy(t.Context())
		require.NoError(t, err)
		left, err := r.inner.List(t.Context(), sm.DefaultIdentity)
		require.NoError(t, err)
		assert.Empty(t, left)
		assert.False(t, r.holdsAside(key))
		assert.True(t, r.has("theirs"))

		r.opts = nil
		assert.NotEqual(t, first.SetID, r.generate().SetID)
	}
}

func TestDestroyLeavesALaterReleasesSetAlone(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.set("server", stateKey, []byte(`{"format":99}`))
	r.store.Reset()
	_, err := r.manager().Destroy(t.Context())
	require.ErrorIs(t, err, sm.ErrNewerFormat)
	assert.Zero(t, r.store.Calls(storetest.Writes))
}

func TestPlansOfCleanupAdoptionAndCopyWriteNothingAndComeTrue(t *testing.T) {
	ctx := t.Context()
	_, source := generated(t, everyKind()...)
	r, target := newRig(t, everyKind()...), newRig(t)
	m, adoptions, fewer := r.manager(), adoptionsOf(source, "ca", "ssh"), without(everyKind(), "ssh", "admin")
	comesTrue := func(store *storetest.Faulty, plan, do func() (*sm.Plan, error)) {
		store.Reset()
		foretold, err := plan()
		require.NoError(t, err)
		require.Zero(t, store.Calls(storetest.Writes))
		done, err := do()
		require.NoError(t, err)
		require.NotEmpty(t, written(done))
		assert.Equal(t, written(done), written(foretold))
	}
	comesTrue(r.store,
		func() (*sm.Plan, error) { return m.PlanAdoption(ctx, adoptions...) },
		func() (*sm.Plan, error) { return m.Adopt(ctx, adoptions...) })
	r.generate()
	comesTrue(target.store,
		func() (*sm.Plan, error) { return sm.PlanCopy(ctx, target.store, r.store, "") },
		func() (*sm.Plan, error) { return sm.Copy(ctx, target.store, r.store, "") })
	comesTrue(r.store,
		func() (*sm.Plan, error) { return m.PlanCleanup(ctx, fewer, "ssh") },
		func() (*sm.Plan, error) { return m.Cleanup(ctx, fewer, "ssh") })
}
