package driver_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/driver"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

const (
	trust    = secretsmanager.PhaseTrust
	switched = secretsmanager.PhaseSwitch
	done     = secretsmanager.PhaseDone
)

func TestOneRequestRotatesEveryRootAsFastAsConsumersFollow(t *testing.T) {
	w := newWorld(t)
	before, request := w.running, driver.Request{ID: "spring"}
	var encryptionAtSwitch string
	for _, phase := range []secretsmanager.Phase{trust, switched, done} {
		w.clock.Step(time.Hour)
		entered := w.step(request)
		assert.Equal(t, roots(), entered.Requested.Names)
		assert.Equal(t, phase, entered.Requested.Phase)
		assert.WithinDuration(t, w.clock.Now(), entered.Requested.Since, 0)
		assert.False(t, entered.Requested.AlreadyEnded)

		for range 3 {
			held := w.step(request)
			assert.Equal(t, phase, held.Requested.Phase)
			assert.False(t, held.Requested.Done)
			assert.ErrorIs(t, held.Requested.Waiting, errNotRolledOut)
			assert.Equal(t, 10*time.Second, held.RequeueAfter)
			assert.Empty(t, held.Result.Changed())
			if phase != done {
				assert.Contains(t, status(held.Result, "ssh").Held, errNotRolledOut.Error(), "the store shows it too")
				assert.False(t, held.Requested.HeldUntil.IsZero())
			}
		}
		if phase == switched {
			assert.Empty(t, w.rewrites, "the servers still write with the old key")
			encryptionAtSwitch = entered.Result.Checksum("encryption")
		}
		w.rollOut(entered)
	}
	last := w.step(request)
	assert.True(t, last.Requested.Done)
	assert.NoError(t, last.Requested.Waiting)
	assert.Equal(t, last.Result.RequeueAfter, last.RequeueAfter)
	assert.Equal(t, roots(), changed(before, last.Result))
	assert.Equal(t, []string{encryptionAtSwitch}, w.rewrites)
	assert.Equal(t, before.Checksum("tls-auth"), last.Result.Checksum("tls-auth"), "what has no overlap is replaced only by name")
}

func TestFailedRewriteKeepsTheOldKey(t *testing.T) {
	w := newWorld(t)
	refusal := fmt.Errorf("a webhook: %w", secretsmanager.ErrRefused)
	w.options.Rewrite = func(context.Context, *secretsmanager.Result, string) error { return refusal }
	request := driver.Request{ID: "spring", Names: []string{"encryption"}}
	var outcome *driver.Outcome
	for range 5 {
		outcome = w.step(request)
		w.rollOut(outcome)
	}
	assert.Equal(t, switched, outcome.Requested.Phase)
	assert.ErrorIs(t, outcome.Requested.Waiting, refusal)
	w.options.Rewrite = nil
	assert.ErrorContains(t, w.step(request).Requested.Waiting, "set Options.Rewrite")
	w.options.Rewrite = w.rewrite
	assert.Equal(t, done, w.finish(request).Requested.Phase)
}

func TestEndedIDSaysSoAndWhen(t *testing.T) {
	w := newWorld(t)
	w.finish(driver.Request{ID: "first"})
	ended := w.clock.Now()
	w.clock.Step(time.Hour)
	w.finish(driver.Request{ID: "second"})
	w.step(driver.Request{ID: "third"}) // is not rolled out

	outcome := w.step(driver.Request{ID: " first\n"})
	assert.Empty(t, outcome.Result.Changed())
	assert.True(t, outcome.Requested.AlreadyEnded && outcome.Requested.Done)
	assert.Equal(t, `rotation "first" ended at `+ended.UTC().Format(time.RFC3339), outcome.Requested.String())

	_, err := w.try(w.store, driver.Request{ID: "first", Immediate: true})
	assert.ErrorIs(t, err, secretsmanager.ErrRefused)
	assert.ErrorContains(t, err, outcome.Requested.String())
}

func TestRotationStopsWhereAskedAndCanBeAborted(t *testing.T) {
	w := newWorld(t)
	before := w.running
	assert.Equal(t, trust, w.finish(driver.Request{ID: "spring", Until: " Trust"}).Requested.Phase)
	assert.Empty(t, w.step(driver.Request{}).Result.Changed(), "another ID's rotation is left alone")
	_, err := w.try(w.store, driver.Request{ID: "autumn"})
	assert.ErrorIs(t, err, secretsmanager.ErrRefused)

	outcome := w.finish(driver.Request{ID: "spring", Until: secretsmanager.PhaseAborted})
	assert.Equal(t, secretsmanager.PhaseAborted, outcome.Requested.Phase)
	assert.Equal(t, before.Checksum("ca"), outcome.Result.Checksum("ca"))
	_, err = w.try(w.store, driver.Request{ID: "spring"})
	assert.ErrorIs(t, err, secretsmanager.ErrRefused)
	assert.ErrorContains(t, err, `rotation "spring" was aborted at`)
}

func TestImmediateRotationWaitsForNoGateButRewritesFirst(t *testing.T) {
	w := newWorld(t)
	before := w.running
	w.step(driver.Request{ID: "spring"}) // is not rolled out

	leak := driver.Request{ID: "leak", Immediate: true}
	w.step(leak)
	outcome := w.step(leak)
	assert.Equal(t, roots(), changed(before, outcome.Result))
	assert.Equal(t, done, status(outcome.Result, "ca").Phase)
	assert.Equal(t, switched, outcome.Requested.Phase)
	assert.Empty(t, w.rewrites)
	assert.Equal(t, done, w.finish(leak).Requested.Phase)
	assert.Equal(t, []string{outcome.Result.Checksum("encryption")}, w.rewrites)
}

func TestSecretWithNoOverlapIsReplacedOnce(t *testing.T) {
	for _, names := range [][]string{{"tls-auth"}, {"tls-auth", "ca"}} {
		w := newWorld(t)
		seen := map[string]bool{w.running.Checksum("tls-auth"): true}
		var outcome *driver.Outcome
		for range 6 {
			outcome = w.step(driver.Request{ID: "spring", Names: names})
			seen[outcome.Result.Checksum("tls-auth")] = true
			w.rollOut(outcome)
		}
		assert.Len(t, seen, 2, names)
		assert.True(t, outcome.Requested.Done, names)
	}
}

func TestRefusedRequestStopsNoRenewal(t *testing.T) {
	w := newWorld(t)
	w.options.Rewrite = nil
	for want, request := range map[string]driver.Request{
		"field ID":            {Names: []string{"ca"}},
		`"typo" is not among`: {ID: "1", Names: []string{"typo"}},
		"field Until":         {ID: "1", Until: "finished"},
		"does not stop at":    {ID: "1", Until: trust, Immediate: true},
		"Options.Rewrite":     {ID: "1"},
		"has not started":     {ID: "1", Names: []string{"ca"}, Until: secretsmanager.PhaseAborted},
	} {
		w.clock.Step(300 * 24 * time.Hour)
		outcome, err := w.try(w.store, request)
		assert.ErrorIs(t, err, secretsmanager.ErrRefused, want)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, []string{"server"}, outcome.Result.Changed(), want)
	}
}

func TestResultListsARenewalBesideTheRotation(t *testing.T) {
	w := newWorld(t)
	w.clock.Step(300 * 24 * time.Hour)
	result := w.step(driver.Request{ID: "spring", Names: []string{"ssh"}}).Result
	assert.ElementsMatch(t, []string{"server", "ssh"}, result.Changed())
	assert.Equal(t, secretsmanager.ActionRenew, result.Step("server").Action)
}

func TestLostRootHoldsItsRotation(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.store.Delete(t.Context(), w.running.Secret("ssh")))
	outcome, err := w.try(w.store, driver.Request{ID: "spring"})
	assert.ErrorAs(t, err, new(*secretsmanager.RootError))
	assert.ErrorContains(t, outcome.Requested.Waiting, `"ssh" has failed`)
	assert.Empty(t, outcome.Result.Changed())
}

func TestNewRefusesBadOptions(t *testing.T) {
	_, err := driver.New(secretsmanager.NewMemoryStore(), driver.Options{})
	assert.ErrorContains(t, err, "field Gate")
	_, err = driver.New(secretsmanager.NewMemoryStore(), driver.Options{Gate: new(world).gate, MaxAge: -1})
	assert.ErrorContains(t, err, "MaxAge")
}

// One driver dies at its nth write, before or after that is stored, and others take over.
func TestKilledAtEveryWriteAndAnotherFinishes(t *testing.T) {
	for name, request := range map[string]driver.Request{"requested": {ID: "spring", Names: append(roots(), "tls-auth")}, "by age": {}} {
		for _, fault := range []storetest.Fault{storetest.Crash, storetest.CrashAfter} {
			kills := 0
			for killAt(t, request, kills+1, fault) {
				kills++
			}
			assert.Greater(t, kills, 3*len(roots()), name)
		}
	}
}

func killAt(t *testing.T, request driver.Request, write int, fault storetest.Fault) (killed bool) {
	w := newWorld(t)
	before := w.running
	if request.ID == "" {
		w.options.MaxAge = time.Hour
		w.clock.Step(time.Hour)
	}
	dying := storetest.Wrap(w.store)
	dying.FailAt(storetest.Writes, write, fault)
	for range 10 {
		store := secretsmanager.Store(dying)
		if dying.Faults() > 0 {
			store = w.store
		}
		outcome, err := w.try(store, request)
		if store == dying && dying.Faults() > 0 {
			continue // a dead process rolls nothing out
		}
		require.NoError(t, err)
		for _, name := range roots() {
			ahead := rank(outcome.Result, name) - rank(w.running, name)
			require.Contains(t, []int{0, 1}, ahead, "%s has skipped a rollout after a crash at write %d", name, write)
		}
		w.rollOut(outcome)
	}
	assert.Equal(t, roots(), changed(before, w.running), write)
	for _, name := range roots() {
		assert.Equal(t, done, status(w.running, name).Phase, "%s after a crash at write %d", name, write)
	}
	assert.Equal(t, 1, status(w.running, "encryption").Retired, "it was rotated once")
	assert.NotEmpty(t, w.rewrites)
	return dying.Faults() > 0
}

func rank(result *secretsmanager.Result, name string) int {
	return map[secretsmanager.Phase]int{trust: 1, switched: 2, done: 3}[status(result, name).Phase]
}

func TestReplicasShareOneRotation(t *testing.T) {
	w := newWorld(t)
	w.options.Rewrite = func(context.Context, *secretsmanager.Result, string) error { return nil }
	request := driver.Request{ID: "spring"}
	for _, phase := range []secretsmanager.Phase{trust, switched, done} {
		errs := make([]error, 4)
		var replicas sync.WaitGroup
		for i := range errs {
			replicas.Go(func() { _, errs[i] = w.try(w.store, request) })
		}
		replicas.Wait()
		require.NoError(t, errors.Join(errs...))
		outcome := w.step(request)
		require.Equal(t, phase, outcome.Requested.Phase)
		w.rollOut(outcome)
	}
	assert.Equal(t, 1, status(w.running, "encryption").Retired)
}

func TestOutcomePrintsNoSecret(t *testing.T) {
	w := newWorld(t)
	outcome := w.step(driver.Request{ID: "spring"})
	d, err := driver.New(w.store, w.options)
	require.NoError(t, err)
	request := driver.Request{Successors: map[string]secretsmanager.Material{"ca": outcome.Result.Data("ca")}}
	text := fmt.Sprintf("%v %+v %#v %+v %+v", outcome, *outcome, *outcome, d, request)
	assert.NotContains(t, text, "PRIVATE KEY")
	assert.NotContains(t, text, "45 45 45 45 45", "PEM as bytes")
}
