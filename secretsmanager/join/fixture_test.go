package join_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/certificate"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

func newCA(t testing.TB, name string) *pki.CA {
	ca, err := pki.NewCA(pki.CARequest{CommonName: name, Now: time.Now().Add(-1000 * time.Hour)})
	require.NoError(t, err)
	return ca
}

func certificatesOf(cas ...*pki.CA) (certs join.Certificates) {
	for _, ca := range cas {
		certs = append(certs, ca.X509())
	}
	return certs
}

func atVersion(cluster join.Cluster, counter uint64) join.Cluster {
	cluster.Versions = map[string]secretsmanager.Version{"ca": {Lineage: "LINEAGE", Counter: counter}}
	return cluster
}

func newToken(t testing.TB) join.Token {
	token, err := join.NewToken(time.Hour)
	require.NoError(t, err)
	return token
}

// apiState is what a fakeAPI runs on. The first of trusted signs its serving certificate.
type apiState struct {
	trusted []*pki.CA
	// signer answers requests. Without one they stay pending.
	signer *pki.CA
	token  string
}

// fakeAPI stands for an API server, an approver and a controller manager. The tests in internal/e2e
// use the real ones, and a real kubelet.
type fakeAPI struct {
	*httptest.Server
	t *testing.T

	mu       sync.Mutex
	state    apiState
	requests int
	last     certificatesv1.CertificateSigningRequest
}

func startAPI(t *testing.T, ca *pki.CA) *fakeAPI {
	api := &fakeAPI{t: t}
	api.enter(ca)
	api.Server = httptest.NewUnstartedServer(api)
	api.Config.ErrorLog = log.New(io.Discard, "", 0)
	api.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		api.mu.Lock()
		defer api.mu.Unlock()
		cert, err := api.state.trusted[0].Issue(pki.Request{Hosts: []string{"127.0.0.1"}})
		if err != nil {
			return nil, err
		}
		return &tls.Config{Certificates: []tls.Certificate{cert.TLS()}, ClientAuth: tls.RequestClientCert}, nil
	}}
	api.StartTLS()
	t.Cleanup(api.Close)
	return api
}

func (a *fakeAPI) change(change func(*apiState)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.state)
}

// enter has the server sign with the first CA and trust all, and returns the Cluster for that.
func (a *fakeAPI) enter(cas ...*pki.CA) join.Cluster {
	a.change(func(s *apiState) { s.trusted, s.signer = cas, cas[0] })
	cluster := join.Cluster{CAs: certificatesOf(cas...)}
	if a.Server != nil {
		cluster.Server = a.URL
	}
	return cluster
}

func (a *fakeAPI) requestCount() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.requests
}

func (a *fakeAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Has("watch") && !r.URL.Query().Has("sendInitialEvents") {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests++
	switch {
	case !a.accepts(r):
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Query().Has("watch"):
		w.WriteHeader(http.StatusBadRequest)
	case r.Method == http.MethodPost:
		a.sign(r)
		assert.NoError(a.t, json.NewEncoder(w).Encode(a.last))
	default:
		assert.NoError(a.t, json.NewEncoder(w).Encode(certificatesv1.CertificateSigningRequestList{Items: []certificatesv1.CertificateSigningRequest{a.last}}))
	}
}

func (a *fakeAPI) accepts(r *http.Request) bool {
	if len(r.TLS.PeerCertificates) == 0 {
		return a.state.token != "" && r.Header.Get("Authorization") == "Bearer "+a.state.token
	}
	leaf := r.TLS.PeerCertificates[0]
	return time.Now().Before(leaf.NotAfter) &&
		slices.ContainsFunc(a.state.trusted, func(ca *pki.CA) bool { return leaf.CheckSignatureFrom(ca.X509()) == nil })
}

func (a *fakeAPI) sign(r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	a.last = certificatesv1.CertificateSigningRequest{}
	_, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &a.last)
	assert.NoError(a.t, err)
	a.last.ObjectMeta = metav1.ObjectMeta{Name: "csr-1"}
	csr, err := pki.ParseCSR(a.last.Spec.Request)
	if !assert.NoError(a.t, err) || a.state.signer == nil {
		return
	}
	request, err := pki.RequestOf(csr)
	assert.NoError(a.t, err)
	if cert, err := a.state.signer.SignCSR(csr, request); assert.NoError(a.t, err) {
		a.last.Status.Certificate = cert.CertPEM()
		a.last.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved}}
	}
}

// node is a kubelet's files, with no kubelet.
type node struct {
	join.Kubelet
	t        *testing.T
	restarts int
}

func emptyNode(t *testing.T) *node {
	n, root := &node{t: t}, t.TempDir()
	n.Dir, n.CertDir = filepath.Join(root, "kubernetes"), filepath.Join(root, "kubelet")
	n.Restart = func(context.Context) error {
		n.restarts++
		return nil
	}
	return n
}

func nodeRequest(hosts ...string) pki.Request {
	return pki.Request{CommonName: "system:node:w1", Organizations: []string{"system:nodes"}, Hosts: hosts}
}

func issue(t testing.TB, ca *pki.CA, request pki.Request) (certPEM, keyPEM []byte) {
	cert, err := ca.Issue(request)
	require.NoError(t, err)
	keyPEM, err = cert.KeyPEM()
	require.NoError(t, err)
	return cert.CertPEM(), keyPEM
}

// joinedNode has the files that a kubelet leaves when it has joined.
func joinedNode(t *testing.T, api *fakeAPI, ca *pki.CA) *node {
	n := emptyNode(t)
	n.write("pki/ca.crt", ca.CertPEM())
	current := n.store("kubelet-client", ca, nodeRequest())
	n.store("kubelet-server", ca, nodeRequest("w1", "10.0.0.9"))
	n.writeKubeconfig(&clientcmdapi.Cluster{Server: api.URL, CertificateAuthorityData: ca.CertPEM()},
		&clientcmdapi.AuthInfo{ClientCertificate: current, ClientKey: current})
	return n
}

func (n *node) store(series string, ca *pki.CA, request pki.Request) (path string) {
	store, err := certificate.NewFileStore(series, n.CertDir, n.CertDir, "", "")
	require.NoError(n.t, err)
	_, err = store.Update(issue(n.t, ca, request))
	require.NoError(n.t, err)
	return store.CurrentPath()
}

func (n *node) write(name string, data []byte) {
	path := filepath.Join(n.Dir, name)
	require.NoError(n.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(n.t, os.WriteFile(path, data, 0o600))
}

func (n *node) read(name string) []byte {
	data, err := os.ReadFile(filepath.Join(n.Dir, name))
	require.NoError(n.t, err)
	return data
}

func (n *node) writeKubeconfig(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"cluster": cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"user": user},
		Contexts:       map[string]*clientcmdapi.Context{"context": {Cluster: "cluster", AuthInfo: "user"}},
		CurrentContext: "context",
	})
	require.NoError(n.t, err)
	n.write("kubelet.conf", data)
}

// update requires success, and reports whether the kubelet was restarted.
func (n *node) update(cluster join.Cluster) bool {
	n.t.Helper()
	before := n.restarts
	require.NoError(n.t, join.UpdateKubelet(n.t.Context(), cluster, n.Kubelet))
	return n.restarts > before
}

// configured returns the CAs and the certificate that client-go finds through kubelet.conf.
func (n *node) configured() (cas join.Certificates, cert *pki.Certificate) {
	config, err := clientcmd.LoadFromFile(filepath.Join(n.Dir, "kubelet.conf"))
	require.NoError(n.t, err)
	require.NoError(n.t, clientcmdapi.FlattenConfig(config))
	require.NoError(n.t, cas.UnmarshalText(config.Clusters["cluster"].CertificateAuthorityData))
	cert, err = pki.LoadCertificate(config.AuthInfos["user"].ClientCertificateData, config.AuthInfos["user"].ClientKeyData)
	require.NoError(n.t, err)
	return cas, cert
}

// stored returns what the kubelet's own store finds.
func (n *node) stored(series string) *tls.Certificate {
	store, err := certificate.NewFileStore(series, n.CertDir, n.CertDir, "", "")
	require.NoError(n.t, err)
	cert, err := store.Current()
	require.NoError(n.t, err)
	return cert
}

// files returns the content of all that the kubelet might read.
func (n *node) files() map[string]string {
	files := map[string]string{}
	require.NoError(n.t, filepath.WalkDir(filepath.Dir(n.Dir), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name()[0] == '.' {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}
