package secretsmanager

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/removal"
)

// Retired returns the keys that a root no longer accepts but still keeps, oldest first: encryption
// keys, for reading old backups, and keys that the clock or Adopt has displaced. Each is in the form
// of [Adoption.Data].
func Retired(root *corev1.Secret) ([]Material, error) {
	r := record.Read(root, kinds.Catalog)
	if err := r.CheckData(); err != nil {
		return nil, publicError(err)
	}
	retired, err := kinds.Retired(r)
	var all []Material
	for _, data := range retired {
		all = append(all, Material(data))
	}
	return all, publicError(err)
}

// Purge destroys the keys that [Retired] returns. Backups that were encrypted with them can never
// be read again.
func (m *Manager) Purge(ctx context.Context, name string) error {
	if err := kinds.CheckName(name); err != nil {
		return err
	}
	return publicError(removal.Purge(ctx, &m.config, name))
}

// Held reports whether a stored root holds, or once held or trusted, every key in a file of
// certificates, private keys, public keys or encryption configuration. If so, overwriting the file
// with the root's present data destroys nothing that the store has not known. It is false for a
// file that cannot be read.
func Held(root *corev1.Secret, file []byte) bool {
	r := record.Read(root, kinds.Catalog)
	hashes, err := kinds.KeyHashes(r.Kind, file)
	return err == nil && r.History().HasKeys(hashes)
}
