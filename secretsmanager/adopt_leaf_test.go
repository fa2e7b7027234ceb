package secretsmanager_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

func TestLeafThatOnlySomeoneElseCanIssue(t *testing.T) {
	start := time.Now()
	ca, err := pki.NewCA(pki.CARequest{CommonName: "theirs", Now: start})
	require.NoError(t, err)
	specs := []sm.Spec{sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "ours"}}
	issued := func(name string, at time.Time) sm.Adoption {
		cert, err := ca.Issue(pki.Request{CommonName: name, Now: at})
		require.NoError(t, err)
		key, err := cert.KeyPEM()
		require.NoError(t, err)
		return sm.Adoption{Spec: specs[1], Data: sm.Material{"tls.crt": cert.CertPEM(), "tls.key": key}}
	}
	now := clocktesting.NewFakePassiveClock(start)
	m, err := sm.New(sm.NewMemoryStore(), sm.WithClock(now))
	require.NoError(t, err)
	adopt := func(a sm.Adoption) *sm.Result {
		_, err := m.Adopt(t.Context(), sm.Adoption{Spec: specs[0], Data: sm.Material{"ca.crt": ca.CertPEM()}}, a)
		require.NoError(t, err)
		res, err := m.Generate(t.Context(), specs...)
		require.NoError(t, err)
		return res
	}

	first := issued("theirs", start)
	res := adopt(first)
	assert.Equal(t, first.Data["tls.crt"], res.Data("client")["tls.crt"])
	assert.Contains(t, res.Step("client").Pending, "ours")
	assert.Equal(t, sm.ActionKeep, adopt(first).Step("client").Action)

	now.SetTime(start.Add(300 * 24 * time.Hour))
	_, err = m.Generate(t.Context(), specs...)
	require.ErrorContains(t, err, "cannot sign", "it is due")

	renewed := issued("ours", now.Now())
	res = adopt(renewed)
	assert.Equal(t, renewed.Data["tls.crt"], res.Data("client")["tls.crt"])
	assert.Empty(t, res.Step("client").Pending)
	assert.Equal(t, renewed.Data["tls.crt"], adopt(first).Data("client")["tls.crt"], "never back to an earlier one")

	_, err = m.Generate(t.Context(), specs[0], sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "changed"})
	require.ErrorContains(t, err, "cannot sign", "a leaf that once met its spec is held to it")
}

// Some tools start every leaf when its CA starts.
func TestRenewedLeafWithTheSameStart(t *testing.T) {
	ca, err := pki.NewCA(pki.CARequest{CommonName: "theirs", Now: epoch()})
	require.NoError(t, err)
	r := newRig(t)
	for _, validity := range []time.Duration{year, 2 * year} {
		cert, err := ca.Issue(pki.Request{CommonName: "client", Now: epoch(), Validity: validity})
		require.NoError(t, err)
		key, err := cert.KeyPEM()
		require.NoError(t, err)
		r.adopt(sm.Adoption{Spec: sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "client"}, Data: sm.Material{"tls.crt": cert.CertPEM(), "tls.key": key}})
		assert.Equal(t, string(cert.CertPEM()), string(r.raw("client").Data["tls.crt"]))
	}
}
