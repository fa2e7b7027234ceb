package secretsmanager_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// tunnel has two ends that verify each other, and a third party that verifies them by a bundle.
func tunnel(ca string, cas ...sm.Spec) []sm.Spec {
	return append(cas,
		sm.CertificateSpec{Name: "server", CA: ca, Hosts: []string{"a.example"}},
		sm.KubeconfigSpec{Name: "client", CA: ca, Server: "a.example", CommonName: "client-of-" + ca},
		sm.BundleSpec{Name: "peers", CAs: []string{ca}},
	)
}

// requireNeighbours checks that the ends of a tunnel accept each other, whichever of two states each runs on.
func requireNeighbours(t *testing.T, now time.Time, a, b *sm.Result, further ...string) {
	t.Helper()
	for _, pair := range [][2]*sm.Result{{a, b}, {b, a}, {b, b}} {
		for _, verifier := range append([]string{"server", "client", "peers"}, further...) {
			for _, leaf := range []string{"server", "client"} {
				if bundle := pair[0].Data(verifier)["ca.crt"]; bundle != nil {
					require.NoError(t, verifies(pair[1].Data(leaf), bundle, now), "%s by %s", leaf, verifier)
				}
			}
		}
	}
}

func TestLeavesMoveToAnotherCAThroughThePhases(t *testing.T) {
	for _, newCAIsStored := range []bool{false, true} {
		cas := []sm.Spec{sm.CASpec{Name: "old"}, sm.CASpec{Name: "new"}}
		r := newRig(t, tunnel("old", cas[0])...)
		if newCAIsStored {
			r.specs = append(r.specs, cas[1])
		}
		before := r.generate()

		r.specs = tunnel("new", cas[1]) // The old CA needs no spec to finish its duty.
		last := r.generate()
		requireNeighbours(t, epoch(), before, last)
		requireStep(t, last, "client", sm.ActionRotate, sm.ReasonSpecChanged)
		assert.Equal(t, "old", last.Step("client").FormerCA)
		assert.Equal(t, before.Data("client")["tls.crt"], last.Data("client")["tls.crt"])
		_, err := r.cleanup("old")
		require.ErrorIs(t, err, sm.ErrRefused)

		r.advance(300 * day)
		last = r.generate()
		requireStep(t, last, "client", sm.ActionRenew, sm.ReasonDue)
		requireNeighbours(t, r.clock.Now(), before, last)
		r.refused(sm.Rotation{ID: "move", Names: []string{"server"}, To: sm.PhaseDone}, sm.ErrRefused, "cannot be skipped")

		for _, to := range phases() {
			next := r.phase("move", to, "server", "client")
			requireNeighbours(t, r.clock.Now(), last, next)
			last = next
		}
		assert.Equal(t, "client-of-new", certsOf(t, last.Data("client")["tls.crt"])[0].Subject.CommonName)
		for _, name := range []string{"server", "client", "peers"} {
			assert.Equal(t, last.Data("new-bundle")["ca.crt"], last.Data(name)["ca.crt"], name)
		}
		deleted, err := r.cleanup("old")
		require.NoError(t, err)
		assert.Contains(t, deleted, "old")
	}
}

func TestMoveIsUndoneByTheOldSpecAndWaitsForTheGate(t *testing.T) {
	cas := []sm.Spec{sm.CASpec{Name: "old"}, sm.CASpec{Name: "new"}}
	r, before := generated(t, tunnel("old", cas...)...)
	r.specs = tunnel("new", cas...)
	r.generate()
	r.specs = tunnel("old", cas...)
	undone := r.generate()
	for _, name := range []string{"server", "client", "peers"} {
		assert.Equal(t, before.Data(name), undone.Data(name), name)
	}

	r.specs = tunnel("new", cas...)
	r.generate()
	gate := r.withGate(errors.New("behind"))
	res, err := r.tryRotate(sm.Rotation{ID: "move", Names: []string{"server", "client"}, To: sm.PhaseSwitch})
	require.ErrorIs(t, err, sm.ErrHeld)
	assert.Empty(t, res.Changed())
	assert.Equal(t, "behind", r.status("server").Held)
	gate.objection = nil
	switched := r.phase("move", sm.PhaseSwitch, "server", "client")

	r.specs = tunnel("old", cas...) // From the switch, the way back is a move of its own.
	requireNeighbours(t, epoch(), switched, r.generate())
}

func TestMoveTrustsNoCAThatWasNotTrusted(t *testing.T) {
	specs := func(ca string) []sm.Spec {
		return []sm.Spec{
			sm.CASpec{Name: "old"}, sm.CASpec{Name: "new"}, sm.CASpec{Name: "servers"},
			sm.KubeconfigSpec{Name: "client", CA: ca, TrustCA: "servers", Server: "a.example", CommonName: "client"},
		}
	}
	r, before := generated(t, specs("old")...)
	r.specs = specs("new")
	res := r.generate()
	assert.Equal(t, sm.PhaseTrust, res.Step("client").Phase)
	assert.Empty(t, res.Changed())

	res = r.rotate(sm.Rotation{ID: "leak", Names: []string{"client"}, Immediate: true})
	require.NoError(t, verifies(res.Data("client"), before.Data("new-bundle")["ca.crt"], epoch()))
	assert.Empty(t, res.Step("client").FormerCA)
}

func TestSplitCABeginsAsARotationFromTheCAInUse(t *testing.T) {
	split := sm.CASpec{Name: "new", SplitFrom: "old"}
	_, fresh := generated(t, tunnel("new", sm.CASpec{Name: "old"}, split)...)
	assert.Empty(t, fresh.Step("new").Phase, "a new set has nothing to keep")

	r, before := generated(t, tunnel("old", sm.CASpec{Name: "old"})...)
	r.specs = tunnel("new", sm.CASpec{Name: "old"}, split)
	last := r.generate()
	requireNeighbours(t, epoch(), before, last, "new-bundle")
	assert.Equal(t, sm.PhaseTrust, last.Step("new").Phase)
	assert.Equal(t, before.Data("old")["ca.key"], last.Data("new")["ca.key"])
	assert.Equal(t, before.Data("server")["tls.crt"], last.Data("server")["tls.crt"])

	// The lender's own rotation passes through, and then the split goes on.
	for _, name := range []string{"old", "new"} {
		for _, to := range phases() {
			next := r.phase("of-"+name, to, name)
			requireNeighbours(t, epoch(), last, next, "new-bundle")
			last = next
		}
		require.Error(t, verifies(before.Data("client"), last.Data("new-bundle")["ca.crt"], epoch()))
	}
	assert.Len(t, certsOf(t, last.Data("new-bundle")["ca.crt"]), 1)
	assert.NotContains(t, r.status("new").Inputs, "old")
	assert.Zero(t, r.status("new").Retired, "the borrowed key is gone")
}

func TestLeakOfTheLenderReachesTheSplitCA(t *testing.T) {
	r, before := generated(t, tunnel("old", sm.CASpec{Name: "old"})...)
	r.specs = tunnel("new", sm.CASpec{Name: "old"}, sm.CASpec{Name: "new", SplitFrom: "old"})
	r.generate()
	res := r.rotate(sm.Rotation{ID: "leak", Names: []string{"old"}, Immediate: true})
	require.Error(t, verifies(before.Data("client"), res.Data("new-bundle")["ca.crt"], epoch()))
	requireNeighbours(t, epoch(), res, res, "new-bundle")
}

func TestAbsorbingCATrustsTheOtherWhileLeavesMove(t *testing.T) {
	r, last := generated(t, tunnel("old", sm.CASpec{Name: "old"}, sm.CASpec{Name: "new"})...)
	own := last.Data("new-bundle")
	r.specs = tunnel("new", sm.CASpec{Name: "new", Absorbs: []string{"old", "never-stored"}})
	next := r.generate()
	requireNeighbours(t, epoch(), last, next)
	require.NoError(t, verifies(last.Data("client"), next.Data("new-bundle")["ca.crt"], epoch()))
	for _, to := range phases() {
		last, next = next, r.phase("move", to, "server", "client")
		requireNeighbours(t, epoch(), last, next, "new-bundle")
	}
	assert.Equal(t, own, next.Data("new-bundle"))
}

func TestNothingSkipsThePhasesWhileTheCAInUseHasAFault(t *testing.T) {
	_, other := generated(t, sm.CASpec{Name: "old"})
	leaf := sm.CertificateSpec{Name: "client", CA: "old", CommonName: "client"}
	for fault, harm := range map[string]func(*rig){
		"lost":     func(r *rig) { r.remove("old") },
		"replaced": func(r *rig) { r.overwrite("old", other.Secret("old")) },
		"outage": func(r *rig) {
			r.store.SetHook(func(call storetest.Call) storetest.Fault {
				if call.Name == "old" {
					return storetest.Fail
				}
				return storetest.NoFault
			})
		},
	} {
		for way, next := range map[string]sm.CASpec{"move": {Name: "new"}, "split": {Name: "new", SplitFrom: "old"}} {
			t.Run(fault+"/"+way, func(t *testing.T) {
				r, first, backup := backedUp(t, sm.CASpec{Name: "old"}, leaf)
				moved := leaf
				moved.CA = "new"
				r.specs = []sm.Spec{next, moved}
				harm(r)
				_, err := r.try()
				require.Error(t, err)

				r.store.SetHook(nil)
				_, err = r.restore(backup)
				require.NoError(t, err)
				assert.Equal(t, first.Data("client")["tls.crt"], r.generate().Data("client")["tls.crt"])
			})
		}
	}
}

func TestLeafLeavesALostCAOnceThatIsAbandoned(t *testing.T) {
	leaf := sm.CertificateSpec{Name: "client", CA: "old", CommonName: "client"}
	r, _ := generated(t, sm.CASpec{Name: "old"}, leaf)
	r.remove("old")
	leaf.CA = "new"
	r.specs = []sm.Spec{sm.CASpec{Name: "new"}, leaf}
	_, err := r.try()
	requireRootError(t, err, "old", sm.ReasonLost)
	_, err = r.manager().Abandon(t.Context(), "old")
	require.NoError(t, err)
	res := r.generate()
	require.NoError(t, verifies(res.Data("client"), res.Data("new-bundle")["ca.crt"], r.clock.Now()))
}
