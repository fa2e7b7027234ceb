package pkitest

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/planekeys/planekeys/pki"
)

const day = 24 * time.Hour

// TLS returns the two ends of a mutual TLS connection under a new CA. The server is valid for
// hosts, or for loopback if there are none, and the client is named "client".
func TLS(t testing.TB, hosts ...string) (server, client *tls.Config) {
	t.Helper()
	ca := NewCA(t)
	server = ca.ServerConfig(ca.Server(hosts...))
	server.ClientAuth = tls.RequireAndVerifyClientCert
	return server, ca.ClientConfig(ca.Client("client"))
}

// CA is a [pki.CA] whose added methods fail the test instead of returning an error.
type CA struct {
	*pki.CA
	t    testing.TB
	root *x509.Certificate
	at   time.Time // zero: the real clock
}

// Option changes a new CA.
type Option func(*CA)

// WithTime fixes the time at which the CA issues and at which its TLS configurations verify, for
// tests with a fake clock.
func WithTime(now time.Time) Option { return func(ca *CA) { ca.at = now } }

// NewCA makes a root CA with a name of its own. It is valid from a year ago, so that it also covers
// the leaves from [CA.Expired].
func NewCA(t testing.TB, opts ...Option) *CA {
	t.Helper()
	ca := &CA{t: t}
	for _, opt := range opts {
		opt(ca)
	}
	var err error
	ca.CA, err = pki.NewCA(ca.request("test root"))
	must(t, err)
	ca.root = ca.X509()
	return ca
}

// Intermediate makes a CA below ca. Its pool and configurations trust the root.
func (ca *CA) Intermediate() *CA {
	ca.t.Helper()
	child, err := ca.NewIntermediate(ca.request("test intermediate"))
	must(ca.t, err)
	return &CA{CA: child, t: ca.t, root: ca.root, at: ca.at}
}

func (ca *CA) request(name string) pki.CARequest {
	return pki.CARequest{CommonName: name, SerialNumber: rand.Text(), Now: ca.now().Add(-365 * day)}
}

func (ca *CA) now() time.Time {
	if ca.at.IsZero() {
		return time.Now()
	}
	return ca.at
}

// Leaf is a [pki.Certificate] whose added methods fail the test instead of returning an error.
type Leaf struct {
	*pki.Certificate
	t testing.TB
}

// Leaf issues any certificate. A request with no common name and no hosts gives a loopback server.
func (ca *CA) Leaf(req pki.Request) *Leaf {
	ca.t.Helper()
	if req.CommonName == "" && len(req.Hosts) == 0 {
		req.CommonName, req.Hosts = "server", loopback()
	}
	if req.Now.IsZero() {
		req.Now = ca.now()
	}
	cert, err := ca.Issue(req)
	must(ca.t, err)
	return &Leaf{Certificate: cert, t: ca.t}
}

func loopback() []string { return []string{"localhost", "127.0.0.1", "::1"} }

// Server issues a server certificate for hosts, or for localhost, 127.0.0.1 and ::1.
func (ca *CA) Server(hosts ...string) *Leaf {
	ca.t.Helper()
	if len(hosts) == 0 {
		hosts = loopback()
	}
	return ca.Leaf(pki.Request{CommonName: "server", Hosts: hosts})
}

// Client issues a client certificate that Kubernetes reads as this user in these groups.
func (ca *CA) Client(user string, groups ...string) *Leaf {
	ca.t.Helper()
	return ca.Leaf(pki.Request{CommonName: user, Organizations: groups, Usage: pki.ClientAuth})
}

// Expired is [CA.Leaf] for a certificate whose only fault is that it expired a day ago.
func (ca *CA) Expired(req pki.Request) *Leaf {
	ca.t.Helper()
	req.Now, req.Validity = ca.now().Add(-2*day), day
	return ca.Leaf(req)
}

// NotYetValid is [CA.Leaf] for a certificate whose only fault is that it starts in a day.
func (ca *CA) NotYetValid(req pki.Request) *Leaf {
	ca.t.Helper()
	req.Now = ca.now().Add(day + pki.Backdate)
	return ca.Leaf(req)
}

// Pool returns a new pool that holds the root.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.root)
	return pool
}

// ServerConfig returns a configuration that presents leaf, and that verifies a client's certificate
// against the root if the client sends one. To demand one, set its ClientAuth.
func (ca *CA) ServerConfig(leaf *Leaf) *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Time:         ca.now,
		Certificates: []tls.Certificate{leaf.TLS()},
		ClientCAs:    ca.Pool(),
		ClientAuth:   tls.VerifyClientCertIfGiven,
	}
}

// ClientConfig returns a configuration that trusts the root and presents leaf, which may be nil.
// It presents leaf even to a server that asks for another CA's, so that a test sees the refusal.
func (ca *CA) ClientConfig(leaf *Leaf) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, Time: ca.now, RootCAs: ca.Pool()}
	if leaf != nil {
		cert := leaf.TLS()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	}
	return config
}

// PEM returns the CA's own certificate and its key.
func (ca *CA) PEM() (certPEM, keyPEM []byte) {
	ca.t.Helper()
	keyPEM, err := ca.KeyPEM()
	must(ca.t, err)
	return ca.CertPEM(), keyPEM
}

// File writes the root's certificate into a temporary directory of the test and returns its path.
func (ca *CA) File() string {
	ca.t.Helper()
	return write(ca.t, ca.t.TempDir(), "ca.crt", pki.EncodeCertificates(ca.root))
}

// PEM returns the certificate, with its intermediates, and the key.
func (l *Leaf) PEM() (certPEM, keyPEM []byte) {
	l.t.Helper()
	keyPEM, err := l.KeyPEM()
	must(l.t, err)
	return l.CertPEM(), keyPEM
}

// Files writes [Leaf.PEM] into a temporary directory of the test and returns the paths.
func (l *Leaf) Files() (certFile, keyFile string) {
	l.t.Helper()
	certPEM, keyPEM := l.PEM()
	dir := l.t.TempDir()
	return write(l.t, dir, "tls.crt", certPEM), write(l.t, dir, "tls.key", keyPEM)
}

// CSR makes a key and a certificate signing request for it.
func CSR(t testing.TB, req pki.Request) (csrPEM []byte, key crypto.Signer) {
	t.Helper()
	csrPEM, key, err := pki.NewCSR(req)
	must(t, err)
	return csrPEM, key
}

func write(t testing.TB, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("pkitest: %v", err)
	}
}
