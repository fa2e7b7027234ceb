package secretsmanager_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// applyAs stores another record under a name, as an outside tool would.
func (r *rig) applyAs(name string, from *rig, fromName string) {
	secret := from.raw(fromName)
	if secret.Name = name; r.has(name) {
		r.remove(name)
	}
	r.put(secret)
}

func TestAStaleEmptyListAndALostRecordOfRootsMakeNoNewSet(t *testing.T) {
	r := newRig(t, everyKind()...)
	require.NoError(t, r.store.Freeze(t.Context(), sm.DefaultIdentity))
	first, err := r.try()
	require.NoError(t, err)
	r.remove(ledgerName, "encryption")

	result, err := r.try()
	requireRootError(t, err, "encryption", sm.ReasonLost)
	assert.Equal(t, first.SetID, result.SetID)
	assert.Equal(t, first.Data("ca"), result.Data("ca"))
}

func TestAnotherSetsDependantDoesNotKeepTokensFromSettling(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	other, _ := generated(t, everyKind()...)
	r.remove(ledgerName, "ca", "user")
	r.applyAs("probe", other, "probe")
	_, err := r.try()
	requireRootError(t, err, "ca", sm.ReasonLost)
	assert.Less(t, r.store.Calls(storetest.Writes), 10)
}

func TestARootWithItsBundleInItsPlaceCanBeAbandoned(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "client"})
	r.applyAs("ca", r, "ca-bundle")
	r.remove(ledgerName)
	_, err := r.try()
	requireRootError(t, err, "ca", sm.ReasonReplaced)
	_, err = r.manager().Abandon(t.Context(), "ca")
	require.NoError(t, err)
	r.generate()
}

func TestAnOutdatedCopyIsRefusedAlsoOverAnotherSetsRoot(t *testing.T) {
	spec := sm.CASpec{Name: "ca"}
	r, leaked := generated(t, spec, sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "client"})
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	other, _ := generated(t, spec)
	r.applyAs("ca", other, "ca")
	r.remove(ledgerName)
	version := sm.Inspect(leaked.Secret("ca"), epoch()).Version
	_, err := r.manager().Adopt(t.Context(), sm.Adoption{Spec: spec, Data: leaked.Data("ca"), Version: version})
	require.ErrorContains(t, err, "may hold a key that was revoked")
}

func TestAnAdoptedIntermediateFollowsAParentThatHasExpiredSince(t *testing.T) {
	specs := []sm.Spec{sm.CASpec{Name: "ca"}, sm.CASpec{Name: "sub", Parent: "ca"}}
	_, source := generated(t, specs...)
	r := newRig(t, specs...)
	_, err := r.manager().Adopt(t.Context(), sm.Adoption{Spec: specs[0], Data: source.Data("ca")}, sm.Adoption{Spec: specs[1], Data: source.Data("sub")})
	require.NoError(t, err)
	r.advance(11 * year)
	result := r.generate()
	sub := result.Data("sub")
	require.NoError(t, verifies(sm.Material{"tls.crt": sub["chain.crt"], "tls.key": sub["ca.key"]}, result.Data("ca")["bundle.crt"], r.clock.Now()))
}

func TestPlanOfAnAdoptedIntermediateWhoseParentIsYetToBeMade(t *testing.T) {
	specs := []sm.Spec{sm.CASpec{Name: "ca"}, sm.CASpec{Name: "sub", Parent: "ca"}}
	_, source := generated(t, specs...)
	r := newRig(t, specs...)
	_, err := r.manager().Adopt(t.Context(), sm.Adoption{Spec: specs[1], Data: source.Data("sub")})
	require.NoError(t, err)
	assert.Contains(t, r.generate().Step("sub").Pending, "Parent")
}

func TestAnOutdatedRootThatWasGivenUpIsNotTakenBack(t *testing.T) {
	r, leaked := generated(t, sm.CASpec{Name: "ca"})
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	r.remove("ca")
	_, err := r.manager().Abandon(t.Context(), "ca")
	require.NoError(t, err)
	r.put(leaked.Secret("ca"))
	_, err = r.manager().Get(t.Context(), "ca")
	requireRootError(t, err, "ca", sm.ReasonRolledBack)
}

func TestADuplicateOfARootIsNotTakenForANewOne(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.applyAs("other", r, "ca")
	r.specs = append(r.specs, sm.CASpec{Name: "other"})
	_, err := r.try()
	requireRootError(t, err, "other", sm.ReasonReplaced)
}

func TestAnOlderCopyDoesNotReplaceARootThatAForeignRecordOfRootsDisowns(t *testing.T) {
	spec := sm.EncryptionKeySpec{Name: "encryption"}
	r, old := generated(t, spec)
	r.phase("1", sm.PhaseTrust, "encryption")
	other, _ := generated(t, sm.SSHKeySpec{Name: "ssh"})
	r.applyAs(ledgerName, other, ledgerName)
	version := sm.Inspect(old.Secret("encryption"), epoch()).Version
	_, err := r.manager().Adopt(t.Context(), sm.Adoption{Spec: spec, Data: old.Data("encryption"), Version: version})
	require.ErrorIs(t, err, sm.ErrRefused)
}

func TestPlanOfALeafThatMovesToANewCAAndMustBeIssuedAgain(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"a.example.com"}})
	r.specs = replacing(r.specs, sm.CASpec{Name: "new"}, sm.CertificateSpec{Name: "server", CA: "new", Hosts: []string{"b.example.com"}})
	plan, err := r.manager().Plan(t.Context(), r.specs...)
	require.NoError(t, err)
	requireStep(t, plan, "server", sm.ActionRenew, sm.ReasonSpecChanged)
	requireStep(t, r.generate(), "server", sm.ActionRenew, sm.ReasonSpecChanged)
}

func TestALostRootsErrorNamesADependantThatHasLostItsLabel(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.SSHKeySpec{Name: "ssh"})
	r.remove("ca", ledgerName)
	r.edit("ca-bundle", func(s *corev1.Secret) { s.Labels = nil })
	_, err := r.manager().Abandon(t.Context(), "ca")
	require.NoError(t, err)
	_, err = r.try()
	require.ErrorContains(t, err, "give that Secret its label planekeys.dev/identity=default again")
}

func TestAnotherSetsDependantRevokesNoToken(t *testing.T) {
	r, before := generated(t, everyKind()...)
	other, _ := generated(t, everyKind()...)
	r.remove(ledgerName, "user")
	r.applyAs("probe", other, "probe")
	assert.Equal(t, before.Data("probe"), r.generate().Data("probe"))
}

func TestPlanSeesThatACAWithNoSpecIsNotValidYet(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.advance(-day)
	_, err := r.manager().Plan(t.Context(), sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "client"})
	requireRootError(t, err, "ca", sm.ReasonNotYetValid)
}

func TestGetAllReturnsWhatIsSoundAndListsOnce(t *testing.T) {
	r, result := generated(t, everyKind()...)
	r.remove("ssh")
	r.store.Reset()
	secrets, err := r.manager().GetAll(t.Context(), "ca", "ssh", "server", "password", "ca")
	requireRootError(t, err, "ssh", sm.ReasonLost)
	assert.Equal(t, map[string]*corev1.Secret{"ca": result.Secret("ca"), "server": result.Secret("server"), "password": result.Secret("password")}, secrets)
	assert.Equal(t, 1, r.store.Calls(storetest.List))
}

func TestPlanOfALeafWhoseIntermediateIsSignedAgainAndSwitches(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.CASpec{Name: "sub", Parent: "ca"}, sm.CertificateSpec{Name: "client", CA: "sub", CommonName: "client"})
	r.specs = replacing(r.specs, sm.CASpec{Name: "sub", Parent: "ca", Validity: 10 * day})
	r.phase("1", sm.PhaseTrust, "sub")
	r.advance(9 * day)
	requireStep(t, r.generate(), "client", sm.ActionUpdate, sm.ReasonInputChanged)
	r.advance(9 * day)
	requireStep(t, r.generate(), "client", sm.ActionRenew, sm.ReasonWrongIssuer)
}

func TestAPhaseWaitsForADependantThatAStaleListLacks(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "probe"}}})
	// The list shows the probe's other input as damaged, so nothing but the rotation has a reason to read it.
	key := r.raw("ca").Data["ca.key"]
	r.set("ca", "ca.key", nil)
	require.NoError(t, r.store.Freeze(t.Context(), sm.DefaultIdentity))
	r.set("ca", "ca.key", key)
	all := append(r.specs, sm.TokenSpec{Name: "probe", Tokens: "tokens", User: "probe", CA: "ca"})
	_, err := r.manager().Generate(t.Context(), all...)
	require.NoError(t, err)
	_, err = r.tryRotate(sm.Rotation{ID: "1", Names: []string{"tokens"}, To: sm.PhaseTrust})
	require.NoError(t, err)
	r.set("ca", "ca.key", nil)

	r.specs = all
	_, err = r.tryRotate(sm.Rotation{ID: "1", Names: []string{"tokens"}, To: sm.PhaseSwitch})
	require.ErrorIs(t, err, sm.ErrLagging)
}

func TestABackupKeepsTheNextKeyOfARootThatWasAdoptedBack(t *testing.T) {
	spec := sm.SigningKeySpec{Name: "signing", Key: pki.ECDSAP256}
	r, _ := generated(t, spec)
	published := r.phase("1", sm.PhaseTrust, "signing")
	backup := newRig(t)
	_, err := sm.Copy(t.Context(), backup.inner, r.inner, "")
	require.NoError(t, err)

	r.remove("signing")
	version := sm.Inspect(published.Secret("signing"), epoch()).Version
	_, err = r.manager().Adopt(t.Context(), sm.Adoption{Spec: spec, Data: published.Data("signing"), Version: version})
	require.NoError(t, err)
	plan, err := sm.Copy(t.Context(), backup.inner, r.inner, "")
	require.NoError(t, err)
	aside, found := strings.CutPrefix(plan.Step("signing").Detail, "what it held is now in ")
	require.True(t, found)
	assert.Equal(t, published.Secret("signing").Data, backup.raw(aside).Data)
}

func TestLostTokensAreNotMadeWhileTheRecordOfRootsIsOutOfReach(t *testing.T) {
	r, _ := generated(t, sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "probe"}}})
	r.remove("tokens")
	r.edit(ledgerName, func(s *corev1.Secret) { s.Labels = nil })
	r.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Name == ledgerName {
			return storetest.Fail
		}
		return storetest.NoFault
	})
	_, err := r.try()
	require.ErrorIs(t, err, sm.ErrUnavailable)
	assert.False(t, r.has("tokens"))
}

func TestAbandoningAMisplacedRecordGivesUpNoOtherRoot(t *testing.T) {
	r, _ := generated(t, sm.SSHKeySpec{Name: "ssh"})
	backup := sm.NewMemoryStore()
	_, err := sm.Copy(t.Context(), backup, r.inner, "")
	require.NoError(t, err)
	// A backup of swapped records can leave one lineage noted under two names.
	twin := fmt.Sprintf(`"inputs":{"twin":%q,`, sm.Inspect(r.raw("ssh"), epoch()).Version)
	r.set(ledgerName, stateKey, []byte(strings.Replace(string(r.raw(ledgerName).Data[stateKey]), `"inputs":{`, twin, 1)))

	_, err = r.manager().Abandon(t.Context(), "twin")
	require.NoError(t, err)
	r.remove("ssh")
	_, err = r.manager().Restore(t.Context(), backup)
	require.NoError(t, err)
	assert.True(t, r.has("ssh"))
}

func TestAFirstPassThatLosesARaceAndTheRecordOfRootsJoinsTheWinner(t *testing.T) {
	r := newRig(t, everyKind()...)
	winner := &rig{t: t, inner: r.inner, store: storetest.Wrap(r.inner), clock: r.clock, specs: r.specs}
	var first *sm.Result
	r.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Op == storetest.Create && call.Name == ledgerName && first == nil {
			first, _ = winner.try()
			r.remove(ledgerName)
		}
		return storetest.NoFault
	})
	result, err := r.try()
	require.NoError(t, err)
	assert.Equal(t, first.SetID, result.SetID)
	assert.Equal(t, first.Data("tokens"), result.Data("tokens"))
}

func TestAStepThatARivalLeavesLaggingIsStopped(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.advance(8*year + 30*day)
	r.generate()
	rival := &rig{t: t, inner: r.inner, store: storetest.Wrap(r.inner), clock: r.clock, specs: r.specs}
	rival.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Op == storetest.Update && call.Name == "ca" {
			return storetest.CrashAfter
		}
		return storetest.NoFault
	})
	r.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Op == storetest.Update && call.Name == "ca" {
			r.store.SetHook(nil)
			_, _ = rival.tryRotate(sm.Rotation{ID: "1", Names: []string{"ca"}, To: sm.PhaseTrust})
		}
		return storetest.NoFault
	})
	_, err := r.tryRotate(sm.Rotation{ID: "1", Names: []string{"ca"}, To: sm.PhaseSwitch})
	require.ErrorIs(t, err, sm.ErrLagging)
}

func TestARootWhoseKeyGoesOnUnderAnotherNameCanBeAbandoned(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.applyAs("other", r, "ca")
	r.remove("ca")
	r.set(ledgerName, stateKey, []byte(strings.Replace(string(r.raw(ledgerName).Data[stateKey]), `"ca":`, `"other":`, 1)))
	_, err := r.try()
	requireRootError(t, err, "ca", sm.ReasonLost)
	_, err = r.manager().Abandon(t.Context(), "ca")
	require.NoError(t, err)
	r.generate()
}

func TestPlanOfAMoveFromACAThatIsNotValidYet(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "client"})
	r.advance(-day)
	plan, _ := r.manager().Plan(t.Context(), sm.CASpec{Name: "new"}, sm.CertificateSpec{Name: "client", CA: "new", CommonName: "client"})
	requireStep(t, plan, "client", sm.ActionFail, sm.ReasonNotYetValid)
}
