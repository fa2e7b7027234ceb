package secretsmanager_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

var (
	simSchedules = flag.Uint64("schedules", simDefault, "how many schedules TestSimulation runs")
	simSeed      = flag.Uint64("seed", 1, "the first seed of TestSimulation; with -schedules 1 -v it prints that schedule")
	simFailures  = flag.Uint64("failures", 3, "after how many failed schedules TestSimulation stops")
)

const (
	simOperations = 10
	simDefault    = 600
)

// simStates are what the schedules must reach, each at least once in 300 of them.
func simStates() []string {
	return []string{
		"lost race", "stale secret returned", "write fails", "write fails after", "write crashes", "write crashes after",
		"leaf renewed", "leaf follows its spec", "leaf follows its CA", "leaf reissued on request",
		"trust on request", "switch on request", "done on request", "aborted on request", "immediate rotation",
		"request refused", "request waits for dependants", "encryption key retired", "key purged",
		"trust by the clock", "switch by the clock", "done by the clock", "expired CA replaced", "automatic rotation taken over",
		"damage healed", "root reported Lost", "root reported Damaged", "root restored",
		"leaf cleaned up", "root deleted by name", "cleanup refused", "backup made",
		"later revision skipped", "foreign name refused", "foreign metadata kept",
		"outsider: delete", "outsider: put back", "outsider: swap", "outsider: apply another set's", "wrong clock", "wrong set refused",
		"calls agree on a root that is Lost", "calls agree on a root that is Damaged",
		"calls agree on a root that is RolledBack", "calls agree on a root that is Replaced",
		"published", "copy pruned", "copy of an unknown root kept", "restored from copies", "restored from the backup",
		"root abandoned", "key set aside", "set destroyed", "way out taken", "request held by the gate", "leaf moved to another CA",
	}
}

func simulate(t *testing.T, seed uint64, store sm.Store) (w *simWorld) {
	synctest.Test(t, func(*testing.T) {
		w = newSimWorld(seed, store)
		if w.play(simOperations); len(w.broken) == 0 {
			w.converge()
		}
	})
	return w
}

// TestSimulation runs several managers on one set, interleaved call by call, with skewed clocks, stale
// lists, faults, damage, spec changes, mixed revisions, cleanups, rotations, backups and publications.
// Outside tools delete, restore and swap records meanwhile. An oracle holds each write and each result
// to the rules, and after each step an audit asks every call about the store as it is.
func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is tiny, so collections would be constant
	var mu sync.Mutex
	var taken, failures atomic.Uint64
	reached := map[string]uint64{}
	t.Run("workers", func(t *testing.T) {
		for worker := range runtime.GOMAXPROCS(0) {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				t.Parallel()
				for n := taken.Add(1); n <= *simSchedules && failures.Load() < *simFailures; n = taken.Add(1) {
					seed := *simSeed + n - 1
					w := simulate(t, seed, sm.NewMemoryStore())
					if *simSchedules == 1 {
						t.Log("\n" + strings.Join(w.trace, "\n") + "\n" + w.atFailure)
					}
					if err := w.err(); err != nil {
						failures.Add(1)
						t.Errorf("%v\nreplay with -run 'TestSimulation$' -v -schedules 1 -seed %d", err, seed)
					}
					mu.Lock()
					for state := range w.reached {
						reached[state]++
					}
					mu.Unlock()
				}
			})
		}
	})
	if t.Failed() || *simSchedules < simDefault {
		return
	}
	for _, state := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%7d schedules: %s", reached[state], state)
	}
	for _, state := range simStates() {
		assert.GreaterOrEqual(t, reached[state], *simSchedules/300, state)
	}
}

func TestSimulationRepeatsForASeed(t *testing.T) {
	for seed := range uint64(10) {
		first, second := simulate(t, seed, sm.NewMemoryStore()), simulate(t, seed, sm.NewMemoryStore())
		require.Equal(t, first.trace, second.trace)
		require.Equal(t, first.reached, second.reached)
	}
}

// simCareless lets the last writer win.
type simCareless struct{ sm.Store }

func (s simCareless) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if held, err := s.Get(ctx, secret.Name); err == nil {
		secret = secret.DeepCopy()
		secret.UID, secret.ResourceVersion = held.UID, held.ResourceVersion
	}
	return s.Store.Update(ctx, secret)
}

// simUpserting creates over what exists.
type simUpserting struct{ sm.Store }

func (s simUpserting) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if _, err := s.Get(ctx, secret.Name); err == nil {
		return simCareless(s).Update(ctx, secret)
	}
	return s.Store.Create(ctx, secret)
}

// simLagging answers the first Get after an update with the Secret as it was before.
type simLagging struct {
	sm.Store
	before *sync.Map
}

func (s simLagging) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if held, err := s.Store.Get(ctx, secret.Name); err == nil {
		s.before.Store(secret.Name, held)
	}
	return s.Store.Update(ctx, secret)
}

func (s simLagging) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	if held, ok := s.before.LoadAndDelete(name); ok {
		return held.(*corev1.Secret), nil
	}
	return s.Store.Get(ctx, name)
}

// The manager's rules rest on the store's contract, so a store that breaks it must trip the oracle.
func TestSimulationCatchesABrokenStore(t *testing.T) {
	for rule, sabotage := range map[string]func(sm.Store) sm.Store{
		"no version goes backwards":                  func(s sm.Store) sm.Store { return simCareless{s} },
		"no key is lost":                             func(s sm.Store) sm.Store { return simCareless{s} },
		"a root is never replaced":                   func(s sm.Store) sm.Store { return simUpserting{s} },
		"a sound root is not reported as RolledBack": func(s sm.Store) sm.Store { return simLagging{s, &sync.Map{}} },
	} {
		t.Run(rule, func(t *testing.T) {
			for seed := range uint64(500) {
				if err := simulate(t, seed, sabotage(sm.NewMemoryStore())).err(); strings.Contains(fmt.Sprint(err), rule) {
					return
				}
			}
			t.Fatal("no schedule broke the rule")
		})
	}
}
