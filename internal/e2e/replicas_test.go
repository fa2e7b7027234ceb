package e2e_test

import (
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

// informer serves a store's lists from a new cache, which has caught up once.
func (h host) informer(t testing.TB, namespace string) kubestore.Option {
	informer := cache.NewSharedIndexInformer(
		cache.NewFilteredListWatchFromClient(h.Client.CoreV1().RESTClient(), "secrets", namespace, func(opts *metav1.ListOptions) {
			opts.LabelSelector = secretsmanager.IdentityLabel
		}),
		&corev1.Secret{}, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	go informer.RunWithContext(t.Context())
	want := len(h.secrets(t, namespace))
	testenv.Await(t, nil, func() error {
		if !informer.HasSynced() || len(informer.GetStore().ListKeys()) != want {
			return errors.New("the informer is behind")
		}
		return nil
	})
	return kubestore.WithLister(corev1listers.NewSecretLister(informer.GetIndexer()))
}

// replicas share one set with no leader. Every second one lists from its own informer, and their
// clocks are a second apart.
type replicas struct {
	sets   []*set
	clocks []*clocktesting.FakePassiveClock
}

func (r replicas) advance(d time.Duration) {
	for _, clock := range r.clocks {
		clock.SetTime(clock.Now().Add(d))
	}
}

// race has all replicas make one call at once, which must succeed. With a request, three in four
// ask for it while the others merely reconcile.
func (r replicas) race(t *testing.T, request *secretsmanager.Rotation) *secretsmanager.Result {
	t.Helper()
	results, start := make([]*secretsmanager.Result, len(r.sets)), make(chan struct{})
	asks := func(i int) bool { return request != nil && i < len(r.sets)*3/4 }
	var group errgroup.Group
	for i, s := range r.sets {
		group.Go(func() (err error) {
			if <-start; asks(i) {
				results[i], err = s.Rotate(t.Context(), *request, s.specs...)
			} else {
				results[i], err = s.Generate(t.Context(), s.specs...)
			}
			return err
		})
	}
	close(start)
	require.NoError(t, group.Wait())

	stored := r.sets[0].generate(t)
	require.Empty(t, stored.Changed(), "the race left work undone")
	r.sets[0].requireChains(t, stored, r.clocks[0].Now())
	for i, s := range r.sets {
		if request == nil || asks(i) {
			require.Equal(t, checksums(stored), checksums(results[i]), "replica %d", i)
		}
		testenv.Await(t, nil, func() error {
			result := s.generate(t)
			require.Empty(t, result.Changed(), "replica %d", i)
			if !maps.Equal(checksums(stored), checksums(result)) {
				return errors.New("a replica's cache is behind")
			}
			return nil
		})
	}
	return stored
}

func (h host) eightManagers(t *testing.T) {
	namespace := h.Namespace(t)
	var r replicas
	for i := range 8 {
		var opts []kubestore.Option
		if i%2 == 1 {
			opts = append(opts, h.informer(t, namespace))
		}
		clock := clocktesting.NewFakePassiveClock(time.Now().Add(time.Duration(i) * time.Second))
		r.clocks = append(r.clocks, clock)
		r.sets = append(r.sets, storedSet(t, h.store(t, namespace, opts...), secretsmanager.WithClock(clock)))
	}
	counter := func(result *secretsmanager.Result, name string) uint64 {
		return secretsmanager.Inspect(result.Secret(name), time.Now()).Version.Counter
	}
	trusted := func(result *secretsmanager.Result) int {
		return certificates(t, result.Data("ca-bundle")[secretsmanager.DataCACert])
	}

	first := r.race(t, nil)
	require.Len(t, h.secrets(t, namespace), len(first.Steps)+1, "the set and its record of roots")

	r.advance(300 * day)
	last := r.race(t, nil)
	for _, step := range last.Steps {
		want := counter(first, step.Name)
		if step.Kind == secretsmanager.KindCertificate || step.Kind == secretsmanager.KindKubeconfig {
			want++
		}
		assert.Equal(t, want, counter(last, step.Name), "versions of %s", step.Name)
	}

	for i, phase := range phases {
		result := r.race(t, new(rotation("1", phase, rotating...)))
		assert.Equal(t, []int{2, 2, 1}[i], trusted(result), phase)
		for _, name := range rotating {
			assert.Equal(t, counter(last, name)+1, counter(result, name), "versions of %s in %s", name, phase)
		}
		last = result
	}
	assert.NotEqual(t, first.Data("ca")[secretsmanager.DataCACert], last.Data("ca")[secretsmanager.DataCACert])

	r.advance(3000 * day) // past 80% of the CA's life
	automatic := r.race(t, nil)
	assert.Equal(t, secretsmanager.PhaseTrust, automatic.Step("ca").Phase)
	assert.Equal(t, 2, trusted(automatic))
	assert.Equal(t, counter(last, "ca")+1, counter(automatic, "ca"))
	assert.Equal(t, last.Data("ca")[secretsmanager.DataCACert], automatic.Data("ca")[secretsmanager.DataCACert])
	assert.Len(t, h.secrets(t, namespace), len(first.Steps)+1)
}
