package secretsmanager

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/clock"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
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
	config pass.Config
	clock  clock.PassiveClock
	labels map[string]string
}

// New returns a manager. It does not call the store.
func New(store Store, opts ...Option) (*Manager, error) {
	m := &Manager{config: pass.Config{Location: locate(store, DefaultIdentity), KeySource: pki.GenerateKey}, clock: clock.RealClock{}}
	for _, opt := range opts {
		opt(m)
	}
	if store == nil || m.clock == nil || m.config.KeySource == nil {
		return nil, errors.New("the store, the clock and the key source may not be nil")
	}
	if len(validation.IsDNS1123Label(m.config.Identity)) > 0 {
		return nil, fmt.Errorf("identity %.100q is not a DNS label: up to 63 lower-case letters, digits and hyphens", m.config.Identity)
	}
	if id := m.config.WantID; id != "" && len(validation.IsDNS1123Label(id)) > 0 {
		return nil, fmt.Errorf("%.100q is not the SetID of a result", id)
	}
	if m.config.Writer.Revision < 0 {
		return nil, fmt.Errorf("revision %d is negative", m.config.Writer.Revision)
	}
	if err := kinds.CheckLabels(m.labels); err != nil {
		return nil, fmt.Errorf("labels: %w", err)
	}
	for _, owners := range [][]metav1.OwnerReference{m.config.Writer.Owners, m.config.Writer.RootOwners} {
		for _, o := range owners {
			if o.APIVersion == "" || o.Kind == "" || o.Name == "" || o.UID == "" {
				return nil, fmt.Errorf("owner %q needs an API version, a kind, a name and a UID", o.Name)
			}
		}
	}
	for i, signer := range m.config.Signers {
		if signer == nil {
			return nil, fmt.Errorf("signer %d is nil", i)
		}
	}
	m.config.Memory = &set.Memory{}
	m.config.Writer.Identity = m.config.Identity
	m.config.Writer.SetLabels(m.labels)
	return m, nil
}

// Format prints the identity alone, since the store and the signers may hold keys.
func (m *Manager) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "Manager(%s)", m.config.Identity)
}

// now is in whole seconds, as certificates are.
func (m *Manager) now() time.Time { return m.clock.Now().UTC().Truncate(time.Second) }

// Generate creates, renews and repairs the secrets of the specs, in any order. It never deletes.
//
// A bad spec ([SpecError]) or an unreadable store fails the call before any write, with a nil
// Result. If single secrets fail, such as a root with a [RootError], the others are still done:
// Generate then returns both a Result and the joined errors.
func (m *Manager) Generate(ctx context.Context, specs ...Spec) (*Result, error) {
	return m.reconcile(ctx, specs, pass.Job{})
}

// Plan returns what Generate would do, with the same errors, and writes nothing.
func (m *Manager) Plan(ctx context.Context, specs ...Spec) (*Plan, error) {
	return planOf(m.reconcile(ctx, specs, pass.Job{Dry: true}))
}

func planOf(res *Result, err error) (*Plan, error) {
	if res == nil {
		return nil, err
	}
	return &Plan{Steps: res.Steps}, err
}

func (m *Manager) reconcile(ctx context.Context, specs []Spec, job pass.Job) (_ *Result, err error) {
	if job.Specs, err = compile(specs); err != nil {
		return nil, err
	}
	return m.run(ctx, job)
}

func (m *Manager) run(ctx context.Context, job pass.Job) (*Result, error) {
	job.Now = m.now()
	report, err := pass.Run(ctx, &m.config, job)
	if err != nil {
		return nil, publicError(err)
	}
	return m.resultOf(report), publicError(report.Err)
}

// Get reads one secret of the set live. It fails for one whose data was changed since the last pass,
// and with the same [RootError] as Generate for a root that is lost, rolled back or replaced.
func (m *Manager) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	r, err := m.get(ctx, name)
	if err != nil {
		return nil, err
	}
	return r.Secret, nil
}

// GetAll is Get for many secrets. Get lists the set to judge a root or a credential, and GetAll does so
// once for all. It returns the secrets that it could read, by name, and the joined errors of the others.
func (m *Manager) GetAll(ctx context.Context, names ...string) (map[string]*corev1.Secret, error) {
	for _, name := range names {
		if err := kinds.CheckName(name); err != nil {
			return nil, err
		}
	}
	findings, err := set.GetAll(ctx, m.config.Location, names)
	secrets, errs := make(map[string]*corev1.Secret, len(findings)), []error{err}
	for _, f := range findings {
		if errs = append(errs, f.Err); f.Err == nil {
			secrets[f.Name] = f.Record.Secret
		}
	}
	return secrets, publicError(errors.Join(errs...))
}

func (m *Manager) get(ctx context.Context, name string) (*record.Record, error) {
	if err := kinds.CheckName(name); err != nil {
		return nil, err
	}
	r, err := set.Get(ctx, m.config.Location, name)
	return r, publicError(err)
}

// CA returns the generation of a stored CA that signs now, and the bundle that verifiers trust.
// Use it for certificates that are not stored, such as short-lived ones.
func (m *Manager) CA(ctx context.Context, name string) (ca *pki.CA, bundle []byte, err error) {
	r, err := m.get(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	ca, err = kinds.SignerOf(r, m.config.Signers)
	return ca, r.Get(DataBundle), publicError(err)
}
