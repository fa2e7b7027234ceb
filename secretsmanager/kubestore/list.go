package kubestore

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1listers "k8s.io/client-go/listers/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

const pageSize = 500

type listFunc func(context.Context, labels.Selector) ([]*corev1.Secret, error)

// WithLister serves List from an informer's cache, with no request and no copying. The informer
// must hold at least the namespace's Secrets that have [secretsmanager.IdentityLabel].
func WithLister(lister corev1listers.SecretLister) Option {
	return func(s *store) {
		s.list = nil
		if lister != nil {
			s.list = func(_ context.Context, selector labels.Selector) ([]*corev1.Secret, error) {
				return lister.Secrets(s.namespace).List(selector)
			}
		}
	}
}

// CacheFunc returns the Secrets of a namespace that match a selector. The store and the manager do
// not change them, so they need not be copies. Any others that it returns are ignored.
type CacheFunc func(ctx context.Context, namespace string, selector labels.Selector) ([]corev1.Secret, error)

// WithCache serves List from any cache, such as controller-runtime's.
func WithCache(cache CacheFunc) Option {
	return func(s *store) {
		s.list = nil
		if cache != nil {
			s.list = func(ctx context.Context, selector labels.Selector) ([]*corev1.Secret, error) {
				items, err := cache(ctx, s.namespace, selector)
				return s.appendOwn(nil, items, selector), err
			}
		}
	}
}

// List returns the Secrets of one identity: from the cache if there is one, and otherwise as the
// API server holds them now, in one request for each 500.
func (s *store) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	selector, err := labels.ValidatedSelectorFromSet(labels.Set{secretsmanager.IdentityLabel: identity})
	if err != nil {
		return nil, fmt.Errorf("identity %q: %w", identity, err)
	}
	if err := ctx.Err(); err != nil { // a cache would not look
		return nil, err
	}
	secrets, err := s.list(ctx, selector)
	if err != nil {
		return nil, fmt.Errorf("list Secrets in %s: %w", s.namespace, err)
	}
	return secrets, nil
}

func (s *store) listLive(ctx context.Context, selector labels.Selector) ([]*corev1.Secret, error) {
	var secrets []*corev1.Secret
	opts := metav1.ListOptions{LabelSelector: selector.String(), Limit: pageSize}
	for {
		page, err := s.secrets.List(ctx, opts)
		switch {
		case opts.Continue != "" && apierrors.IsResourceExpired(err):
			// The snapshot behind the earlier pages is gone. A single page cannot expire again.
			secrets, opts.Continue, opts.Limit = nil, "", 0
			continue
		case err != nil:
			return nil, err
		}
		secrets = s.appendOwn(secrets, page.Items, selector)
		if opts.Continue = page.Continue; opts.Continue == "" {
			return secrets, nil
		}
	}
}

// appendOwn filters, so that a careless cache cannot hand one control plane the keys of another.
func (s *store) appendOwn(secrets []*corev1.Secret, items []corev1.Secret, selector labels.Selector) []*corev1.Secret {
	for i := range items {
		if item := &items[i]; item.Namespace == s.namespace && selector.Matches(labels.Set(item.Labels)) {
			secrets = append(secrets, item)
		}
	}
	return secrets
}
