package secretsmanager

import (
	"crypto"
	"maps"
	"strings"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
)

// Option changes a new [Manager].
type Option func(*Manager)

// WithIdentity names the set, so that several can share a store. It is a DNS label. Secret names
// must still be unique in the store.
func WithIdentity(identity string) Option { return func(m *Manager) { m.config.Identity = identity } }

// WithSetID ties the manager to the set that has this [Result.SetID]. Keep the ID outside the store,
// such as on a custom resource. A store that is empty, or holds another set, is then an error
// ([ErrWrongSet]), and never a new cluster. Only Restore and Adopt fill an empty one. An empty ID
// means that there is none yet.
func WithSetID(id string) Option {
	return func(m *Manager) { m.config.WantID = strings.ToLower(hostname.Trim(id)) }
}

// WithClock sets the clock.
func WithClock(c clock.PassiveClock) Option { return func(m *Manager) { m.clock = c } }

// WithLogger logs each write, never with its content.
func WithLogger(log logr.Logger) Option { return func(m *Manager) { m.config.Log = log } }

// WithRevision orders the specs of different releases of your program. Raise it with each release that
// changes specs. A manager neither reverts nor cleans up what one with a higher revision wrote. It
// renews and rotates that by the spec which is stored with it, and reports [ErrDue] where there is none.
func WithRevision(revision int64) Option {
	return func(m *Manager) { m.config.Writer.Revision = revision }
}

// WithLabels puts labels on every Secret. A spec's own labels win.
func WithLabels(labels map[string]string) Option {
	return func(m *Manager) { m.labels = maps.Clone(labels) }
}

// WithOwner puts an owner reference on every Secret but the roots. It goes again with the option.
func WithOwner(owner metav1.OwnerReference) Option {
	return func(m *Manager) { m.config.Writer.Owners = append(m.config.Writer.Owners, *owner.DeepCopy()) }
}

// WithRootOwner puts an owner reference on the roots. Garbage collection then deletes them with
// the owner, and also after a restore from backup, which gives the owner a new UID. It goes again
// with the option.
func WithRootOwner(owner metav1.OwnerReference) Option {
	return func(m *Manager) { m.config.Writer.RootOwners = append(m.config.Writer.RootOwners, *owner.DeepCopy()) }
}

// WithSigners supplies the keys of CAs that were adopted without one, such as keys in a KMS or an
// HSM. Each CA uses the signer whose public key matches its certificate.
func WithSigners(signers ...crypto.Signer) Option {
	return func(m *Manager) { m.config.Signers = append(m.config.Signers, signers...) }
}

// WithKeySource replaces [pki.GenerateKey]. The source is called concurrently.
func WithKeySource(source func(pki.KeyAlgorithm) (crypto.Signer, error)) Option {
	return func(m *Manager) { m.config.KeySource = source }
}
