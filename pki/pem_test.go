package pki_test

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/pki"
)

func TestPEMAsPeopleSaveIt(t *testing.T) {
	a, b := newCA("a"), newCA("b")
	utf16 := func(order unicode.Endianness) func([]byte) []byte {
		return func(p []byte) []byte { return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().Bytes(p)) }
	}
	before := func(text string) func([]byte) []byte {
		return func(p []byte) []byte { return replace(p, "-----BEGIN", text+"-----BEGIN") }
	}
	newlines := func(with string) func([]byte) []byte { return func(p []byte) []byte { return replace(p, "\n", with) } }
	for name, save := range map[string]func([]byte) []byte{
		"byte order marks": before("\ufeff"),
		"bag attributes":   before("Bag Attributes\n    localKeyID: 01 00\nsubject=CN = a\n"),
		"comments":         before("# BEGIN MANAGED BLOCK\n# Z\xfcrich\n---\n"),
		"CRLF":             newlines("\r\n"),
		"CR":               newlines("\r"),
		"trailing spaces":  newlines(" \t\n"),
		"indented":         newlines("\n    "),
		"no-break spaces":  newlines("\n\u00a0\u00a0"),
		"double spaced":    newlines("\n\n"),
		"one line":         newlines(" "),
		"no line ends":     newlines(""),
		"no final newline": bytes.TrimSpace,
		"UTF-16 LE":        utf16(unicode.LittleEndian),
		"UTF-16 BE":        utf16(unicode.BigEndian),
	} {
		t.Run(name, func(t *testing.T) {
			file := save(join(a.CertPEM(), must(a.KeyPEM()), b.CertPEM()))
			certs, err := pki.ParseCertificates(file)
			require.NoError(t, err)
			assert.Equal(t, join(a.CertPEM(), b.CertPEM()), pki.EncodeCertificates(certs...))
			assert.Equal(t, a.CertPEM(), must(pki.LoadCA(file, file)).CertPEM())
		})
	}
}

func TestNoBlockIsDroppedSilently(t *testing.T) {
	good, next := newCA("a").CertPEM(), newCA("b").CertPEM()
	lines := bytes.SplitAfter(next, []byte("\n"))
	for name, bad := range map[string][]byte{
		"cut short":           next[:200],
		"no BEGIN":            join(lines[1:]...),
		"no END":              join(lines[:len(lines)-2]...),
		"line missing":        join(lines[0], join(lines[2:]...)),
		"not base64":          replace(next, "MII", "M?I"),
		"END of another type": replace(next, "END CERTIFICATE", "END PUBLIC KEY"),
		"BEGIN commented out": join([]byte("# "), next),
		"empty":               block("CERTIFICATE", nil),
		"four dashes":         replace(next, "-----", "----"),
		"typographic dashes":  replace(next, "-----", "—–"),
		"no-break space":      replace(next, " ", "\u00a0"),
		"escaped line ends":   replace(next, "\n", `\n`),
	} {
		assert.ErrorContains(t, errOf(pki.ParseCertificates(join(good, bad, []byte("\n"), good))), " line ", name)
	}
	want := fmt.Sprintf("line %d ", bytes.Count(good, []byte("\n"))+1)
	for _, end := range []string{"\n", "\r\n", "\r"} {
		assert.ErrorContains(t, errOf(pki.ParseCertificates(replace(join(good, next[:200]), "\n", end))), want, "%q", end)
	}
}

func TestOneDamagedByteNeverShortensABundle(t *testing.T) {
	bundle := join(newCA("a").CertPEM(), newCA("b").CertPEM(), newCA("c").CertPEM())
	rapid.Check(t, func(t *rapid.T) {
		data := bytes.Clone(bundle)
		data[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		if certs, err := pki.ParseCertificates(data); err == nil {
			require.Len(t, certs, 3)
		}
	})
}

func TestWrongInputNamesTheCause(t *testing.T) {
	ca := newCA("ca")
	key := must(ca.KeyPEM())
	require.ErrorContains(t, errOf(pki.ParseCertificates([]byte(" \n"))), "empty")
	require.ErrorContains(t, errOf(pki.ParseCertificates([]byte("\ufeff\r\n"))), "empty")
	require.ErrorContains(t, errOf(pki.ParseCertificates(ca.X509().Raw)), "convert DER")
	require.ErrorContains(t, errOf(pki.ParseCertificates(base64.StdEncoding.AppendEncode(nil, ca.CertPEM()))), "decode base64")
	require.ErrorContains(t, errOf(pki.ParseCertificates(key)), "starts with a PRIVATE KEY")
}

func TestKeysRoundTrip(t *testing.T) {
	ca := newCA("ca")
	for _, algorithm := range algorithms {
		key := must(pki.GenerateKey(algorithm))
		private, public := must(pki.EncodePrivateKey(key)), must(pki.EncodePublicKey(key.Public()))
		ssh, _, err := pki.EncodeSSHKey(key)
		require.NoError(t, err)
		keys := must(pki.ParsePublicKeys(join(public, private, ssh, ca.CertPEM())))
		assert.Equal(t, []crypto.PublicKey{key.Public(), key.Public(), key.Public(), ca.X509().PublicKey}, keys)
		assert.Equal(t, private, must(pki.EncodePrivateKey(must(pki.ParsePrivateKey(ssh)))))
	}
}

func TestBundle(t *testing.T) {
	a, b := newCA("same"), newCA("same")
	old := must(pki.NewCA(pki.CARequest{CommonName: "old", Now: time.Now().Add(-2 * day), Validity: day}))
	got := must(pki.Bundle(time.Time{}, join(b.CertPEM(), must(b.KeyPEM())), nil, old.CertPEM(), replace(a.CertPEM(), "\n", "\r\n"), b.CertPEM()))
	assert.Equal(t, join(b.CertPEM(), a.CertPEM()), got)
	assert.Equal(t, old.CertPEM(), must(pki.Bundle(old.NotAfter().Add(-time.Second), old.CertPEM())))
	require.ErrorIs(t, errOf(pki.Bundle(old.NotAfter(), old.CertPEM())), pki.ErrExpired)
	require.ErrorContains(t, errOf(pki.Bundle(time.Time{})), "at least one")
	require.ErrorContains(t, errOf(pki.Bundle(time.Time{}, a.CertPEM(), b.CertPEM()[:99])), "bundle input 2")
}

func TestSizeLimit(t *testing.T) {
	cert := newCA("ca").CertPEM()
	full := join(cert, bytes.Repeat([]byte("\n"), mib-len(cert)))
	assert.Len(t, must(pki.ParseCertificates(full)), 1)
	over := join(full, []byte("\n"))
	for _, err := range []error{
		errOf(pki.ParseCertificates(over)), errOf(pki.ParsePrivateKey(over)), errOf(pki.ParsePublicKeys(over)),
		errOf(pki.ParseCSR(over)), pki.CheckTLSAuthKey(over),
	} {
		assert.ErrorContains(t, err, "limit of 1 MiB")
	}

	var parts [][]byte
	for range 25 {
		parts = append(parts, must(pki.NewCA(pki.CARequest{CommonName: "ca", PermittedNames: hosts(1000)})).CertPEM())
	}
	require.ErrorContains(t, errOf(pki.Bundle(time.Time{}, parts...)), "limit of 1 MiB", "a bundle that could not be read back")
}

func TestRSALimit(t *testing.T) {
	sized := func(bits int) *rsa.PublicKey {
		return &rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), bits-1, 1), E: 65537}
	}
	require.NoError(t, errOf(pki.ParsePublicKeys(must(pki.EncodePublicKey(sized(8192))))))
	require.ErrorContains(t, errOf(pki.ParsePublicKeys(must(pki.EncodePublicKey(sized(8193))))), "limit of 8192")
	der := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, sized(8193), must(pki.GenerateKey(""))))
	require.ErrorContains(t, errOf(pki.ParseCertificates(block("CERTIFICATE", der))), "limit of 8192")
	require.ErrorContains(t, errOf(pki.ParsePrivateKey(block("RSA PRIVATE KEY", make([]byte, 9000)))), "limit for RSA is 8192")
}

func TestTLSAuthKey(t *testing.T) {
	key := pki.NewTLSAuthKey()
	require.NoError(t, pki.CheckTLSAuthKey(key))
	assert.NotEqual(t, key, pki.NewTLSAuthKey())
	line := strings.SplitAfter(string(key), "\n")[1]
	require.ErrorContains(t, pki.CheckTLSAuthKey(replace(key, line, "")), "240 bytes, not 256")
	require.ErrorContains(t, pki.CheckTLSAuthKey(replace(key, line, line+line)), "272 bytes, not 256")
	require.ErrorContains(t, pki.CheckTLSAuthKey(nil), "no line that starts with -----BEGIN")
}

func TestTLSAuthKeyAsPeopleSaveIt(t *testing.T) {
	key := pki.NewTLSAuthKey()
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(replace(key, "\n", "\r\n")))
	for _, saved := range [][]byte{key, utf16, join([]byte("\ufeff"), key), replace(key, "\n", "\r"), join([]byte("  "), bytes.TrimSpace(replace(key, "\n", "\n  ")))} {
		assert.Equal(t, key, must(pki.NormalizeTLSAuthKey(saved)))
	}
	require.ErrorContains(t, errOf(pki.NormalizeTLSAuthKey(utf16[:200])), "no line that starts with -----END")
}
