package secretsmanager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

func TestRolledBackProgramRenewsAndRotatesOnTheLaterTerms(t *testing.T) {
	r := newRig(t, append(everyKind(), cookieSpec())...)
	ours := r.specs
	r.opts = []sm.Option{sm.WithRevision(2), sm.WithLabels(map[string]string{"release": "2"})}
	r.specs = replacing(ours,
		sm.CASpec{Name: "added"}, sm.SSHKeySpec{Name: "ssh", Key: pki.ECDSAP256},
		sm.CertificateSpec{Name: "server", CA: "added", Hosts: []string{"new.example.com"}, Validity: 100 * day})
	later := r.generate()

	r.opts, r.specs = []sm.Option{sm.WithRevision(1), sm.WithLabels(map[string]string{"release": "1"})}, ours
	r.requireSettled()
	r.advance(300 * day)
	res := r.generate()
	requireStep(t, res, "admin", sm.ActionRenew, sm.ReasonDue)
	require.NoError(t, verifies(res.Data("server"), later.Data("added-bundle")["ca.crt"], r.clock.Now()))
	assert.Equal(t, []string{"new.example.com"}, certsOf(t, res.Data("server")["tls.crt"])[0].DNSNames)
	assert.Equal(t, r.clock.Now().Add(100*day), res.Step("server").NotAfter)

	res = r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca", "ssh", cookieSpec().Name}, Immediate: true})
	assert.Subset(t, res.Changed(), []string{"ca", "admin", "ssh", cookieSpec().Name})
	assert.Contains(t, string(res.Data("ssh")["ssh-publickey"]), "ecdsa")
	assert.Equal(t, "2", r.raw("admin").Labels["release"])
}

func TestUnknownTermsAreAnErrorFromTheRenewalTimeOn(t *testing.T) {
	cookie := cookieSpec()
	cookie.Validity, cookie.Needs = 100*day, nil
	r := newRig(t, cookie)
	r.opts = []sm.Option{sm.WithRevision(2)}
	later := r.generate()

	cookie.Validity = 50 * day
	r.opts, r.specs = []sm.Option{sm.WithRevision(1)}, []sm.Spec{cookie}
	r.advance(r.generate().RequeueAfter)
	res, err := r.try()
	require.ErrorIs(t, err, sm.ErrDue)
	assert.ErrorContains(t, err, "give this one a revision above 2")
	assert.Equal(t, later.Data(cookie.Name), res.Data(cookie.Name))
}

// The first version stored a revision, but no spec.
func TestEqualSpecOfALaterRevisionIsKnownByItsDigest(t *testing.T) {
	r := rigWith(t, loadSample(t, "testdata/format-1-revision-2.json"))
	r.specs = []sm.Spec{sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"a.example"}}}
	r.opts = []sm.Option{sm.WithRevision(1)}
	r.advance(300 * day)
	requireStep(t, r.generate(), "server", sm.ActionRenew, sm.ReasonDue)
	assert.Contains(t, r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true}).Changed(), "server")
}
