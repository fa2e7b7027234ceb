package pki_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
)

func (w workdir) openssl(args string) string {
	w.t.Helper()
	return w.run("openssl", strings.Fields(args)...)
}

// verify asks OpenSSL, at its strictest, about a leaf.
func (w workdir) verify(roots []byte, leaf *pki.Certificate, args string) (string, error) {
	w.write("roots.pem", roots)
	w.write("leaf.pem", leaf.CertPEM())
	return w.try("openssl", strings.Fields("verify -x509_strict -check_ss_sig -auth_level 2 -trusted roots.pem -untrusted leaf.pem "+args+" leaf.pem")...)
}

func (w workdir) accepts(roots []byte, leaf *pki.Certificate, args string) {
	w.t.Helper()
	out, err := w.verify(roots, leaf, args)
	require.NoError(w.t, err, out)
}

func TestOpenSSLAcceptsWhatWeIssue(t *testing.T) {
	for _, algorithm := range algorithms {
		t.Run(string(algorithm), func(t *testing.T) {
			w := newWorkdir(t)
			root := must(pki.NewCA(pki.CARequest{CommonName: "root", SerialNumber: "2", Key: algorithm, MaxPathLen: new(1)}))
			child := below(newCA("old"), "child")
			for _, ca := range []*pki.CA{root, below(root, "root"), must(root.Resign(child, 0, time.Time{}))} {
				key := must(pki.GenerateKey(algorithm))
				for args, req := range map[string]pki.Request{
					"-purpose sslserver -verify_hostname a.k8s.example.com": {Hosts: []string{"*.k8s.example.com"}},
					"-purpose sslserver -verify_ip 2001:db8::1":             {CommonName: "a", Hosts: []string{"2001:db8::1"}, Usage: pki.ServerAuth | pki.ClientAuth},
					"-purpose sslclient":                                    {CommonName: strings.Repeat("ü", 100), Organizations: []string{"a", "system:masters"}},
				} {
					req.Signer = key
					w.accepts(root.CertPEM(), must(ca.Issue(req)), args)
				}
			}
			leaf := client(root)
			out, _ := w.verify(root.CertPEM(), leaf, "-purpose sslserver")
			assert.Contains(t, out, "certificate purpose")
			w.write("key.pem", must(root.KeyPEM()))
			assert.Equal(t, string(must(pki.EncodePublicKey(root.X509().PublicKey))), w.openssl("pkey -in key.pem -pubout"))
		})
	}
}

func TestOpenSSLTellsEqualSubjectsApart(t *testing.T) {
	w, a, b := newWorkdir(t), newCA("jane"), newCA("jane")
	for _, ca := range []*pki.CA{a, b} {
		w.accepts(must(pki.Bundle(time.Time{}, a.CertPEM(), b.CertPEM())), client(ca), "")
	}
}

func TestConstraintsAgreeWithOpenSSL(t *testing.T) {
	w, key := newWorkdir(t), must(pki.GenerateKey(""))
	twin := must(pki.NewCA(pki.CARequest{CommonName: "ca", Signer: key}))
	ca := must(pki.NewCA(pki.CARequest{
		CommonName: "ca", Signer: key, PermittedNames: []string{"a.test", ".b.test", "10.0.0.0/8"}, ExcludedNames: []string{"no.a.test"},
	}))
	requests := []pki.Request{{CommonName: "c.test", Hosts: []string{"a.test"}}, {CommonName: "c.test", Hosts: []string{"10.0.0.1"}}}
	for _, host := range []string{"a.test", "x.a.test", "xa.test", "b.test", "*.b.test", "x.no.a.test", "10.0.0.1", "11.0.0.1", "::1"} {
		requests = append(requests, pki.Request{Hosts: []string{host}})
	}
	for _, name := range []string{"jane", "jane.doe", "jane@c.test", "X.A.test", "system:node:c.test", "a_b.test"} {
		requests = append(requests, pki.Request{CommonName: name})
	}
	for _, req := range requests {
		out, theirs := w.verify(ca.CertPEM(), must(twin.Issue(req)), "")
		ours := errOf(ca.Issue(req))
		assert.Equal(t, theirs == nil, ours == nil, "%v: %v; OpenSSL: %s", req, ours, out)
	}
}

func TestOpenSSLsKeysAndCAs(t *testing.T) {
	for _, generate := range []string{
		"ecparam -name prime256v1 -genkey -out ca.key", "ecparam -name secp521r1 -genkey -noout -out ca.key",
		"genpkey -algorithm RSA -out ca.key", "genrsa -traditional -out ca.key 2048", "genpkey -algorithm ed25519 -text -out ca.key",
	} {
		t.Run(generate, func(t *testing.T) {
			w := newWorkdir(t)
			w.openssl(generate)
			w.openssl("req -x509 -text -key ca.key -subj /C=DE/O=Example/CN=ca/emailAddress=ca@example.com -addext keyUsage=critical,keyCertSign -out ca.crt")
			ca := must(pki.LoadCA(w.read("ca.crt"), w.read("ca.key")))
			assert.True(t, ca.SelfSigned())
			w.accepts(ca.CertPEM(), client(ca), "-purpose sslclient")

			w.openssl("pkcs12 -export -in ca.crt -inkey ca.key -passout pass:test -out ca.p12")
			exported := []byte(w.openssl("pkcs12 -in ca.p12 -passin pass:test -nodes"))
			require.Contains(t, string(exported), "Bag Attributes")
			assert.Equal(t, ca.CertPEM(), must(pki.LoadCA(exported, exported)).CertPEM())
		})
	}
}

func TestOpenSSLsOldStyleCAs(t *testing.T) {
	w := newWorkdir(t)
	w.write("ca.key", must(pki.EncodePrivateKey(must(pki.GenerateKey(pki.RSA2048)))))
	w.openssl("req -new -key ca.key -subj /CN=ca -out ca.csr")
	for _, args := range []string{"req -x509 -key ca.key -subj /CN=ca", "req -x509 -sha1 -key ca.key -subj /CN=ca", "req -x509 -md5 -key ca.key -subj /CN=ca"} {
		w.openssl(args + " -out ca.crt")
		ca, err := pki.LoadCA(w.read("ca.crt"), w.read("ca.key"))
		require.NoError(t, err, args)
		assert.True(t, ca.SelfSigned(), args)
		require.NoError(t, ca.Check(client(ca), pki.Request{CommonName: "jane"}), args)
	}
}

func TestOpenSSLsSHA1IntermediateKeepsItsRoot(t *testing.T) {
	w := newWorkdir(t)
	root := must(pki.NewCA(pki.CARequest{CommonName: "root", Validity: day}))
	w.write("root.pem", join(root.CertPEM(), must(root.KeyPEM())))
	w.write("ca.key", must(newCA("any").KeyPEM()))
	w.openssl("req -x509 -sha1 -key ca.key -subj /CN=ca -CA root.pem -out ca.crt")
	ca := must(pki.LoadCA(join(w.read("ca.crt"), root.CertPEM()), w.read("ca.key")))
	assert.Equal(t, root.NotAfter(), ca.NotAfter())
}

func TestOpenSSLsEncryptedKeys(t *testing.T) {
	w := newWorkdir(t)
	for _, args := range []string{"genrsa -traditional -des3 -passout pass:test -out key 2048", "genpkey -algorithm ed25519 -aes256 -pass pass:test -out key"} {
		w.openssl(args)
		for _, file := range [][]byte{w.read("key"), replace(w.read("key"), "\n", "\r\n")} {
			err := errOf(pki.LoadCA(newCA("ca").CertPEM(), file))
			require.ErrorIs(t, err, pki.ErrEncryptedKey)
			require.ErrorContains(t, err, "openssl pkey")
		}
	}
}

func TestOpenSSLAndCSRs(t *testing.T) {
	w, ca := newWorkdir(t), newCA("ca")
	ours, key, err := pki.NewCSR(pki.Request{CommonName: "a", Hosts: []string{"a.test"}})
	require.NoError(t, err)
	w.write("ours.csr", ours)
	assert.Regexp(t, `(?s)verify OK.*DNS:a.test|DNS:a.test.*verify OK`, w.openssl("req -verify -text -noout -in ours.csr"))

	w.write("key", must(pki.EncodePrivateKey(key)))
	w.openssl("req -new -newhdr -key key -subj /O=x/O=y/CN=b -addext subjectAltName=DNS:B.test,IP:::1 -addext basicConstraints=CA:TRUE -out theirs.csr")
	csr := must(pki.ParseCSR(w.read("theirs.csr")))
	leaf := must(ca.SignCSR(csr, must(pki.RequestOf(csr))))
	w.accepts(ca.CertPEM(), leaf, "-purpose sslserver -verify_hostname b.test -verify_ip ::1")
	assert.False(t, leaf.X509().IsCA)
	assert.Equal(t, []string{"x", "y"}, leaf.X509().Subject.Organization)

	w.openssl("req -new -newkey rsa:1024 -nodes -keyout weak.key -subj /CN=b -out weak.csr")
	require.ErrorContains(t, errOf(ca.SignCSR(must(pki.ParseCSR(w.read("weak.csr"))), pki.Request{CommonName: "b"})), "rsa-1024")
}
