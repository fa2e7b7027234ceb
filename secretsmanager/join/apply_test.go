package join_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/cluster-bootstrap/token/jws"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestApply(t *testing.T) {
	t.Parallel()
	server := testenv.StartCluster(t, testenv.Options{APIServerFlags: []string{"--enable-bootstrap-token-auth"}})
	ctx, get := t.Context(), metav1.GetOptions{}
	cluster := join.Cluster{Server: server.Config.Host, CAs: certificatesOf(server.CA)}
	secrets, public := server.Client.CoreV1().Secrets("kube-system"), server.Client.CoreV1().ConfigMaps("kube-public")
	testenv.Await(t, nil, func() error {
		_, err := server.Client.CoreV1().ConfigMaps("kube-system").Get(ctx, "extension-apiserver-authentication", get)
		return errors.Join(err, server.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces/kube-public").Do(ctx).Error())
	})
	apply := func(t *testing.T, cluster join.Cluster, tokens ...join.Token) {
		t.Helper()
		require.NoError(t, join.Apply(ctx, server.Client, cluster, tokens...))
	}
	info := func(t *testing.T) map[string]string {
		info, err := public.Get(ctx, "cluster-info", get)
		require.NoError(t, err)
		return info.Data
	}
	signs := func(t *testing.T, token join.Token) bool {
		data := info(t)
		return jws.DetachedTokenIsValid(data["jws-kubeconfig-"+token.ID()], data["kubeconfig"], token.ID(), token.Reveal()[7:])
	}
	first := newToken(t)
	apply(t, cluster, first)

	t.Run("anyone reads cluster-info and nothing else", func(t *testing.T) {
		anonymous := kubernetes.NewForConfigOrDie(rest.AnonymousClientConfig(server.Config)).CoreV1().ConfigMaps("kube-public")
		testenv.Await(t, nil, func() error {
			_, err := anonymous.Get(ctx, "cluster-info", get)
			return err
		})
		_, err := anonymous.List(ctx, metav1.ListOptions{})
		assert.True(t, apierrors.IsForbidden(err), err)
		assert.True(t, signs(t, first))
	})

	t.Run("a token logs in until it is revoked", func(t *testing.T) {
		token := newToken(t)
		apply(t, cluster, token)
		file, err := cluster.BootstrapKubeconfig(token)
		require.NoError(t, err)
		config, err := clientcmd.RESTConfigFromKubeConfig(file)
		require.NoError(t, err)
		client := kubernetes.NewForConfigOrDie(config)
		var review *authenticationv1.SelfSubjectReview
		login := func() error {
			review, err = client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
			return err
		}
		testenv.Await(t, nil, login)
		assert.Equal(t, "system:bootstrap:"+token.ID(), review.Status.UserInfo.Username)
		assert.Contains(t, review.Status.UserInfo.Groups, join.Group)
		_, err = client.CoreV1().Secrets("kube-system").List(ctx, metav1.ListOptions{})
		assert.True(t, apierrors.IsForbidden(err), err)

		token.Expires = time.Now().Add(-time.Second)
		apply(t, cluster, token)
		assert.NotContains(t, info(t), "jws-kubeconfig-"+token.ID())
		testenv.Await(t, nil, func() error {
			if !apierrors.IsUnauthorized(login()) {
				return errors.New("the token still works")
			}
			return nil
		})
	})

	t.Run("a second call changes nothing", func(t *testing.T) {
		versions := func() (all []string) {
			bindings, err := server.Client.RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/managed-by"})
			require.NoError(t, err)
			require.NotEmpty(t, bindings.Items)
			for _, binding := range bindings.Items {
				all = append(all, binding.ResourceVersion)
			}
			return all
		}
		var writes atomic.Int64
		config := rest.CopyConfig(server.Config)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if r.Method != http.MethodGet && r.Method != http.MethodPatch {
					writes.Add(1)
				}
				return next.RoundTrip(r)
			})
		})
		before := versions()
		require.NoError(t, join.Apply(ctx, kubernetes.NewForConfigOrDie(config), cluster, first))
		assert.Equal(t, before, versions())
		assert.Zero(t, writes.Load())
	})

	t.Run("a rotation keeps every token's signature and others' data", func(t *testing.T) {
		foreign := newToken(t)
		secret, err := foreign.Secret()
		require.NoError(t, err)
		secret.Labels = nil
		delete(secret.Data, "expiration")
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = public.Patch(ctx, "cluster-info", "application/merge-patch+json", []byte(`{"data":{"note":"kept"}}`), metav1.PatchOptions{})
		require.NoError(t, err)

		trust := cluster
		trust.CAs = slices.Concat(cluster.CAs, certificatesOf(newCA(t, "next")))
		before := info(t)["kubeconfig"]
		apply(t, trust)
		assert.NotEqual(t, before, info(t)["kubeconfig"])
		assert.True(t, signs(t, first))
		assert.True(t, signs(t, foreign))
		assert.Equal(t, "kept", info(t)["note"])
	})

	t.Run("only its own expired tokens are deleted", func(t *testing.T) {
		names := map[bool]string{}
		for _, own := range []bool{true, false} {
			token := newToken(t)
			token.Expires = time.Now().Add(-time.Hour)
			secret, err := token.Secret()
			require.NoError(t, err)
			if !own {
				secret.Labels = nil
			}
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
			require.NoError(t, err)
			names[own] = secret.Name
		}
		apply(t, cluster)
		for own, name := range names {
			_, err := secrets.Get(ctx, name, get)
			assert.Equal(t, own, apierrors.IsNotFound(err))
			assert.NotContains(t, info(t), "jws-kubeconfig-"+name[len(name)-6:])
		}
	})

	t.Run("another token with the same ID is refused", func(t *testing.T) {
		clash, err := join.ParseToken(first.ID() + ".0123456789abcdef")
		require.NoError(t, err)
		clash.Expires = first.Expires
		require.ErrorContains(t, join.Apply(ctx, server.Client, cluster, clash), "holds another token with that ID")
		require.ErrorContains(t, join.Apply(ctx, server.Client, cluster, first, clash), "two different tokens")
		assert.True(t, signs(t, first))
	})

	t.Run("CAs that are all new must be the API server's", func(t *testing.T) {
		before, other := info(t), join.Cluster{Server: cluster.Server, CAs: certificatesOf(newCA(t, "other"))}
		require.ErrorContains(t, join.Apply(ctx, server.Client, other, newToken(t)), "check that the client is for this cluster")
		assert.Equal(t, before, info(t))

		leaked, err := other.Info()
		require.NoError(t, err)
		_, err = public.Update(ctx, leaked, metav1.UpdateOptions{})
		require.NoError(t, err)
		apply(t, cluster)
		assert.Equal(t, before["kubeconfig"], info(t)["kubeconfig"])
	})

	t.Run("an earlier phase is refused", func(t *testing.T) {
		apply(t, atVersion(cluster, 4))
		apply(t, cluster) // one with no versions keeps the record
		before, switched := info(t), atVersion(cluster, 3)
		switched.CAs = slices.Concat(cluster.CAs, certificatesOf(newCA(t, "dropped")))
		require.ErrorIs(t, join.Apply(ctx, server.Client, switched), secretsmanager.ErrRefused)
		assert.Equal(t, before, info(t))
	})

	t.Run("racing callers lose no signature", func(t *testing.T) {
		tokens := []join.Token{newToken(t), newToken(t), newToken(t), newToken(t)}
		var callers sync.WaitGroup
		for _, token := range tokens {
			callers.Go(func() { assert.NoError(t, join.Apply(ctx, server.Client, cluster, token)) })
		}
		callers.Wait()
		for _, token := range tokens {
			assert.True(t, signs(t, token))
		}
	})

	t.Run("a loop reuses its token for half of its life", func(t *testing.T) {
		reuse := func(description string, validity time.Duration) string {
			token, err := join.ReuseToken(ctx, server.Client, description, validity)
			require.NoError(t, err)
			apply(t, cluster, token)
			return token.Reveal()
		}
		token := reuse("pool a", time.Hour)
		assert.Equal(t, token, reuse("pool a", time.Hour))
		assert.NotEqual(t, token, reuse("pool b", time.Hour))
		assert.NotEqual(t, token, reuse("pool a", 3*time.Hour))
	})
}

func TestApplyReportsARequestThatTimedOut(t *testing.T) {
	client := fake.NewClientset()
	client.PrependReactor("create", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, context.DeadlineExceeded
	})
	cluster := join.Cluster{Server: "api.example.com", CAs: certificatesOf(newCA(t, "ca"))}
	require.ErrorIs(t, join.Apply(t.Context(), client, cluster), context.DeadlineExceeded)
}
