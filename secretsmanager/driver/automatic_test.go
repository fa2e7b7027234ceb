package driver_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/driver"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

const day = 24 * time.Hour

func TestRootsRotateByAge(t *testing.T) {
	w := newWorld(t)
	w.options.MaxAge = 100 * day
	w.clock.Step(5 * day)
	w.finish(driver.Request{ID: "early", Names: []string{"ssh"}})
	w.clock.Step(45 * day)
	young := w.finish(driver.Request{ID: "late", Names: []string{"signing"}})
	assert.Equal(t, 50*day, young.RequeueAfter)

	w.clock.Step(50*day - time.Second)
	assert.Empty(t, w.step(driver.Request{}).Automatic)
	w.clock.Step(time.Second)
	started := w.step(driver.Request{})
	require.Len(t, started.Automatic, 1)
	assert.ElementsMatch(t, []string{"ca", "encryption", "ssh", "tokens"}, started.Automatic[0].Names, "ssh goes along")
	assert.Equal(t, 10*time.Second, started.RequeueAfter)

	rotated := w.finish(driver.Request{})
	assert.Equal(t, []string{"ca", "encryption", "ssh", "tokens"}, changed(young.Result, rotated.Result))
	assert.Equal(t, 50*day, rotated.RequeueAfter)
	w.clock.Step(100 * day)
	assert.Equal(t, roots(), changed(rotated.Result, w.finish(driver.Request{}).Result))
}

func TestDriverWithAnOldViewStartsNoSecondRotation(t *testing.T) {
	w := newWorld(t)
	w.options.MaxAge = day
	w.clock.Step(day)
	stale := storetest.Wrap(w.store)
	require.NoError(t, stale.Freeze(t.Context(), secretsmanager.DefaultIdentity))
	rotated := w.finish(driver.Request{})

	_, err := w.try(stale, driver.Request{})
	require.NoError(t, err)
	assert.Empty(t, changed(rotated.Result, w.step(driver.Request{}).Result))
}

func TestAgedRootThatCannotRotateHoldsUpNoOther(t *testing.T) {
	w := newWorld(t)
	outside, err := pki.NewCA(pki.CARequest{CommonName: "corporate"})
	require.NoError(t, err)
	spec := secretsmanager.CASpec{Name: "corporate"}
	_, err = w.manager().Adopt(t.Context(), secretsmanager.Adoption{Spec: spec, Data: secretsmanager.Material{"ca.crt": outside.CertPEM()}})
	require.NoError(t, err)
	w.specs = append(w.specs, spec)
	before := w.running
	w.options.MaxAge = day
	w.clock.Step(day)

	var outcome *driver.Outcome
	for range 5 {
		outcome = w.step(driver.Request{})
		w.rollOut(outcome)
	}
	assert.Equal(t, roots(), changed(before, outcome.Result))
	require.Len(t, outcome.Automatic, 1)
	assert.Equal(t, []string{"corporate"}, outcome.Automatic[0].Names)
	assert.ErrorContains(t, outcome.Automatic[0].Waiting, "successor")
	assert.Equal(t, day, outcome.RequeueAfter, "asking sooner would not help")
}

func TestCANearItsExpiryIsDrivenToTheEnd(t *testing.T) {
	w := newWorld(t)
	before := w.running
	w.clock.Step(8*year + day)
	w.step(driver.Request{})
	w.clock.Step(year + day) // past the clock's own switch
	held := w.step(driver.Request{})
	require.Len(t, held.Automatic, 1)
	assert.Equal(t, trust, held.Automatic[0].Phase)
	assert.ErrorIs(t, held.Automatic[0].Waiting, errNotRolledOut)

	w.rollOut(held)
	outcome := w.finish(driver.Request{})
	assert.Equal(t, done, status(outcome.Result, "ca").Phase)
	assert.Equal(t, []string{"ca"}, changed(before, outcome.Result))
}

func TestRequestDuringAnAutomaticRotationGetsAKeyOfItsOwn(t *testing.T) {
	w := newWorld(t)
	w.clock.Step(8*year + day)
	automatic := w.step(driver.Request{}).Result.Data("ca")["bundle.crt"]
	request := driver.Request{ID: "spring", Names: []string{"ca"}}
	assert.ErrorContains(t, w.step(request).Requested.Waiting, "an automatic rotation")

	outcome := w.finish(request)
	assert.True(t, outcome.Requested.Done)
	assert.NotContains(t, string(automatic), string(outcome.Result.Data("ca")["ca.crt"]))
}

func TestLeafThatMovesToAnotherCAIsDriven(t *testing.T) {
	w := newWorld(t)
	w.specs[1] = secretsmanager.CertificateSpec{Name: "server", CA: "other", Hosts: []string{"localhost"}}
	w.specs = append(w.specs, secretsmanager.CASpec{Name: "other"})
	signedBy := func(result *secretsmanager.Result, ca string) error {
		cert, err := pki.LoadCertificate(result.Data("server")["tls.crt"], result.Data("server")["tls.key"])
		require.NoError(t, err)
		return cert.Verify(result.Data(ca)["ca.crt"], w.clock.Now())
	}
	w.step(driver.Request{})
	held := w.step(driver.Request{})
	require.Len(t, held.Automatic, 1)
	assert.Equal(t, trust, held.Automatic[0].Phase)
	assert.NoError(t, signedBy(held.Result, "ca"))

	result := w.finish(driver.Request{}).Result
	assert.NoError(t, signedBy(result, "other"))
	assert.Equal(t, result.Data("other")["ca.crt"], result.Data("server")["ca.crt"])
}

// A write for each step would wake an operator that watches its Secrets without end.
func TestWaitingWritesNothingOnceTheObjectionIsStored(t *testing.T) {
	w := newWorld(t)
	w.specs = append(w.specs, secretsmanager.CASpec{Name: "second"})
	w.rollOut(w.step(driver.Request{}))
	var objection string
	w.options.Gate = func(_ context.Context, _ *secretsmanager.Result, names []string) error {
		return fmt.Errorf("%s: %q", objection, names)
	}
	for _, later := range []time.Duration{8*year + day, day, year} { // the last is past the clock's own switch
		w.clock.Step(later)
		objection = w.clock.Now().String()
		w.step(driver.Request{})
		counted := storetest.Wrap(w.store)
		outcome, err := w.try(counted, driver.Request{})
		require.NoError(t, err)
		assert.Zero(t, counted.Calls(storetest.Writes), later)
		assert.Contains(t, status(outcome.Result, "ca").Held, objection)
		require.Len(t, outcome.Automatic, 1)
		assert.WithinDuration(t, status(outcome.Result, "ca").NotAfter, outcome.Automatic[0].HeldUntil, 0)
	}
}
