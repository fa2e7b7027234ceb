package secretsmanager_test

import (
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// issued counts the values that a data key has had since the set was cloned.
func (s *stressSet) issued(name, key string) int {
	values := map[string]bool{}
	for _, r := range s.versions[name] {
		values[string(r.secret.Data[key])] = true
	}
	return len(values)
}

// TestStressRivalAtEveryCall lets another manager, with a clock a second off, do the whole job just
// before each store call of the first. That includes a conflict on each bundle.
func TestStressRivalAtEveryCall(t *testing.T) {
	t.Parallel()
	certificates := without(stressSpecs(), "tokens", "probe", "signing", "ssh", "encryption", "tlsauth")
	const renewal = year * 8 / 10
	for _, race := range []struct {
		name        string
		specs       []sm.Spec
		before      []stressStep
		step        stressStep
		skew        time.Duration
		leaves, cas int // how many keys the server has in all, and how many bundles the CA
	}{
		{"first pass", stressSpecs(), nil, stressStep{}, time.Second, 1, 1},
		{"renewal", certificates, []stressStep{{}}, stressStep{at: renewal}, time.Second, 2, 1},
		{"renewal that the rival finds early", certificates, []stressStep{{}}, stressStep{at: renewal}, -time.Second, 2, 1},
		{"automatic rotation", certificates, []stressStep{{}}, stressStep{at: 8 * year}, time.Second, 2, 2},
		{"automatic rotation that the rival finds early", certificates, []stressStep{{}}, stressStep{at: 8 * year}, -time.Second, 2, 2},
		{"switch", stressSpecs(), []stressStep{{}, stressPhase(sm.PhaseTrust)}, stressPhase(sm.PhaseSwitch), time.Second, 2, 2},
	} {
		t.Run(race.name, func(t *testing.T) {
			t.Parallel()
			start := newStressSet(t, sm.NewMemoryStore(), race.specs, race.before...)
			calls, clean := start.calls(race.step)
			rival := race.step
			rival.at += race.skew
			for i, at := range calls {
				for k, kind := range stressStoreKinds() {
					if k != i%3 && !*stressAll {
						continue
					}
					t.Run(fmt.Sprint(kind, " ", at), func(t *testing.T) {
						s := start.clone(t, stressStore(t, kind))
						var theirs *sm.Result
						var quiet sync.Mutex // holds back the first manager's other calls
						ours, err := s.try(race.step, stressHook(func(call stressCall) storetest.Fault {
							quiet.Lock()
							defer quiet.Unlock()
							if call == at {
								var err error
								theirs, err = s.try(rival, nil)
								assert.NoError(t, err)
							}
							return storetest.NoFault
						}))
						require.NoError(t, err)
						require.NotNil(t, theirs)
						require.Equal(t, stressChecksums(ours), stressChecksums(s.finish(race.step)))
						if race.skew > 0 {
							require.Equal(t, stressChecksums(ours), stressChecksums(theirs))
						}
						require.Equal(t, clean.shape(), s.shape())
						require.Equal(t, race.leaves, s.issued("server", "tls.key"))
						require.Equal(t, race.cas, s.issued("ca-bundle", "ca.crt"))
					})
				}
			}
		})
	}
}

func TestStressEightManagersAtOnce(t *testing.T) {
	t.Parallel()
	steps := []stressStep{
		{}, stressPhase(sm.PhaseTrust), stressPhase(sm.PhaseSwitch), stressPhase(sm.PhaseDone), {at: 9 * year}, {at: 30 * year},
	}
	clean := newStressSet(t, sm.NewMemoryStore(), stressSpecs(), steps...)
	for _, kind := range stressStoreKinds() {
		s := newStressSet(t, stressStore(t, kind), stressSpecs())
		for _, step := range steps {
			var results [8]*sm.Result
			var managers sync.WaitGroup
			for i := range results {
				managers.Go(func() {
					skewed := step
					skewed.at += time.Duration(i%2) * time.Second
					var err error
					results[i], err = s.try(skewed, nil)
					assert.NoError(t, err)
				})
			}
			managers.Wait()
			want := stressChecksums(s.finish(step))
			for _, res := range results {
				require.Equal(t, want, stressChecksums(res))
			}
		}
		require.Equal(t, clean.shape(), s.shape())
	}
}

func TestStressStaleListDuringRotation(t *testing.T) {
	t.Parallel()
	steps := []stressStep{{}, stressPhase(sm.PhaseTrust), stressPhase(sm.PhaseSwitch), stressPhase(sm.PhaseDone)}
	clean := newStressSet(t, sm.NewMemoryStore(), stressSpecs(), steps...)
	for _, kind := range stressStoreKinds() {
		for frozenAt := range steps {
			s := newStressSet(t, stressStore(t, kind), stressSpecs(), steps[:frozenAt]...)
			cache := storetest.Wrap(s.store)
			require.NoError(t, cache.Freeze(t.Context(), sm.DefaultIdentity))
			s.store = cache
			for i := frozenAt; i < len(steps); i++ {
				s.must(steps[i])
				before := maps.Clone(s.held)
				for _, again := range steps[:i+1] {
					s.must(again)
				}
				require.True(t, maps.Equal(before, s.held), "%s: a repeated request wrote", kind)
			}
			cache.Thaw()
			s.finish(stressStep{})
			require.Equal(t, clean.shape(), s.shape())
		}
	}
}

// A set that is restored or copied, in any phase, has the same keys and carries on from there.
func TestStressSetMovesMidRotation(t *testing.T) {
	t.Parallel()
	steps := []stressStep{{}, stressPhase(sm.PhaseTrust), stressPhase(sm.PhaseSwitch), stressPhase(sm.PhaseDone)}
	clean := newStressSet(t, sm.NewMemoryStore(), stressSpecs(), steps...)
	for k, kind := range stressStoreKinds() {
		source := newStressSet(t, stressStore(t, stressStoreKinds()[(k+1)%3]), stressSpecs())
		for i, step := range steps {
			want := stressChecksums(source.must(step))
			restored := newStressSet(t, stressStore(t, kind), stressSpecs())
			for name, r := range source.held {
				secret := r.secret.DeepCopy()
				secret.CreationTimestamp = metav1.NewTime(epoch())
				require.NoError(t, restored.force(name, secret, false))
			}
			copied := newStressSet(t, stressStore(t, kind), stressSpecs(), stressStep{source: source.store})
			for _, s := range []*stressSet{restored, copied} {
				before := maps.Clone(s.held)
				require.Equal(t, want, stressChecksums(s.must(stressStep{})))
				require.True(t, maps.Equal(before, s.held), "%s: the first pass wrote", kind)
				for _, rest := range steps[i:] {
					s.finish(rest)
				}
				require.Equal(t, clean.shape(), s.shape())
			}
		}
	}
}
