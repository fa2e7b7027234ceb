package sealedstore

import (
	"bytes"
	"context"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
)

// ErrCannotUnwrap is what a [KMS] wraps when it is sure that asking again will not help: the wrapped
// key was altered, or the named key is not one of its own.
var ErrCannotUnwrap = errors.New("the data key cannot be unwrapped")

// KMS guards the data keys that encrypt secrets. It must be safe for concurrent use.
//
// Whoever can call Wrap can forge records, so use a symmetric key with authenticated encryption,
// and not the public half of a key pair.
type KMS interface {
	// KeyID names the wrapping key for new writes. It is stored in the clear, and must change when
	// the key or its version does. It is called often, so it must answer from memory.
	KeyID() string

	// Wrap encrypts a data key of 32 bytes with the named key.
	Wrap(ctx context.Context, keyID string, dataKey []byte) ([]byte, error)

	// Unwrap undoes Wrap. It must fail if wrapped was altered, or was not made with the named key.
	// If its error wraps [ErrCannotUnwrap], the records under that data key count as damaged, and the
	// others can still be read. Any other error, such as an outage or a lack of permission, fails the
	// whole call and says nothing about a record.
	Unwrap(ctx context.Context, keyID string, wrapped []byte) ([]byte, error)
}

// NewKeyRing returns a KMS over keys of 32 random bytes each, such as `openssl rand 32` prints. It
// wraps with current, and unwraps with any of them. A key's ID is derived from the key.
func NewKeyRing(current []byte, others ...[]byte) (KMS, error) {
	ring := &keyRing{keys: map[string]func() cipher.AEAD{}}
	for i, key := range append([][]byte{current}, others...) {
		id, err := ring.add(key)
		if err != nil {
			return nil, fmt.Errorf("sealedstore: key %d of the ring: %w", i+1, err)
		}
		if i == 0 {
			ring.current = id
		}
	}
	return ring, nil
}

type keyRing struct {
	current string
	keys    map[string]func() cipher.AEAD // functions, so that no formatting verb can reach a key
}

func (r *keyRing) add(key []byte) (string, error) {
	if len(key) != keySize {
		return "", fmt.Errorf("it has %d bytes and must have %d; decode a key that is in hex or base64", len(key), keySize)
	}
	if bytes.Equal(key, make([]byte, keySize)) {
		return "", errors.New("it is all zeros")
	}
	derived, err := hkdf.Key(sha256.New, key, nil, "planekeys key ring", keySize+8)
	if err != nil {
		return "", err
	}
	aead, err := newAEAD(derived[:keySize])
	if err != nil {
		return "", err
	}
	id := "ring-" + hex.EncodeToString(derived[keySize:])
	r.keys[id] = func() cipher.AEAD { return aead }
	return id, nil
}

func (r *keyRing) KeyID() string { return r.current }

func (r *keyRing) key(id string) (cipher.AEAD, error) {
	aead, ok := r.keys[id]
	if !ok {
		return nil, fmt.Errorf("the key ring does not hold that key (its current key is %q)", r.current)
	}
	return aead(), nil
}

func (r *keyRing) Wrap(_ context.Context, keyID string, dataKey []byte) ([]byte, error) {
	aead, err := r.key(keyID)
	if err != nil {
		return nil, err
	}
	return aead.Seal(nil, nil, dataKey, nil), nil
}

func (r *keyRing) Unwrap(_ context.Context, keyID string, wrapped []byte) ([]byte, error) {
	var dataKey []byte
	aead, err := r.key(keyID)
	if err == nil {
		dataKey, err = aead.Open(nil, nil, wrapped, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotUnwrap, err)
	}
	return dataKey, nil
}
