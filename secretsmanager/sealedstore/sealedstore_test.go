package sealedstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/sealedstore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func key(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }

func ring(t testing.TB, current byte, others ...byte) sealedstore.KMS {
	t.Helper()
	var keys [][]byte
	for _, b := range others {
		keys = append(keys, key(b))
	}
	kms, err := sealedstore.NewKeyRing(key(current), keys...)
	require.NoError(t, err)
	return kms
}

func sealed(t testing.TB, inner secretsmanager.Store, kms sealedstore.KMS) *sealedstore.Store {
	t.Helper()
	store, err := sealedstore.New(inner, kms)
	require.NoError(t, err)
	return store
}

func secret(name string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{secretsmanager.IdentityLabel: "set"}},
		Data:       map[string][]byte{"tls.key": []byte("hunter2 of " + name), "planekeys.state": []byte("trust")},
	}
}

func create(t testing.TB, store secretsmanager.Store, secret *corev1.Secret) *corev1.Secret {
	t.Helper()
	stored, err := store.Create(t.Context(), secret)
	require.NoError(t, err)
	return stored
}

func get(t testing.TB, store secretsmanager.Store, name string) *corev1.Secret {
	t.Helper()
	stored, err := store.Get(t.Context(), name)
	require.NoError(t, err)
	return stored
}

func edit(t testing.TB, store secretsmanager.Store, name string, change func(*corev1.Secret)) *corev1.Secret {
	t.Helper()
	record := get(t, store, name)
	change(record)
	record, err := store.Update(t.Context(), record)
	require.NoError(t, err)
	return record
}

// requireRefused checks that an error is one for which no caller would replace the record.
func requireRefused(t *testing.T, err error, message string) {
	t.Helper()
	var damaged *secretsmanager.DamagedError
	require.ErrorAs(t, err, &damaged)
	require.Nil(t, damaged.Stub)
	require.NotErrorIs(t, err, secretsmanager.ErrNotFound)
	require.ErrorContains(t, err, message)
	require.NotContains(t, err.Error(), "hunter2")
}

func directory(t *testing.T, dir string) secretsmanager.Store {
	t.Helper()
	store, err := dirstore.New(dir)
	require.NoError(t, err)
	return store
}

func TestContractOverMemory(t *testing.T) {
	storetest.Run(t, func(t *testing.T) secretsmanager.Store { return sealed(t, secretsmanager.NewMemoryStore(), ring(t, 1)) })
}

func TestContractOverDirectory(t *testing.T) {
	storetest.Run(t, func(t *testing.T) secretsmanager.Store { return sealed(t, directory(t, t.TempDir()), ring(t, 1)) })
}

func TestRecordIsOpaqueMutableCiphertext(t *testing.T) {
	inner, typed := secretsmanager.NewMemoryStore(), secret("ca")
	typed.Type, typed.Immutable, typed.StringData = corev1.SecretTypeTLS, new(true), map[string]string{"a": "hunter2"}
	create(t, sealed(t, inner, ring(t, 1)), typed)
	record := get(t, inner, "ca")
	assert.Equal(t, corev1.SecretTypeOpaque, record.Type)
	assert.Nil(t, record.Immutable)
	raw, err := record.Marshal()
	require.NoError(t, err)
	for _, plain := range []string{"hunter2", "tls.key", "trust"} {
		assert.NotContains(t, string(raw), plain)
	}
}

func TestBadRecordsAreNeitherUsedNorReplaced(t *testing.T) {
	blob := func(kms sealedstore.KMS, name, identity string) []byte {
		inner, s := secretsmanager.NewMemoryStore(), secret(name)
		s.Labels[secretsmanager.IdentityLabel] = identity
		create(t, sealed(t, inner, kms), s)
		return get(t, inner, name).Data[sealedstore.DataKey]
	}
	holding := func(blob []byte) map[string][]byte { return map[string][]byte{sealedstore.DataKey: blob} }
	newer := blob(ring(t, 1), "ca", "set")
	newer[len("planekeys-sealed")] = 2
	for name, c := range map[string]struct {
		data    map[string][]byte
		message string
	}{
		"another key":  {holding(blob(ring(t, 2), "ca", "set")), "does not hold that key"},
		"another name": {holding(blob(ring(t, 1), "etcd-ca", "set")), "another name"},
		"another set":  {holding(blob(ring(t, 1), "ca", "other")), `sealed for the set "other"`},
		"newer format": {holding(newer), "newer format 2"},
		"emptied":      {holding(nil), "altered"},
		"unsealed":     {secret("ca").Data, sealedstore.ErrNotSealed.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, inner := t.Context(), secretsmanager.NewMemoryStore()
			store := sealed(t, inner, ring(t, 1))
			sound := create(t, store, secret("sound"))
			create(t, store, secret("ca"))
			record := edit(t, inner, "ca", func(s *corev1.Secret) { s.Data = c.data })

			_, err := store.Get(ctx, "ca")
			requireRefused(t, err, c.message)
			list, err := store.List(ctx, "set")
			requireRefused(t, err, c.message)
			assert.Equal(t, []*corev1.Secret{sound}, list)
			_, err = store.Update(ctx, record)
			requireRefused(t, err, c.message)
			_, err = sealed(t, inner, ring(t, 3, 1)).Rewrap(ctx, "set")
			requireRefused(t, err, c.message)
			_, err = store.Create(ctx, secret("ca"))
			require.ErrorIs(t, err, secretsmanager.ErrConflict)
			assert.Equal(t, record, get(t, inner, "ca"))
		})
	}
}

func TestEveryFlippedBitAndEveryCutIsCaught(t *testing.T) {
	inner := secretsmanager.NewMemoryStore()
	store := sealed(t, inner, ring(t, 1))
	create(t, store, secret("ca"))
	blob := edit(t, inner, "ca", func(s *corev1.Secret) { s.Labels = nil }).Data[sealedstore.DataKey]
	for bit := range 8 * len(blob) {
		flipped := bytes.Clone(blob)
		flipped[bit/8] ^= 1 << (bit % 8)
		for _, altered := range [][]byte{flipped, blob[:bit/8]} {
			edit(t, inner, "ca", func(s *corev1.Secret) { s.Data[sealedstore.DataKey] = altered })
			_, err := store.Get(t.Context(), "ca")
			requireRefused(t, err, `"ca"`)
		}
	}
}

func TestRecordOpensWithoutItsLabels(t *testing.T) {
	inner := secretsmanager.NewMemoryStore()
	create(t, sealed(t, inner, ring(t, 1)), secret("ca"))
	edit(t, inner, "ca", func(s *corev1.Secret) { s.Labels = nil })
	store := sealed(t, inner, ring(t, 1))
	got := edit(t, store, "ca", func(*corev1.Secret) {})
	assert.Equal(t, secret("ca").Data, got.Data)
	assert.Empty(t, got.Labels, "the loss stays visible, so that the caller repairs it")

	edit(t, inner, "ca", func(s *corev1.Secret) { s.Labels = secret("ca").Labels })
	assert.Equal(t, secret("ca").Data, get(t, store, "ca").Data, "the record is still bound to its set")
}

func TestKeysBesideTheSealedOneSurviveUnseen(t *testing.T) {
	inner := secretsmanager.NewMemoryStore()
	store := sealed(t, inner, ring(t, 1))
	create(t, store, secret("ca"))
	added := map[string][]byte{"tls.key": []byte("shadow"), "ca.crt": []byte("injected"), "planekeys.extra": []byte("x")}
	edit(t, inner, "ca", func(s *corev1.Secret) {
		for key, value := range added {
			s.Data[key] = value
		}
	})
	assert.Equal(t, secret("ca").Data, get(t, store, "ca").Data)
	assert.Equal(t, secret("ca").Data, edit(t, store, "ca", func(*corev1.Secret) {}).Data)
	changed, err := sealed(t, inner, ring(t, 2, 1)).Rewrap(t.Context(), "set")
	require.NoError(t, err)
	require.Equal(t, 1, changed)

	assert.Equal(t, secret("ca").Data, get(t, sealed(t, inner, ring(t, 2)), "ca").Data)
	beside := get(t, inner, "ca").Data
	delete(beside, sealedstore.DataKey)
	assert.Equal(t, added, beside)
}

func TestDamageInTheWrappedStoreIsPassedOn(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	inner := directory(t, dir)
	store := sealed(t, inner, ring(t, 1))
	create(t, store, secret("sound"))
	create(t, inner, secret("unsealed"))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "torn.json"), []byte("{"), 0o600))

	list, err := store.List(ctx, "set")
	assert.Len(t, list, 1)
	require.ErrorIs(t, err, sealedstore.ErrNotSealed)
	torn, ok := errors.AsType[*secretsmanager.DamagedError](err)
	require.True(t, ok)
	require.NotNil(t, torn.Stub)
	torn.Stub.Data = secret("torn").Data
	_, err = store.Update(ctx, torn.Stub)
	require.NoError(t, err)
	assert.Equal(t, secret("torn").Data, get(t, store, "torn").Data)

	failing := storetest.Wrap(inner)
	failing.FailAt(storetest.List, 1, storetest.Fail)
	list, err = sealed(t, failing, ring(t, 1)).List(ctx, "set")
	require.ErrorIs(t, err, storetest.ErrInjected)
	assert.Empty(t, list)
}

func TestBadArguments(t *testing.T) {
	_, err := sealedstore.New(secretsmanager.NewMemoryStore(), nil)
	require.ErrorContains(t, err, "KMS")
	_, err = sealedstore.NewKeyRing(key(1), append(key(2), '\n'))
	require.ErrorContains(t, err, "key 2 of the ring: it has 33 bytes")
	_, err = sealedstore.NewKeyRing(key(0))
	require.ErrorContains(t, err, "all zeros")
}

func TestFormattingShowsNoKey(t *testing.T) {
	kms := ring(t, 'k')
	store := sealed(t, secretsmanager.NewMemoryStore(), kms)
	create(t, store, secret("ca"))
	for _, value := range []any{kms, store} {
		assert.NotRegexp(t, `kkkk|hunter2|(?i)gcm|(\d+ ){8}`, fmt.Sprintf("%v %+v %#v %s", value, value, value, value))
	}
}
