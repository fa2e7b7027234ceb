package testenv

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/pki"
)

// ConfigFor returns a configuration with no rate limit that authenticates as a user in some groups.
func (c *Cluster) ConfigFor(t testing.TB, user string, groups ...string) *rest.Config {
	t.Helper()
	cert, err := c.CA.Issue(pki.Request{CommonName: user, Organizations: groups, Usage: pki.ClientAuth})
	require.NoError(t, err)
	key, err := cert.KeyPEM()
	require.NoError(t, err)
	return &rest.Config{
		Host:            c.host,
		QPS:             -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.CA.CertPEM(), CertData: cert.CertPEM(), KeyData: key},
	}
}

// Grant gives a user rules in a namespace, or in the whole cluster if namespace is empty.
// It returns once they are in force.
func (c *Cluster) Grant(t testing.TB, user, namespace string, rules []rbacv1.PolicyRule) {
	t.Helper()
	ctx, rbac, create := t.Context(), c.Client.RbacV1(), metav1.CreateOptions{}
	meta := metav1.ObjectMeta{Name: uniqueName()}

	// The marker is a right to a resource that does not exist. Only this grant holds it, so it
	// shows when the authorizer has seen both the role and the binding.
	marker := &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "get", Group: "testenv.invalid", Resource: meta.Name}
	rules = append(slices.Clone(rules), rbacv1.PolicyRule{
		Verbs: []string{marker.Verb}, APIGroups: []string{marker.Group}, Resources: []string{marker.Resource},
	})
	_, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, create)
	require.NoError(t, err)

	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name}
	subjects := []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}}
	if namespace == "" {
		_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: role, Subjects: subjects}, create)
	} else {
		_, err = rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: role, Subjects: subjects}, create)
	}
	require.NoError(t, err)

	Await(t, c.apiServer, func() error {
		review, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: marker},
		}, create)
		if err == nil && !review.Status.Allowed {
			return errors.New("the grant is not in force")
		}
		return err
	})
}

// Namespace creates a namespace and returns its name.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: uniqueName()}}
	_, err := c.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	require.NoError(t, err)
	return namespace.Name
}

func uniqueName() string { return "test-" + strings.ToLower(rand.Text()[:12]) }
