package secretsmanager

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// IdentityLabel marks a Secret as part of one set. Its value is the identity of the set.
const IdentityLabel = record.IdentityLabel

// The errors that a [Store] wraps to tell a missing or contested secret from a failure.
var (
	// ErrNotFound means that the store is sure that no secret has the name.
	ErrNotFound = outcome.ErrNotFound
	// ErrConflict means that a write was refused because another writer came first.
	ErrConflict = outcome.ErrConflict
)

// DamagedError is a [Store]'s report of a record that exists but cannot be read.
type DamagedError struct {
	Name string
	// Stub is set only if the store is sure that the content is destroyed, and not merely sealed
	// under another key or of a newer format. It holds the name, ResourceVersion and UID with which
	// Update and Delete replace or remove the record.
	Stub *corev1.Secret
	// Remains may be set beside Stub. It has the bytes that could not be read, under any data key, since
	// a key may still be in them. The manager sets those of a root aside before it replaces them.
	Remains Material
	Err     error
}

func (e *DamagedError) Error() string {
	return (&outcome.UnreadableError{Name: e.Name, Err: e.Err}).Error()
}

// Unwrap returns the cause.
func (e *DamagedError) Unwrap() error { return e.Err }

// Store keeps Secrets by name. It holds no logic beyond conditional writes, and is safe for
// concurrent use. Package storetest checks an implementation against this contract.
//
// A store keeps a Secret's name, labels, annotations, owner references, type, data and immutable
// flag. It gives each write a new ResourceVersion, and each creation a new UID. It never changes or
// retains its arguments. A write that returned without an error is durable; one that returned any
// error but ErrConflict or ErrNotFound may or may not have been applied.
type Store interface {
	// List returns the Secrets whose IdentityLabel has the given value, in any order. The answer
	// may be stale. The Secrets may be shared with a cache, so the caller must not change them.
	//
	// An unreadable record is never left out silently: List then returns the readable Secrets
	// together with the errors.Join of a *DamagedError for each such record. With any other error
	// it returns no Secrets.
	List(ctx context.Context, identity string) ([]*corev1.Secret, error)

	// Get returns the live Secret of that name, whatever its labels, or ErrNotFound, or a
	// *DamagedError.
	Get(ctx context.Context, name string) (*corev1.Secret, error)

	// Create stores a Secret if its name is free, and returns it as stored. Otherwise it returns
	// ErrConflict. The argument's ResourceVersion and UID are ignored.
	Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error)

	// Update replaces a Secret if the stored one has the argument's ResourceVersion and UID, and
	// returns it as stored. Otherwise it returns ErrConflict, or ErrNotFound if there is none.
	// An argument without a ResourceVersion is refused with another error.
	Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error)

	// Delete removes a Secret, under the same conditions and with the same errors as Update.
	Delete(ctx context.Context, secret *corev1.Secret) error
}
