package secretsmanager_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// switchGate is a gate that a test opens and closes. It keeps what it was last asked.
type switchGate struct {
	objection error
	asked     int
	present   *sm.Result
	names     []string
}

func (r *rig) withGate(objection error) *switchGate {
	g := &switchGate{objection: objection}
	r.opts = append(r.opts, sm.WithGate(func(_ context.Context, present *sm.Result, names []string) error {
		g.asked++
		g.present, g.names = present, names
		return g.objection
	}))
	return g
}

func (r *rig) status(name string) sm.Status {
	r.t.Helper()
	inventory, err := r.manager().Status(r.t.Context())
	require.NoError(r.t, err)
	i := slices.IndexFunc(inventory, func(s sm.Status) bool { return s.Name == name })
	require.GreaterOrEqual(r.t, i, 0, "%s is not in\n%s", name, inventory)
	return inventory[i]
}

func TestGateHoldsARequestAsAWhole(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	behind := errors.New("10.0.0.2:6443 is behind")
	gate := r.withGate(behind)
	names := append(phased(), "password")
	last := r.phase("one", sm.PhaseTrust, names...)
	require.Zero(t, gate.asked, "adding trust cuts nobody off")

	for _, to := range phases()[1:] {
		gate.objection, gate.asked = behind, 0
		request := sm.Rotation{ID: "one", Names: names, To: to, Rewritten: true}
		plan, err := r.manager().PlanRotation(t.Context(), request, r.specs...)
		require.ErrorIs(t, err, sm.ErrHeld)
		held, err := r.tryRotate(request)
		require.ErrorIs(t, err, sm.ErrHeld)
		require.ErrorIs(t, err, behind)
		assert.Equal(t, 2, gate.asked)
		assert.ElementsMatch(t, phased(), gate.names)
		assert.Equal(t, last.Data("server"), gate.present.Data("server"))
		assert.Empty(t, held.Changed())
		assert.Equal(t, time.Minute, held.RequeueAfter)
		requireStep(t, held, "ca", plan.Step("ca").Action, sm.ReasonHeld)

		assert.Equal(t, behind.Error(), r.status("encryption").Held)
		assert.Zero(t, r.status("encryption").HeldUntil)
		assert.Equal(t, epoch().Add(pki.DefaultCAValidity), r.status("ca").HeldUntil)
		assert.Contains(t, r.generate().String(), "held until 20")
		_, err = r.tryRotate(request)
		require.ErrorIs(t, err, sm.ErrHeld)
		assert.Zero(t, r.store.Calls(storetest.Writes))

		gate.objection = nil
		next := r.rotate(request)
		requireCompatible(t, last, next, epoch())
		assert.Equal(t, to, r.status("ca").Phase)
		assert.Empty(t, r.status("ca").Held)
		last = next
	}
}

func TestGateIsNotAskedForALeakOrAnAbort(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	gate := r.withGate(errors.New("behind"))
	r.phase("one", sm.PhaseTrust, "ca")
	r.phase("one", sm.PhaseAborted, "ca")
	assert.Contains(t, r.rotate(sm.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true}).Changed(), "server")
	assert.Zero(t, gate.asked)
}

func TestGateHoldsTheClockUntilTheCAExpires(t *testing.T) {
	r, first := generated(t, sm.CASpec{Name: "ca", Validity: 100 * day}, sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"a.example"}, Validity: 10 * day})
	gate := r.withGate(errors.New("the tenant sleeps"))
	end := first.Step("ca").NotAfter
	r.advance(80 * day)
	require.Equal(t, sm.PhaseTrust, r.generate().Step("ca").Phase)

	r.advance(15 * day)
	res, err := r.try()
	require.NoError(t, err)
	assert.Equal(t, sm.PhaseTrust, res.Step("ca").Phase)
	assert.Equal(t, "the tenant sleeps", res.Step("ca").Held)
	assert.Equal(t, end, r.status("ca").HeldUntil)
	require.NoError(t, verifies(res.Data("server"), first.Data("ca-bundle")["ca.crt"], r.clock.Now()), "leaves still renew under the old CA")

	gate.objection = nil
	require.Equal(t, sm.PhaseSwitch, r.generate().Step("ca").Phase)
	gate.objection = errors.New("the tenant sleeps")
	r.clock.SetTime(end)
	assert.Len(t, certsOf(t, r.generate().Data("ca-bundle")["ca.crt"]), 1, "the expiry overrides the gate")
}

func TestExpiryOverridesAHeldRequest(t *testing.T) {
	r, first := generated(t, sm.CASpec{Name: "ca", Validity: 100 * day})
	r.withGate(errors.New("behind"))
	r.advance(50 * day)
	r.phase("one", sm.PhaseTrust, "ca")
	r.clock.SetTime(first.Step("ca").NotAfter)
	res, err := r.tryRotate(sm.Rotation{ID: "one", Names: []string{"ca"}, To: sm.PhaseSwitch})
	require.NoError(t, err)
	assert.NotEqual(t, first.Data("ca")["ca.key"], res.Data("ca")["ca.key"])
}

func TestEndedSaysHowAndWhen(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	assert.Equal(t, epoch(), r.status("tokens").KeySince)
	for _, to := range phases() {
		_, _, ended := sm.Ended(r.raw("ssh"), "one")
		require.False(t, ended)
		r.advance(day)
		r.phase("one", to, "ssh", "password")
		assert.Equal(t, r.clock.Now(), r.status("ssh").PhaseSince)
	}
	assert.Equal(t, epoch().Add(2*day), r.status("ssh").KeySince)
	for name, want := range map[string]time.Duration{"ssh": 3 * day, "password": 2 * day} {
		phase, at, ended := sm.Ended(r.raw(name), "one")
		require.True(t, ended)
		assert.Equal(t, sm.PhaseDone, phase)
		assert.Equal(t, epoch().Add(want), at)
	}
}
