package e2e_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

const (
	fleetWorkers = 8  // reconciles under way at once
	fleetWarmUp  = 20 // control planes that are reconciled before the clock starts
)

// BenchmarkFleet reconciles many standard control planes, each in a namespace or a memory store of
// its own. Every key pair is P-256, the service-account key too. As in an operator that keeps no state, a
// reconcile builds the specs and the manager anew.
//
// For the first pass and for an unchanged one, it reports control planes per second, and for each
// control plane the wall time and the memory that this process allocated. "x" is a figure divided
// by that of the smallest fleet, and should stay under 1.5. "kept" is the heap that a control plane
// holds afterwards, which in memory is the store itself.
//
// The API server and its etcd share the machine, and are new for each size. etcd does not sync to
// disk, the client has no rate limit, and lists are live.
func BenchmarkFleet(b *testing.B) {
	b.Run("APIServer", func(b *testing.B) {
		benchmarkFleet(b, []int{100, 1000}, 3000, func(b *testing.B) func() secretsmanager.Store {
			h := startHost(b, testenv.Options{})
			client, err := kubestore.NewClient(h.operator)
			require.NoError(b, err)
			return func() secretsmanager.Store {
				store, err := kubestore.New(client, h.Namespace(b))
				require.NoError(b, err)
				return store
			}
		})
	})
	b.Run("Memory", func(b *testing.B) {
		benchmarkFleet(b, []int{100, 1000, 10000}, 30000, func(*testing.B) func() secretsmanager.Store {
			return secretsmanager.NewMemoryStore
		})
	})
}

// benchmarkFleet goes round each fleet for the same number of unchanged passes, so that a small one
// is measured as well as a large one.
func benchmarkFleet(b *testing.B, sizes []int, unchangedPasses int, setUp func(*testing.B) func() secretsmanager.Store) {
	smallest := map[string]float64{}
	for _, size := range sizes {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			newStore := setUp(b)
			newFleet := func(size int) (f fleet) {
				for range size {
					f = append(f, newStore())
				}
				return f
			}
			report := func(name, unit string, value float64) {
				if smallest[name] == 0 {
					smallest[name] = value
				}
				b.ReportMetric(value, name+"-"+unit)
				b.ReportMetric(value/smallest[name], name+"-x")
			}
			measure := func(name string, f fleet, passes int, first bool) {
				before, start := memory(), time.Now()
				require.NoError(b, f.reconcile(b.Context(), passes, first))
				seconds := time.Since(start).Seconds() / float64(passes)
				after := memory()
				b.ReportMetric(1/seconds, name+"-planes/s")
				report(name+"-time", "ms/plane", seconds*1e3)
				report(name+"-alloc", "kB/plane", float64(after.TotalAlloc-before.TotalAlloc)/1e3/float64(passes))
			}
			require.NoError(b, newFleet(fleetWarmUp).reconcile(b.Context(), fleetWarmUp, true))
			for b.Loop() {
				f := newFleet(size)
				empty := memory()
				measure("first", f, size, true)
				measure("unchanged", f, unchangedPasses, false)
				b.ReportMetric(max(0, float64(memory().HeapAlloc)-float64(empty.HeapAlloc))/1e3/float64(size), "kept-kB/plane")
				runtime.KeepAlive(f)
			}
			b.ReportMetric(0, "ns/op") // leaves it out, since it would include the set-up
		})
	}
}

func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

type fleet []secretsmanager.Store

// reconcile fails unless each pass creates everything, or, if it is not the first, nothing.
func (f fleet) reconcile(ctx context.Context, passes int, first bool) error {
	want := secretsmanager.ActionKeep
	if first {
		want = secretsmanager.ActionCreate
	}
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range fleetWorkers {
		group.Go(func() error {
			for n := int(taken.Add(1)); n <= passes; n = int(taken.Add(1)) {
				if err := f.pass(ctx, n%len(f), want); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (f fleet) pass(ctx context.Context, i int, want secretsmanager.Action) error {
	specs, err := controlplane.Specs(p256Config("api.cluster-" + strconv.Itoa(i) + ".example.com"))
	if err != nil {
		return err
	}
	manager, err := secretsmanager.New(f[i])
	if err != nil {
		return err
	}
	result, err := manager.Generate(ctx, specs...)
	if err != nil {
		return err
	}
	for _, step := range result.Steps {
		if step.Action != want {
			return fmt.Errorf("control plane %d: %s: %s, not %s", i, step.Name, step.Action, want)
		}
	}
	return nil
}
