package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// host is a cluster that stores sets. Every manager acts as its operator, who has exactly
// kubestore.RBAC.
type host struct {
	*testenv.Cluster
	operator *rest.Config
}

func startHost(t testing.TB, opts testenv.Options) host {
	cluster := testenv.StartCluster(t, opts)
	cluster.Grant(t, "operator", metav1.NamespaceAll, kubestore.RBAC())
	return host{cluster, cluster.ConfigFor(t, "operator")}
}

func (h host) store(t testing.TB, namespace string, opts ...kubestore.Option) secretsmanager.Store {
	store, err := kubestore.NewForConfig(h.operator, namespace, opts...)
	require.NoError(t, err)
	return store
}

// secrets returns all that a namespace holds, by name.
func (h host) secrets(t testing.TB, namespace string) map[string]corev1.Secret {
	list, err := h.Client.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	secrets := map[string]corev1.Secret{}
	for _, secret := range list.Items {
		secrets[secret.Name] = secret
	}
	return secrets
}

// versions differs after any write to a namespace's Secrets.
func (h host) versions(t testing.TB, namespace string) map[string]string {
	versions := map[string]string{}
	for name, secret := range h.secrets(t, namespace) {
		versions[name] = secret.ResourceVersion
	}
	return versions
}

func (h host) create(t testing.TB, namespace string, secret *corev1.Secret) {
	_, err := h.Client.CoreV1().Secrets(namespace).Create(t.Context(), secret, metav1.CreateOptions{})
	require.NoError(t, err)
}

// owner creates an object that can own Secrets.
func (h host) owner(t testing.TB, namespace string) metav1.OwnerReference {
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}
	owner, err := h.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), owner, metav1.CreateOptions{})
	require.NoError(t, err)
	return *metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
}

func storedSet(t testing.TB, store secretsmanager.Store, opts ...secretsmanager.Option) *set {
	return newSet(t, store, p256Config("api.example.com"), opts...)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestKubestore(t *testing.T) {
	t.Parallel()
	h := startHost(t, testenv.Options{ControllerManager: true})
	t.Run("EightManagers", h.eightManagers)
	t.Run("UnchangedPassIsOneRequest", h.unchangedPass)
	t.Run("CleanupUnderTheExportedRules", h.cleanup)
	t.Run("RootsSurviveTheirOwner", h.garbageCollection)
	t.Run("LegacyType", h.legacyType)
	t.Run("AdoptTLSSecretInPlace", h.adoptInPlace)
	t.Run("CopyMidRotation", h.copyMidRotation)
	t.Run("RestoreWithoutMetadata", h.restore)
	t.Run("LongNames", h.longNames)
	t.Run("DeletedRoot", h.deletedRoot)
	t.Run("FaultAtEachWrite", h.faultAtEachWrite)
}

func (h host) unchangedPass(t *testing.T) {
	namespace := h.Namespace(t)
	first := storedSet(t, h.store(t, namespace)).generate(t)

	var requests atomic.Int32
	h.operator = rest.CopyConfig(h.operator)
	h.operator.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			requests.Add(1)
			return next.RoundTrip(r)
		})
	})
	second := storedSet(t, h.store(t, namespace)).generate(t)
	assert.EqualValues(t, 1, requests.Load())
	assert.Equal(t, checksums(first), checksums(second))

	cached := storedSet(t, h.store(t, namespace, h.informer(t, namespace))).generate(t)
	assert.EqualValues(t, 1, requests.Load(), "a cache leaves no request")
	assert.Equal(t, checksums(first), checksums(cached))
}

func (h host) cleanup(t *testing.T) {
	namespace := h.Namespace(t)
	s := storedSet(t, h.store(t, namespace))
	s.generate(t)
	before := len(h.secrets(t, namespace))
	_, err := s.Generate(t.Context(), secretsmanager.CASpec{Name: "extra"},
		secretsmanager.CertificateSpec{Name: "webhook", CA: "extra", Hosts: []string{"webhook.example.com"}})
	require.NoError(t, err)
	require.Len(t, h.secrets(t, namespace), before+3)

	_, err = s.Cleanup(t.Context(), s.specs, "extra")
	require.NoError(t, err)
	assert.Len(t, h.secrets(t, namespace), before)
	assert.Empty(t, s.generate(t).Changed())
}

func (h host) garbageCollection(t *testing.T) {
	namespace := h.Namespace(t)
	s := storedSet(t, h.store(t, namespace), secretsmanager.WithOwner(h.owner(t, namespace)))
	before := s.generate(t)
	require.NotEmpty(t, before.Secret("ca-bundle").OwnerReferences)

	// In the foreground, the owner goes last: once it is gone, the collector has finished.
	owners := h.Client.CoreV1().ConfigMaps(namespace)
	require.NoError(t, owners.Delete(t.Context(), "owner", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	testenv.Await(t, nil, func() error {
		for name, secret := range h.secrets(t, namespace) {
			if len(secret.OwnerReferences) > 0 {
				return fmt.Errorf("%s is not collected", name)
			}
		}
		if list, err := owners.List(t.Context(), metav1.ListOptions{}); err != nil || len(list.Items) > 0 {
			return errors.Join(err, errors.New("the owner is not gone"))
		}
		return nil
	})
	require.NotContains(t, h.secrets(t, namespace), "ca-bundle")

	s = storedSet(t, h.store(t, namespace), secretsmanager.WithOwner(h.owner(t, namespace)))
	after := s.generate(t)
	for _, root := range []string{"ca", "front-proxy-ca", "etcd-ca", "service-account-key", "encryption-key", "ssh-keypair"} {
		assert.Equal(t, before.Secret(root).UID, after.Secret(root).UID, root)
		assert.Equal(t, before.Checksum(root), after.Checksum(root), root)
	}
	s.requireChains(t, after, time.Now())
}

// The API server refuses to change a type, so only a delete, which could lose the key, would do it.
func (h host) legacyType(t *testing.T) {
	const legacy = corev1.SecretType("SecretTypeTLS")
	source, namespace := h.Namespace(t), h.Namespace(t)
	before := storedSet(t, h.store(t, source)).generate(t)
	for name, secret := range h.secrets(t, source) {
		h.create(t, namespace, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: secret.Labels}, Type: legacy, Data: secret.Data})
	}
	versions := h.versions(t, namespace)

	s := storedSet(t, h.store(t, namespace))
	assert.Equal(t, checksums(before), checksums(s.generate(t)))
	assert.Equal(t, versions, h.versions(t, namespace))
	for _, phase := range phases {
		s.requireChains(t, s.rotate(t, "1", phase, rotating...), time.Now())
	}
	for name, secret := range h.secrets(t, namespace) {
		assert.Equal(t, legacy, secret.Type, name)
	}
}

// The API server demands tls.crt and tls.key in every version of such a Secret.
func (h host) adoptInPlace(t *testing.T) {
	namespace := h.Namespace(t)
	cert, key := pkitest.NewCA(t).PEM()
	data := secretsmanager.Material{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key}
	h.create(t, namespace, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "ca"}, Type: corev1.SecretTypeTLS, Data: data})

	s := storedSet(t, h.store(t, namespace))
	_, err := s.Generate(t.Context(), s.specs...)
	require.ErrorIs(t, err, secretsmanager.ErrNotOwned)
	_, err = s.Adopt(t.Context(), secretsmanager.Adoption{Spec: secretsmanager.CASpec{Name: "ca"}, Data: data})
	require.NoError(t, err)
	result := s.generate(t)
	assert.Equal(t, cert, result.Data("ca")[secretsmanager.DataCACert])
	s.requireChains(t, result, time.Now())
	for _, phase := range phases {
		result = s.rotate(t, "1", phase, "ca")
	}
	assert.NotEqual(t, cert, result.Data("ca")[secretsmanager.DataCACert])
	assert.Equal(t, corev1.SecretTypeTLS, result.Secret("ca").Type)
}

func (h host) copyMidRotation(t *testing.T) {
	kube := h.store(t, h.Namespace(t))
	dir, err := dirstore.New(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	move := func(dst, src secretsmanager.Store, want *secretsmanager.Result) *set {
		_, err := secretsmanager.Copy(t.Context(), dst, src, "")
		require.NoError(t, err)
		counted := storetest.Wrap(dst)
		s := storedSet(t, counted)
		got := s.generate(t)
		assert.Equal(t, checksums(want), checksums(got))
		assert.Equal(t, want.Step("ca").Phase, got.Step("ca").Phase)
		assert.Zero(t, counted.Calls(storetest.Writes))
		return s
	}
	s := storedSet(t, kube)
	s.generate(t)
	trusting := s.rotate(t, "1", secretsmanager.PhaseTrust, rotating...)

	switched := move(dir, kube, trusting).rotate(t, "1", secretsmanager.PhaseSwitch, rotating...)
	move(dir, kube, switched) // the earlier phase does not come back
	for _, dst := range []secretsmanager.Store{kube, h.store(t, h.Namespace(t))} {
		done := move(dst, dir, switched).rotate(t, "1", secretsmanager.PhaseDone, rotating...)
		signer := done.Data("ca")[secretsmanager.DataCACert]
		assert.Equal(t, signer, done.Data("ca-bundle")[secretsmanager.DataCACert])
		assert.Contains(t, string(trusting.Data("ca-bundle")[secretsmanager.DataCACert]), string(signer))
		assert.NotEqual(t, trusting.Data("ca")[secretsmanager.DataCACert], signer)
		s.requireChains(t, done, time.Now())
	}
}

// A restore gives every Secret a new UID and creation time, in any order.
func (h host) restore(t *testing.T) {
	source, namespace := h.Namespace(t), h.Namespace(t)
	s := storedSet(t, h.store(t, source), secretsmanager.WithOwner(h.owner(t, source)))
	s.generate(t)
	s.rotate(t, "1", secretsmanager.PhaseTrust, rotating...)
	before := s.rotate(t, "1", secretsmanager.PhaseSwitch, rotating...)
	for name, secret := range h.secrets(t, source) {
		h.create(t, namespace, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: secret.Data})
	}

	owner := h.owner(t, namespace)
	s = storedSet(t, h.store(t, namespace), secretsmanager.WithOwner(owner))
	after := s.generate(t)
	assert.Equal(t, checksums(before), checksums(after))
	assert.Equal(t, secretsmanager.PhaseSwitch, after.Step("ca").Phase)
	assert.Equal(t, []metav1.OwnerReference{owner}, after.Secret("ca-bundle").OwnerReferences)
	for name, secret := range h.secrets(t, namespace) {
		assert.Equal(t, secretsmanager.DefaultIdentity, secret.Labels[secretsmanager.IdentityLabel], name)
	}
	versions := h.versions(t, namespace)
	s.generate(t)
	assert.Equal(t, versions, h.versions(t, namespace))
	s.requireChains(t, s.rotate(t, "1", secretsmanager.PhaseDone, rotating...), time.Now())
}

// A label's value ends at 63 characters, and a CA's bundle has a longer name than the CA.
func (h host) longNames(t *testing.T) {
	namespace := h.Namespace(t)
	s := storedSet(t, h.store(t, namespace), secretsmanager.WithIdentity(strings.Repeat("i", 63)))
	s.specs = nil
	var cas []string
	for length := 57; length <= 63; length++ {
		ca := strings.Repeat("a", length)
		cas = append(cas, ca)
		s.specs = append(s.specs, secretsmanager.CASpec{Name: ca},
			secretsmanager.CertificateSpec{Name: strings.Repeat("b", length), CA: ca, Hosts: []string{"example.com"}})
	}
	s.requireChains(t, s.generate(t), time.Now())
	for _, phase := range phases {
		s.requireChains(t, s.rotate(t, "1", phase, cas...), time.Now())
	}
	versions := h.versions(t, namespace)
	s.generate(t)
	assert.Equal(t, versions, h.versions(t, namespace))
}

func (h host) deletedRoot(t *testing.T) {
	for _, root := range []string{"ca", "encryption-key"} {
		t.Run(root, func(t *testing.T) {
			namespace, clock := h.Namespace(t), clocktesting.NewFakePassiveClock(time.Now())
			storedSet(t, h.store(t, namespace)).generate(t)
			require.NoError(t, h.Client.CoreV1().Secrets(namespace).Delete(t.Context(), root, metav1.DeleteOptions{}))
			before := h.versions(t, namespace)

			clock.SetTime(clock.Now().Add(300 * day))
			s := storedSet(t, h.store(t, namespace), secretsmanager.WithClock(clock))
			result, err := s.Generate(t.Context(), s.specs...)
			var lost *secretsmanager.RootError
			require.ErrorAs(t, err, &lost)
			assert.Equal(t, root, lost.Name)
			assert.Equal(t, secretsmanager.ReasonLost, lost.Reason)

			after := h.versions(t, namespace)
			assert.NotContains(t, after, root)
			for _, spec := range s.specs {
				if leaf, ok := spec.(secretsmanager.CertificateSpec); ok {
					assert.Equal(t, leaf.CA != root, slices.Contains(result.Changed(), leaf.Name), "renewal of %s", leaf.Name)
					assert.Equal(t, leaf.CA != root, before[leaf.Name] != after[leaf.Name], "write of %s", leaf.Name)
				}
			}
		})
	}
}

func (h host) faultAtEachWrite(t *testing.T) {
	for name, fault := range map[string]storetest.Fault{"Fail": storetest.Fail, "FailAfter": storetest.FailAfter, "Crash": storetest.Crash} {
		t.Run(name, func(t *testing.T) {
			for n := 1; ; n++ {
				namespace := h.Namespace(t)
				faulty := storetest.Wrap(h.store(t, namespace))
				faulty.FailAt(storetest.Writes, n, fault)
				s := storedSet(t, faulty)
				if _, err := s.Generate(t.Context(), s.specs...); faulty.Faults() == 0 {
					require.NoError(t, err)
					require.Greater(t, n, len(s.specs))
					return
				} else if err != nil {
					require.ErrorIs(t, err, storetest.ErrInjected, "write %d", n)
				}
				stored := h.versions(t, namespace)

				result := storedSet(t, h.store(t, namespace)).generate(t)
				s.requireChains(t, result, time.Now())
				for _, step := range result.Steps {
					if version, ok := stored[step.Name]; ok {
						require.Equal(t, version, result.Secret(step.Name).ResourceVersion, "%s after write %d", step.Name, n)
					}
				}
			}
		})
	}
}
