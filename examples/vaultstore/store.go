// Package vaultstore keeps a manager's secrets in Vault's KV version 2 engine. It is also the guide
// to writing a [secretsmanager.Store]: store.go meets the contract, record.go is the stored form,
// and kv.go talks to Vault.
//
// Each secret is one key, PREFIX/NAME, and each write is a check-and-set on that key's version,
// which serves as the ResourceVersion. The README says what Vault cannot guarantee.
package vaultstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"

	vault "github.com/hashicorp/vault/api"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/planekeys/planekeys/secretsmanager"
)

const parallelReads = 16

var plainPath = regexp.MustCompile(`^[\w-][\w.-]*(/[\w-][\w.-]*)*$`)

// Store is a [secretsmanager.Store] on one folder of a KV version 2 mount.
type Store struct{ kv kv }

var _ secretsmanager.Store = (*Store)(nil)

// New returns a store on the folder prefix of a mount. Give each control plane a prefix of its own.
// The caller logs the client in and renews its token.
//
// New refuses a mount that is not KV version 2, or that deletes data after a time.
func New(ctx context.Context, client *vault.Client, mount, prefix string) (*Store, error) {
	if client == nil {
		return nil, errors.New("vaultstore: the client is nil")
	}
	mount, prefix = strings.Trim(mount, "/ \t\r\n"), strings.Trim(prefix, "/ \t\r\n")
	if !plainPath.MatchString(mount) || !plainPath.MatchString(prefix) {
		return nil, fmt.Errorf(`vaultstore: mount %q and prefix %q must be paths of letters, digits, "-", "_" and "."`, mount, prefix)
	}
	s := &Store{kv{client: client, mount: mount, prefix: prefix}}
	if err := s.kv.checkMount(ctx); err != nil {
		return nil, fmt.Errorf("vaultstore: mount %q: %w", mount, err)
	}
	return s, nil
}

// Format prints the folder alone, since the client holds a token.
func (s Store) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "vaultstore %s/%s", s.kv.mount, s.kv.prefix)
}

// List reads every key of the folder, since Vault cannot select by label. For the same reason it
// reports an unreadable key to every identity.
func (s *Store) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	names, err := s.kv.list(ctx)
	if err != nil {
		return nil, err
	}
	secrets, damaged := make([]*corev1.Secret, len(names)), make([]error, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, name := range names {
		group.Go(func() error {
			entry, err := s.kv.read(ctx, name)
			if err == nil {
				secrets[i], damaged[i] = entry.secret()
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var own []*corev1.Secret
	for _, secret := range secrets {
		if secret == nil {
			continue
		}
		if value, ok := secret.Labels[secretsmanager.IdentityLabel]; ok && value == identity {
			own = append(own, secret)
		}
	}
	return own, errors.Join(damaged...)
}

// Get reads a secret. One that someone deleted in Vault is a [secretsmanager.DamagedError].
func (s *Store) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	entry, err := s.kv.read(ctx, name)
	if err != nil {
		return nil, err
	}
	return entry.existing()
}

// Create stores a secret if its key is unused or holds a tombstone.
func (s *Store) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	next, err := newRecord(secret, types.UID(rand.Text()))
	if err != nil {
		return nil, err
	}
	entry, err := s.kv.read(ctx, secret.Name)
	if err != nil {
		return nil, err
	}
	if stored, damaged := entry.secret(); stored != nil || damaged != nil {
		return nil, fmt.Errorf("%q: %w", secret.Name, secretsmanager.ErrConflict)
	}
	if err := s.kv.configure(ctx, secret.Name); err != nil {
		return nil, err
	}
	return s.replace(ctx, entry, next)
}

// Update replaces a secret if it still has the argument's ResourceVersion and UID.
func (s *Store) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	next, err := newRecord(secret, secret.UID)
	if err != nil {
		return nil, err
	}
	entry, err := s.readUnchanged(ctx, secret)
	if err != nil {
		return nil, err
	}
	return s.replace(ctx, entry, next)
}

// Delete replaces a secret with a tombstone, under the same conditions as Update. Vault's own
// deletes take no check-and-set, so they could remove what another writer has just stored.
func (s *Store) Delete(ctx context.Context, secret *corev1.Secret) error {
	entry, err := s.readUnchanged(ctx, secret)
	if err != nil {
		return err
	}
	_, err = s.replace(ctx, entry, newTombstone())
	return err
}

// readUnchanged returns the entry that the caller saw. The UID tells it from a namesake at the same
// version, since versions start again at 1 when a key's metadata is deleted.
func (s *Store) readUnchanged(ctx context.Context, seen *corev1.Secret) (entry, error) {
	if seen.ResourceVersion == "" {
		return entry{}, fmt.Errorf("%q: the write has no resource version", seen.Name)
	}
	current, err := s.kv.read(ctx, seen.Name)
	if err != nil {
		return entry{}, err
	}
	stored, err := current.existing()
	if damaged, ok := errors.AsType[*secretsmanager.DamagedError](err); ok && damaged.Stub != nil {
		stored, err = damaged.Stub, nil
	}
	if err == nil && (stored.ResourceVersion != seen.ResourceVersion || stored.UID != seen.UID) {
		err = fmt.Errorf("%q: %w", seen.Name, secretsmanager.ErrConflict)
	}
	return current, err
}

// replace writes next if old is still the key's newest version.
func (s *Store) replace(ctx context.Context, old entry, next *record) (*corev1.Secret, error) {
	err := s.kv.write(ctx, old.name, old.version, next)
	if errors.Is(err, secretsmanager.ErrConflict) {
		// Vault's client repeats a request whose reply was lost, and then the winner is this write.
		if now, readErr := s.kv.read(ctx, old.name); readErr != nil {
			err = readErr
		} else if now.holds(next) {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	return next.secret(old.name, old.version+1), nil
}
