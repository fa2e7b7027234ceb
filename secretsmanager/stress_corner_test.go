package secretsmanager_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// stressOvertaking lets something happen between the reads of two secrets.
type stressOvertaking struct {
	sm.Store
	first, second string
	read          func()
	meanwhile     func()
}

func (s stressOvertaking) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	switch name {
	case s.first:
		defer s.read()
	case s.second:
		s.meanwhile()
	}
	return s.Store.Get(ctx, name)
}

func TestStressBackupThatARotationOvertakes(t *testing.T) {
	for input, dependant := range map[string]string{"ca": "sub", "tokens": "probe"} {
		source, read := newStressSet(t, sm.NewMemoryStore(), stressSpecs(), stressStep{}), make(chan struct{})
		slow := stressOvertaking{source.store, input, dependant, sync.OnceFunc(func() { close(read) }), sync.OnceFunc(func() {
			<-read
			_, err := source.try(stressPhase(sm.PhaseTrust), nil)
			assert.NoError(t, err)
		})}
		backup := newStressSet(t, sm.NewMemoryStore(), stressSpecs(), stressStep{source: slow})
		require.Equal(t, sm.PhaseTrust, backup.finish(stressStep{}).Step(input).Phase)
	}
}

func TestStressUnnotedRootWaitsForAnUnreadableLedger(t *testing.T) {
	s := newStressSet(t, sm.NewMemoryStore(), stressSpecs())
	for _, failing := range []storetest.Op{storetest.Update, storetest.Get} {
		res, err := s.try(stressStep{}, stressHook(func(call stressCall) storetest.Fault {
			if call.name == ledgerName && call.op == failing {
				return storetest.Fail
			}
			return storetest.NoFault
		}))
		require.ErrorContains(t, err, `"encryption" is stored, but is not used until the record of roots lists it`)
		require.Nil(t, res.Data("encryption"))
		require.NotContains(t, s.held, "server")
	}
	s.finish(stressStep{})
}

func TestStressTwoReleasesDoNotFightOverTheLedger(t *testing.T) {
	r := newRig(t, sm.CASpec{Name: "ca"})
	r.opts = simOptions(2)
	r.generate()
	r.opts, r.specs = simOptions(1), append(r.specs, sm.SSHKeySpec{Name: "ssh"})
	r.generate()
	ledger := simRead(r.raw(ledgerName))
	require.Contains(t, ledger.Inputs, "ssh")
	require.Equal(t, "2", ledger.secret.Labels[simRelease])
	r.opts, r.specs = simOptions(2), r.specs[:1]
	r.requireSettled()
}

func TestStressTokensMadeAnewEndTheirRotation(t *testing.T) {
	r, _ := generated(t, without(stressSpecs(), "signing", "ssh", "encryption")...)
	r.phase("one", sm.PhaseTrust, "ca", "tokens")
	r.set("tokens", "tokens.json", nil)
	remade := r.generate()
	requireStep(t, remade, "tokens", sm.ActionRenew, sm.ReasonDamaged)
	for _, to := range []sm.Phase{sm.PhaseSwitch, sm.PhaseTrust, sm.PhaseDone} {
		require.Equal(t, remade.Checksum("tokens"), r.phase("one", to, "ca", "tokens").Checksum("tokens"))
	}
}

func TestStressPurgeDoesNotHideARollback(t *testing.T) {
	r, _ := generated(t, sm.EncryptionKeySpec{Name: "encryption"})
	for _, to := range []sm.Phase{sm.PhaseTrust, sm.PhaseSwitch, sm.PhaseDone} {
		r.phase("one", to, "encryption")
	}
	old := r.raw("encryption")
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"encryption"}, Immediate: true})
	r.edit("encryption", func(s *corev1.Secret) { s.Data = old.Data })

	var root *sm.RootError
	require.ErrorAs(t, r.manager().Purge(t.Context(), "encryption"), &root)
	require.Equal(t, sm.ReasonRolledBack, root.Reason)
	res, _ := r.try()
	requireStep(t, res, "encryption", sm.ActionFail, sm.ReasonRolledBack)
}

func TestStressRestoreKeepsALaterRevision(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	backup := sm.NewMemoryStore()
	_, err := sm.Copy(t.Context(), backup, r.inner, "")
	require.NoError(t, err)
	r.opts = simOptions(2)
	r.generate()
	plan, err := sm.Copy(t.Context(), r.inner, backup, "")
	require.NoError(t, err)
	requireStep(t, plan, "ca", sm.ActionSkip, sm.ReasonNewer)
	r.requireSettled()
}
