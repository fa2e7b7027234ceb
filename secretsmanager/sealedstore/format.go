package sealedstore

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/cryptobyte"
	corev1 "k8s.io/api/core/v1"
)

const (
	magic   = "planekeys-sealed"
	format  = 1
	keySize = 32
)

var errAltered = errors.New("its sealed content was altered, or belongs to another name")

// header is the part of a sealed value that is authenticated but not encrypted.
type header struct {
	identity string
	key      wrappedKey
}

// wrappedKey is a data key as it is stored.
type wrappedKey struct{ id, bytes string }

// envelope is a parsed sealed value. Nothing in it can be trusted until it has opened.
type envelope struct {
	header
	rawHeader, ciphertext []byte
}

// newAEAD returns AES-256-GCM that puts a random nonce before each ciphertext.
func newAEAD(key []byte) (cipher.AEAD, error) {
	if len(key) != keySize {
		return nil, fmt.Errorf("the key has %d bytes and must have %d", len(key), keySize)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// content is the part of a Secret that is encrypted.
func content(secret *corev1.Secret) *corev1.Secret {
	return &corev1.Secret{Type: secret.Type, Immutable: secret.Immutable, Data: secret.Data}
}

func seal(head header, aead cipher.AEAD, secret *corev1.Secret) ([]byte, error) {
	var b cryptobyte.Builder
	b.AddBytes([]byte(magic))
	b.AddUint8(format)
	for _, field := range []string{head.identity, head.key.id, head.key.bytes} {
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(field)) })
	}
	rawHeader, err := b.Bytes()
	if err != nil {
		return nil, errors.New("the identity, the key ID or the wrapped key is over the limit of 65,535 bytes")
	}
	plaintext, err := content(secret).Marshal()
	if err != nil {
		return nil, err
	}
	return aead.Seal(rawHeader, nil, plaintext, slices.Concat(rawHeader, []byte(secret.Name))), nil
}

func parse(blob []byte) (envelope, error) {
	var (
		prefix            []byte
		version           uint8
		identity, id, key cryptobyte.String
	)
	rest := cryptobyte.String(blob)
	if !rest.ReadBytes(&prefix, len(magic)) || string(prefix) != magic || !rest.ReadUint8(&version) {
		return envelope{}, errAltered
	}
	if version > format {
		return envelope{}, fmt.Errorf("it is sealed in the newer format %d and this program reads format %d: upgrade it", version, format)
	}
	if version != format || !rest.ReadUint16LengthPrefixed(&identity) || !rest.ReadUint16LengthPrefixed(&id) || !rest.ReadUint16LengthPrefixed(&key) {
		return envelope{}, errAltered
	}
	return envelope{
		header:    header{identity: string(identity), key: wrappedKey{id: string(id), bytes: string(key)}},
		rawHeader: blob[:len(blob)-len(rest)], ciphertext: rest,
	}, nil
}

func (e envelope) open(aead cipher.AEAD, name string) (*corev1.Secret, error) {
	plaintext, err := aead.Open(nil, nil, e.ciphertext, slices.Concat(e.rawHeader, []byte(name)))
	secret := &corev1.Secret{}
	if err != nil || secret.Unmarshal(plaintext) != nil {
		return nil, errAltered
	}
	return secret, nil
}
