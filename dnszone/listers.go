package dnszone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// Listers are the informer caches behind [FromListers]. Each lister comes with its informer's
// HasSynced: an empty cache would say that no domain is protected.
type Listers struct {
	// Namespace holds the default-domain Secrets. Such Secrets elsewhere are ignored. Default "garden".
	Namespace string

	Secrets       corelisters.SecretLister
	SecretsSynced cache.InformerSynced

	// Projects lists objects, typed or unstructured, that name their namespace in spec.namespace.
	Projects       cache.GenericLister
	ProjectsSynced cache.InformerSynced

	// Bindings lists objects, typed or unstructured, with secretRef.name and secretRef.namespace.
	Bindings       cache.GenericLister
	BindingsSynced cache.InformerSynced

	// Logger hears of bad default-domain Secrets, once each time that those Secrets change. The
	// default is the logger of the request's context.
	Logger logr.Logger
}

// FromListers returns look-ups that read informer caches, and that fail with [ErrNotReady] until
// their cache has synced. Secrets is required. If you leave out Projects or Bindings, set that
// field of the result yourself.
func FromListers(l Listers) (Lookups, error) {
	l.Namespace = cmp.Or(l.Namespace, "garden")
	switch {
	case len(validation.IsDNS1123Label(l.Namespace)) > 0:
		return Lookups{}, fmt.Errorf("listers: Namespace %q is not the name of a namespace", l.Namespace)
	case l.Secrets == nil || l.SecretsSynced == nil:
		return Lookups{}, errors.New("listers: Secrets and SecretsSynced are required")
	case (l.Projects == nil) != (l.ProjectsSynced == nil):
		return Lookups{}, errors.New("listers: Projects and ProjectsSynced go together")
	case (l.Bindings == nil) != (l.BindingsSynced == nil):
		return Lookups{}, errors.New("listers: Bindings and BindingsSynced go together")
	}
	c := &caches{Listers: l}
	lookups := Lookups{Defaults: c, Secrets: c}
	if l.Projects != nil {
		lookups.Projects = c
	}
	if l.Bindings != nil {
		lookups.Bindings = c
	}
	return lookups, nil
}

// RBAC returns the cluster-wide rights that the informers of [Listers] need: for Secrets, and for
// the resources that you pass as your projects and bindings.
func RBAC(resources ...schema.GroupResource) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	for _, r := range append([]schema.GroupResource{{Resource: "secrets"}}, resources...) {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{r.Group}, Resources: []string{r.Resource}, Verbs: []string{"list", "watch"}})
	}
	return rules
}

type caches struct {
	Listers
	defaults memo[*corev1.Secret, *Defaults]
	projects memo[runtime.Object, map[string][]string]
}

func (c *caches) Defaults(ctx context.Context) (*Defaults, error) {
	if !c.SecretsSynced() {
		return nil, fmt.Errorf("the cache of secrets is %w", ErrNotReady)
	}
	secrets, err := c.Secrets.Secrets(c.Namespace).List(labels.Everything())
	if err != nil {
		return nil, err
	}
	secrets = slices.DeleteFunc(slices.Clone(secrets), func(s *corev1.Secret) bool { return !declaresDefault(s) })
	return c.defaults.get(secrets, func() *Defaults {
		log := c.Logger
		if log.IsZero() {
			log = logr.FromContextOrDiscard(ctx)
		}
		defaults, problems := FromSecrets(secrets...)
		for _, problem := range problems {
			log.Error(problem, "Bad default-domain Secret")
		}
		return defaults
	}), nil
}

func (c *caches) Secret(_ context.Context, name types.NamespacedName) (*corev1.Secret, error) {
	if !c.SecretsSynced() {
		return nil, fmt.Errorf("the cache of secrets is %w", ErrNotReady)
	}
	return c.Secrets.Secrets(name.Namespace).Get(name.Name)
}

func (c *caches) Project(_ context.Context, namespace string) (string, error) {
	if !c.ProjectsSynced() {
		return "", fmt.Errorf("the cache of projects is %w", ErrNotReady)
	}
	projects, err := c.Projects.List(labels.Everything())
	if err != nil {
		return "", err
	}
	names := c.projects.get(projects, func() map[string][]string {
		byNamespace := make(map[string][]string, len(projects))
		for _, p := range projects {
			if m, err := meta.Accessor(p); err == nil {
				ns := text(p, "spec", "namespace")
				byNamespace[ns] = append(byNamespace[ns], m.GetName())
			}
		}
		return byNamespace
	})[namespace]
	switch len(names) {
	case 0:
		return "", ErrNotFound
	case 1:
		return names[0], nil
	}
	return "", fmt.Errorf("several projects claim it: %s", strings.Join(slices.Sorted(slices.Values(names)), ", "))
}

func (c *caches) Binding(_ context.Context, name types.NamespacedName) (types.NamespacedName, error) {
	if !c.BindingsSynced() {
		return types.NamespacedName{}, fmt.Errorf("the cache of bindings is %w", ErrNotReady)
	}
	b, err := c.Bindings.ByNamespace(name.Namespace).Get(name.Name)
	if err != nil {
		return types.NamespacedName{}, err
	}
	return types.NamespacedName{Namespace: text(b, "secretRef", "namespace"), Name: text(b, "secretRef", "name")}, nil
}

// text returns the string at path, or "" if the object has none.
func text(obj runtime.Object, path ...string) string {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return ""
	}
	s, _, _ := unstructured.NestedString(content, path...)
	return s
}

// memo keeps a value that is derived from a cache's objects. An informer replaces an object rather
// than change it, so the value holds for as long as the same pointers are listed.
type memo[Object comparable, Value any] struct {
	mu    sync.Mutex
	from  map[Object]bool
	value Value
}

func (m *memo[Object, Value]) get(objects []Object, derive func() Value) Value {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.from == nil || len(m.from) != len(objects) || slices.ContainsFunc(objects, func(o Object) bool { return !m.from[o] }) {
		m.value = derive()
		m.from = make(map[Object]bool, len(objects))
		for _, o := range objects {
			m.from[o] = true
		}
	}
	return m.value
}
