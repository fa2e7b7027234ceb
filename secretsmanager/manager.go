package secretsmanager

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/clock"

	"github.com/planekeys/planekeys/pki"
)

// DefaultIdentity is the identity of a manager that is given none.
const DefaultIdentity = "default"

// SecretsManager is the part of a [Manager] that most code needs.
type SecretsManager interface {
	// Generate creates, renews and repairs the secrets of the specs. It never deletes.
	Generate(ctx context.Context, specs ...Spec) (*Result, error)
	// Plan returns what Generate would do, and why.
	Plan(ctx context.Context, specs ...Spec) (*Plan, error)
	// Get returns one stored secret.
	Get(ctx context.Context, name string) (*corev1.Secret, error)
}

// Manager keeps one set of secrets in a [Store]. It is cheap to make and safe for concurrent use.
// Any number of managers, in any number of processes, may work on one set with no leader.
type Manager struct {
	stamper
	store     Store
	clock     clock.PassiveClock
	log       logr.Logger
	keySource func(pki.KeyAlgorithm) (crypto.Signer, error)
	signers   []crypto.Signer
	seen      seen
}

// Option changes a new [Manager].
type Option func(*Manager)

// WithIdentity names the set, so that several can share a store. It is a DNS label. Secret names
// must still be unique in the store.
func WithIdentity(identity string) Option { return func(m *Manager) { m.identity = identity } }

// WithClock sets the clock.
func WithClock(c clock.PassiveClock) Option { return func(m *Manager) { m.clock = c } }

// WithLogger logs each write, never with its content.
func WithLogger(log logr.Logger) Option { return func(m *Manager) { m.log = log } }

// WithRevision orders the specs of different releases of your program. A manager neither changes
// nor cleans up what one with a higher revision wrote, and so does not renew it either. Raise the
// revision with each release that changes specs, and also when you roll one back.
func WithRevision(revision int64) Option { return func(m *Manager) { m.revision = revision } }

// WithLabels puts labels on every Secret. A spec's own labels win.
func WithLabels(labels map[string]string) Option {
	return func(m *Manager) { m.labels = maps.Clone(labels) }
}

// WithOwner puts an owner reference on every Secret but the roots.
func WithOwner(owner metav1.OwnerReference) Option {
	return func(m *Manager) { m.owners = append(m.owners, *owner.DeepCopy()) }
}

// WithRootOwner puts an owner reference on the roots. Garbage collection then deletes them with
// the owner, and also after a restore from backup, which gives the owner a new UID.
func WithRootOwner(owner metav1.OwnerReference) Option {
	return func(m *Manager) { m.rootOwners = append(m.rootOwners, *owner.DeepCopy()) }
}

// WithSigners supplies the keys of CAs that were adopted without one, such as keys in a KMS or an
// HSM. Each CA uses the signer whose public key matches its certificate.
func WithSigners(signers ...crypto.Signer) Option {
	return func(m *Manager) { m.signers = append(m.signers, signers...) }
}

// WithKeySource replaces [pki.GenerateKey]. The source is called concurrently.
func WithKeySource(source func(pki.KeyAlgorithm) (crypto.Signer, error)) Option {
	return func(m *Manager) { m.keySource = source }
}

// New returns a manager. It does not call the store.
func New(store Store, opts ...Option) (*Manager, error) {
	m := &Manager{stamper: stamper{identity: DefaultIdentity}, store: store, clock: clock.RealClock{}, keySource: pki.GenerateKey}
	for _, opt := range opts {
		opt(m)
	}
	if store == nil || m.clock == nil || m.keySource == nil {
		return nil, errors.New("the store, the clock and the key source may not be nil")
	}
	if len(validation.IsDNS1123Label(m.identity)) > 0 {
		return nil, fmt.Errorf("identity %.100q is not a DNS label: up to 63 lower-case letters, digits and hyphens", m.identity)
	}
	if m.revision < 0 {
		return nil, fmt.Errorf("revision %d is negative", m.revision)
	}
	if err := checkLabels(m.labels); err != nil {
		return nil, fmt.Errorf("labels: %w", err)
	}
	for _, owners := range [][]metav1.OwnerReference{m.owners, m.rootOwners} {
		for _, o := range owners {
			if o.APIVersion == "" || o.Kind == "" || o.Name == "" || o.UID == "" {
				return nil, fmt.Errorf("owner %q needs an API version, a kind, a name and a UID", o.Name)
			}
		}
	}
	for i, signer := range m.signers {
		if signer == nil {
			return nil, fmt.Errorf("signer %d is nil", i)
		}
	}
	m.labelPrint = m.labelPrint.pairs(m.labels)
	return m, nil
}

// Format prints the identity alone, since the store and the signers may hold keys.
func (m *Manager) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "Manager(%s)", m.identity) }

// now is in whole seconds, as certificates are.
func (m *Manager) now() time.Time { return m.clock.Now().UTC().Truncate(time.Second) }

// Generate creates, renews and repairs the secrets of the specs, in any order. It never deletes.
//
// A bad spec ([SpecError]) or an unreadable store fails the call before any write, with a nil
// Result. If single secrets fail, such as a root with a [RootError], the others are still done:
// Generate then returns both a Result and the joined errors.
func (m *Manager) Generate(ctx context.Context, specs ...Spec) (*Result, error) {
	return m.reconcile(ctx, specs, nil, false)
}

// Plan returns what Generate would do, with the same errors, and writes nothing.
func (m *Manager) Plan(ctx context.Context, specs ...Spec) (*Plan, error) {
	return planOf(m.reconcile(ctx, specs, nil, true))
}

func planOf(res *Result, err error) (*Plan, error) {
	if res == nil {
		return nil, err
	}
	return &Plan{Steps: res.Steps}, err
}

func (m *Manager) reconcile(ctx context.Context, specs []Spec, request *Rotation, dry bool) (*Result, error) {
	nodes, err := compile(specs)
	if err != nil {
		return nil, err
	}
	p, err := m.newPass(ctx, nodes)
	if err != nil {
		return nil, err
	}
	p.dry = dry
	if request != nil {
		if err := p.ask(request); err != nil {
			return nil, err
		}
	}
	if err := p.run(ctx); err != nil {
		return nil, err
	}
	return p.result()
}

// Get reads one secret of the set live. It fails for one whose data was changed since the last pass.
func (m *Manager) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	r, err := m.get(ctx, name)
	if err != nil {
		return nil, err
	}
	return r.secret, nil
}

func (m *Manager) get(ctx context.Context, name string) (*record, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	secret, err := m.store.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	r := readRecord(secret)
	if err := r.usableBy(m.identity); err != nil {
		return nil, err
	}
	return r, r.sound()
}

// CA returns the generation of a stored CA that signs now, and the bundle that verifiers trust.
// Use it for certificates that are not stored, such as short-lived ones.
func (m *Manager) CA(ctx context.Context, name string) (ca *pki.CA, bundle []byte, err error) {
	r, err := m.get(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	if err := (need{name: name, kind: KindCA}).accepts(r.Kind); err != nil {
		return nil, nil, err
	}
	ca, err = r.authority(m.signers)
	return ca, r.get(DataBundle), err
}
