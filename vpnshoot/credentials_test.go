package vpnshoot_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"log/slog"
	"math/big"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

func secretWith(name string, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
}

func defaultDH(t testing.TB) []byte {
	t.Helper()
	return secretsOf(render(t, valuesFor(vpnshoot.Legacy)))["vpn-shoot-dh"].Data["dh2048.pem"]
}

func TestDiffieHellmanDefaultsToFFDHE2048(t *testing.T) {
	group := func(name string) []byte {
		out, err := exec.CommandContext(t.Context(), testenv.Program(t, "openssl"), "genpkey", "-genparam", "-algorithm", "DH", "-pkeyopt", "group:"+name).Output()
		require.NoError(t, err)
		return out
	}
	assert.Equal(t, string(group("ffdhe2048")), string(defaultDH(t)))

	v := valuesFor(vpnshoot.Legacy)
	c := credentialsFor(pkitest.NewCA(t), v)
	c.DiffieHellman = group("ffdhe3072")
	assert.Equal(t, c.DiffieHellman, secretsOf(renderWith(t, v, c))["vpn-shoot-dh"].Data["dh2048.pem"])
}

func TestCAKeyNeverReachesTheWorkloadCluster(t *testing.T) {
	ca, v := pkitest.NewCA(t), valuesFor(vpnshoot.Reversed)
	caCert, caKey := ca.PEM()
	clean := credentialsFor(ca, v)
	leaf := clean.Leaves[0]

	// The key is under other names, and also pasted into the files that are needed.
	c, err := vpnshoot.CredentialsFromSecrets(
		secretWith("ca-vpn", map[string][]byte{"bundle.crt": slices.Concat(caCert, caKey), "ca.key": caKey, "planekeys.next.key": caKey}),
		secretWith("vpn-tlsauth", map[string][]byte{"vpn.tlsauth": slices.Concat(caKey, clean.TLSAuth, caKey), "ca.key": caKey}),
		secretWith("vpn-shoot-client", map[string][]byte{"tls.crt": slices.Concat(leaf.Cert, caKey), "tls.key": leaf.Key, "ca.key": caKey}),
	)
	require.NoError(t, err)
	assert.Equal(t, secretsOf(renderWith(t, v, clean)), secretsOf(renderWith(t, v, c)))

	// It is passed as the leaf's, or beside the leaf's, or a leaf was issued for it.
	signer, err := pki.ParsePrivateKey(caKey)
	require.NoError(t, err)
	for _, pair := range []vpnshoot.KeyPair{
		{Cert: caCert, Key: caKey},
		{Cert: leaf.Cert, Key: slices.Concat(leaf.Key, caKey)},
		handMade(t, ca, func(cert *x509.Certificate) { cert.PublicKey = signer.Public() }),
	} {
		if pair.Key == nil {
			pair.Key = caKey
		}
		c.Leaves = []vpnshoot.KeyPair{pair}
		_, err = vpnshoot.Render(v, c)
		requireFault(t, err, "credentials.leaves[0]")
		assert.Regexp(t, "is a CA's|second private key", err.Error())
	}
}

// handMade issues a client certificate that pki would not. If change sets a public key, the pair has no key.
func handMade(t *testing.T, ca *pkitest.CA, change func(*x509.Certificate)) vpnshoot.KeyPair {
	t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "vpn-shoot-client"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	change(template)
	var pair vpnshoot.KeyPair
	if template.PublicKey == nil {
		other := ca.Client("other")
		template.PublicKey, pair = other.X509().PublicKey, pairOf(other)
	}
	_, caKey := ca.PEM()
	signer, err := pki.ParsePrivateKey(caKey)
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.X509(), template.PublicKey, signer)
	require.NoError(t, err)
	pair.Cert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return pair
}

func TestCredentialsThatDoNotFit(t *testing.T) {
	ca := pkitest.NewCA(t)
	sub := ca.Intermediate()
	client, server, pair := valuesFor(vpnshoot.Reversed), valuesFor(vpnshoot.Legacy), valuesFor(vpnshoot.VPN2, withHA)
	type edit = func(*vpnshoot.Credentials)
	leaf := func(p vpnshoot.KeyPair) edit { return func(c *vpnshoot.Credentials) { c.Leaves[0] = p } }
	dh := func(data []byte) edit { return func(c *vpnshoot.Credentials) { c.DiffieHellman = data } }
	dhBlock := func(der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "DH PARAMETERS", Bytes: der}) }
	weak, err := asn1.Marshal([]*big.Int{new(big.Int).Lsh(big.NewInt(1), 1023), big.NewInt(2)})
	require.NoError(t, err)
	twin, err := pki.NewCA(pki.CARequest{CommonName: ca.X509().Subject.CommonName, SerialNumber: ca.X509().Subject.SerialNumber})
	require.NoError(t, err)
	_, caKey := ca.PEM()

	for name, test := range map[string]struct {
		values     vpnshoot.Values
		edit       edit
		path, word string
	}{
		"no bundle":           {client, func(c *vpnshoot.Credentials) { c.CABundle = nil }, "caBundle", "empty"},
		"twins for a server":  {server, func(c *vpnshoot.Credentials) { c.CABundle = slices.Concat(c.CABundle, twin.CertPEM()) }, "caBundle", "two CAs have the subject"},
		"no TLS-auth key":     {client, func(c *vpnshoot.Credentials) { c.TLSAuth = nil }, "tlsAuth", "BEGIN OpenVPN"},
		"short TLS-auth key":  {client, func(c *vpnshoot.Credentials) { c.TLSAuth = slices.Delete(c.TLSAuth, 38, 71) }, "tlsAuth", "240 bytes"},
		"two TLS-auth keys":   {client, func(c *vpnshoot.Credentials) { c.TLSAuth = slices.Concat(c.TLSAuth, pki.NewTLSAuthKey()) }, "tlsAuth", "second"},
		"huge TLS-auth key":   {client, func(c *vpnshoot.Credentials) { c.TLSAuth = make([]byte, 2<<20) }, "tlsAuth", "1 MiB"},
		"no leaf":             {client, func(c *vpnshoot.Credentials) { c.Leaves = nil }, "leaves", "vpn-shoot-client"},
		"one of two leaves":   {pair, func(c *vpnshoot.Credentials) { c.Leaves = c.Leaves[:1] }, "leaves", "vpn-shoot-client-1"},
		"one leaf twice":      {pair, func(c *vpnshoot.Credentials) { c.Leaves[1] = c.Leaves[0] }, "leaves[1]", "second certificate"},
		"another's key":       {client, func(c *vpnshoot.Credentials) { c.Leaves[0].Key = pairOf(ca.Client("x")).Key }, "leaves[0]", "does not match"},
		"another CA":          {client, leaf(pairOf(pkitest.NewCA(t).Client("vpn-shoot-client"))), "leaves[0]", "unknown authority"},
		"another common name": {client, leaf(pairOf(ca.Client("VPN-shoot-client"))), "leaves[0]", "expects vpn-shoot-client"},
		"server as client":    {client, leaf(pairOf(ca.Leaf(serverRequest("vpn-shoot-client")))), "leaves[0]", "client authentication"},
		"client as server":    {server, leaf(pairOf(ca.Client("vpn-shoot-server"))), "leaves[0]", "server authentication"},
		"no key usage":        {client, leaf(handMade(t, ca, func(c *x509.Certificate) { c.KeyUsage = 0 })), "leaves[0]", "digital signatures"},
		"no extended usage":   {client, leaf(handMade(t, ca, func(c *x509.Certificate) { c.ExtKeyUsage = nil })), "leaves[0]", "client authentication"},
		"expired":             {client, leaf(pairOf(ca.Expired(pki.Request{CommonName: "vpn-shoot-client"}))), "leaves[0]", "expired"},
		"bundle without root": {client, func(c *vpnshoot.Credentials) { *c = credentialsFor(sub, client) }, "leaves[0]", "chain to a root"},
		"a key as parameters": {server, dh(caKey), "diffieHellman", "DH PARAMETERS"},
		"a key beside them":   {server, dh(slices.Concat(defaultDH(t), caKey)), "diffieHellman", "must be one"},
		"damaged parameters":  {server, dh(dhBlock([]byte("x"))), "diffieHellman", "damaged"},
		"weak parameters":     {server, dh(dhBlock(weak)), "diffieHellman", "1024 bits"},
	} {
		t.Run(name, func(t *testing.T) {
			c := credentialsFor(ca, test.values)
			test.edit(&c)
			_, err := vpnshoot.Render(test.values, c)
			requireFault(t, err, "credentials."+test.path, test.word)
			assert.NotRegexp(t, `[A-Za-z0-9+/]{32}`, err.Error(), "an error must hold no key")
		})
	}
}

func TestTheClockChangesNoByte(t *testing.T) {
	v := valuesFor(vpnshoot.VPN2)
	c := credentialsFor(pkitest.NewCA(t), v)
	want := yamlOf(t, renderWith(t, v, c))
	v.Now = time.Now().AddDate(0, 6, 0)
	assert.Equal(t, want, yamlOf(t, renderWith(t, v, c)))
	v.Now = time.Now().AddDate(2, 0, 0)
	_, err := vpnshoot.Render(v, c)
	requireFault(t, err, "credentials.leaves[0]", "expired")
}

func TestFilesAsSavedGiveTheSameBytes(t *testing.T) {
	v := valuesFor(vpnshoot.Legacy)
	clean := credentialsFor(pkitest.NewCA(t), v)
	want := yamlOf(t, renderWith(t, v, clean))
	utf16 := func(text string) string {
		out, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		return out
	}
	for name, save := range map[string]func(string) string{
		"byte order mark":  func(s string) string { return "\ufeff" + s },
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"CR":               func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"indented":         func(s string) string { return "  " + strings.ReplaceAll(s, "\n", " \n  ") },
		"no final newline": strings.TrimSpace,
		"comments":         func(s string) string { return "#\n# 2048 bit OpenVPN static key\n#\n" + s },
		"UTF-16":           utf16,
	} {
		saved := func(data []byte) []byte { return []byte(save(string(data))) }
		assert.Equal(t, want, yamlOf(t, renderWith(t, v, vpnshoot.Credentials{
			CABundle:      saved(slices.Concat(clean.CABundle, clean.CABundle)),
			TLSAuth:       saved(clean.TLSAuth),
			DiffieHellman: saved(defaultDH(t)),
			Leaves:        []vpnshoot.KeyPair{{Cert: saved(clean.Leaves[0].Cert), Key: saved(clean.Leaves[0].Key)}},
		})), name)
	}
}

func TestLeavesGoByCommonNameNotByOrder(t *testing.T) {
	v := valuesFor(vpnshoot.VPN2, withHA)
	c := credentialsFor(pkitest.NewCA(t), v)
	want := yamlOf(t, renderWith(t, v, c))
	slices.Reverse(c.Leaves)
	assert.Equal(t, want, yamlOf(t, renderWith(t, v, c)))
}

func TestARenamedSourceKeyChangesNoSecret(t *testing.T) {
	v := valuesFor(vpnshoot.VPN2)
	clean := credentialsFor(pkitest.NewCA(t), v)
	tlsAuth := &corev1.Secret{StringData: map[string]string{"vpn.tlsauth": string(clean.TLSAuth)}}
	leaf := secretWith("leaf", map[string][]byte{"tls.crt": clean.Leaves[0].Cert, "tls.key": clean.Leaves[0].Key})
	for _, data := range []map[string][]byte{
		{"bundle.crt": clean.CABundle},
		{"ca.crt": clean.CABundle},
		{"bundle.crt": clean.CABundle, "ca.crt": pkitest.NewCA(t).CertPEM()},
	} {
		c, err := vpnshoot.CredentialsFromSecrets(secretWith("ca", data), tlsAuth, leaf)
		require.NoError(t, err)
		assert.Equal(t, secretsOf(renderWith(t, v, clean)), secretsOf(renderWith(t, v, c)))
	}
}

func TestMissingSecretsAreNamed(t *testing.T) {
	_, err := vpnshoot.CredentialsFromSecrets(secretWith("ca-vpn", nil), nil, secretWith("leaf", map[string][]byte{"tls.crt": {1}}))
	require.ErrorContains(t, err, `"ca-vpn" has no bundle.crt or ca.crt`)
	require.ErrorContains(t, err, "the TLS-auth Secret is missing")
	require.ErrorContains(t, err, `"leaf" has no tls.key`)

	for _, missing := range []string{"ca-vpn-bundle", "vpn-tlsauth", "vpn-shoot-client-1"} {
		_, err := vpnshoot.LoadCredentials(t.Context(), func(_ context.Context, name string) (*corev1.Secret, error) {
			if name == missing {
				return nil, os.ErrNotExist
			}
			return secretWith(name, nil), nil
		}, valuesFor(vpnshoot.VPN2, withHA))
		require.ErrorIs(t, err, os.ErrNotExist)
		require.ErrorContains(t, err, missing)
		require.ErrorContains(t, err, "Config.Tunnel")
	}
}

func TestKeysAreNeverPrinted(t *testing.T) {
	v := valuesFor(vpnshoot.VPN2)
	c := credentialsFor(pkitest.NewCA(t), v)
	m := renderWith(t, v, c)
	for _, value := range []any{c, &c, c.Leaves, m, *m, vpnshoot.Direct{Manifests: m}, vpnshoot.ManagedResource{Manifests: m}} {
		var out bytes.Buffer
		fmt.Fprintf(&out, "%v %+v %#v %s %x\n", value, value, value, value, value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
		// "-----" as text, base64, numbers and hex.
		assert.NotRegexp(t, `-----|LS0tLS|45 45 45|0x2d, 0x2d|2d2d2d`, out.String(), "%T", value)
	}
	assert.Contains(t, fmt.Sprint(m), "Deployment vpn-shoot")
}

func FuzzOpenVPNFiles(f *testing.F) {
	v := valuesFor(vpnshoot.Legacy)
	c := credentialsFor(pkitest.NewCA(f), v)
	f.Add(c.TLSAuth, defaultDH(f))
	f.Fuzz(func(t *testing.T, tlsAuth, dh []byte) {
		c := c
		c.TLSAuth, c.DiffieHellman = tlsAuth, dh
		m, err := vpnshoot.Render(v, c)
		if err != nil {
			return
		}
		secrets := secretsOf(m)
		c.TLSAuth, c.DiffieHellman = secrets["vpn-shoot-tlsauth"].Data["vpn.tlsauth"], secrets["vpn-shoot-dh"].Data["dh2048.pem"]
		require.Regexp(t, `^-----BEGIN OpenVPN Static key V1-----\n([0-9a-f]{32}\n){16}-----END OpenVPN Static key V1-----\n$`, string(c.TLSAuth))
		require.Equal(t, secrets, secretsOf(renderWith(t, v, c)))
	})
}
