package pass

import (
	"cmp"
	"crypto"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/planekeys/planekeys/internal/parallel"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
)

// keyPool makes the RSA keys of a pass on all cores, ahead of the writes that need them. Other keys
// take microseconds, and are made on demand.
type keyPool struct {
	source func(pki.KeyAlgorithm) (crypto.Signer, error)

	mu      sync.Mutex
	keys    map[string]func() (crypto.Signer, error)
	closed  atomic.Bool
	workers parallel.Group
}

func hasSlowKey(spec *kinds.Spec) bool { return strings.HasPrefix(string(spec.Key), "rsa") }

// prefetch starts on the keys that the decisions call for. Only its first call does anything.
func (k *keyPool) prefetch(tasks []*task) {
	if k.keys != nil {
		return
	}
	k.keys = map[string]func() (crypto.Signer, error){}
	var specs []*kinds.Spec
	for _, t := range tasks {
		if t.decision.TakesKey && hasSlowKey(t.spec) {
			specs = append(specs, t.spec)
		}
	}
	// The largest go first, so that no core is left with a long one at the end.
	slices.SortStableFunc(specs, func(a, b *kinds.Spec) int { return cmp.Compare(b.Key, a.Key) })
	queue := make(chan func() (crypto.Signer, error), len(specs))
	for _, spec := range specs {
		k.keys[spec.Name] = sync.OnceValues(func() (crypto.Signer, error) { return k.source(spec.Key) })
		queue <- k.keys[spec.Name]
	}
	close(queue)
	for range min(len(specs), runtime.GOMAXPROCS(0)) {
		k.workers.Go(func() error {
			for generate := range queue {
				if !k.closed.Load() {
					_, _ = generate() // Take gets the same result.
				}
			}
			return nil
		})
	}
}

// take returns a key that nobody else gets.
func (k *keyPool) take(spec *kinds.Spec) (crypto.Signer, error) {
	k.mu.Lock()
	generate := k.keys[spec.Name]
	delete(k.keys, spec.Name)
	k.mu.Unlock()
	if generate == nil {
		return k.source(spec.Key)
	}
	return generate()
}

func (k *keyPool) close() {
	k.closed.Store(true)
	_ = k.workers.Wait() // The workers return no errors.
}
