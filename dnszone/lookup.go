package dnszone

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Lookups is all that an [Admitter] reads. Every field is required.
//
// A look-up wraps [ErrNotFound] for an object that does not exist, which is the user's error, and
// [ErrNotReady] while it cannot tell. Any other error counts as a passing failure.
type Lookups struct {
	Defaults DefaultsLookup
	Projects ProjectLookup
	Secrets  SecretLookup
	Bindings BindingLookup
}

// DefaultsLookup gives the current default domains.
type DefaultsLookup interface {
	Defaults(ctx context.Context) (*Defaults, error)
}

// ProjectLookup gives the name of the project that a namespace belongs to. Names are what keeps
// tenants apart, so a tenant must not be able to choose another's.
type ProjectLookup interface {
	Project(ctx context.Context, namespace string) (string, error)
}

// SecretLookup gives a credentials Secret, which is only read.
type SecretLookup interface {
	Secret(ctx context.Context, name types.NamespacedName) (*corev1.Secret, error)
}

// BindingLookup gives the Secret that a binding points to. An empty namespace means the binding's own.
type BindingLookup interface {
	Binding(ctx context.Context, name types.NamespacedName) (types.NamespacedName, error)
}

// ProjectFunc makes a function a [ProjectLookup].
type ProjectFunc func(ctx context.Context, namespace string) (string, error)

// Project calls f.
func (f ProjectFunc) Project(ctx context.Context, namespace string) (string, error) {
	return f(ctx, namespace)
}

// SecretFunc makes a function a [SecretLookup].
type SecretFunc func(ctx context.Context, name types.NamespacedName) (*corev1.Secret, error)

// Secret calls f.
func (f SecretFunc) Secret(ctx context.Context, name types.NamespacedName) (*corev1.Secret, error) {
	return f(ctx, name)
}

// BindingFunc makes a function a [BindingLookup].
type BindingFunc func(ctx context.Context, name types.NamespacedName) (types.NamespacedName, error)

// Binding calls f.
func (f BindingFunc) Binding(ctx context.Context, name types.NamespacedName) (types.NamespacedName, error) {
	return f(ctx, name)
}
