package storetest_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{secretsmanager.IdentityLabel: "set"}}}
}

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) secretsmanager.Store { return secretsmanager.NewMemoryStore() })
}

func TestIdleWrapperKeepsTheContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) secretsmanager.Store { return storetest.Wrap(secretsmanager.NewMemoryStore()) })
}

func TestFaults(t *testing.T) {
	for fault, want := range map[storetest.Fault]struct{ applied, crashed bool }{
		storetest.Fail:       {},
		storetest.FailAfter:  {applied: true},
		storetest.Crash:      {crashed: true},
		storetest.CrashAfter: {applied: true, crashed: true},
	} {
		ctx, inner := t.Context(), secretsmanager.NewMemoryStore()
		store := storetest.Wrap(inner)
		store.FailAt(storetest.Writes, 2, fault)
		first, err := store.Create(ctx, secret("a"))
		require.NoError(t, err)
		_, err = store.Get(ctx, "a")
		require.NoError(t, err, "a read is not among the writes")

		require.ErrorIs(t, store.Delete(ctx, first), storetest.ErrInjected)
		_, err = inner.Get(ctx, "a")
		assert.Equal(t, want.applied, err != nil, "fault %d applied", fault)
		assert.Equal(t, 1, store.Faults())
		_, err = store.List(ctx, "set")
		assert.Equal(t, want.crashed, err != nil, "fault %d crashed", fault)
		assert.Equal(t, []int{1, 2, 4}, []int{store.Calls(storetest.Delete), store.Calls(storetest.Reads), store.Calls(storetest.All)})

		store.FailAt(storetest.All, 1, fault)
		store.Reset()
		_, err = store.List(ctx, "set")
		require.NoError(t, err)
		assert.Equal(t, []int{1, 0}, []int{store.Calls(storetest.All), store.Faults()})
	}
}

func TestHookMayPlayARival(t *testing.T) {
	store := storetest.Wrap(secretsmanager.NewMemoryStore())
	var calls []storetest.Call
	store.SetHook(func(call storetest.Call) storetest.Fault {
		calls = append(calls, call)
		if call.N == 1 {
			_, err := store.Create(t.Context(), secret("a"))
			require.NoError(t, err)
		}
		if call.Op == storetest.List {
			return storetest.Crash
		}
		return storetest.NoFault
	})
	_, err := store.Create(t.Context(), secret("a"))
	require.ErrorIs(t, err, secretsmanager.ErrConflict)
	_, err = store.List(t.Context(), "set")
	require.ErrorIs(t, err, storetest.ErrInjected)
	_, err = store.Get(t.Context(), "a")
	require.ErrorIs(t, err, storetest.ErrInjected)
	assert.Equal(t, []storetest.Call{
		{Op: storetest.Create, Name: "a", N: 1}, {Op: storetest.Create, Name: "a", N: 2}, {Op: storetest.List, Name: "set", N: 3},
	}, calls)
}

func TestFreeze(t *testing.T) {
	ctx, store := t.Context(), storetest.Wrap(secretsmanager.NewMemoryStore())
	require.NoError(t, store.Freeze(ctx, "set"))
	_, err := store.Create(ctx, secret("a"))
	require.NoError(t, err)
	list, err := store.List(ctx, "set")
	require.NoError(t, err)
	assert.Empty(t, list)
	_, err = store.Get(ctx, "a")
	require.NoError(t, err, "Get stays live")

	store.Thaw()
	list, err = store.List(ctx, "set")
	require.NoError(t, err)
	assert.Len(t, list, 1)
}

func TestConcurrentCallsAreCountedExactly(t *testing.T) {
	store := storetest.Wrap(secretsmanager.NewMemoryStore())
	store.FailAt(storetest.List, 701, storetest.Crash)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 100 {
				_, _ = store.List(t.Context(), "set")
			}
		})
	}
	wg.Wait()
	assert.Equal(t, []int{800, 100}, []int{store.Calls(storetest.List), store.Faults()})
}

func BenchmarkWrapper(b *testing.B) {
	store := storetest.Wrap(secretsmanager.NewMemoryStore())
	store.SetHook(func(storetest.Call) storetest.Fault { return storetest.NoFault })
	b.ReportAllocs()
	for b.Loop() {
		_, _ = store.List(b.Context(), "set")
	}
}

// A write can be applied although its caller sees an error.
func ExampleWrap() {
	ctx := context.Background()
	store := storetest.Wrap(secretsmanager.NewMemoryStore())
	store.FailAt(storetest.Writes, 1, storetest.FailAfter)

	_, err := store.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "ca"}})
	fmt.Println(err)
	_, err = store.Get(ctx, "ca")
	fmt.Println(err, store.Calls(storetest.All))
	// Output:
	// injected store fault
	// <nil> 2
}
