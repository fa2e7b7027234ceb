package kubestore

import (
	"cmp"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/secretsmanager"
)

// requestsPerSecond lets the first passes of some twenty control planes start without waiting.
// At client-go's default of 5, a single one takes seconds.
const requestsPerSecond = 1000

// NewClient returns a client for [New] that any number of stores can share, together with its
// connection and its rate limit. It speaks protobuf without compression. Unless config sets QPS or
// a RateLimiter, it allows 1,000 requests a second. config is not changed.
func NewClient(config *rest.Config) (corev1client.SecretsGetter, error) {
	if config == nil {
		return nil, errors.New("kubestore: the rest config is nil")
	}
	tuned := *config // rest.CopyConfig would write to the caller's ExecProvider
	tuned.ContentType = runtime.ContentTypeProtobuf
	tuned.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	tuned.DisableCompression = true
	if tuned.QPS == 0 { // a RateLimiter overrides both fields
		tuned.QPS, tuned.Burst = requestsPerSecond, cmp.Or(tuned.Burst, requestsPerSecond)
	}
	client, err := corev1client.NewForConfig(&tuned)
	if err != nil {
		return nil, fmt.Errorf("kubestore: %w", err)
	}
	return client, nil
}

// NewForConfig is [NewClient] followed by [New].
func NewForConfig(config *rest.Config, namespace string, opts ...Option) (secretsmanager.Store, error) {
	client, err := NewClient(config)
	if err != nil {
		return nil, err
	}
	return New(client, namespace, opts...)
}

// RBAC returns the least rights that a store needs in its namespace. An informer behind
// [WithLister] or [WithCache] also needs "watch".
func RBAC() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{
		APIGroups: []string{corev1.GroupName},
		Resources: []string{resource},
		Verbs:     []string{"get", "list", "create", "update", "delete"},
	}}
}
