package secretsmanager_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// passAtDueTimes runs passes at the times that they return. No certificate may expire before the
// next pass, and the material before and after each must work together.
func passAtDueTimes(t require.TestingT, r *rig, span time.Duration) (passes int) {
	last, err := r.try()
	require.NoError(t, err)
	for end := r.clock.Now().Add(span); r.clock.Now().Before(end); passes++ {
		require.GreaterOrEqual(t, last.RequeueAfter, time.Second)
		r.advance(last.RequeueAfter)
		now := r.clock.Now()
		requireCompatible(t, last, last, now.Add(-time.Second))

		res, err := r.try()
		require.NoError(t, err)
		require.NotZero(t, r.store.Calls(storetest.Writes), "a pass was due with nothing to do:\n%s", res)
		requireCompatible(t, last, res, now)
		for _, name := range []string{"ca-bundle", "sub-bundle"} {
			certs, err := pki.ParseCertificates(res.Data(name)["ca.crt"])
			require.NoError(t, err)
			for _, cert := range certs {
				require.True(t, now.Before(cert.NotAfter), "%s holds an expired CA", name)
			}
		}
		last = res
	}
	return passes
}

func TestThirtyYearsOfPasses(t *testing.T) {
	r, first := generated(t, everyKind()...)
	assert.Greater(t, passAtDueTimes(t, r, 30*year), 40)
	res := r.generate()
	assert.NotEqual(t, first.Data("ca")["ca.key"], res.Data("ca")["ca.key"])
	for _, name := range []string{"sub", "signing", "ssh", "encryption"} {
		key := rootKeys()[name]
		assert.Equal(t, first.Data(name)[key], res.Data(name)[key], name)
	}
}

func TestPassesWithAnyLifetimesAndARotationLeftStanding(t *testing.T) {
	days := func(rt *rapid.T, label string) time.Duration {
		return time.Duration(rapid.IntRange(30, 200).Draw(rt, label)) * day
	}
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t, replacing(without(everyKind(), "user", "password"),
			sm.CASpec{Name: "ca", Validity: days(rt, "CA")}, sm.CASpec{Name: "sub", Parent: "ca", Validity: days(rt, "intermediate")},
			sm.CertificateSpec{Name: "client", CA: "sub", CommonName: "client", Validity: days(rt, "leaf")})...)
		_, err := r.try()
		require.NoError(rt, err)
		r.specs = replacing(r.specs, sm.CASpec{Name: "ca", Validity: days(rt, "next CA")})
		name := rapid.SampledFrom([]string{"ca", "sub"}).Draw(rt, "rotated")
		for _, phase := range phases()[:rapid.IntRange(0, 2).Draw(rt, "phases")] {
			_, err := r.tryRotate(sm.Rotation{ID: "standing", To: phase, Names: []string{name}})
			require.NoError(rt, err)
		}
		passAtDueTimes(rt, r, 120*day)
	})
}

func TestAutomaticRotationKeepsItsDeadlines(t *testing.T) {
	r, first := generated(t, sm.CASpec{Name: "ca", Validity: 100 * day})
	assert.Equal(t, 80*day, first.RequeueAfter)

	r.advance(84 * day) // the pass is late
	res := r.generate()
	requireStep(t, res, "ca", sm.ActionRotate, sm.ReasonDue)
	assert.Equal(t, sm.PhaseTrust, res.Step("ca").Phase)
	assert.Equal(t, epoch().Add(92*day), res.NextDue)

	r.clock.SetTime(res.NextDue)
	res = r.generate()
	assert.Equal(t, sm.PhaseSwitch, res.Step("ca").Phase)
	assert.Equal(t, epoch().Add(100*day), res.NextDue)

	r.clock.SetTime(res.NextDue)
	res = r.generate()
	assert.Equal(t, res.Data("ca")["ca.crt"], res.Data("ca-bundle")["ca.crt"])
	retired, err := sm.Retired(res.Secret("ca"))
	require.NoError(t, err)
	assert.Equal(t, first.Data("ca")["ca.key"], retired[0]["ca.key"])
}

func TestAutomaticRotationKeepsConstraints(t *testing.T) {
	r, _ := generated(t, sm.CASpec{Name: "ca", MaxPathLen: new(0), PermittedNames: []string{"example.com", "10.0.0.0/8"}, ExcludedNames: []string{"a.example.com"}})
	r.specs = []sm.Spec{sm.CASpec{Name: "ca"}}
	r.advance(11 * year)
	res := r.generate()
	requireStep(t, res, "ca", sm.ActionRotate, sm.ReasonExpired)
	cert := certsOf(t, res.Data("ca")["ca.crt"])[0]
	assert.True(t, cert.MaxPathLenZero)
	assert.Equal(t, []string{"example.com", "10.0.0.0/8", "a.example.com"},
		[]string{cert.PermittedDNSDomains[0], cert.PermittedIPRanges[0].String(), cert.ExcludedDNSDomains[0]})

	res = r.rotate(sm.Rotation{ID: "wider", Names: []string{"ca"}, Immediate: true})
	assert.Empty(t, certsOf(t, res.Data("ca")["ca.crt"])[0].PermittedDNSDomains, "a requested rotation follows the spec alone")
}

func TestCallerTakesOverAnAutomaticRotation(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	r.advance(8 * year)
	automatic := r.generate()
	assert.Empty(t, r.phase("mine", sm.PhaseTrust, "ca").Changed())
	r.refused(sm.Rotation{ID: "theirs", To: sm.PhaseSwitch, Names: []string{"ca"}}, sm.ErrRefused, "mine")
	requireCompatible(t, automatic, r.phase("mine", sm.PhaseSwitch, "ca"), r.clock.Now())

	r.advance(2 * year) // the clock ends it
	assert.Empty(t, r.generate().Step("ca").Phase)
	assert.Empty(t, r.phase("mine", sm.PhaseDone, "ca").Changed())
}

func TestSetLeftAloneRecoversInOnePass(t *testing.T) {
	for reached := range 3 {
		for _, gap := range []time.Duration{11 * year, 40 * year} {
			r, _ := generated(t, everyKind()...)
			r.advance(2 * year)
			for _, phase := range phases()[:reached] {
				r.phase("standing", phase, "ca", "sub")
			}
			r.advance(gap - 2*year)
			res := r.generate()
			requireWhole(t, res, r)
			requireCompatible(t, res, res, r.clock.Now())
			assert.Positive(t, res.RequeueAfter)
		}
	}
}

func TestWrongClockLosesNoKey(t *testing.T) {
	r, first := generated(t, everyKind()...)
	r.advance(50 * year)
	r.generate()
	r.clock.SetTime(epoch())
	_, err := r.try()
	requireRootError(t, err, "ca", sm.ReasonNotYetValid)

	retired, err := sm.Retired(r.raw("ca"))
	require.NoError(t, err)
	res := r.rotate(sm.Rotation{ID: "back", Names: []string{"ca"}, Immediate: true, Successors: map[string]sm.Material{"ca": retired[0]}})
	requireCompatible(t, first, res, epoch())
}

func TestSomeoneElsesCAIsNeverReplaced(t *testing.T) {
	root, err := pki.NewCA(pki.CARequest{CommonName: "corporate", Now: epoch()})
	require.NoError(t, err)
	issued, err := root.NewIntermediate(pki.CARequest{CommonName: "issued", Now: epoch(), Validity: 100 * day})
	require.NoError(t, err)
	key, err := issued.KeyPEM()
	require.NoError(t, err)
	r := newRig(t, sm.CASpec{Name: "ca"}, sm.CertificateSpec{Name: "leaf", CA: "ca", CommonName: "leaf"})
	r.adopt(sm.Adoption{Spec: r.specs[0], Data: sm.Material{"ca.crt": issued.ChainPEM(), "ca.key": key}})
	res := r.generate()
	assert.Equal(t, issued.CertPEM(), res.Data("ca-bundle")["ca.crt"])
	require.NoError(t, verifies(res.Data("leaf"), root.CertPEM(), epoch()))

	r.advance(90 * day)
	assert.Empty(t, r.generate().Changed())
	assert.True(t, sm.Inspect(r.raw("ca"), r.clock.Now()).Due)

	r.advance(10 * day)
	_, err = r.try()
	requireRootError(t, err, "ca", sm.ReasonExpired)
	assert.Zero(t, r.store.Calls(storetest.Writes))

	renewed, err := root.Resign(issued, year, r.clock.Now())
	require.NoError(t, err)
	r.adopt(sm.Adoption{Spec: r.specs[0], Data: sm.Material{"ca.crt": renewed.ChainPEM(), "ca.key": key}})
	require.NoError(t, verifies(r.generate().Data("leaf"), root.CertPEM(), r.clock.Now()))
}

func TestVeryShortLifetimes(t *testing.T) {
	for _, ca := range []time.Duration{time.Second, 2 * time.Second, 5 * time.Second, 11 * time.Second} {
		for _, below := range []time.Duration{time.Second, 3 * time.Second, 20 * time.Second} {
			r := newRig(t, sm.CASpec{Name: "ca", Validity: ca}, sm.CASpec{Name: "sub", Parent: "ca", Validity: below},
				sm.CertificateSpec{Name: "leaf", CA: "sub", CommonName: "leaf", Validity: below})
			for range 8 {
				res := r.generate()
				require.NoError(t, verifies(res.Data("leaf"), res.Data("ca-bundle")["ca.crt"], r.clock.Now()))
				require.GreaterOrEqual(t, res.RequeueAfter, time.Second)
				r.advance(res.RequeueAfter)
			}
		}
	}
}

func TestIntermediateOfAnOfflineRoot(t *testing.T) {
	root, err := pki.NewCA(pki.CARequest{CommonName: "offline", Now: epoch()})
	require.NoError(t, err)
	issued, err := root.NewIntermediate(pki.CARequest{CommonName: "issued", Now: epoch(), Validity: 100 * day})
	require.NoError(t, err)
	key, err := issued.KeyPEM()
	require.NoError(t, err)
	for name, pem := range map[string][]byte{"with its chain": issued.ChainPEM(), "alone": issued.CertPEM()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, sm.CASpec{Name: "ca"}, sm.CASpec{Name: "sub", Parent: "ca"}, sm.SSHKeySpec{Name: "ssh"},
				sm.CertificateSpec{Name: "leaf", CA: "sub", CommonName: "leaf", Validity: 10 * day})
			r.adopt(sm.Adoption{Spec: r.specs[0], Data: sm.Material{"ca.crt": root.CertPEM()}},
				sm.Adoption{Spec: r.specs[1], Data: sm.Material{"ca.crt": pem, "ca.key": key}})
			assert.Equal(t, issued.ChainPEM(), r.generate().Data("sub")["chain.crt"])
			r.refused(sm.Rotation{ID: "one", To: sm.PhaseTrust, Names: []string{"ssh", "sub"}}, sm.ErrRefused, "needs a successor")

			r.advance(85 * day)
			require.NoError(t, verifies(r.generate().Data("leaf"), root.CertPEM(), r.clock.Now()), "it is due, and still signs")
			assert.True(t, sm.Inspect(r.raw("sub"), r.clock.Now()).Due)
			res, err := r.manager().Generate(t.Context(), r.specs[:2]...)
			require.NoError(t, err)
			assert.Equal(t, 15*day, res.RequeueAfter)

			r.advance(15 * day)
			_, err = r.try()
			requireRootError(t, err, "sub", sm.ReasonExpired)
			renewed, err := root.Resign(issued, year, r.clock.Now())
			require.NoError(t, err)
			r.adopt(sm.Adoption{Spec: r.specs[1], Data: sm.Material{"ca.crt": renewed.CertPEM(), "ca.key": key}})
			require.NoError(t, verifies(r.generate().Data("leaf"), root.CertPEM(), r.clock.Now()))
		})
	}
}
