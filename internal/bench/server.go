package main

import (
	"context"
	"net/http"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

// server is a real API server and each side's usual client for it. Both speak protobuf, and neither
// has a rate limit.
type server struct {
	*testenv.Cluster
	config *rest.Config
	peer   client.Client
	ours   corev1client.SecretsGetter
	// peerSet and ourSet are namespaces with a finished control plane.
	peerSet, ourSet string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (b *bench) apiServer() *server {
	if b.server != nil {
		return b.server
	}
	s := &server{Cluster: testenv.StartCluster(b, testenv.Options{})}
	s.config = rest.CopyConfig(s.Config)
	s.config.QPS, s.config.RateLimiter, s.config.ContentType = -1, nil, runtime.ContentTypeProtobuf
	s.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				b.writes.Add(1)
			}
			if !r.URL.Query().Has("watch") {
				b.requests.Add(1)
			}
			return next.RoundTrip(r)
		})
	})
	var err error
	s.peer, err = client.New(s.config, client.Options{})
	require.NoError(b, err)
	s.ours, err = kubestore.NewClient(s.config)
	require.NoError(b, err)

	// Connecting and discovery are not part of a pass.
	require.NoError(b, s.peer.List(b.Context(), &corev1.SecretList{}))
	_, err = s.ours.Secrets("").List(b.Context(), metav1.ListOptions{})
	require.NoError(b, err)
	b.server = s
	return s
}

func (b *bench) ourPass(namespace string, sizes keySizes, options ...kubestore.Option) error {
	store, err := kubestore.New(b.server.ours, namespace, options...)
	if err != nil {
		return err
	}
	return ourPass(b.Context(), store, sizes)
}

// settled returns the server once each side has made its set, with the same key sizes.
func (b *bench) settled() *server {
	s := b.apiServer()
	if s.peerSet == "" {
		s.peerSet, s.ourSet = s.Namespace(b), s.Namespace(b)
		require.NoError(b, peerPass(b.Context(), s.peer, s.peerSet))
		require.NoError(b, b.ourPass(s.ourSet, b.peerSizes))
	}
	return s
}

// cached gives both sides one controller-runtime cache, set up as cheaply as it can be: it hands
// out its Secrets without deep copies.
func (b *bench) cached() (peer client.Client, ours kubestore.Option) {
	s := b.settled()
	informers, err := cache.New(s.config, cache.Options{DefaultUnsafeDisableDeepCopy: new(true)})
	require.NoError(b, err)
	_, err = informers.GetInformer(b.Context(), &corev1.Secret{})
	require.NoError(b, err)
	go func() { _ = informers.Start(b.Context()) }() // a cache that fails to start never syncs
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	require.True(b, informers.WaitForCacheSync(ctx), "the cache did not sync")

	peer, err = client.New(s.config, client.Options{Cache: &client.CacheOptions{Reader: informers}, Mapper: s.peer.RESTMapper()})
	require.NoError(b, err)
	return peer, kubestore.WithCache(func(ctx context.Context, namespace string, selector labels.Selector) ([]corev1.Secret, error) {
		var list corev1.SecretList
		err := informers.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector})
		return list.Items, err
	})
}

// stored counts the Secrets of a namespace.
func (b *bench) stored(namespace string) float64 {
	list, err := b.server.Client.CoreV1().Secrets(namespace).List(b.Context(), metav1.ListOptions{})
	require.NoError(b, err)
	return float64(len(list.Items))
}
