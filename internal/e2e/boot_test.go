package e2e_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

var kubeadmIdentities = map[string]identity{
	"admin.conf":              {"kubernetes-admin", "kubeadm:cluster-admins"},
	"super-admin.conf":        {"kubernetes-super-admin", "system:masters"},
	"kubelet.conf":            {"system:node:control-plane", "system:nodes"},
	"controller-manager.conf": {"system:kube-controller-manager"},
	"scheduler.conf":          {"system:kube-scheduler"},
}

func TestBoot(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name       string
		key, wants pki.KeyAlgorithm
		ssh        string
	}{
		{"DefaultP256", "", pki.ECDSAP256, "ssh-ed25519"},
		{"RSA", pki.RSA2048, pki.RSA2048, "ssh-rsa"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPlane(t, controlplane.Config{Key: c.key}, 1)
			b := booted{p, p.servers[0], p.boot(t)}
			served := handshake(t, b.address, b.anonymous(t)).PeerCertificates[0]
			require.Equal(t, c.wants, pki.AlgorithmOf(served.PublicKey))

			t.Run("Kubeconfigs", b.kubeconfigs)
			t.Run("Tokens", b.tokens)
			t.Run("SecretIsCiphertextInEtcd", b.ciphertext)
			t.Run("CSR", func(t *testing.T) { b.sees(t, p.throughCSR(t, identity{"jo", "team"}), identity{"jo", "team"}) })
			t.Run("FrontProxy", b.frontProxy)
			t.Run("WrongCA", b.wrongCA)
			t.Run("KubeadmFindsEverything", b.checkExpiration)
			t.Run("SSHKeygen", func(t *testing.T) {
				public := strings.Fields(run(t, "ssh-keygen", "-y", "-f", b.file("ssh/id")))
				assert.Equal(t, c.ssh, public[0])
				assert.Equal(t, public[:2], strings.Fields(string(readFile(t, b.file("ssh/authorized_keys"))))[:2])
			})
		})
	}
}

type booted struct {
	plane *plane
	apiServer
	result *secretsmanager.Result
}

func (b booted) kubeconfigs(t *testing.T) {
	files, err := filepath.Glob(b.file("*.conf"))
	require.NoError(t, err)
	require.Len(t, files, len(kubeadmIdentities))
	for file, want := range kubeadmIdentities {
		config := restConfig(t, readFile(t, b.file(file)))
		assert.Equal(t, "https://"+b.plane.config.Endpoint, config.Host, file)
		b.sees(t, config, want)
	}
}

func (b booted) tokens(t *testing.T) {
	token, err := controlplane.HealthCheckToken(b.result)
	require.NoError(t, err)
	b.sees(t, b.withToken(t, token), identity{"kube-apiserver-health-check"})
	b.refuses(t, b.withToken(t, token[1:]), "another token")
	b.sees(t, b.accountToken(t), defaultAccount)

	// The controller manager signs this kind itself, and adds the bundle.
	secrets := b.admin(t).CoreV1().Secrets("default")
	_, err = secrets.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "token", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}},
		Type:       corev1.SecretTypeServiceAccountToken,
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	config := b.anonymous(t)
	testenv.Await(t, b.plane.controllers.process, func() error {
		secret, err := secrets.Get(t.Context(), "token", metav1.GetOptions{})
		require.NoError(t, err)
		config.BearerToken, config.CAData = string(secret.Data[corev1.ServiceAccountTokenKey]), secret.Data[corev1.ServiceAccountRootCAKey]
		if config.BearerToken == "" {
			return errors.New("the Secret has no token")
		}
		_, err = b.review(t, config) // the server learns of the Secret through a cache
		return err
	})
	b.sees(t, config, defaultAccount)
}

func (b booted) ciphertext(t *testing.T) {
	b.createSecret(t, "probe", "in plain sight")
	raw := b.plane.inEtcd(t, "secrets/default/probe")["/registry/secrets/default/probe"]
	assert.Regexp(t, "^k8s:enc:secretbox:v1:", raw)
	assert.NotContains(t, raw, "in plain sight")
	secret, err := b.admin(t).CoreV1().Secrets("default").Get(t.Context(), "probe", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "in plain sight", string(secret.Data["value"]))
}

func (b booted) frontProxy(t *testing.T) {
	b.sees(t, proxying(b.withCertificate(t, b.result.Data("front-proxy-client")), "jo"), identity{"jo"})
	review, err := b.review(t, proxying(b.withCertificate(t, b.result.Data(controlplane.Scheduler)), "jo"))
	require.NoError(t, err)
	assert.Equal(t, "system:kube-scheduler", review.Status.UserInfo.Username, "no other client may vouch for a user")
}

func (b booted) wrongCA(t *testing.T) {
	for _, name := range []string{controlplane.EtcdCA, controlplane.FrontProxyCA} {
		ca, _, err := b.plane.CA(t.Context(), name)
		require.NoError(t, err)
		cert, err := ca.Issue(pki.Request{CommonName: "intruder", Organizations: []string{"system:masters"}, Usage: pki.ClientAuth})
		require.NoError(t, err)
		key, err := cert.KeyPEM()
		require.NoError(t, err)
		b.refuses(t, proxying(b.withPair(t, cert.CertPEM(), key), "jo"), name)
	}
	require.NoError(t, b.plane.askEtcd(t, b.result.Data("kube-apiserver-etcd-client")))
	assert.Error(t, b.plane.askEtcd(t, b.result.Data("super-admin")))
	assert.Error(t, b.plane.askEtcd(t, nil))
}

func (b booted) checkExpiration(t *testing.T) {
	table := b.kubeadm(t, "certs", "check-expiration")
	assert.NotContains(t, table, "MISSING")
	for _, name := range []string{
		"admin.conf", "apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "controller-manager.conf",
		"etcd-healthcheck-client", "etcd-peer", "etcd-server", "front-proxy-client", "scheduler.conf", "super-admin.conf",
	} {
		assert.Regexp(t, `(?m)^`+name+` .* 36[45]d .* no *$`, table)
	}
	for _, name := range []string{"ca", "etcd-ca", "front-proxy-ca"} {
		assert.Regexp(t, `(?m)^`+name+` .* (9|10)y +no *$`, table)
	}
}

func (p *plane) etcdConfig(t testing.TB, data secretsmanager.Material) *rest.Config {
	return &rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData: readFile(t, p.etcd.file("pki/etcd/ca.crt")), CertData: data[corev1.TLSCertKey], KeyData: data[corev1.TLSPrivateKeyKey],
	}}
}

// askEtcd returns an error if etcd does not serve the holder of a certificate.
func (p *plane) askEtcd(t testing.TB, data secretsmanager.Material) error {
	return send(t.Context(), plainClient(t, p.etcdConfig(t, data)), http.MethodGet, "https://"+p.etcd.address+"/version", "")
}

// handshake verifies a server, and presents the configuration's certificate if it has one.
func handshake(t testing.TB, address string, config *rest.Config) tls.ConnectionState {
	t.Helper()
	conn, err := tls.Dial("tcp", address, tlsConfig(t, config))
	require.NoError(t, err)
	defer conn.Close()
	return conn.ConnectionState()
}
