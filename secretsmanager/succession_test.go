package secretsmanager_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

func TestNoStepPutsAnUnusableCAToUse(t *testing.T) {
	leaf := sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"a.example"}}
	r, first := generated(t, sm.CASpec{Name: "ca"}, leaf)
	r.specs = []sm.Spec{sm.CASpec{Name: "ca", Validity: 90 * day}, leaf}
	r.phase("one", sm.PhaseTrust, "ca")
	r.advance(100 * day)
	r.refused(sm.Rotation{ID: "one", Names: []string{"ca"}, To: sm.PhaseSwitch}, sm.ErrRefused, "ask for aborted")
	assert.Equal(t, first.Data("ca"), r.generate().Data("ca"), "the clock withdraws it")

	r.phase("two", sm.PhaseTrust, "ca")
	r.phase("two", sm.PhaseSwitch, "ca")
	r.advance(100 * day)
	r.refused(sm.Rotation{ID: "two", Names: []string{"ca"}, To: sm.PhaseDone}, sm.ErrRefused, "would remain")
	res := r.generate()
	require.NoError(t, verifies(first.Data("server"), res.Data("ca-bundle")["ca.crt"], r.clock.Now()), "a CA with nine years left was dropped")
}

func TestClockDoesNotSwitchToACAWhoseSignerIsMissing(t *testing.T) {
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	successor, err := pki.NewCA(pki.CARequest{CommonName: "next", Signer: key, Now: epoch()})
	require.NoError(t, err)
	r, first := generated(t, sm.CASpec{Name: "ca", Validity: 100 * day})
	r.opts = []sm.Option{sm.WithSigners(key)}
	r.rotate(sm.Rotation{ID: "one", Names: []string{"ca"}, To: sm.PhaseTrust, Successors: map[string]sm.Material{"ca": {"ca.crt": successor.CertPEM()}}})
	r.opts = nil
	r.advance(60 * day)
	res, err := r.try()
	require.ErrorIs(t, err, sm.ErrDue)
	assert.Equal(t, first.Data("ca")["ca.key"], res.Data("ca")["ca.key"])
}

func TestRotationReplacesTheSignerAndKeepsFurtherAdoptedKeys(t *testing.T) {
	specs := []sm.Spec{sm.CASpec{Name: "ca"}, sm.SigningKeySpec{Name: "signing", Key: pki.ECDSAP256}, sm.SSHKeySpec{Name: "ssh"}}
	_, own := generated(t, specs...)
	_, further := generated(t, specs...)
	files := map[string]string{"ca": "bundle.crt", "signing": "signing.pub", "ssh": "authorized_keys"}
	r := newRig(t, specs...)
	for _, spec := range specs {
		name := spec.SecretName()
		data := own.Data(name)
		data[files[name]] = append(data[files[name]], further.Data(name)[files[name]]...)
		r.adopt(sm.Adoption{Spec: spec, Data: data})
	}
	assert.Empty(t, r.generate().Step("ca").Phase)
	r.refused(sm.Rotation{ID: "one", Names: []string{"ca"}, To: sm.PhaseDone}, sm.ErrRefused, "has not started")

	for _, exclusive := range []bool{false, true} {
		var res *sm.Result
		for _, to := range phases() {
			res = r.rotate(sm.Rotation{ID: fmt.Sprint(exclusive), Names: slices.Collect(maps.Keys(files)), To: to, Exclusive: exclusive})
		}
		for name, file := range files {
			assert.NotContains(t, string(res.Data(name)[file]), string(own.Data(name)[file]))
			assert.Equal(t, !exclusive, bytes.Contains(res.Data(name)[file], further.Data(name)[file]), name)
			assert.False(t, res.Step(name).TookOver)
		}
	}
}

func TestResultSaysThatARequestOnlyFinishedARotation(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca", Validity: 100 * day})
	r.advance(80 * day)
	r.generate()
	r.advance(10 * day)
	signer := r.generate().Data("ca")["ca.key"]
	var res *sm.Result
	for _, to := range phases() {
		res = r.phase("spring", to, "ca")
		assert.True(t, res.Step("ca").TookOver)
	}
	assert.Equal(t, signer, res.Data("ca")["ca.key"])
	assert.Contains(t, res.Step("ca").Detail, "takes another ID")
}

func TestTrustedParentLeavesTheBundleWithItsOwnRotation(t *testing.T) {
	specs := []sm.Spec{sm.CASpec{Name: "ca"}, sm.CASpec{Name: "sub", Parent: "ca"}}
	_, source := generated(t, specs...)
	sub := source.Data("sub")
	sub["bundle.crt"] = sub["chain.crt"]
	r := newRig(t, specs...)
	r.adopt(sm.Adoption{Spec: specs[0], Data: source.Data("ca")}, sm.Adoption{Spec: specs[1], Data: sub})
	assert.Equal(t, sub["chain.crt"], r.generate().Data("sub-bundle")["ca.crt"])
	res := r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true})
	assert.Equal(t, res.Data("sub")["chain.crt"], res.Data("sub-bundle")["ca.crt"])
}

func TestStoredCAWithNoSpecIsReportedFromItsRenewalTimeOn(t *testing.T) {
	leaf := sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"a.example"}}
	r, first := generated(t, sm.CASpec{Name: "ca", Validity: 100 * day}, leaf)
	r.specs = []sm.Spec{leaf}
	require.Equal(t, first.Step("ca").Due, r.generate().NextDue)
	r.advance(80 * day)
	res, err := r.try()
	require.ErrorIs(t, err, sm.ErrDue)
	require.ErrorIs(t, res.Step("ca").Err, sm.ErrDue)
	assert.NotNil(t, res.Data("server"))
}

func TestPlanForeseesTheRenewalOfACustomSecret(t *testing.T) {
	cookie := cookieSpec()
	cookie.Needs, cookie.Verify = []string{"server"}, nil
	r, _ := generated(t, append(everyKind(), cookie)...)
	r.advance(300 * day)
	requireStep(t, r.generate(), cookie.Name, sm.ActionRenew, sm.ReasonInputChanged)
}
