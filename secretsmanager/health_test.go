package secretsmanager_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func (r *rig) overwrite(name string, with *corev1.Secret) {
	r.edit(name, func(s *corev1.Secret) { s.Data = with.Data })
}

// answers returns what every call says about a root.
func (r *rig) answers(name string) map[string]error {
	ctx, m := r.t.Context(), r.manager()
	stepErr := func(plan *sm.Plan, _ error) error { return plan.Step(name).Err }
	answers := map[string]error{
		"Status": r.status(name).Err,
		"Purge":  m.Purge(ctx, name),
		"Plan":   stepErr(m.Plan(ctx, r.specs...)),
		"Copy":   stepErr(sm.Copy(ctx, sm.NewMemoryStore(), r.store, "")),
	}
	_, answers["Get"] = m.Get(ctx, name)
	_, _, answers["CA"] = m.CA(ctx, name)
	_, answers["Rotate"] = m.Rotate(ctx, sm.Rotation{ID: "ask", Names: []string{name}, To: sm.PhaseTrust}, r.specs...)
	_, answers["Cleanup"] = m.Cleanup(ctx, without(r.specs, "tlsauth"))
	_, answers["Generate"] = m.Generate(ctx, r.specs...)
	return answers
}

func TestEveryCallGivesTheSameAnswerAboutARoot(t *testing.T) {
	_, other := generated(t, everyKind()...)
	for _, name := range []string{"ca", "encryption"} {
		rollBack := func(r *rig) {
			leaked := r.raw(name)
			r.rotate(sm.Rotation{ID: "leak", Names: []string{name}, Immediate: true})
			r.overwrite(name, leaked)
		}
		for reason, harm := range map[sm.Reason]func(*rig){
			sm.ReasonLost:       func(r *rig) { r.remove(name) },
			sm.ReasonDamaged:    func(r *rig) { r.set(name, rootKeys()[name], nil) },
			sm.ReasonReplaced:   func(r *rig) { r.overwrite(name, other.Secret(name)) },
			sm.ReasonRolledBack: rollBack,
		} {
			r, _ := generated(t, everyKind()...)
			harm(r)
			for call, err := range r.answers(name) {
				t.Run(name+"/"+string(reason)+"/"+call, func(t *testing.T) {
					requireRootError(t, err, name, reason)
					for _, wayOut := range []string{"Restore", "Adopt", "Abandon"} {
						assert.ErrorContains(t, err, wayOut)
					}
				})
			}
		}
	}
}

func TestDependantAloneShowsARollbackToEveryCall(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	leaked, notes := r.raw("ca"), r.raw(ledgerName)
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	r.overwrite("ca", leaked)
	r.overwrite(ledgerName, notes)
	for _, err := range r.answers("ca") {
		requireRootError(t, err, "ca", sm.ReasonRolledBack)
	}
}

func TestNoRootIsMadeInASetWithAnEarlierLife(t *testing.T) {
	_, first := generated(t, everyKind()...)
	for _, survivor := range []string{"server", "tlsauth", "ssh"} {
		r, _ := generated(t, everyKind()...)
		r.remove(slices.DeleteFunc(append(first.Changed(), ledgerName), func(name string) bool { return name == survivor })...)
		// The first of these passes rebuilds the record of roots, which must not explain the loss away.
		for _, specs := range [][]sm.Spec{{sm.TLSAuthSpec{Name: "tlsauth"}}, r.specs, r.specs} {
			_, _ = r.manager().Generate(t.Context(), specs...)
		}
		res, _ := r.try()
		for name := range rootKeys() {
			if name != survivor {
				requireStep(t, res, name, sm.ActionFail, sm.ReasonLost)
				assert.False(t, r.has(name))
			}
		}
	}
}

func TestOlderRecordOfRootsDoesNotExplainALoss(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	before := r.raw(ledgerName)
	r.specs = append(r.specs, sm.EncryptionKeySpec{Name: "encryption"}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "a"})
	r.generate()
	r.overwrite(ledgerName, before)
	r.remove("encryption")
	_, err := r.try()
	requireRootError(t, err, "encryption", sm.ReasonLost)
}

func TestRootCanBeAddedOnceAPassHasSeenTheWholeSet(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.remove(ledgerName)
	r.generate()
	r.specs = append(r.specs, sm.SSHKeySpec{Name: "added"})
	requireStep(t, r.generate(), "added", sm.ActionCreate, sm.ReasonMissing)
}

func TestCALostDuringAnotherManagersFirstPassIsSeen(t *testing.T) {
	specs := []sm.Spec{sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "a"}}
	r := newRig(t, specs...)
	rival, err := sm.New(r.inner, sm.WithClock(r.clock))
	require.NoError(t, err)
	var theirs *sm.Result
	r.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Op == storetest.Create && call.Name == "ca" && theirs == nil {
			theirs, _ = rival.Generate(t.Context(), specs...)
			r.remove("ca")
		}
		return storetest.NoFault
	})
	res, err := r.manager().Generate(t.Context(), specs...)
	requireRootError(t, err, "ca", sm.ReasonReplaced)
	assert.Nil(t, res.Data("ca"))
	assert.Equal(t, theirs.Secret("leaf"), r.raw("leaf"))
}

func TestRevokedCredentialIsKnownWithNoDependant(t *testing.T) {
	r, first := generated(t, sm.BasicAuthSpec{Name: "password"})
	r.remove("password")
	requireStep(t, r.generate(), "password", sm.ActionCreate, sm.ReasonLost)
	r.overwrite("password", first.Secret("password"))
	_, err := r.manager().Get(t.Context(), "password")
	require.Error(t, err)
	res := r.generate()
	requireStep(t, res, "password", sm.ActionRenew, sm.ReasonRolledBack)
	assert.NotEqual(t, first.Data("password")["password"], res.Data("password")["password"])
}

func TestSameStateGivesTheSameText(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.remove("ca", "signing", ledgerName)
	texts := map[string]bool{}
	for range 20 {
		_, err := r.manager().Plan(t.Context(), r.specs...)
		texts[err.Error()] = true
	}
	assert.Len(t, texts, 1)
}

func TestStoreThatFailsIsUnavailableAndNothingIsDamaged(t *testing.T) {
	for _, ops := range []storetest.Op{storetest.List, storetest.Get, storetest.Writes} {
		r, _ := generated(t, everyKind()...)
		r.advance(9 * year)
		r.store.SetHook(func(call storetest.Call) storetest.Fault {
			if call.Op&ops != 0 {
				return storetest.Fail
			}
			return storetest.NoFault
		})
		_, err := r.manager().Generate(t.Context(), r.specs...)
		require.ErrorIs(t, err, sm.ErrUnavailable)
		assert.NotErrorAs(t, err, new(*sm.RootError))
	}
}

func TestWhatIsStillValidStaysInTheResult(t *testing.T) {
	r, first := generated(t, everyKind()...)
	r.remove("ca")
	res, _ := r.try()
	for _, name := range []string{"server", "ca-bundle", "sub", "client"} {
		requireStep(t, res, name, sm.ActionFail, sm.ReasonBlocked)
		assert.Equal(t, first.Data(name), res.Data(name), name)
	}
	r.advance(2 * year)
	res, _ = r.try()
	assert.Nil(t, res.Data("server"), "it has expired")

	r, first = generated(t, everyKind()...)
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	r.overwrite("ca-bundle", first.Secret("ca-bundle"))
	r.remove("ca")
	res, _ = r.try()
	assert.Nil(t, res.Data("ca-bundle"), "it trusts the key that leaked")
}

func TestKeptManagerNoticesDamageThatLeftTheVersionAlone(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	m := r.manager()
	for range 4 {
		_, err := m.Generate(t.Context(), r.specs...)
		require.NoError(t, err)
	}
	listed, err := r.inner.List(t.Context(), sm.DefaultIdentity)
	require.NoError(t, err)
	for _, secret := range listed {
		if secret.Name == "ssh" {
			clear(secret.Data["ssh-privatekey"]) // The memory store shares what it lists.
		}
	}
	_, err = m.Generate(t.Context(), r.specs...)
	requireRootError(t, err, "ssh", sm.ReasonDamaged)
}
