package secretsmanager_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// A tool that still has the manifest from before a rotation writes the old key, and leaves our own data keys alone.
func TestEarlierKeyThatIsAppliedOverARootIsNotTakenBack(t *testing.T) {
	for name, keys := range map[string][]string{
		"ca":         {"ca.crt", "ca.key"},
		"signing":    {"signing.key", "signing.pub"},
		"ssh":        {"ssh-privatekey", "ssh-publickey"},
		"encryption": {"encryption-key.yaml"},
	} {
		for how, rotate := range map[string]func(*rig){
			"leak": func(r *rig) { r.rotate(sm.Rotation{ID: "leak", Names: []string{name}, Immediate: true}) },
			"phases": func(r *rig) {
				for _, phase := range phases() {
					r.phase("spring", phase, name)
				}
			},
		} {
			t.Run(name+"/"+how, func(t *testing.T) {
				r, first, backup := backedUp(t, everyKind()...)
				rotate(r)
				require.NoError(t, backup.copyFrom(r))
				inUse := r.generate().Data(name)
				for _, key := range keys {
					r.set(name, key, first.Data(name)[key])
				}
				_, err := r.try()
				requireRootError(t, err, name, sm.ReasonDamaged)

				_, err = r.restore(backup)
				require.NoError(t, err)
				assert.Equal(t, inUse, r.generate().Data(name))
			})
		}
	}
}

func TestStateThatMisdescribesTheKeysIsDamageToEveryCall(t *testing.T) {
	for from, to := range map[string]string{`"next"`: `"nexu"`, `"trust"`: `"done"`, `"number":2`: `"number":3`} {
		r, _, backup := backedUp(t, everyKind()...)
		inUse := r.phase("spring", sm.PhaseTrust, "ca").Data("ca")
		require.NoError(t, backup.copyFrom(r))
		r.set("ca", stateKey, bytes.Replace(r.raw("ca").Data[stateKey], []byte(from), []byte(to), 1))
		for call, err := range r.answers("ca") {
			t.Run(to+"/"+call, func(t *testing.T) { requireRootError(t, err, "ca", sm.ReasonDamaged) })
		}
		require.Error(t, backup.copyFrom(r))
		_, err := r.restore(backup)
		require.NoError(t, err)
		assert.Equal(t, inUse, r.generate().Data("ca"))
	}
}

func TestBackupsGoOnAfterARootWasAdoptedBack(t *testing.T) {
	for _, name := range []string{"ca", "signing", "encryption"} {
		r, _, backup := backedUp(t, everyKind()...)
		var last *sm.Result
		for _, phase := range phases() {
			last = r.phase("spring", phase, name)
		}
		require.NoError(t, backup.copyFrom(r))
		retiredKey := backup.raw(name).Data["planekeys.gen-1.encryption-key.yaml"]
		r.remove(name)
		r.adopt(adoptionsOf(last, name)...)
		r.generate()

		require.NoError(t, backup.copyFrom(r), name)
		assert.Equal(t, r.raw(name).Data, backup.raw(name).Data)
		if name == "encryption" {
			assert.True(t, backup.holdsAside(retiredKey), "only the backup still had the retired key")
		}
	}
}

func TestAbandonRefusesASoundRootThatIsNotNoted(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.remove(ledgerName)
	_, err := r.manager().Abandon(t.Context(), "encryption")
	require.ErrorIs(t, err, sm.ErrRefused)
	assert.Empty(t, r.generate().Changed())
}

func TestAbandonedRootThatIsAppliedAgainIsNotUsed(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	leaked := r.raw("signing")
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"signing"}, Immediate: true})
	r.overwrite("signing", leaked)
	for range 2 {
		_, err := r.manager().Abandon(t.Context(), "signing")
		require.NoError(t, err)
		r.put(leaked)
		_, err = r.try()
		requireRootError(t, err, "signing", sm.ReasonRolledBack)
	}
	_, err := r.manager().Abandon(t.Context(), "signing")
	require.NoError(t, err)
	assert.NotEqual(t, leaked.Data["signing.key"], r.generate().Data("signing")["signing.key"])
}

func TestCredentialThatWasCleanedUpStaysRevoked(t *testing.T) {
	for how, bringBack := range map[string]func(r, backup *rig){
		"an outside tool": func(r, backup *rig) { r.put(backup.raw("tlsauth")) },
		"a restore of everything": func(r, backup *rig) {
			empty := newRig(t)
			r.inner, r.store = empty.inner, empty.store
			_, err := r.restore(backup)
			require.NoError(t, err)
		},
	} {
		r, first, backup := backedUp(t, everyKind()...)
		r.specs = without(r.specs, "tlsauth")
		_, err := r.cleanup()
		require.NoError(t, err)
		require.NoError(t, backup.copyFrom(r))
		bringBack(r, backup)
		r.specs = everyKind()
		assert.NotEqual(t, first.Data("tlsauth"), r.generate().Data("tlsauth"), how)
	}
}

func TestCleanupKeepsANamedRootThatARecordWithNoStateMayHangOn(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.CASpec{Name: "sub", Parent: "ca"}, sm.SSHKeySpec{Name: "ssh"})
	r.set("sub", stateKey, nil)
	r.specs = r.specs[2:]
	_, err := r.cleanup("ca")
	require.ErrorIs(t, err, sm.ErrRefused)
	assert.True(t, r.has("ca"))
	_, err = r.cleanup("ca", "sub")
	require.NoError(t, err)
}

func TestFileThatWasCutShortIsSetAsideBeforeItIsReplaced(t *testing.T) {
	for call, mend := range map[string]func(r, backup *rig, first *sm.Result) error{
		"Restore": func(r, backup *rig, _ *sm.Result) error { _, err := r.restore(backup); return err },
		"Adopt":   func(r, _ *rig, first *sm.Result) error { return r.tryAdopt(adoptionsOf(first, "encryption")...) },
		"Abandon": func(r, _ *rig, _ *sm.Result) error {
			_, err := r.manager().Abandon(t.Context(), "encryption")
			return err
		},
	} {
		dir, r, backup := t.TempDir(), newRig(t, sm.EncryptionKeySpec{Name: "encryption"}), newRig(t)
		var err error
		r.inner, err = dirstore.New(dir)
		require.NoError(t, err)
		r.store = storetest.Wrap(r.inner)
		first := r.generate()
		require.NoError(t, backup.copyFrom(r))
		path := filepath.Join(dir, "encryption.json")
		file, err := os.ReadFile(path)
		require.NoError(t, err)
		file = file[:len(file)-3]
		require.NoError(t, os.WriteFile(path, file, 0o600))

		_, err = r.inner.Get(t.Context(), "encryption")
		logged, _ := json.Marshal(err)
		assert.NotContains(t, fmt.Sprintf("%+v %#v %s", err, err, logged), "planekeys.state")
		assert.Less(t, len(logged), len(file))

		require.NoError(t, mend(r, backup, first), call)
		assert.True(t, r.holdsAside(file), call)
		r.generate()
	}
}

// The first version knows no set ID, and so leaves it out of every state that it writes.
func TestSetIDOutlastsATurnOfTheFirstVersion(t *testing.T) {
	r, first := generated(t, sm.CASpec{Name: "ca"})
	for _, name := range []string{"ca", "ca-bundle", ledgerName} {
		r.set(name, stateKey, regexp.MustCompile(`,"set":"[^"]*"`).ReplaceAll(r.raw(name).Data[stateKey], nil))
		r.set(name, "planekeys.digest", nil)
	}
	r.opts = []sm.Option{sm.WithSetID(first.SetID)}
	assert.Empty(t, r.generate().Changed())
}
