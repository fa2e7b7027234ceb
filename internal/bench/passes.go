package main

import (
	"fmt"
	"runtime"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
		also: "1 write a Secret", alsoHolds: sides[1].mean(writes) <= ourStored,
		note: fmt.Sprintf("Gardener: RSA-3072, RSA-4096 for the service-account and SSH keys, bcrypt cost 10; %.4g writes for %.0f Secrets "+
			"(30 and its bundles). planekeys: P-256, RSA-2048, Ed25519, bcrypt cost 5; %.4g writes for %.0f Secrets (30, its bundles and its ledger).",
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

func cores() string { return fmt.Sprintf("%d cores against 1", runtime.GOMAXPROCS(0)) }
