package reencrypt_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// phases has one encryption key's Secret as each phase leaves it.
type phases struct{ before, trust, switched, done *corev1.Secret }

func rotate(t testing.TB, from, to []string) phases {
	t.Helper()
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	result, err := manager.Generate(t.Context(), secretsmanager.EncryptionKeySpec{Name: "key", Provider: "aescbc", Resources: from})
	require.NoError(t, err)
	enter := func(phase secretsmanager.Phase) *corev1.Secret {
		rotation := secretsmanager.Rotation{ID: "1", Names: []string{"key"}, To: phase, Rewritten: phase == secretsmanager.PhaseDone}
		result, err := manager.Rotate(t.Context(), rotation, secretsmanager.EncryptionKeySpec{Name: "key", Provider: "secretbox", Resources: to})
		require.NoError(t, err)
		return result.Secret("key")
	}
	return phases{result.Secret("key"), enter(secretsmanager.PhaseTrust), enter(secretsmanager.PhaseSwitch), enter(secretsmanager.PhaseDone)}
}

// The prefixes in etcd of what the keys of rotate have encrypted.
const oldPrefix, newPrefix = "k8s:enc:aescbc:v1:", "k8s:enc:secretbox:v1:"

// plane is an etcd that the test can read, and an API server that it can start with any key.
type plane struct {
	etcd, dir string
	port      int
	server    *testenv.Process
	config    *rest.Config
	client    kubernetes.Interface
	result    *secretsmanager.Result
}

func newPlane(t *testing.T) *plane {
	t.Helper()
	url := func() string { return fmt.Sprintf("http://127.0.0.1:%d", testenv.FreePort(t)) }
	p, peer := &plane{etcd: url(), dir: t.TempDir(), port: testenv.FreePort(t)}, url()
	testenv.Start(t, testenv.Program(t, "etcd"), "--data-dir="+filepath.Join(p.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+p.etcd, "--advertise-client-urls="+p.etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)

	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	p.result, err = manager.Generate(t.Context(),
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.SigningKeySpec{Name: "sa", Key: pki.ECDSAP256},
		secretsmanager.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"127.0.0.1"}},
		secretsmanager.CertificateSpec{Name: "admin", CA: "ca", CommonName: "admin", Organizations: []string{"system:masters"}, Usage: pki.ClientAuth},
	)
	require.NoError(t, err)
	admin := p.result.Data("admin")
	p.config = &rest.Config{
		Host:            fmt.Sprintf("https://127.0.0.1:%d", p.port),
		TLSClientConfig: rest.TLSClientConfig{CAData: admin["ca.crt"], CertData: admin["tls.crt"], KeyData: admin["tls.key"]},
	}
	unlimited := *p.config
	unlimited.QPS = -1
	p.client = kubernetes.NewForConfigOrDie(&unlimited)
	return p
}

// start replaces the API server by one that has a key's file, and does not reload it.
func (p *plane) start(t *testing.T, program string, key *corev1.Secret) {
	t.Helper()
	if p.server != nil {
		p.server.Kill()
	}
	file := func(flag string, data []byte) string {
		path := filepath.Join(p.dir, flag)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		return "--" + flag + "=" + path
	}
	p.server = testenv.Start(t, testenv.Program(t, program),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", p.port),
		"--etcd-servers="+p.etcd, "--service-account-issuer="+p.config.Host, "--service-cluster-ip-range=10.96.0.0/16",
		"--endpoint-reconciler-type=none", "--authorization-mode=RBAC",
		"--watch-cache-sizes=configmaps#0", // so that compaction expires their continue tokens at once
		file("tls-cert-file", p.result.Data("server")["tls.crt"]),
		file("tls-private-key-file", p.result.Data("server")["tls.key"]),
		file("client-ca-file", p.result.Data("server")["ca.crt"]),
		file("service-account-key-file", p.result.Data("sa")[secretsmanager.DataPublicKeys]),
		file("service-account-signing-key-file", p.result.Data("sa")[secretsmanager.DataSigningKey]),
		file("encryption-provider-config", key.Data[secretsmanager.DataEncryptionConfig]),
	)
	p.await(t, "/readyz")
	p.await(t, "/api/v1/namespaces/default")
}

func (p *plane) await(t *testing.T, path string) {
	t.Helper()
	testenv.Await(t, p.server, func() error { return p.send(t, http.MethodGet, path, "") })
}

func (p *plane) send(t *testing.T, method, path, body string) error {
	request := p.client.CoreV1().RESTClient().Verb(method).AbsPath(path).MaxRetries(0).Body([]byte(body))
	if request.SetHeader("Content-Type", "application/json"); method == http.MethodPatch {
		request.SetHeader("Content-Type", "application/json-patch+json")
	}
	return request.Do(t.Context()).Error()
}

type etcdReply struct {
	Header struct{ Revision string }
	Kvs    []struct{ Key, Value []byte }
}

func (p *plane) askEtcd(t *testing.T, method, body string) (reply etcdReply) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, p.etcd+"/v3/kv/"+method, bytes.NewBufferString(body))
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	require.Equal(t, http.StatusOK, response.StatusCode)
	require.NoError(t, json.NewDecoder(response.Body).Decode(&reply))
	return reply
}

const allKeys = `{"key":"AA==","range_end":"AA=="}`

// keysWith returns the keys in etcd whose values start with a prefix.
func (p *plane) keysWith(t *testing.T, prefix string) (keys []string) {
	t.Helper()
	for _, kv := range p.askEtcd(t, "range", allKeys).Kvs {
		if bytes.HasPrefix(kv.Value, []byte(prefix)) {
			keys = append(keys, string(kv.Key))
		}
	}
	return keys
}

func (p *plane) compact(t *testing.T) {
	t.Helper()
	p.askEtcd(t, "compaction", `{"physical":true,"revision":`+p.askEtcd(t, "range", allKeys).Header.Revision+`}`)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
