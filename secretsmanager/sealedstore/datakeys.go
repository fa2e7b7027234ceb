package sealedstore

import (
	"bytes"
	"context"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/planekeys/planekeys/secretsmanager"
)

// dataKey encrypts records.
type dataKey struct {
	wrappedKey
	aead func() cipher.AEAD // a function, so that no formatting verb can reach the key
}

// refusals holds what the KMS failed to unwrap during one call, so that it is asked only once.
type refusals map[wrappedKey]error

// dataKeys spares the KMS. It remembers each key that was unwrapped, and writes with a key that
// stored records already use, so that a set usually has one key however many processes wrote to it.
type dataKeys struct {
	kms     KMS
	turn    chan struct{} // lets one caller ask the KMS, while the others wait for its answer
	known   sync.Map      // wrappedKey to *dataKey
	writing atomic.Pointer[dataKey]
}

func newDataKeys(kms KMS) *dataKeys { return &dataKeys{kms: kms, turn: make(chan struct{}, 1)} }

// once returns the cached key, or else the one from fetch.
func (d *dataKeys) once(ctx context.Context, cached func() *dataKey, fetch func() (*dataKey, error)) (*dataKey, error) {
	if key := cached(); key != nil {
		return key, nil
	}
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if key := cached(); key != nil {
		return key, nil
	}
	return fetch()
}

func (d *dataKeys) forReading(ctx context.Context, wrapped wrappedKey, refused refusals) (*dataKey, error) {
	if err := refused[wrapped]; err != nil {
		return nil, err
	}
	return d.once(ctx, func() *dataKey {
		value, _ := d.known.Load(wrapped)
		key, _ := value.(*dataKey)
		return key
	}, func() (*dataKey, error) {
		plain, err := d.kms.Unwrap(ctx, wrapped.id, []byte(wrapped.bytes))
		if err != nil {
			refused[wrapped] = kmsError("unwrap", wrapped.id, err)
			return nil, refused[wrapped]
		}
		return d.add(wrapped, plain)
	})
}

func (d *dataKeys) forWriting(ctx context.Context) (*dataKey, error) {
	id := d.kms.KeyID()
	return d.once(ctx, func() *dataKey {
		if key := d.writing.Load(); key != nil && key.id == id {
			return key
		}
		return nil
	}, func() (*dataKey, error) {
		plain := make([]byte, keySize)
		_, _ = rand.Read(plain) // never fails
		wrapped, err := d.kms.Wrap(ctx, id, bytes.Clone(plain))
		if err != nil {
			return nil, kmsError("wrap", id, err)
		}
		// A KMS that may encrypt but not decrypt would lose every secret at the next restart.
		back, err := d.kms.Unwrap(ctx, id, bytes.Clone(wrapped))
		if err != nil {
			return nil, kmsError("unwrap", id, err)
		}
		if !bytes.Equal(back, plain) {
			return nil, fmt.Errorf("the KMS key %q does not unwrap what it wrapped", id)
		}
		key, err := d.add(wrappedKey{id: id, bytes: string(wrapped)}, plain)
		d.writing.Store(key)
		return key, err
	})
}

func (d *dataKeys) add(wrapped wrappedKey, plain []byte) (*dataKey, error) {
	aead, err := newAEAD(plain)
	if err != nil {
		return nil, kmsError("unwrap", wrapped.id, err)
	}
	key := &dataKey{wrappedKey: wrapped, aead: func() cipher.AEAD { return aead }}
	d.known.Store(wrapped, key)
	return key, nil
}

// offer takes a key that has opened a record as the one to write with, if there is none yet.
func (d *dataKeys) offer(key *dataKey) {
	if d.writing.Load() == nil && key.id == d.kms.KeyID() {
		d.writing.CompareAndSwap(nil, key)
	}
}

// kmsError wraps the error of a KMS, unless it could pass for a fact about the secret. A KMS that
// keeps its own keys in a Store may well return ErrNotFound.
func kmsError(verb, id string, err error) error {
	damaged := errors.As(err, new(*secretsmanager.DamagedError))
	if damaged || errors.Is(err, secretsmanager.ErrNotFound) || errors.Is(err, secretsmanager.ErrConflict) {
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%s the data key with the KMS key %.200q: %w", verb, id, err)
}
