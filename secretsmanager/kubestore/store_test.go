package kubestore_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

// serve returns the config of a stand-in that gives every request one answer.
func serve(t *testing.T, code int, contentType, body string) *rest.Config {
	stub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(code)
		_, _ = w.Write([]byte(body))
	}))
	t.Cleanup(stub.Close)
	return &rest.Config{Host: stub.URL}
}

func broken(t *testing.T) *rest.Config {
	return serve(t, http.StatusInternalServerError, "text/plain", "unexpected request")
}

func TestBadArguments(t *testing.T) {
	config := broken(t)
	for _, namespace := range []string{"", "Shoot", "a/b", " a"} {
		_, err := kubestore.NewForConfig(config, namespace)
		require.ErrorContains(t, err, `namespace "`+namespace+`"`)
	}
	_, err := kubestore.NewForConfig(nil, "a")
	require.ErrorContains(t, err, "config is nil")
	_, err = kubestore.New(nil, "a")
	require.ErrorContains(t, err, "client is nil")
	for _, option := range []kubestore.Option{kubestore.WithLister(nil), kubestore.WithCache(nil)} {
		_, err = kubestore.NewForConfig(config, "a", option)
		require.ErrorContains(t, err, "is nil")
	}
	_, err = open(t, config, "a").List(t.Context(), "a,b!=c")
	plain(t, err, `identity "a,b!=c"`)
}

func TestAWriteWithNoVersionPointsToTheMemoryStore(t *testing.T) {
	_, err := open(t, broken(t), "a").Update(t.Context(), newSecret("ca")) // as a fake clientset returns it
	plain(t, err, "NewMemoryStore")
}

func TestRateLimit(t *testing.T) {
	limiterOf := func(config rest.Config) flowcontrol.RateLimiter {
		config.Host = broken(t).Host
		before := config
		client, err := kubestore.NewClient(&config)
		require.NoError(t, err)
		assert.Equal(t, before, config, "the caller's config changed")
		return client.(*corev1client.CoreV1Client).RESTClient().GetRateLimiter()
	}
	limiter := limiterOf(rest.Config{})
	assert.EqualValues(t, 1000, limiter.QPS())
	for range 500 {
		require.True(t, limiter.TryAccept())
	}
	assert.EqualValues(t, 7, limiterOf(rest.Config{QPS: 7}).QPS())
	assert.Nil(t, limiterOf(rest.Config{QPS: -1}))
	own := flowcontrol.NewTokenBucketRateLimiter(3, 3)
	assert.Same(t, own, limiterOf(rest.Config{RateLimiter: own}))
}

func TestOtherAnswersSayNothingOfTheSecret(t *testing.T) {
	status := func(err *apierrors.StatusError) *rest.Config {
		err.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		body, marshalErr := json.Marshal(err.ErrStatus)
		require.NoError(t, marshalErr)
		return serve(t, int(err.ErrStatus.Code), "application/json", string(body))
	}
	for name, config := range map[string]*rest.Config{
		"a proxy's 404":   serve(t, http.StatusNotFound, "text/html", "<h1>default backend</h1>"),
		"a proxy's 409":   serve(t, http.StatusConflict, "text/plain", "busy"),
		"an unknown path": status(&apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound}}),
		"a busy quota":    status(apierrors.NewConflict(corev1.Resource("resourcequotas"), "limits", errors.New("modified"))),
	} {
		t.Run(name, func(t *testing.T) {
			store, secret := open(t, config, "shoot"), newSecret("ca")
			secret.ResourceVersion = "1"
			_, err := store.Get(t.Context(), "ca")
			plain(t, err, "get Secret shoot/ca")
			_, err = store.Create(t.Context(), secret)
			plain(t, err, "create Secret shoot/ca")
			_, err = store.Update(t.Context(), secret)
			plain(t, err, "update Secret shoot/ca")
			plain(t, store.Delete(t.Context(), secret), "delete Secret shoot/ca")
		})
	}
}

func TestCacheFunc(t *testing.T) {
	mine, elsewhere, unlabelled := newSecret("mine"), newSecret("elsewhere"), newSecret("unlabelled")
	mine.Namespace, elsewhere.Namespace, unlabelled.Namespace, unlabelled.Labels = "shoot", "other", "shoot", nil
	var failure error
	store := open(t, broken(t), "shoot", kubestore.WithCache(func(_ context.Context, namespace string, selector labels.Selector) ([]corev1.Secret, error) {
		assert.Equal(t, "shoot", namespace)
		assert.Equal(t, "planekeys.dev/identity=test", selector.String())
		return []corev1.Secret{*elsewhere, *mine, *unlabelled}, failure
	}))
	assert.Equal(t, []string{"mine"}, listNames(t, store))

	failure = errors.New("the cache is not started")
	secrets, err := store.List(t.Context(), identity)
	require.ErrorIs(t, err, failure)
	assert.Empty(t, secrets)
}
