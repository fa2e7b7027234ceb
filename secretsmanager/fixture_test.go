package secretsmanager_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

const (
	day  = 24 * time.Hour
	year = 365 * day

	ledgerName = "planekeys-roots.default"
	stateKey   = "planekeys.state"
)

func epoch() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

// everyKind returns a small set with a spec of each kind.
func everyKind() []sm.Spec {
	return []sm.Spec{
		sm.CASpec{Name: "ca"},
		sm.CASpec{Name: "sub", Parent: "ca"},
		sm.BundleSpec{Name: "clients", CAs: []string{"ca", "sub"}},
		sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"api.example.com", "172.31.0.1", "2001:db8:2::1"}},
		sm.CertificateSpec{Name: "client", CA: "sub", CommonName: "client"},
		sm.KubeconfigSpec{Name: "admin", CA: "ca", Server: "api.example.com", CommonName: "admin", Organizations: []string{"admins"}},
		sm.KubeconfigSpec{Name: "user", CA: "ca", Server: "api.example.com", Tokens: "tokens", TokenUser: "user", BasicAuth: "password"},
		sm.TokenSpec{Name: "probe", Tokens: "tokens", User: "probe", CA: "ca"},
		sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "user", Groups: []string{"a", "b"}}, {Name: "probe"}}},
		sm.SigningKeySpec{Name: "signing", Key: pki.ECDSAP256},
		sm.SSHKeySpec{Name: "ssh"},
		sm.EncryptionKeySpec{Name: "encryption"},
		sm.BasicAuthSpec{Name: "password"},
		sm.TLSAuthSpec{Name: "tlsauth"},
	}
}

// replacing returns specs with those of the same name replaced, and the rest added.
func replacing(specs []sm.Spec, with ...sm.Spec) []sm.Spec {
	for _, spec := range with {
		specs = append(without(specs, spec.SecretName()), spec)
	}
	return specs
}

func without(specs []sm.Spec, names ...string) (rest []sm.Spec) {
next:
	for _, spec := range specs {
		for _, name := range names {
			if spec.SecretName() == name {
				continue next
			}
		}
		rest = append(rest, spec)
	}
	return rest
}

// rig is a store and a clock. Each call gets a new manager, as in an operator.
type rig struct {
	t     testing.TB
	inner sm.Store
	store *storetest.Faulty
	clock *clocktesting.FakePassiveClock
	specs []sm.Spec
	opts  []sm.Option
}

func newRig(t testing.TB, specs ...sm.Spec) *rig {
	inner := sm.NewMemoryStore()
	return &rig{t: t, inner: inner, store: storetest.Wrap(inner), clock: clocktesting.NewFakePassiveClock(epoch()), specs: specs}
}

// generated returns a rig after its first pass, and that pass.
func generated(t testing.TB, specs ...sm.Spec) (*rig, *sm.Result) {
	r := newRig(t, specs...)
	return r, r.generate()
}

func (r *rig) manager(opts ...sm.Option) *sm.Manager {
	m, err := sm.New(r.store, append(append([]sm.Option{sm.WithClock(r.clock)}, r.opts...), opts...)...)
	require.NoError(r.t, err)
	return m
}

func (r *rig) advance(d time.Duration) { r.clock.SetTime(r.clock.Now().Add(d)) }

func (r *rig) try() (*sm.Result, error) {
	r.store.Reset()
	return r.manager().Generate(r.t.Context(), r.specs...)
}

// generate runs a pass, and holds it to two promises: Plan foretold it, and another writes nothing.
func (r *rig) generate() *sm.Result {
	r.t.Helper()
	r.store.Reset()
	plan, err := r.manager().Plan(r.t.Context(), r.specs...)
	require.NoError(r.t, err)
	require.Zero(r.t, r.store.Calls(storetest.Writes))
	res, err := r.try()
	require.NoError(r.t, err)
	for _, step := range res.Steps {
		requireStep(r.t, plan, step.Name, step.Action, step.Reason)
	}
	r.requireSettled()
	return res
}

func (r *rig) requireSettled() {
	r.t.Helper()
	again, err := r.try()
	require.NoError(r.t, err)
	require.Zero(r.t, r.store.Calls(storetest.Writes), "a second pass wrote:\n%s", again)
}

func (r *rig) tryRotate(rotation sm.Rotation) (*sm.Result, error) {
	r.store.Reset()
	return r.manager().Rotate(r.t.Context(), rotation, r.specs...)
}

// rotate also checks that repeating the request writes nothing.
func (r *rig) rotate(rotation sm.Rotation) *sm.Result {
	r.t.Helper()
	res, err := r.tryRotate(rotation)
	require.NoError(r.t, err)
	_, err = r.tryRotate(rotation)
	require.NoError(r.t, err)
	require.Zero(r.t, r.store.Calls(storetest.Writes))
	r.requireSettled()
	return res
}

func (r *rig) phase(id string, to sm.Phase, names ...string) *sm.Result {
	r.t.Helper()
	return r.rotate(sm.Rotation{ID: id, To: to, Names: names, Rewritten: true})
}

// refused checks that a request fails with an error and writes nothing.
func (r *rig) refused(rotation sm.Rotation, want error, text string) {
	r.t.Helper()
	_, err := r.tryRotate(rotation)
	require.ErrorIs(r.t, err, want)
	require.ErrorContains(r.t, err, text)
	require.Zero(r.t, r.store.Calls(storetest.Writes))
}

func (r *rig) raw(name string) *corev1.Secret {
	r.t.Helper()
	secret, err := r.inner.Get(r.t.Context(), name)
	require.NoError(r.t, err)
	return secret
}

func (r *rig) has(name string) bool {
	_, err := r.inner.Get(r.t.Context(), name)
	return err == nil
}

func (r *rig) edit(name string, change func(*corev1.Secret)) {
	r.t.Helper()
	secret := r.raw(name)
	change(secret)
	_, err := r.inner.Update(r.t.Context(), secret)
	require.NoError(r.t, err)
}

func (r *rig) set(name, key string, value []byte) {
	r.edit(name, func(s *corev1.Secret) { s.Data[key] = value })
}

func (r *rig) remove(names ...string) {
	for _, name := range names {
		require.NoError(r.t, r.inner.Delete(r.t.Context(), r.raw(name)))
	}
}

func (r *rig) put(secret *corev1.Secret) {
	_, err := r.inner.Create(r.t.Context(), secret)
	require.NoError(r.t, err)
}

func certsOf(t testing.TB, pem []byte) []*x509.Certificate {
	t.Helper()
	certs, err := pki.ParseCertificates(pem)
	require.NoError(t, err)
	return certs
}

// verifies returns an error unless the certificate in data chains to bundle.
func verifies(data sm.Material, bundle []byte, now time.Time) error {
	cert, err := pki.LoadCertificate(data["tls.crt"], data["tls.key"])
	if err != nil {
		return err
	}
	return cert.Verify(bundle, now)
}

func requireStep(t testing.TB, plan interface{ Step(string) sm.Step }, name string, action sm.Action, reason sm.Reason) {
	t.Helper()
	step := plan.Step(name)
	require.Equal(t, string(action)+" "+string(reason), string(step.Action)+" "+string(step.Reason), "%s in\n%s", name, plan)
}
