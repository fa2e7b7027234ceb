package secretsmanager

import (
	"cmp"
	"crypto"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/planekeys/planekeys/pki"
)

// keyPool makes the RSA keys of a pass on all cores, ahead of the writes that need them. Other keys
// take microseconds, and are made on demand.
type keyPool struct {
	source func(pki.KeyAlgorithm) (crypto.Signer, error)

	mu      sync.Mutex
	keys    map[*node]func() (crypto.Signer, error)
	closed  atomic.Bool
	workers sync.WaitGroup
}

// prefetch starts on the keys that the verdicts call for. Only its first call does anything.
func (k *keyPool) prefetch(slots []*slot) {
	if k.keys != nil {
		return
	}
	k.keys = map[*node]func() (crypto.Signer, error){}
	var nodes []*node
	for _, s := range slots {
		if s.verdict.keygen && strings.HasPrefix(string(s.node.key), "rsa") {
			nodes = append(nodes, s.node)
		}
	}
	// The largest go first, so that no core is left with a long one at the end.
	slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(b.key, a.key) })
	queue := make(chan func() (crypto.Signer, error), len(nodes))
	for _, n := range nodes {
		k.keys[n] = sync.OnceValues(func() (crypto.Signer, error) { return k.source(n.key) })
		queue <- k.keys[n]
	}
	close(queue)
	for range min(len(nodes), runtime.GOMAXPROCS(0)) {
		k.workers.Go(func() {
			for generate := range queue {
				if !k.closed.Load() {
					_, _ = generate() // take gets the same result
				}
			}
		})
	}
}

// take returns a key that nobody else gets.
func (k *keyPool) take(n *node) (crypto.Signer, error) {
	k.mu.Lock()
	generate := k.keys[n]
	delete(k.keys, n)
	k.mu.Unlock()
	if generate == nil {
		return k.source(n.key)
	}
	return generate()
}

func (k *keyPool) close() {
	k.closed.Store(true)
	k.workers.Wait()
}
