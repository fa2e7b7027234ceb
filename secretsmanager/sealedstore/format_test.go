package sealedstore_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/sealedstore"
)

// sample is secret("ca"), as an immutable TLS Secret, sealed under ring(t, 1).
func sample(t testing.TB) []byte {
	t.Helper()
	blob, err := os.ReadFile("testdata/format1.bin")
	require.NoError(t, err)
	return blob
}

func openBlob(t *testing.T, blob []byte) (*corev1.Secret, error) {
	t.Helper()
	inner, record := secretsmanager.NewMemoryStore(), secret("ca")
	record.Data = map[string][]byte{sealedstore.DataKey: blob}
	create(t, inner, record)
	return sealed(t, inner, ring(t, 1)).Get(t.Context(), "ca")
}

func TestFormat1(t *testing.T) {
	got, err := openBlob(t, sample(t))
	require.NoError(t, err)
	assert.Equal(t, secret("ca").Data, got.Data)
	assert.Equal(t, corev1.SecretTypeTLS, got.Type)
	assert.Equal(t, new(true), got.Immutable)
}

// This follows docs/stores.md and uses nothing of the package, as a recovery tool would.
func TestWhatIsWrittenOpensAsDocumented(t *testing.T) {
	inner := secretsmanager.NewMemoryStore()
	create(t, sealed(t, inner, ring(t, 1)), secret("ca"))
	blob := get(t, inner, "ca").Data["planekeys.sealed"]

	decrypt := func(key, box, additional []byte) []byte {
		block, err := aes.NewCipher(key)
		require.NoError(t, err)
		gcm, err := cipher.NewGCM(block)
		require.NoError(t, err)
		plain, err := gcm.Open(nil, box[:12], box[12:], additional)
		require.NoError(t, err)
		return plain
	}
	rest, ok := bytes.CutPrefix(blob, []byte("planekeys-sealed\x01"))
	require.True(t, ok)
	var fields [3][]byte
	for i := range fields {
		end := 2 + binary.BigEndian.Uint16(rest)
		fields[i], rest = rest[2:end], rest[end:]
	}
	derived, err := hkdf.Key(sha256.New, key(1), nil, "planekeys key ring", 40)
	require.NoError(t, err)
	assert.Equal(t, "set", string(fields[0]))
	assert.Equal(t, fmt.Sprintf("ring-%x", derived[32:]), string(fields[1]))
	var got corev1.Secret
	require.NoError(t, got.Unmarshal(decrypt(decrypt(derived[:32], fields[2], nil), rest, slices.Concat(blob[:len(blob)-len(rest)], []byte("ca")))))
	assert.Equal(t, secret("ca").Data, got.Data)
}

func TestAnyDataComesBack(t *testing.T) {
	kms := ring(t, 1)
	rapid.Check(t, func(r *rapid.T) {
		keys := rapid.OneOf(rapid.Just(sealedstore.DataKey), rapid.String())
		inner, want := secretsmanager.NewMemoryStore(), secret("ca")
		want.Data = rapid.MapOfN(keys, rapid.SliceOfN(rapid.Byte(), 1, -1), 1, -1).Draw(r, "data")
		_, err := sealed(t, inner, kms).Create(t.Context(), want)
		require.NoError(r, err)
		got, err := sealed(t, inner, kms).Get(t.Context(), "ca")
		require.NoError(r, err)
		require.Equal(r, want.Data, got.Data)
	})
}

// Nothing but the genuine value opens.
func FuzzOpen(f *testing.F) {
	genuine := sample(f)
	f.Add(genuine)
	f.Add([]byte("planekeys-sealed\x01\x00\x00\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, blob []byte) {
		if _, err := openBlob(t, blob); bytes.Equal(blob, genuine) {
			require.NoError(t, err)
		} else {
			requireRefused(t, err, `"ca"`)
		}
	})
}
