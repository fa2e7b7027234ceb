package main

import (
	"math"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// minSample is long enough for a sample to pay its share of garbage collection.
const minSample = 100 * time.Millisecond

// bench is what the rows share.
type bench struct {
	testing.TB
	// peerSizes are the keys that Gardener makes for a cluster.
	peerSizes keySizes
	server    *server
	// requests and writes count what the measured clients send, watches aside.
	requests, writes atomic.Int64
}

// side is one way to do a row's work.
type side struct {
	label string
	work  func() error
	// prepare, if set, runs before each piece of work and is not measured.
	prepare func()
	// batch is how many operations one call of work holds, if more than one.
	batch int
	// extra is how many further samples a cheap side takes in each run.
	extra int
}

// sample is the cost of one operation.
type sample struct{ wall, cpu, allocations, requests, writes float64 }

func wall(s sample) float64        { return s.wall }
func cpu(s sample) float64         { return s.cpu }
func allocations(s sample) float64 { return s.allocations }
func requests(s sample) float64    { return s.requests }
func writes(s sample) float64      { return s.writes }

// series is all samples of one side.
type series struct {
	label   string
	samples []sample
}

func (s series) mean(of func(sample) float64) (sum float64) {
	for _, one := range s.samples {
		sum += of(one)
	}
	return sum / float64(len(s.samples))
}

// uncertainty is the standard error of the mean, as a share of it. It is NaN for one sample.
func (s series) uncertainty(of func(sample) float64) float64 {
	mean, n := s.mean(of), float64(len(s.samples))
	squares := s.mean(func(one sample) float64 { return (of(one) - mean) * (of(one) - mean) })
	return math.Sqrt(squares/(n-1)) / mean
}

// measure lets the sides take turns, so that a busy moment of the machine hits them all. Another
// side goes first in each run.
func (b *bench) measure(runs int, sides ...side) []series {
	all := make([]series, len(sides))
	for run := range runs {
		for turn := range sides {
			i := (run + turn) % len(sides)
			all[i].label = sides[i].label
			for range 1 + sides[i].extra {
				all[i].samples = append(all[i].samples, b.sample(sides[i]))
			}
		}
	}
	return all
}

func (b *bench) sample(s side) sample {
	require.NoError(b, b.Context().Err())
	if s.prepare != nil {
		s.prepare()
	}
	runtime.GC() // no side collects another's garbage
	before, start, calls := b.totals(), time.Now(), 0
	for ; calls == 0 || s.prepare == nil && time.Since(start) < minSample; calls++ {
		if err := s.work(); err != nil {
			b.Fatalf("%s: %v", s.label, err)
		}
	}
	elapsed, after := time.Since(start), b.totals()
	n := float64(calls * max(s.batch, 1))
	return sample{
		wall: elapsed.Seconds() / n, cpu: (after.cpu - before.cpu) / n, allocations: (after.allocations - before.allocations) / n,
		requests: (after.requests - before.requests) / n, writes: (after.writes - before.writes) / n,
	}
}

// totals is what the whole process has used so far, on all cores and with the collector's work.
// The CPU time includes programs that have ended, so kubeadm's and not the API server's.
func (b *bench) totals() sample {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var used time.Duration
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(who, &usage))
		used += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return sample{
		cpu: used.Seconds(), allocations: float64(memory.Mallocs),
		requests: float64(b.requests.Load()), writes: float64(b.writes.Load()),
	}
}
