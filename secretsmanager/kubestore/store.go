package kubestore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

const resource = "secrets"

var errNoVersion = errors.New("the write has no resource version (a fake clientset gives none: test on secretsmanager.NewMemoryStore)")

type store struct {
	secrets   corev1client.SecretInterface
	namespace string
	list      listFunc
}

// Option configures a store.
type Option func(*store)

// New returns a store on a namespace, which must exist by the first write. It makes no request.
// A client with client-go's default rate limit makes a first pass slow; see [NewClient].
//
// The store's errors wrap the API server's, so apierrors.IsForbidden and the like work on them.
func New(client corev1client.SecretsGetter, namespace string, opts ...Option) (secretsmanager.Store, error) {
	if client == nil {
		return nil, errors.New("kubestore: the client is nil")
	}
	// To client-go, an empty namespace means all of them.
	if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
		return nil, fmt.Errorf("kubestore: namespace %q: %s", namespace, strings.Join(problems, "; "))
	}
	s := &store{secrets: client.Secrets(namespace), namespace: namespace}
	s.list = s.listLive
	for _, opt := range opts {
		opt(s)
	}
	if s.list == nil {
		return nil, errors.New("kubestore: the lister or cache function is nil")
	}
	return s, nil
}

// Format prints the namespace alone, since the client holds credentials and a cache holds keys.
func (s *store) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "kubestore ", s.namespace) }

// Get reads a Secret from the API server, never from a cache.
func (s *store) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := s.secrets.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, s.failed("get", name, err)
	}
	return secret, nil
}

// Create stores a Secret in the store's namespace, whichever namespace the argument names.
// A namespace that is missing or terminating is an error, but not ErrNotFound or ErrConflict.
func (s *store) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	// The rest of the metadata belongs to the place that the Secret came from.
	fresh := secret.DeepCopy()
	fresh.ObjectMeta = metav1.ObjectMeta{
		Name:            fresh.Name,
		Namespace:       s.namespace,
		Labels:          fresh.Labels,
		Annotations:     fresh.Annotations,
		OwnerReferences: fresh.OwnerReferences,
	}
	stored, err := s.secrets.Create(ctx, fresh, metav1.CreateOptions{})
	if err != nil {
		return nil, s.failed("create", secret.Name, err)
	}
	return stored, nil
}

// Update replaces a Secret if it still has the argument's ResourceVersion and UID.
func (s *store) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if !versioned(secret) {
		return nil, s.failed("update", secret.Name, errNoVersion)
	}
	next := secret.DeepCopy() // encoding writes to the object, which may be a cache's
	next.Namespace = s.namespace
	next.ManagedFields = nil // the server keeps its own
	stored, err := s.secrets.Update(ctx, next, metav1.UpdateOptions{})
	if err == nil {
		return stored, nil
	}
	// For a Secret that is gone, the server may report a UID that differs, or a missing namespace.
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		if _, gone := s.Get(ctx, secret.Name); errors.Is(gone, secretsmanager.ErrNotFound) {
			return nil, gone
		}
	}
	return nil, s.failed("update", secret.Name, err)
}

// Delete deletes a Secret if it still has the argument's ResourceVersion and UID. A Secret to
// which someone added a finalizer stays readable until they remove it.
func (s *store) Delete(ctx context.Context, secret *corev1.Secret) error {
	if !versioned(secret) {
		return s.failed("delete", secret.Name, errNoVersion)
	}
	seen := &metav1.Preconditions{ResourceVersion: new(secret.ResourceVersion), UID: new(secret.UID)}
	if err := s.secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{Preconditions: seen}); err != nil {
		return s.failed("delete", secret.Name, err)
	}
	return nil
}

// versioned is false for the versions with which the API server would overwrite anything.
func versioned(secret *corev1.Secret) bool {
	return strings.TrimLeft(secret.ResourceVersion, "0") != ""
}

func (s *store) failed(verb, name string, err error) error {
	if meaning := meaningOf(err); meaning != nil {
		err = fmt.Errorf("%w: %w", meaning, err)
	}
	return fmt.Errorf("%s Secret %s/%s: %w", verb, s.namespace, name, err)
}

// meaningOf returns ErrNotFound or ErrConflict if the API server said so of the Secret itself. The
// same status codes also come from a missing namespace, a contested quota, or a proxy on the way.
func meaningOf(err error) error {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || apierrors.IsUnexpectedServerError(err) {
		return nil
	}
	// A failed precondition names the kind where other errors name the resource.
	if details := status.Status().Details; details == nil || details.Kind != resource && details.Kind != "Secret" {
		return nil
	}
	switch {
	case apierrors.IsNotFound(err):
		return secretsmanager.ErrNotFound
	case apierrors.IsAlreadyExists(err), apierrors.IsConflict(err):
		return secretsmanager.ErrConflict
	}
	return nil
}
