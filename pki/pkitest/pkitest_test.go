package pkitest_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
)

// connect returns the subject that the server saw.
func connect(t *testing.T, serverConfig, clientConfig *tls.Config) (string, error) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if certs := r.TLS.PeerCertificates; len(certs) > 0 {
			_, _ = fmt.Fprint(w, certs[0].Subject)
		}
	}))
	server.TLS, server.Config.ErrorLog = serverConfig, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	resp, err := (&http.Transport{TLSClientConfig: clientConfig, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestTLS(t *testing.T) {
	serverConfig, clientConfig := pkitest.TLS(t)
	seen, err := connect(t, serverConfig, clientConfig)
	require.NoError(t, err)
	assert.Equal(t, "CN=client", seen)

	clientConfig.GetClientCertificate = nil
	_, err = connect(t, serverConfig, clientConfig)
	require.Error(t, err, "the server demands a certificate")

	serverConfig, clientConfig = pkitest.TLS(t, "api.example.com")
	_, err = connect(t, serverConfig, clientConfig)
	require.ErrorContains(t, err, "127.0.0.1")
}

func TestOneCAInParallel(t *testing.T) {
	ca := pkitest.NewCA(t, pkitest.WithTime(time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)))
	for i := range 4 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			child := ca.Intermediate()
			seen, err := connect(t, child.ServerConfig(child.Server()), ca.ClientConfig(child.Client("jane", "dev")))
			require.NoError(t, err)
			assert.Equal(t, "CN=jane,O=dev", seen)
		})
	}
}

func TestFaultyLeaves(t *testing.T) {
	ca := pkitest.NewCA(t)
	for fault, leaf := range map[string]*pkitest.Leaf{
		"is after": ca.Expired(pki.Request{}), "is before": ca.NotYetValid(pki.Request{}), "unknown authority": pkitest.NewCA(t).Server(),
	} {
		_, err := connect(t, ca.ServerConfig(leaf), ca.ClientConfig(nil))
		require.ErrorContains(t, err, fault)
	}
	for _, leaf := range []*pkitest.Leaf{ca.Expired(pki.Request{}), ca.NotYetValid(pki.Request{})} {
		require.NoError(t, leaf.Verify(ca.CertPEM(), leaf.X509().NotBefore), "the dates are the only fault")
	}
	for _, leaf := range []*pkitest.Leaf{ca.Expired(pki.Request{CommonName: "joe"}), pkitest.NewCA(t).Client("joe")} {
		_, err := connect(t, ca.ServerConfig(ca.Server()), ca.ClientConfig(leaf))
		require.Error(t, err)
	}
}

func TestFilesAndPEM(t *testing.T) {
	root := pkitest.NewCA(t)
	ca := root.Intermediate()
	pair, err := tls.LoadX509KeyPair(ca.Server().Files())
	require.NoError(t, err)
	assert.Len(t, pair.Certificate, 2)
	assert.Equal(t, pki.ECDSAP256, pki.AlgorithmOf(pair.Leaf.PublicKey))

	trusted, err := os.ReadFile(ca.File())
	require.NoError(t, err)
	assert.Equal(t, root.CertPEM(), trusted)
	_, err = pki.LoadCA(ca.PEM())
	require.NoError(t, err)
}

func TestCSR(t *testing.T) {
	csrPEM, key := pkitest.CSR(t, pki.Request{CommonName: "system:node:a"})
	csr, err := pki.ParseCSR(csrPEM)
	require.NoError(t, err)
	assert.Equal(t, "system:node:a", csr.Subject.CommonName)
	assert.Equal(t, key.Public(), csr.PublicKey)
}

type fatalPanics struct{ testing.TB }

func (fatalPanics) Fatalf(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

func TestBadRequestEndsTheTest(t *testing.T) {
	assert.PanicsWithError(t, `pkitest: field Hosts[0]: host "": is empty`, func() { pkitest.NewCA(fatalPanics{t}).Server("") })
}

func BenchmarkTLS(b *testing.B) {
	for b.Loop() {
		pkitest.TLS(b)
	}
}
