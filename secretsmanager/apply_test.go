package secretsmanager_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki/pkitest"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

func plainCA(t *testing.T, certKey, keyKey string) *corev1.Secret {
	cert, key := pkitest.NewCA(t, pkitest.WithTime(epoch())).PEM()
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "ca"}, Data: map[string][]byte{certKey: cert, keyKey: key}}
}

func TestApplyWithAPlainCA(t *testing.T) {
	for _, spec := range []sm.Spec{
		sm.CertificateSpec{Name: "leaf", CA: "ca", Hosts: []string{"webhook.demo.svc"}},
		sm.KubeconfigSpec{Name: "leaf", CA: "ca", Server: "localhost", CommonName: "user"},
	} {
		ca, secret := plainCA(t, "ca.crt", "ca.key"), &corev1.Secret{Type: corev1.SecretTypeTLS}
		now, untouched := epoch(), ca.DeepCopy()
		apply := func(action sm.Action, reason sm.Reason) sm.Step {
			t.Helper()
			before := secret.DeepCopy()
			step, err := sm.Apply(secret, spec, now, ca)
			require.NoError(t, err)
			require.Equal(t, []string{string(action), string(reason)}, []string{string(step.Action), string(step.Reason)})
			require.NoError(t, verifies(secret.Data, secret.Data["ca.crt"], now))
			require.Equal(t, action == sm.ActionKeep, assert.ObjectsAreEqual(before, secret))
			return step
		}
		step := apply(sm.ActionCreate, sm.ReasonMissing)
		assert.Equal(t, untouched, ca)
		assert.Empty(t, secret.Labels)
		secret.Data["theirs"] = []byte("kept")
		apply(sm.ActionKeep, sm.ReasonUpToDate)

		now = step.Due
		apply(sm.ActionRenew, sm.ReasonDue)
		ca = plainCA(t, "tls.crt", "tls.key")
		apply(sm.ActionRenew, sm.ReasonWrongIssuer)
		assert.Equal(t, ca.Data["tls.crt"], secret.Data["ca.crt"])
		assert.Equal(t, "kept", string(secret.Data["theirs"]))

		key := secret.Data["tls.key"]
		delete(secret.Data, stateKey) // as another tool would have left it
		apply(sm.ActionRepair, sm.ReasonDamaged)
		assert.Equal(t, key, secret.Data["tls.key"])
	}
}

func TestApplyFollowsAManagersCAAndNeverGoesBack(t *testing.T) {
	r, before := generated(t, sm.CASpec{Name: "ca"})
	secret, spec := &corev1.Secret{}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf"}
	trust := r.phase("one", sm.PhaseTrust, "ca")
	_, err := sm.Apply(secret, spec, epoch(), trust.Secret("ca"))
	require.NoError(t, err)
	assert.Len(t, certsOf(t, secret.Data["ca.crt"]), 2)
	_, err = sm.Apply(secret, spec, epoch(), before.Secret("ca"))
	require.ErrorIs(t, err, sm.ErrConflict)
}

func TestApplyNeverMakesOrOverwritesARoot(t *testing.T) {
	_, res := generated(t, everyKind()...)
	leaf, ca := sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf"}, res.Secret("ca")
	for _, test := range []struct {
		text   string
		secret *corev1.Secret
		spec   sm.Spec
		input  *corev1.Secret
	}{
		{"needs a manager", &corev1.Secret{}, sm.CASpec{Name: "ca"}, ca},
		{"not among the inputs", &corev1.Secret{}, leaf, nil},
		{"needs one of the data keys", &corev1.Secret{}, leaf, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "ca"}}},
		{"holds a CA", plainCA(t, "ca.crt", "ca.key"), leaf, ca},
		{"holds a CA", plainCA(t, "tls.crt", "tls.key"), leaf, ca},
		{"a manager keeps it", res.Secret("server"), leaf, ca},
	} {
		before := test.secret.DeepCopy()
		_, err := sm.Apply(test.secret, test.spec, epoch(), test.input)
		require.ErrorContains(t, err, test.text)
		assert.Equal(t, before, test.secret)
	}
}

func TestApplyTakesTheZeroTimeForNow(t *testing.T) {
	cert, key := pkitest.NewCA(t, pkitest.WithTime(time.Now().Add(-day))).PEM()
	ca := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "ca"}, Data: map[string][]byte{"ca.crt": cert, "ca.key": key}}
	secret, spec := &corev1.Secret{}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf", Validity: 10 * time.Hour}
	_, err := sm.Apply(secret, spec, time.Now().Add(-9*time.Hour), ca)
	require.NoError(t, err)
	step, err := sm.Apply(secret, spec, time.Time{}, ca)
	require.NoError(t, err)
	assert.Equal(t, sm.ReasonDue, step.Reason)
}
