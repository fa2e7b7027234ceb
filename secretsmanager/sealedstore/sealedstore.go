// Package sealedstore encrypts the secrets in any other store, so that its files, its database and
// its backups give no key away.
//
// Call [New] with the store and a [KMS], and give the result to [secretsmanager.New]. [NewKeyRing]
// is a KMS over keys that the program holds; [Store.Rewrap] moves a set to a new key.
//
// A Secret's data, type and immutable flag are encrypted with AES-256-GCM and bound to its name and
// to the identity of its set. Labels, annotations and owner references stay in the clear. A record
// that was altered, moved, sealed under another key or never sealed is reported as a
// [secretsmanager.DamagedError] without a Stub, so it is neither used nor replaced. An outage of
// the KMS is an ordinary error. Sealing cannot show that a record was put back to an earlier
// version of itself.
//
// Later versions of this package will open what this one seals. The format is described in
// docs/stores.md.
package sealedstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// DataKey is the key under which the wrapped store holds a Secret's sealed content. Keys that
// others add beside it are kept, and never shown to the caller.
const DataKey = "planekeys.sealed"

// ErrNotSealed is the cause in the DamagedError for a Secret that has no sealed content.
var ErrNotSealed = errors.New("it is not sealed")

// Store is a [secretsmanager.Store] that encrypts. It asks the KMS once for each data key that it
// meets and then holds that key in memory, so keep a Store from one pass to the next.
type Store struct {
	inner secretsmanager.Store
	keys  *dataKeys
}

// New returns a Store that keeps sealed Secrets in inner. It calls neither argument.
func New(inner secretsmanager.Store, kms KMS) (*Store, error) {
	if inner == nil || kms == nil {
		return nil, errors.New("sealedstore: both a store and a KMS are needed")
	}
	return &Store{inner: inner, keys: newDataKeys(kms)}, nil
}

// String returns "sealedstore".
func (*Store) String() string { return "sealedstore" }

// Format prints the same as String under every verb, since the wrapped store and the KMS hold keys.
func (s Store) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, s.String()) }

// List implements [secretsmanager.Store].
func (s *Store) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	records, damaged, err := s.records(ctx, identity)
	if err != nil {
		return nil, err
	}
	list := make([]*corev1.Secret, 0, len(records))
	refused := refusals{}
	for _, record := range records {
		switch secret, _, err := s.open(ctx, record, refused); {
		case err == nil:
			list = append(list, secret)
		case errors.As(err, new(*secretsmanager.DamagedError)):
			damaged = append(damaged, err)
		default:
			return nil, err
		}
	}
	return list, errors.Join(damaged...)
}

// records lists the wrapped store, and tells its damaged records from its failure.
func (s *Store) records(ctx context.Context, identity string) (records []*corev1.Secret, damaged []error, err error) {
	records, err = s.inner.List(ctx, identity)
	if !errors.As(err, new(*secretsmanager.DamagedError)) {
		return records, nil, err
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return records, append(damaged, joined.Unwrap()...), nil
	}
	return records, []error{err}, nil
}

// Get implements [secretsmanager.Store].
func (s *Store) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	record, err := s.inner.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	secret, _, err := s.open(ctx, record, refusals{})
	return secret, err
}

// Create implements [secretsmanager.Store]. The record is Opaque and mutable whatever the Secret
// is, since Kubernetes would refuse ciphertext under another type, and a rewrap of an immutable one.
func (s *Store) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return s.write(ctx, s.inner.Create, secret, &corev1.Secret{Type: corev1.SecretTypeOpaque}, "")
}

// Update implements [secretsmanager.Store]. It reads the record first, to keep the data keys that
// others added and to leave alone a record that it cannot open.
func (s *Store) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if secret.ResourceVersion == "" {
		return nil, fmt.Errorf("%q: the write has no resource version", secret.Name)
	}
	old, err := s.inner.Get(ctx, secret.Name)
	if damaged, ok := errors.AsType[*secretsmanager.DamagedError](err); ok && damaged.Stub != nil {
		return s.write(ctx, s.inner.Update, secret, &corev1.Secret{Type: corev1.SecretTypeOpaque}, "")
	} else if err != nil {
		return nil, err
	}
	if old.ResourceVersion != secret.ResourceVersion || old.UID != secret.UID {
		return nil, fmt.Errorf("%q: %w", secret.Name, secretsmanager.ErrConflict)
	}
	_, head, err := s.open(ctx, old, refusals{})
	if err != nil {
		return nil, err
	}
	return s.write(ctx, s.inner.Update, secret, old, head.identity)
}

// Delete implements [secretsmanager.Store].
func (s *Store) Delete(ctx context.Context, secret *corev1.Secret) error {
	return s.inner.Delete(ctx, &corev1.Secret{ObjectMeta: secret.ObjectMeta})
}

type writeFunc func(context.Context, *corev1.Secret) (*corev1.Secret, error)

// write seals a Secret in the place of the old record. A Secret without the identity label stays
// bound to the old identity.
func (s *Store) write(ctx context.Context, put writeFunc, secret, old *corev1.Secret, oldIdentity string) (*corev1.Secret, error) {
	key, err := s.keys.forWriting(ctx)
	if err != nil {
		return nil, fmt.Errorf("seal %q: %w", secret.Name, err)
	}
	head := header{identity: cmp.Or(secret.Labels[secretsmanager.IdentityLabel], oldIdentity), key: key.wrappedKey}
	blob, err := seal(head, key.aead(), secret)
	if err != nil {
		return nil, fmt.Errorf("seal %q: %w", secret.Name, err)
	}
	data := map[string][]byte{}
	maps.Copy(data, old.Data)
	data[DataKey] = blob
	record, err := put(ctx, &corev1.Secret{ObjectMeta: secret.ObjectMeta, Type: old.Type, Immutable: old.Immutable, Data: data})
	if err != nil {
		return nil, err
	}
	stored := content(secret).DeepCopy()
	stored.ObjectMeta = record.ObjectMeta
	return stored, nil
}

// open returns the Secret that is sealed in a record. The two share their metadata.
func (s *Store) open(ctx context.Context, record *corev1.Secret, refused refusals) (*corev1.Secret, header, error) {
	fail := func(err error) (*corev1.Secret, header, error) {
		if ctx.Err() != nil {
			return nil, header{}, ctx.Err()
		}
		return nil, header{}, &secretsmanager.DamagedError{Name: record.Name, Err: err}
	}
	blob, ok := record.Data[DataKey]
	if !ok {
		return fail(ErrNotSealed)
	}
	sealed, err := parse(blob)
	if err != nil {
		return fail(err)
	}
	key, err := s.keys.forReading(ctx, sealed.key, refused)
	if errors.Is(err, ErrCannotUnwrap) {
		return fail(err)
	} else if err != nil {
		return nil, header{}, cmp.Or(ctx.Err(), fmt.Errorf("open %q: %w", record.Name, err))
	}
	secret, err := sealed.open(key.aead(), record.Name)
	if err != nil {
		return fail(err)
	}
	if label, ok := record.Labels[secretsmanager.IdentityLabel]; ok && label != sealed.identity {
		return fail(fmt.Errorf("it was sealed for the set %q but is labelled %q", sealed.identity, label))
	}
	s.keys.offer(key)
	secret.ObjectMeta = record.ObjectMeta
	return secret, sealed.header, nil
}
