package secretsmanager_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func TestOlderRootThatCopyFillsInReadsAsRolledBack(t *testing.T) {
	r, _, backup := backedUp(t, sm.SSHKeySpec{Name: "ssh"})
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"ssh"}, Immediate: true})
	r.remove("ssh")
	require.NoError(t, r.copyFrom(backup))
	_, err := r.try()
	requireRootError(t, err, "ssh", sm.ReasonRolledBack)
}

func TestTakingOverARotationIsANewVersion(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.advance(8*year + 30*day)
	r.generate()
	automatic := r.status("ca").Version
	r.phase("spring", sm.PhaseTrust, "ca")
	assert.True(t, r.status("ca").Version.After(automatic))
}

func TestCopyLeavesBehindTheAnnotationThatRepeatsTheData(t *testing.T) {
	r, _ := generated(t, sm.SSHKeySpec{Name: "ssh"})
	r.edit("ssh", func(s *corev1.Secret) {
		s.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: "the key, in the clear", "note": "stays"}
	})
	backup := newRig(t)
	require.NoError(t, backup.copyFrom(r))
	assert.Equal(t, map[string]string{"note": "stays"}, backup.raw("ssh").Annotations)
}

func TestCrossSignedTwinLeavesTheBundleWithItsKey(t *testing.T) {
	own, err := pki.NewCA(pki.CARequest{CommonName: "own", Now: epoch()})
	require.NoError(t, err)
	corporate, err := pki.NewCA(pki.CARequest{CommonName: "corporate", Now: epoch()})
	require.NoError(t, err)
	twin, err := corporate.Resign(own, year, epoch())
	require.NoError(t, err)
	key, err := own.KeyPEM()
	require.NoError(t, err)

	r := newRig(t, sm.CASpec{Name: "ca"})
	r.adopt(sm.Adoption{Spec: r.specs[0], Data: sm.Material{
		"ca.crt": own.CertPEM(), "ca.key": key, "bundle.crt": slices.Concat(own.CertPEM(), twin.CertPEM()),
	}})
	last := r.generate()
	require.Len(t, certsOf(t, last.Data("ca-bundle")["ca.crt"]), 2)
	for _, phase := range phases() {
		last = r.phase("spring", phase, "ca")
	}
	assert.Equal(t, last.Data("ca")["ca.crt"], last.Data("ca-bundle")["ca.crt"])
}

func TestDependantThatCannotBeReadProvesNoLoss(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.remove("ca", ledgerName)
	r.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Name == "ca-bundle" {
			return storetest.Fail
		}
		return storetest.NoFault
	})
	_, err := r.manager().Get(t.Context(), "ca")
	require.ErrorIs(t, err, sm.ErrUnavailable)
}

func TestKeyInThePlaceOfTheRecordOfRootsIsSetAside(t *testing.T) {
	_, other := generated(t, sm.SSHKeySpec{Name: "ssh"})
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.overwrite(ledgerName, other.Secret("ssh"))
	r.generate()
	assert.True(t, r.holdsAside(other.Data("ssh")["ssh-privatekey"]))
}

func TestGateKeepsTheClockFromDroppingACAThatIsStillValid(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"})
	r.specs = []sm.Spec{sm.CASpec{Name: "ca", Validity: 100 * day}}
	r.phase("spring", sm.PhaseTrust, "ca")
	r.phase("spring", sm.PhaseSwitch, "ca")
	gate := r.withGate(errors.New("a node is behind"))
	r.advance(95 * day)
	assert.Equal(t, sm.PhaseSwitch, r.generate().Step("ca").Phase)
	gate.objection = nil
	res, err := r.try()
	require.NoError(t, err)
	assert.Len(t, certsOf(t, res.Data("ca-bundle")["ca.crt"]), 2, "the short-lived CA and its own successor")
	assert.Equal(t, sm.PhaseTrust, res.Step("ca").Phase)
}

func TestOpenGateDoesNotSwitchWhileAStoredDependantLags(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "client"})
	gate := r.withGate(nil)
	r.specs = r.specs[:1]
	r.advance(8*year + 30*day)
	r.generate()
	r.advance(year + 100*day)
	step := r.generate().Step("ca")
	assert.Equal(t, sm.PhaseTrust, step.Phase)
	assert.Contains(t, step.Held, `"client" is behind`)
	assert.Zero(t, gate.asked)
}

func TestRestoreLeavesOutWhatWasGivenUpOrIsOutdated(t *testing.T) {
	r, _, backup := backedUp(t, everyKind()...)
	r.specs = without(r.specs, "ssh")
	_, err := r.cleanup("ssh")
	require.NoError(t, err)
	r.rotate(sm.Rotation{ID: "leak", Names: []string{"tokens"}, Immediate: true})
	r.remove("probe")
	r.set(ledgerName, stateKey, []byte(`{`+`"incomplete":true,`+string(r.raw(ledgerName).Data[stateKey][1:])))

	plan, err := r.restore(backup)
	require.NoError(t, err)
	assert.Empty(t, written(plan))
}

func TestDestroyAlsoDeletesWhatAPassStoresMeanwhile(t *testing.T) {
	r, first := generated(t, sm.SSHKeySpec{Name: "ssh"})
	late := first.Secret("ssh")
	late.ObjectMeta = metav1.ObjectMeta{Name: "late", Labels: late.Labels}
	store := sync.OnceFunc(func() { r.put(late) })
	r.store.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Op == storetest.Delete {
			store()
		}
		return storetest.NoFault
	})
	_, err := r.manager().Destroy(t.Context())
	require.NoError(t, err)
	assert.False(t, r.has("late"))
}

func TestPurgeLeavesALaterRevisionsKeysAlone(t *testing.T) {
	r := newRig(t, sm.EncryptionKeySpec{Name: "encryption"})
	r.opts = []sm.Option{sm.WithRevision(2)}
	r.generate()
	for _, phase := range phases() {
		r.phase("spring", phase, "encryption")
	}
	require.ErrorIs(t, r.manager(sm.WithRevision(1)).Purge(t.Context(), "encryption"), sm.ErrRefused)
	assert.Equal(t, 1, r.status("encryption").Retired)
}

func TestImmediateRotationEndsTheTrustInFurtherAdoptedKeys(t *testing.T) {
	_, source := generated(t, sm.CASpec{Name: "ca"}, sm.CASpec{Name: "further"})
	data := source.Data("ca")
	data["bundle.crt"] = slices.Concat(data["ca.crt"], source.Data("further")["ca.crt"])
	r := newRig(t, sm.CASpec{Name: "ca"})
	r.adopt(sm.Adoption{Spec: r.specs[0], Data: data})
	res := r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	assert.Equal(t, res.Data("ca")["ca.crt"], res.Data("ca-bundle")["ca.crt"])
}
