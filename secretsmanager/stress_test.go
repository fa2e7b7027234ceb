package secretsmanager_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

type stressScenario struct {
	name   string
	specs  []sm.Spec
	before []stressStep
	step   stressStep
	// everywhere runs it on each store, even without -exhaustive.
	everywhere bool
	// between checks the set after the fault, and after checks it after the rerun.
	between, after func(s *stressSet)
}

func stressScenarios(t *testing.T) []stressScenario {
	all, first := stressSpecs(), stressStep{}
	trust, switched, done := stressPhase(sm.PhaseTrust), stressPhase(sm.PhaseSwitch), stressPhase(sm.PhaseDone)
	immediate := stressStep{simOp: simOp{request: sm.Rotation{ID: "leak", Names: stressGroup(), Immediate: true}}}
	// The clock moves only certificates.
	certificates := without(all, "tokens", "probe", "signing", "ssh", "encryption", "tlsauth")
	year8, year9 := stressStep{at: 8 * year}, stressStep{at: 9 * year}
	cleanup := stressStep{simOp: simOp{
		cleanup: true, specs: without(all, "sub", "admin", "tokens", "probe", "ssh"), named: []string{"sub", "ssh"},
	}}

	oneStep := []sm.Spec{sm.BasicAuthSpec{Name: "password"}, sm.CustomSpec{
		Name: "custom", Root: true,
		Generate: func(context.Context, sm.CustomInput) (sm.Material, error) {
			return sm.Material{"key": []byte(rand.Text())}, nil
		},
	}}
	replace := stressStep{simOp: simOp{request: sm.Rotation{ID: "one", Names: []string{"password", "custom"}, To: sm.PhaseSwitch}}}

	original := newStressSet(t, sm.NewMemoryStore(), all)
	made := original.must(first)
	var adoption stressStep
	for _, spec := range without(all, "probe") {
		adoption.adoptions = append(adoption.adoptions, sm.Adoption{Spec: spec, Data: made.Data(spec.SecretName())})
	}
	sameKeys := func(source *stressSet) func(s *stressSet) {
		return func(s *stressSet) {
			for _, name := range without(all, "ssh") { // OpenSSH's encoding of a key varies
				name := name.SecretName()
				require.Equal(s.t, simVisible(source.held[name]), simVisible(s.held[name]), name)
			}
			require.Equal(s.t, source.held["ssh"].secret.Data["authorized_keys"], s.held["ssh"].secret.Data["authorized_keys"])
		}
	}
	rotated := original.clone(t, sm.NewMemoryStore())
	rotated.must(trust)
	rotated.must(switched)

	return []stressScenario{
		{name: "first pass", specs: all, everywhere: true},
		{name: "renewal", specs: certificates, before: []stressStep{first}, step: stressStep{at: 300 * day}, everywhere: true},
		{name: "trust", specs: all, before: []stressStep{first}, step: trust},
		{name: "switch", specs: all, before: []stressStep{first, trust}, step: switched},
		{name: "done", specs: all, before: []stressStep{first, trust, switched}, step: done},
		{name: "abort", specs: all, before: []stressStep{first, trust}, step: stressPhase(sm.PhaseAborted)},
		{name: "immediate", specs: all, before: []stressStep{first, trust}, step: immediate},
		{name: "replacement in one step", specs: oneStep, before: []stressStep{first}, step: replace, after: func(s *stressSet) {
			require.Equal(s.t, 2, s.issued("password", "password"))
			require.Equal(s.t, 2, s.issued("custom", "key"))
		}},
		{name: "automatic trust", specs: certificates, before: []stressStep{first}, step: year8},
		{name: "automatic switch", specs: certificates, before: []stressStep{first, year8}, step: year9},
		{name: "automatic done", specs: certificates, before: []stressStep{first, year8, year9}, step: stressStep{at: 10 * year}},
		{name: "expired", specs: certificates, before: []stressStep{first}, step: stressStep{at: 11 * year}},
		{name: "cleanup", specs: all, before: []stressStep{first}, step: cleanup, between: func(s *stressSet) {
			// Half a cleanup must not look like a loss to a release that still wants it all.
			s.clone(s.t, sm.NewMemoryStore()).must(first)
		}},
		{name: "purge", specs: all, before: []stressStep{first, trust, switched, done}, step: stressStep{simOp: simOp{purge: "encryption"}}, everywhere: true},
		{name: "adopt", specs: all, step: adoption, after: sameKeys(original)},
		{name: "copy", specs: all, step: stressStep{source: rotated.store}, after: sameKeys(rotated), between: func(s *stressSet) {
			if len(s.held) > 0 { // a manager must not fill the gaps with roots of its own
				c := s.clone(s.t, sm.NewMemoryStore())
				_, _ = c.try(first, nil) // it reports those that are still missing as lost
				for name, r := range c.held {
					require.True(s.t, !r.Root || s.held[name] != nil, name)
				}
			}
		}},
		{
			name: "copy over a backup", specs: all, before: []stressStep{{source: original.store}}, step: stressStep{source: rotated.store},
			after: sameKeys(rotated), between: func(s *stressSet) {
				// Should the source be lost now, the backup must still restore and work.
				restored := newStressSet(s.t, sm.NewMemoryStore(), all, stressStep{source: s.store})
				require.NotEqual(s.t, sm.ActionRenew, restored.must(first).Step("tokens").Action)
			},
		},
	}
}

// TestStressFaultAtEveryCall breaks each store call of each operation in each way, and repeats the
// operation. The oracle sees to it that no write on the way changes a stored root or loses a key.
func TestStressFaultAtEveryCall(t *testing.T) {
	t.Parallel()
	for _, scenario := range stressScenarios(t) {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			start := newStressSet(t, sm.NewMemoryStore(), scenario.specs, scenario.before...)
			calls, clean := start.calls(scenario.step)
			for _, kind := range stressStoreKinds() {
				if kind != "memory" && !scenario.everywhere && !*stressAll {
					continue
				}
				for _, call := range calls {
					faults := []storetest.Fault{storetest.Fail, storetest.Crash, storetest.FailAfter, storetest.CrashAfter}
					if call.op&storetest.Reads != 0 && !*stressAll {
						faults = faults[:2] // a read changes nothing, so it cannot matter whether it was applied
					}
					for _, fault := range faults {
						t.Run(fmt.Sprint(kind, " ", call, " ", simFaultName(fault)), func(t *testing.T) {
							scenario.run(start.clone(t, stressStore(t, kind)), call, fault, clean)
						})
					}
				}
			}
		})
	}
}

func (scenario stressScenario) run(s *stressSet, at stressCall, fault storetest.Fault, clean *stressSet) {
	before := s.step
	_, err := s.try(scenario.step, stressHook(func(call stressCall) storetest.Fault {
		if call == at {
			return fault
		}
		return storetest.NoFault
	}))
	require.ErrorIs(s.t, err, storetest.ErrInjected)
	require.NoError(s.t, s.err())
	if s.step == before+1 && !*stressAll {
		return // nothing was written, so the rerun would be the clean run over again
	}
	if scenario.between != nil {
		scenario.between(s)
	}
	s.finish(scenario.step)
	require.Equal(s.t, clean.shape(), s.shape())
	if scenario.after != nil {
		scenario.after(s)
	}
}

func TestStressFailingPassesLeaveNoLitter(t *testing.T) {
	t.Parallel()
	specs := append(stressSpecs(), sm.CertificateSpec{Name: "bootstrap", CA: "ca", CommonName: "bootstrap", Validity: time.Hour})
	complete := newStressSet(t, sm.NewMemoryStore(), specs, stressStep{})
	for _, kind := range stressStoreKinds() {
		s := newStressSet(t, stressStore(t, kind), specs)
		for hour := range 100 {
			_, err := s.try(stressStep{at: time.Duration(hour) * time.Hour}, stressHook(func(call stressCall) storetest.Fault {
				if call.op&storetest.Writes != 0 && slices.Contains([]string{"bootstrap", "admin"}, call.name) {
					return [...]storetest.Fault{storetest.Fail, storetest.FailAfter}[hour%2]
				}
				return storetest.NoFault
			}))
			require.ErrorIs(t, err, storetest.ErrInjected)
		}
		require.Len(t, s.versions["bootstrap"], 50, "each write that was applied made a new credential")
		s.finish(stressStep{at: 100 * time.Hour})
		require.Equal(t, complete.shape(), s.shape())
	}
}
