package csrapprove_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
)

type realCluster struct{ *testenv.Cluster }

// user returns the client of a new user with these rights.
func (c realCluster) user(t *testing.T, name string, rights []rbacv1.PolicyRule, groups ...string) kubernetes.Interface {
	c.Grant(t, name, "", rights)
	return kubernetes.NewForConfigOrDie(c.ConfigFor(t, name, groups...))
}

func (c realCluster) approver(t *testing.T, rules ...csrapprove.Rule) *csrapprove.Approver {
	return newApprover(t, c.user(t, "approver-"+t.Name(), csrapprove.RBAC(rules...)), rules)
}

func mayCreate(resources ...string) []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{Verbs: []string{"create"}, APIGroups: []string{certificatesv1.GroupName}, Resources: append(resources, csrs)}}
}

func submit(t *testing.T, as kubernetes.Interface, d *draft) string {
	csr := d.build(t)
	csr.ObjectMeta = metav1.ObjectMeta{GenerateName: "csr-"}
	csr, err := as.CertificatesV1().CertificateSigningRequests().Create(t.Context(), csr, metav1.CreateOptions{})
	require.NoError(t, err)
	return csr.Name
}

func (c realCluster) get(t *testing.T, name string) *csrObject {
	csr, err := c.Client.CertificatesV1().CertificateSigningRequests().Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return csr
}

// decide reconciles a request and checks the conditions that it then has.
func (c realCluster) decide(t *testing.T, approver *csrapprove.Approver, name, want string, conditions ...string) {
	t.Helper()
	d, err := approver.Reconcile(t.Context(), name)
	require.Equal(t, want, outcome(d), d.Message)
	require.Equal(t, d.Verdict == csrapprove.Pending, csrapprove.Retryable(err))
	var got []string
	for _, condition := range c.get(t, name).Status.Conditions {
		got = append(got, fmt.Sprint(condition.Type, " ", condition.Status, " ", condition.Reason))
	}
	require.Equal(t, conditions, got)
}

const approval = "Approved True AutoApproved"

func (c realCluster) issued(t *testing.T, name string, d *draft) (certPEM, keyPEM []byte) {
	testenv.Await(t, nil, func() error {
		if certPEM = c.get(t, name).Status.Certificate; len(certPEM) == 0 {
			return errors.New("not signed")
		}
		return nil
	})
	keyPEM, err := pki.EncodePrivateKey(d.key)
	require.NoError(t, err)
	return certPEM, keyPEM
}

// logIn takes a request through approval and signing, and logs in with the certificate.
func (c realCluster) logIn(t *testing.T, approver *csrapprove.Approver, as kubernetes.Interface, d *draft) kubernetes.Interface {
	name := submit(t, as, d)
	c.decide(t, approver, name, approved, approval)
	config := rest.CopyConfig(c.Config)
	config.CertData, config.KeyData = c.issued(t, name, d)
	client := kubernetes.NewForConfigOrDie(config)
	me, err := client.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Equal(t, d.Subject.CommonName, me.Status.UserInfo.Username)
	assert.ElementsMatch(t, append(d.Subject.Organization, "system:authenticated"), me.Status.UserInfo.Groups)
	return client
}

func (c realCluster) addNode(t *testing.T, name string, hosts ...string) {
	_, err := c.Client.CoreV1().Nodes().Create(t.Context(), node(name, hosts...), metav1.CreateOptions{})
	require.NoError(t, err)
}

func TestOnARealCluster(t *testing.T) {
	// Clients that ask for the name "localhost" get a certificate with the API server's outside name.
	outsideCA := pkitest.NewCA(t)
	certFile, keyFile := outsideCA.Server("localhost", "api.example.com").Files()
	c := realCluster{testenv.StartCluster(t, testenv.Options{
		ControllerManager: true, APIServerFlags: []string{"--tls-sni-cert-key=" + certFile + "," + keyFile + ":localhost"},
	})}
	testenv.Await(t, nil, func() error {
		_, err := c.Client.CoreV1().Services("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})
		return err
	})
	bootstrap := c.user(t, token, mayCreate(csrs+"/seedclient", csrs+"/nodeclient"))
	nodeA := c.user(t, "system:node:a", mayCreate(csrs+"/selfnodeclient"), nodes)
	c.addNode(t, "a", "a", "127.0.0.1", "10.0.0.1", "10.0.0.2", "10.96.0.1")
	c.addNode(t, "b", "b", "10.0.0.2")

	t.Run("seed client and renewal", func(t *testing.T) {
		gardenlet := c.logIn(t, c.approver(t, csrapprove.SeedClient()), bootstrap, seed())
		c.Grant(t, seedPrefix+"a", "", mayCreate(csrs+"/seedclient"))
		c.logIn(t, c.approver(t, csrapprove.SeedRenewal()), gardenlet, seed())
	})
	t.Run("kubelet client and renewal", func(t *testing.T) {
		approver := c.approver(t, csrapprove.KubeletClient())
		joined := c.logIn(t, approver, bootstrap, kubelet())
		c.logIn(t, approver, joined, kubelet())
		c.logIn(t, c.approver(t, csrapprove.KubeletRenewal()), joined, kubelet())
	})
	t.Run("own rule", func(t *testing.T) {
		rule := agentRule()
		c.logIn(t, c.approver(t, rule), c.user(t, "installer", mayCreate(csrs+"/agentclient")), clientDraft(rule.Signer, "example.com:agent:east", "example.com:agents"))
	})
	t.Run("kubelet serving", func(t *testing.T) {
		approver, d := c.approver(t, csrapprove.KubeletServing(policy{})), serving("a", "127.0.0.1", "10.0.0.1")
		name := submit(t, nodeA, d)
		c.decide(t, approver, name, approved, approval)
		pair, err := tls.X509KeyPair(c.issued(t, name, d))
		require.NoError(t, err)
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
		server.StartTLS()
		defer server.Close()
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "a"}}
		dialer.Config.RootCAs.AddCert(c.CA.X509())
		conn, err := dialer.DialContext(t.Context(), "tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		require.NoError(t, conn.Close())

		c.decide(t, approver, submit(t, nodeA, serving("10.96.0.1")), forbidden, "Denied True HostForbidden")
		c.decide(t, approver, submit(t, nodeA, serving("10.0.0.2")), unverified)
	})
	t.Run("hosts at which clients reach the API server", func(t *testing.T) {
		_, err := c.Client.CoreV1().ConfigMaps("kube-public").Create(t.Context(), clusterInfo("https://lb.example.com:6443"), metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = c.Client.DiscoveryV1().EndpointSlices("default").Create(t.Context(), endpoints("10.0.1.1"), metav1.CreateOptions{})
		require.NoError(t, err)
		c.addNode(t, "c", "c", "api.example.com", "lb.example.com", "10.0.1.1")
		nodeC, rule := c.user(t, "system:node:c", mayCreate(), nodes), csrapprove.KubeletServing(policy{})
		c.Grant(t, "outside", "", csrapprove.RBAC(rule))
		config := c.ConfigFor(t, "outside")
		config.ServerName, config.CAData = "localhost", outsideCA.CertPEM()
		approver := newApprover(t, kubernetes.NewForConfigOrDie(config), []csrapprove.Rule{rule})

		for _, host := range []string{"api.example.com", "lb.example.com"} {
			c.decide(t, approver, submit(t, nodeC, servingFor("c", "c", host)), forbidden, "Denied True HostForbidden")
		}
		own := submit(t, nodeC, servingFor("c", "c", "10.0.1.1"))
		c.decide(t, approver, own, unverified)
		_, err = c.Client.CoreV1().Nodes().Update(t.Context(), controlPlane(node("c")), metav1.UpdateOptions{})
		require.NoError(t, err)
		c.decide(t, approver, own, approved, approval)
	})
	t.Run("pending until the right arrives", func(t *testing.T) {
		approver, late := c.approver(t, allRules()...), c.user(t, "late", mayCreate())
		name := submit(t, late, seed())
		c.decide(t, approver, name, unauthorized)
		c.decide(t, approver, submit(t, late, kubelet()), unauthorized)
		c.Grant(t, "late", "", mayCreate(csrs+"/seedclient"))
		c.decide(t, approver, name, approved, approval)
		c.decide(t, approver, name, "NotOurs Settled", approval)
	})
	t.Run("every exported right is needed", func(t *testing.T) {
		rights := csrapprove.RBAC(allRules()...)
		for i, right := range rights {
			approver := newApprover(t, c.user(t, fmt.Sprint("lacking-", i), slices.Delete(slices.Clone(rights), i, i+1)), allRules())
			_, errSeed := approver.Reconcile(t.Context(), submit(t, bootstrap, seed()))
			_, errServing := approver.Reconcile(t.Context(), submit(t, nodeA, serving("10.0.0.1")))
			assert.True(t, apierrors.IsForbidden(errSeed) || apierrors.IsForbidden(errServing), "%v", right)
		}
	})
	t.Run("two approvers at once", func(t *testing.T) {
		// Both have read the request and passed it before either writes.
		var both, done sync.WaitGroup
		rule := csrapprove.SeedClient()
		rule.Check = func(context.Context, *csrapprove.Request) error { both.Done(); both.Wait(); return nil }
		approvers := []*csrapprove.Approver{c.approver(t, rule), c.approver(t, rule)}
		for range 5 {
			d, outcomes := seed(), make([]string, 2)
			name := submit(t, bootstrap, d)
			both.Add(2)
			for i, approver := range approvers {
				done.Go(func() {
					decision, err := approver.Reconcile(t.Context(), name)
					assert.NoError(t, err)
					outcomes[i] = outcome(decision)
				})
			}
			done.Wait()
			assert.ElementsMatch(t, []string{approved, "NotOurs Settled"}, outcomes)
			c.issued(t, name, d)
			assert.Len(t, c.get(t, name).Status.Conditions, 1)
		}
	})
	t.Run("a request swapped while it is judged is not approved", func(t *testing.T) {
		name, rule := submit(t, bootstrap, seed()), csrapprove.SeedClient()
		rule.Check = func(ctx context.Context, _ *csrapprove.Request) error {
			evil := clientDraft(rule.Signer, "admin", "kubeadm:cluster-admins").build(t)
			evil.Name = name
			require.NoError(t, c.Client.CertificatesV1().CertificateSigningRequests().Delete(ctx, name, metav1.DeleteOptions{}))
			_, err := bootstrap.CertificatesV1().CertificateSigningRequests().Create(ctx, evil, metav1.CreateOptions{})
			return err
		}
		c.decide(t, c.approver(t, rule), name, unrecognized)
	})
	t.Run("the example controller", func(t *testing.T) {
		client := c.user(t, "controller", append(csrapprove.RBAC(allRules()...), csrapprove.WatchRBAC()...))
		approver := newApprover(t, client, allRules())
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { assert.NoError(t, runController(ctx, client, approver)) })
		d := kubelet()
		c.issued(t, submit(t, bootstrap, d), d)
	})
}
