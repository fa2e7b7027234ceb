package secretsmanager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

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
	tokens := sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "probe"}}}
	r, _ := generated(t, sm.CASpec{Name: "ca"}, tokens)
	require.NoError(t, r.store.Freeze(t.Context(), sm.DefaultIdentity))
	probe := sm.TokenSpec{Name: "probe", Tokens: "tokens", User: "probe", CA: "ca"}
	_, err := r.manager().Generate(t.Context(), append(r.specs, probe)...)
	require.NoError(t, err)
	_, err = r.tryRotate(sm.Rotation{ID: "1", Names: []string{"tokens"}, To: sm.PhaseTrust})
	require.NoError(t, err)

	// The probe's other input is damaged, so nothing but the rotation has a reason to read it.
	r.specs = append(r.specs, probe)
	r.edit("ca", func(s *corev1.Secret) { s.Data["ca.key"] = nil })
	_, err = r.tryRotate(sm.Rotation{ID: "1", Names: []string{"tokens"}, To: sm.PhaseSwitch})
	require.ErrorIs(t, err, sm.ErrLagging)
}
