package main

import (
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

const maxAllocations = 6000

func (b *bench) unchanged(runs int, peer client.Client, ours ...kubestore.Option) []series {
	s := b.settled()
	sides := b.measure(runs,
		side{label: "Gardener", work: func() error { return peerPass(b.Context(), peer, s.peerSet) }},
		side{label: "planekeys", work: func() error { return b.ourPass(s.ourSet, b.peerSizes, ours...) }},
	)
	for _, one := range sides {
		require.Zero(b, one.mean(writes), "%s wrote in an unchanged pass", one.label)
	}
	return sides
}

func cachedPass(b *bench, runs int) outcome {
	peer, ours := b.cached()
	sides := b.unchanged(runs, peer, ours)
	for _, one := range sides {
		require.Zero(b, one.mean(requests), "%s read past the cache", one.label)
	}
	return outcome{
		sides: sides, time: cpu, count: allocations, unit: "allocations",
		also: fmt.Sprintf("under %d allocations", maxAllocations), alsoHolds: sides[1].mean(allocations) < maxAllocations,
		note: "Same key sizes. Both read one controller-runtime cache that makes no deep copies. CPU time includes garbage collection.",
	}
}

// keptPass lets us keep the manager. Gardener's lists the store when it is made, so each pass needs a new one.
func keptPass(b *bench, runs int) outcome {
	peer, cache := b.cached()
	s := b.settled()
	store, err := kubestore.New(s.ours, s.ourSet, cache)
	require.NoError(b, err)
	manager, err := secretsmanager.New(store)
	require.NoError(b, err)
	sides := b.measure(runs,
		side{label: "Gardener", work: func() error { return peerPass(b.Context(), peer, s.peerSet) }},
		side{label: "planekeys", work: func() error {
			_, err := manager.Generate(b.Context(), ourSpecs(b.peerSizes)...)
			return err
		}},
	)
	require.Zero(b, sides[1].mean(requests), "planekeys read past the cache")
	return outcome{
		sides: sides, time: cpu, count: allocations, unit: "allocations",
		note: "As the last row, but planekeys keeps its manager. Gardener's cannot be kept, since it reads the store when it is made.",
	}
}

func unchangedPass(b *bench, runs int) outcome {
	sides := b.unchanged(runs, b.settled().peer)
	return outcome{
		sides: sides, time: wall, count: requests, unit: "requests",
		also: "1 request", alsoHolds: sides[1].mean(requests) <= 1,
		note: "Same key sizes. The API server and etcd are on loopback and share the cores.",
	}
}

// firstPass gives each pass an empty namespace. It also returns how many Secrets each side stores.
func (b *bench) firstPass(runs, extra int, sizes keySizes) (sides []series, peerStored, ourStored float64) {
	s := b.apiServer()
	var peerSet, ourSet string
	sides = b.measure(runs,
		side{label: "Gardener", prepare: func() { peerSet = s.Namespace(b) }, work: func() error { return peerPass(b.Context(), s.peer, peerSet) }},
		side{label: "planekeys", prepare: func() { ourSet = s.Namespace(b) }, work: func() error { return b.ourPass(ourSet, sizes) }, extra: extra},
	)
	return sides, b.stored(peerSet), b.stored(ourSet)
}

func firstPassWithDefaults(b *bench, runs int) outcome {
	sides, peerStored, ourStored := b.firstPass(runs, 4, keySizes{})
	return outcome{
		sides: sides, time: wall, count: requests, unit: "requests", cause: "other algorithms, " + cores(),
		also: "1 write a Secret, 2 for the record of roots", alsoHolds: sides[1].mean(writes) <= ourStored+1,
		note: fmt.Sprintf("Gardener: RSA-3072, RSA-4096 for the service-account and SSH keys, bcrypt cost 10; %.4g writes for %.0f Secrets "+
			"(30 and its bundles). planekeys: P-256, RSA-2048, Ed25519, bcrypt cost 5; %.4g writes for %.0f Secrets (30, its bundles and its record of roots).",
			sides[0].mean(writes), peerStored, sides[1].mean(writes), ourStored),
	}
}

func firstPassWithRSA(b *bench, runs int) outcome {
	sides, _, _ := b.firstPass(runs, 0, b.peerSizes)
	return outcome{
		sides: sides, time: wall, cause: cores(),
		note: fmt.Sprintf("Both wait for the same RSA key generation, and Gardener makes one key at a time. CPU time is %s against %s.",
			seconds(sides[0].mean(cpu)), seconds(sides[1].mean(cpu))),
	}
}

func rotation(b *bench, runs int) outcome {
	s := b.apiServer()
	peerSet, ourSet := s.Namespace(b), s.Namespace(b)
	require.NoError(b, peerPass(b.Context(), s.peer, peerSet))
	require.NoError(b, b.ourPass(ourSet, keySizes{}))
	store, err := kubestore.New(s.ours, ourSet)
	require.NoError(b, err)

	round, start := 0, time.Now()
	next := func() { round++ }
	sides := b.measure(runs,
		side{label: "Gardener", prepare: next, work: func() error {
			return peerRotation(b.Context(), s.peer, peerSet, start.Add(time.Duration(round)*time.Second))
		}},
		side{label: "planekeys", prepare: next, extra: 4, work: func() error { return ourRotation(b.Context(), store, strconv.Itoa(round)) }},
	)
	for _, one := range sides {
		require.Greater(b, one.mean(writes), float64(len(authorities())+len(leaves())), "%s did not rotate", one.label)
	}
	return outcome{
		sides: sides, time: wall, count: requests, unit: "requests", cause: "other algorithms, " + cores(),
		note: "Gardener has two phases and RSA-3072 keys. planekeys has three, cross-signs, and has P-256 keys.",
	}
}

func cores() string { return fmt.Sprintf("%d cores against 1", runtime.GOMAXPROCS(0)) }
