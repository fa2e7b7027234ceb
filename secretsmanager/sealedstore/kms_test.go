package sealedstore_test

import (
	"context"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/sealedstore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// remoteKMS counts the calls that would cross a network, and can replace Unwrap.
type remoteKMS struct {
	sealedstore.KMS
	calls  atomic.Int32
	unwrap func() ([]byte, error)
}

func (k *remoteKMS) Wrap(ctx context.Context, id string, dataKey []byte) ([]byte, error) {
	k.calls.Add(1)
	return k.KMS.Wrap(ctx, id, dataKey)
}

func (k *remoteKMS) Unwrap(ctx context.Context, id string, wrapped []byte) ([]byte, error) {
	k.calls.Add(1)
	if k.unwrap != nil {
		return k.unwrap()
	}
	return k.KMS.Unwrap(ctx, id, wrapped)
}

func fill(t testing.TB, store secretsmanager.Store, n int) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			_, err := store.Create(t.Context(), secret(fmt.Sprint("secret-", i)))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
}

func requireOpens(t *testing.T, store secretsmanager.Store, n int) {
	t.Helper()
	list, err := store.List(t.Context(), "set")
	require.NoError(t, err)
	require.Len(t, list, n)
	for _, got := range list {
		require.Equal(t, secret(got.Name).Data["tls.key"], got.Data["tls.key"])
	}
}

func TestOneKMSCallForEachProcess(t *testing.T) {
	inner, kms := secretsmanager.NewMemoryStore(), &remoteKMS{KMS: ring(t, 1)}
	fill(t, sealed(t, inner, kms), 36)
	assert.EqualValues(t, 2, kms.calls.Swap(0), "one wrap, and one unwrap to prove it")
	for i := range 5 {
		store := sealed(t, inner, kms)
		requireOpens(t, store, 36)
		edit(t, store, fmt.Sprint("secret-", i), func(*corev1.Secret) {})
		requireOpens(t, store, 36)
		assert.EqualValues(t, 1, kms.calls.Swap(0), "process %d", i)
	}
}

func TestKMSOutage(t *testing.T) {
	inner := secretsmanager.NewMemoryStore()
	fill(t, sealed(t, inner, ring(t, 1)), 36)
	kms := &remoteKMS{KMS: ring(t, 1)}
	store := sealed(t, inner, kms)
	for _, cause := range []error{fs.ErrPermission, secretsmanager.ErrNotFound, &secretsmanager.DamagedError{Name: "the KMS's own", Err: fs.ErrInvalid}} {
		kms.unwrap = func() ([]byte, error) { return nil, fmt.Errorf("the KMS is down: %w", cause) }
		list, listErr := store.List(t.Context(), "set")
		assert.Empty(t, list)
		_, getErr := store.Get(t.Context(), "secret-1")
		_, updateErr := store.Update(t.Context(), get(t, inner, "secret-1"))
		_, rewrapErr := store.Rewrap(t.Context(), "set")
		for _, err := range []error{listErr, getErr, updateErr, rewrapErr} {
			require.ErrorContains(t, err, "the KMS is down")
			assert.NotErrorAs(t, err, new(*secretsmanager.DamagedError))
			assert.NotErrorIs(t, err, secretsmanager.ErrNotFound)
		}
		assert.EqualValues(t, 4, kms.calls.Swap(0))
	}

	kms.unwrap = func() ([]byte, error) { return nil, fmt.Errorf("%w: bad ciphertext", sealedstore.ErrCannotUnwrap) }
	_, err := store.List(t.Context(), "set")
	requireRefused(t, err, "bad ciphertext")
	assert.EqualValues(t, 1, kms.calls.Load())

	ctx, cancel := context.WithCancel(t.Context())
	kms.unwrap = func() ([]byte, error) { cancel(); return nil, ctx.Err() }
	_, err = store.List(ctx, "set")
	assert.Equal(t, context.Canceled, err, "a cancelled call says nothing about the records")

	kms.unwrap = nil
	requireOpens(t, store, 36)
}

func TestNothingIsSealedThatCouldNotBeOpened(t *testing.T) {
	for message, unwrap := range map[string]func() ([]byte, error){
		"injected":                        func() ([]byte, error) { return nil, storetest.ErrInjected },
		"does not unwrap what it wrapped": func() ([]byte, error) { return key(9), nil },
	} {
		inner := storetest.Wrap(secretsmanager.NewMemoryStore())
		_, err := sealed(t, inner, &remoteKMS{KMS: ring(t, 1), unwrap: unwrap}).Create(t.Context(), secret("ca"))
		require.ErrorContains(t, err, message)
		assert.Zero(t, inner.Calls(storetest.Writes))
	}
}

func TestRewrapResumesAfterAFaultAtEachCall(t *testing.T) {
	for _, fault := range []storetest.Fault{storetest.Fail, storetest.FailAfter, storetest.Crash, storetest.CrashAfter} {
		for n := 1; ; n++ {
			inner := storetest.Wrap(secretsmanager.NewMemoryStore())
			fill(t, sealed(t, inner, ring(t, 1)), 4)
			inner.FailAt(storetest.All, n, fault)
			first, err := sealed(t, inner, ring(t, 2, 1)).Rewrap(t.Context(), "set")
			if inner.Faults() == 0 {
				require.NoError(t, err)
				require.Equal(t, []int{4, 10}, []int{first, n}, "one list, then a read and a write for each record")
				break
			}
			require.ErrorIs(t, err, storetest.ErrInjected)

			inner.Reset()
			store := sealed(t, inner, ring(t, 2, 1))
			requireOpens(t, store, 4)
			second, err := store.Rewrap(t.Context(), "set")
			require.NoError(t, err)
			require.LessOrEqual(t, first+second, 4, "finished records are skipped")
			requireOpens(t, sealed(t, inner, ring(t, 2)), 4)
		}
	}
}

func TestRewrapKeepsARivalsWrite(t *testing.T) {
	memory := secretsmanager.NewMemoryStore()
	rival, inner := sealed(t, memory, ring(t, 1, 2)), storetest.Wrap(memory)
	create(t, rival, secret("ca"))
	inner.SetHook(func(call storetest.Call) storetest.Fault {
		if call.Op == storetest.Update {
			inner.SetHook(nil)
			edit(t, rival, "ca", func(s *corev1.Secret) { s.Data["planekeys.state"] = []byte("switch") })
		}
		return storetest.NoFault
	})
	_, err := sealed(t, inner, ring(t, 2, 1)).Rewrap(t.Context(), "set")
	require.NoError(t, err)
	assert.Equal(t, "switch", string(get(t, sealed(t, memory, ring(t, 2)), "ca").Data["planekeys.state"]))
}

func TestRewrapOfRecordsThatNoListShows(t *testing.T) {
	inner := secretsmanager.NewMemoryStore()
	create(t, sealed(t, inner, ring(t, 1)), secret("ca"))
	edit(t, inner, "ca", func(s *corev1.Secret) { s.Labels = nil })
	store := sealed(t, inner, ring(t, 2, 1))
	_, err := store.Rewrap(t.Context(), "set")
	require.ErrorIs(t, err, secretsmanager.ErrNotFound, "finding nothing is no success")

	changed, err := store.Rewrap(t.Context(), "set", "ca", "absent", "ca")
	require.NoError(t, err)
	assert.Equal(t, 1, changed)
	edit(t, inner, "ca", func(s *corev1.Secret) { s.Labels = secret("ca").Labels })
	requireOpens(t, sealed(t, inner, ring(t, 2)), 1)
	_, err = sealed(t, inner, ring(t, 1)).Get(t.Context(), "ca")
	requireRefused(t, err, "does not hold that key")
}
