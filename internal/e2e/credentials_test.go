package e2e_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
)

// identity is a user's name, followed by the groups other than system:authenticated.
type identity []string

var defaultAccount = identity{"system:serviceaccount:default:default", "system:serviceaccounts", "system:serviceaccounts:default"}

func (s apiServer) review(t testing.TB, config *rest.Config) (*authenticationv1.SelfSubjectReview, error) {
	return s.client(t, config).AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
}

func (s apiServer) sees(t testing.TB, config *rest.Config, want identity) {
	t.Helper()
	review, err := s.review(t, config)
	require.NoError(t, err, want[0])
	assert.Equal(t, want[0], review.Status.UserInfo.Username)
	assert.ElementsMatch(t, append(identity{"system:authenticated"}, want[1:]...), review.Status.UserInfo.Groups, want[0])
}

// refuses lends the client the server's present bundle, so that only the credential is judged.
func (s apiServer) refuses(t testing.TB, config *rest.Config, what string) {
	t.Helper()
	config = rest.CopyConfig(config)
	config.CAData = s.anonymous(t).CAData
	_, err := s.review(t, config)
	assert.True(t, apierrors.IsUnauthorized(err), "%s: %v", what, err)
}

func (s apiServer) anonymous(t testing.TB) *rest.Config {
	return &rest.Config{Host: "https://" + s.address, TLSClientConfig: rest.TLSClientConfig{CAData: readFile(t, s.file("pki/ca.crt"))}}
}

func (s apiServer) withToken(t testing.TB, token string) *rest.Config {
	config := s.anonymous(t)
	config.BearerToken = token
	return config
}

func (s apiServer) withPair(t testing.TB, cert, key []byte) *rest.Config {
	config := s.anonymous(t)
	config.CertData, config.KeyData = cert, key
	return config
}

func (s apiServer) withCertificate(t testing.TB, data secretsmanager.Material) *rest.Config {
	return s.withPair(t, data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
}

// proxying has a client vouch for a user, as a front proxy does.
func proxying(config *rest.Config, user string) *rest.Config {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			r.Header.Set("X-Remote-User", user)
			return next.RoundTrip(r)
		})
	})
	return config
}

// accountToken has this server sign a token for defaultAccount.
func (s apiServer) accountToken(t testing.TB) *rest.Config {
	t.Helper()
	request, err := s.admin(t).CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	return s.withToken(t, request.Status.Token)
}

// throughCSR has the controller manager sign a client certificate.
func (p *plane) throughCSR(t testing.TB, who identity) *rest.Config {
	t.Helper()
	request, key := pkitest.CSR(t, pki.Request{CommonName: who[0], Organizations: who[1:], Usage: pki.ClientAuth})
	csrs := p.servers[0].admin(t).CertificatesV1().CertificateSigningRequests()
	csr, err := csrs.Create(t.Context(), &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "client-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}}
	_, err = csrs.UpdateApproval(t.Context(), csr.Name, csr, metav1.UpdateOptions{})
	require.NoError(t, err)

	var cert []byte
	testenv.Await(t, p.controllers.process, func() error {
		signed, err := csrs.Get(t.Context(), csr.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if cert = signed.Status.Certificate; cert == nil {
			return errors.New("the CSR is not signed")
		}
		return nil
	})
	keyPEM, err := pki.EncodePrivateKey(key)
	require.NoError(t, err)
	return p.servers[0].withPair(t, cert, keyPEM)
}

// makeAdmins binds a group to cluster-admin, and returns once a member has those rights on every server.
func (p *plane) makeAdmins(t testing.TB, group string, member *rest.Config) {
	t.Helper()
	_, err := p.servers[0].admin(t).RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "admins-"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: group}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	for _, server := range p.servers {
		testenv.Await(t, server.process, func() error { return server.listSecrets(t, member) })
	}
}

func (s apiServer) listSecrets(t testing.TB, config *rest.Config) error {
	_, err := s.client(t, config).CoreV1().Secrets(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{})
	return err
}

func (s apiServer) createSecret(t testing.TB, name, value string) {
	t.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"value": value}}
	_, err := s.admin(t).CoreV1().Secrets("default").Create(t.Context(), secret, metav1.CreateOptions{})
	require.NoError(t, err)
}
