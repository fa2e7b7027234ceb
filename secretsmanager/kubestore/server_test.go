package kubestore_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
	"github.com/planekeys/planekeys/secretsmanager/sealedstore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

const identity = "test"

func newSecret(name string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{secretsmanager.IdentityLabel: identity}},
		Data:       map[string][]byte{"value": []byte(name)},
	}
}

func create(t testing.TB, store secretsmanager.Store, name string) *corev1.Secret {
	t.Helper()
	stored, err := store.Create(t.Context(), newSecret(name))
	require.NoError(t, err)
	return stored
}

func listNames(t *testing.T, store secretsmanager.Store) []string {
	t.Helper()
	secrets, err := store.List(t.Context(), identity)
	require.NoError(t, err)
	var names []string
	for _, secret := range secrets {
		names = append(names, secret.Name)
	}
	return names
}

// plain requires an error that says nothing about the Secret.
func plain(t *testing.T, err error, contains string) {
	t.Helper()
	require.ErrorContains(t, err, contains)
	assert.NotErrorIs(t, err, secretsmanager.ErrNotFound)
	assert.NotErrorIs(t, err, secretsmanager.ErrConflict)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type server struct{ *testenv.Cluster }

// tenant returns a new namespace, and a user who has exactly the exported rules in it.
func (s server) tenant(t testing.TB) (*rest.Config, string) {
	namespace := s.Namespace(t)
	s.Grant(t, namespace, namespace, kubestore.RBAC())
	return s.ConfigFor(t, namespace), namespace
}

func (s server) store(t testing.TB, opts ...kubestore.Option) (secretsmanager.Store, string) {
	config, namespace := s.tenant(t)
	return open(t, config, namespace, opts...), namespace
}

func open(t testing.TB, config *rest.Config, namespace string, opts ...kubestore.Option) secretsmanager.Store {
	store, err := kubestore.NewForConfig(config, namespace, opts...)
	require.NoError(t, err)
	return store
}

func TestCurrentServer(t *testing.T) {
	t.Parallel()
	s := server{testenv.StartCluster(t, testenv.Options{})}
	t.Run("Contract", s.contract)
	t.Run("ContractWithInformer", s.contractWithInformer)
	t.Run("ContractSealed", s.contractSealed)
	t.Run("EachVerbIsNeeded", s.eachVerbIsNeeded)
	t.Run("Namespaces", s.namespaces)
	t.Run("OneProtobufRequest", s.oneProtobufRequest)
	t.Run("Pages", func(t *testing.T) { s.pages(t, false) })
	t.Run("GetIsLive", s.getIsLive)
	t.Run("ForeignMetadata", s.foreignMetadata)
	t.Run("Refusals", s.refusals)
}

// This release reads each page from etcd, so compaction makes a continue token expire.
func TestOldServer(t *testing.T) {
	t.Parallel()
	s := server{testenv.StartCluster(t, testenv.Options{Version: "1.24", APIServerFlags: []string{"--etcd-compaction-interval=2s"}})}
	t.Run("Contract", s.contract)
	t.Run("Namespaces", s.namespaces)
	t.Run("ExpiredContinueToken", func(t *testing.T) { s.pages(t, true) })
}

func (s server) contract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) secretsmanager.Store {
		store, _ := s.store(t)
		return store
	})
}

// One informer serves every namespace, as in an operator.
func (s server) contractWithInformer(t *testing.T) {
	informer := cache.NewSharedIndexInformer(
		cache.NewFilteredListWatchFromClient(s.Client.CoreV1().RESTClient(), "secrets", metav1.NamespaceAll,
			func(opts *metav1.ListOptions) { opts.LabelSelector = secretsmanager.IdentityLabel }),
		&corev1.Secret{}, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	go informer.RunWithContext(t.Context())
	require.True(t, cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced))
	storetest.Run(t, func(t *testing.T) secretsmanager.Store {
		store, _ := s.store(t, kubestore.WithLister(corev1listers.NewSecretLister(informer.GetIndexer())))
		return store
	})
}

func (s server) contractSealed(t *testing.T) {
	keys, err := sealedstore.NewKeyRing([]byte(rand.Text() + rand.Text())[:32])
	require.NoError(t, err)
	storetest.Run(t, func(t *testing.T) secretsmanager.Store {
		inner, _ := s.store(t)
		store, err := sealedstore.New(inner, keys)
		require.NoError(t, err)
		return store
	})
}

func (s server) eachVerbIsNeeded(t *testing.T) {
	require.Len(t, kubestore.RBAC(), 1)
	for _, verb := range kubestore.RBAC()[0].Verbs {
		rules := kubestore.RBAC()
		rules[0].Verbs = slices.DeleteFunc(rules[0].Verbs, func(v string) bool { return v == verb })
		namespace := s.Namespace(t)
		s.Grant(t, namespace, namespace, rules)
		store, admin := open(t, s.ConfigFor(t, namespace), namespace), open(t, s.Config, namespace)

		errs := map[string]error{}
		_, errs["create"] = store.Create(t.Context(), newSecret("created"))
		_, errs["update"] = store.Update(t.Context(), create(t, admin, "updated"))
		_, errs["get"] = store.Get(t.Context(), "updated")
		_, errs["list"] = store.List(t.Context(), identity)
		errs["delete"] = store.Delete(t.Context(), create(t, admin, "deleted"))

		plain(t, errs[verb], "cannot "+verb)
		assert.True(t, apierrors.IsForbidden(errs[verb]))
		delete(errs, verb)
		for other, err := range errs {
			require.NoError(t, err, "%s without %s", other, verb)
		}
	}
}

func (s server) namespaces(t *testing.T) {
	client, err := kubestore.NewClient(s.Config)
	require.NoError(t, err)
	in := func(namespace string) secretsmanager.Store {
		store, err := kubestore.New(client, namespace)
		require.NoError(t, err)
		return store
	}
	first, second := s.Namespace(t), s.Namespace(t)
	stored := create(t, in(first), "ca")
	assert.Empty(t, listNames(t, in(second)))

	copied, err := in(second).Create(t.Context(), stored)
	require.NoError(t, err)
	assert.Equal(t, second, copied.Namespace)
	_, err = in(second).Update(t.Context(), stored)
	require.ErrorIs(t, err, secretsmanager.ErrConflict, "a version from another namespace")

	_, err = in("absent").Create(t.Context(), newSecret("ca"))
	plain(t, err, `namespaces "absent" not found`)
	_, err = in("absent").Update(t.Context(), stored)
	require.ErrorIs(t, err, secretsmanager.ErrNotFound)

	require.NoError(t, s.Client.CoreV1().Namespaces().Delete(t.Context(), first, metav1.DeleteOptions{}))
	testenv.Await(t, nil, func() error { // admission learns of it through a cache
		if _, err = in(first).Create(t.Context(), newSecret(strings.ToLower(rand.Text()))); err == nil {
			return errors.New("the namespace still takes Secrets")
		}
		return nil
	})
	plain(t, err, "being terminated")
	assert.True(t, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause))
}

func (s server) oneProtobufRequest(t *testing.T) {
	config, namespace := s.tenant(t)
	var responses []*http.Response
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			responses = append(responses, response)
			return response, err
		})
	})
	store := open(t, config, namespace)
	for i := range 36 {
		secret := newSecret(fmt.Sprint("secret-", i))
		secret.Data["value"] = make([]byte, 8<<10) // the server would compress a list of this size
		_, err := store.Create(t.Context(), secret)
		require.NoError(t, err)
	}
	require.Len(t, responses, 36)

	assert.Len(t, listNames(t, store), 36)
	require.Len(t, responses, 37)
	assert.Equal(t, runtime.ContentTypeProtobuf, responses[36].Header.Get("Content-Type"))
	assert.False(t, responses[36].Uncompressed, "the list came compressed")
	assert.Equal(t, secretsmanager.IdentityLabel+"="+identity, responses[36].Request.URL.Query().Get("labelSelector"))
}

// pages shrinks the store's pages to two Secrets. With expire, it deletes a Secret of the first page
// and holds the second until the server refuses it.
func (s server) pages(t *testing.T, expire bool) {
	config, namespace := s.tenant(t)
	writer := open(t, config, namespace)
	want := []string{"a", "b", "c", "d", "e"}
	for _, name := range want {
		create(t, writer, name)
	}
	var statuses []int
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			query := r.URL.Query()
			if query.Has("limit") {
				query.Set("limit", "2")
				r.URL.RawQuery = query.Encode()
			}
			if expire && query.Has("continue") {
				secrets := s.Client.CoreV1().Secrets(namespace)
				require.NoError(t, secrets.Delete(t.Context(), "a", metav1.DeleteOptions{}))
				testenv.Await(t, nil, func() error {
					_, err := secrets.List(t.Context(), metav1.ListOptions{Continue: query.Get("continue")})
					if !apierrors.IsResourceExpired(err) {
						return fmt.Errorf("the token has not expired: %v", err)
					}
					return nil
				})
			}
			response, err := next.RoundTrip(r)
			require.NoError(t, err)
			statuses = append(statuses, response.StatusCode)
			return response, nil
		})
	})
	got := listNames(t, open(t, config, namespace))
	if expire {
		assert.Equal(t, want[1:], got)
		assert.Equal(t, []int{http.StatusOK, http.StatusGone, http.StatusOK}, statuses)
	} else {
		assert.Equal(t, want, got)
		assert.Len(t, statuses, 3)
	}
}

func (s server) getIsLive(t *testing.T) {
	neverFilled := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	store, _ := s.store(t, kubestore.WithLister(corev1listers.NewSecretLister(neverFilled)))
	stored := create(t, store, "ca")
	assert.Empty(t, listNames(t, store))
	got, err := store.Get(t.Context(), "ca")
	require.NoError(t, err)
	assert.Equal(t, stored, got)
}

func (s server) foreignMetadata(t *testing.T) {
	store, namespace := s.store(t)
	secret := create(t, store, "ca")
	secret.Finalizers = []string{"example.com/backup"}
	secret, err := s.Client.CoreV1().Secrets(namespace).Update(t.Context(), secret, metav1.UpdateOptions{FieldManager: "backup"})
	require.NoError(t, err)

	secret.Data["value"] = []byte("changed")
	secret, err = store.Update(t.Context(), secret)
	require.NoError(t, err)
	assert.Equal(t, []string{"example.com/backup"}, secret.Finalizers)
	assert.True(t, slices.ContainsFunc(secret.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == "backup" }))

	secret.Name = "copy"
	copied, err := store.Create(t.Context(), secret)
	require.NoError(t, err)
	assert.Empty(t, copied.Finalizers, "nobody would remove a copied finalizer")
}

func (s server) refusals(t *testing.T) {
	store, _ := s.store(t)
	stored := create(t, store, "ca")
	blind := stored.DeepCopy()
	blind.ResourceVersion = "0"
	_, err := store.Update(t.Context(), blind)
	plain(t, err, "no resource version")

	stored.Data["value"] = bytes.Repeat([]byte("k"), corev1.MaxSecretSize)
	stored, err = store.Update(t.Context(), stored)
	require.NoError(t, err)
	stored.Data["more"] = []byte("k")
	_, err = store.Update(t.Context(), stored)
	plain(t, err, "1048576")
	assert.NotContains(t, err.Error(), "kkkk")
}

func BenchmarkList(b *testing.B) {
	s := server{testenv.StartCluster(b, testenv.Options{})}
	for _, n := range []int{36, 360, 3600} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			store, _ := s.store(b)
			for i := range n {
				secret := newSecret(fmt.Sprint("secret-", i))
				secret.Data = map[string][]byte{"tls.crt": make([]byte, 700), "tls.key": make([]byte, 240), "ca.crt": make([]byte, 700)}
				_, err := store.Create(b.Context(), secret)
				require.NoError(b, err)
			}
			b.ReportAllocs()
			for b.Loop() {
				secrets, err := store.List(b.Context(), identity)
				require.NoError(b, err)
				require.Len(b, secrets, n)
			}
		})
	}
}
