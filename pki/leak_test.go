package pki_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
)

// An Ed25519 key is a byte slice, so it is the kind that a printer would show in full.
func TestPrintingShowsNoKey(t *testing.T) {
	key := must(pki.GenerateKey(pki.Ed25519))
	caReq, req := pki.CARequest{CommonName: "ca", Signer: key}, pki.Request{CommonName: "jane", Signer: key}
	ca := must(pki.NewCA(caReq))
	leaf := must(ca.Issue(req))

	var out bytes.Buffer
	for _, value := range []any{caReq, &caReq, req, &req, []pki.Request{req}, ca, *ca, leaf, *leaf, struct{ ca pki.CA }{*ca}} {
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]x %[1]d\n", value)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		out.Write(must(json.Marshal(value)))
	}
	require.Contains(t, out.String(), "CommonName:jane")
	seed := key.(ed25519.PrivateKey).Seed()[:12]
	for _, form := range []string{
		string(seed), fmt.Sprintf("%x", seed), base64.StdEncoding.EncodeToString(seed),
		strings.Trim(fmt.Sprintf("%d", seed), "[]"), strings.Trim(strings.TrimPrefix(fmt.Sprintf("%#v", seed), "[]byte"), "{}"),
	} {
		assert.NotContains(t, out.String(), form)
	}
}

func TestErrorsQuoteNoKey(t *testing.T) {
	key := must(pki.GenerateKey(""))
	ssh, _, err := pki.EncodeSSHKey(key)
	require.NoError(t, err)
	for _, file := range [][]byte{must(pki.EncodePrivateKey(key)), ssh, pki.NewTLSAuthKey()} {
		messages := map[string]bool{}
		for i := range file {
			for _, bad := range [][]byte{file[:i], file[i:], join(file[:i], []byte("A"), file[i+1:]), join(file[:i], []byte("-----"), file[i:])} {
				for _, err := range []error{errOf(pki.ParsePrivateKey(bad)), errOf(pki.ParseCertificates(bad)), errOf(pki.ParseCSR(bad)), pki.CheckTLSAuthKey(bad)} {
					messages[fmt.Sprint(err)] = true
				}
			}
		}
		all := fmt.Sprint(messages)
		require.Greater(t, len(messages), 5)
		assert.NotRegexp(t, `\[\d+ \d+`, all)
		for line := range strings.Lines(string(file)) {
			for i := 0; line[0] != '-' && i+10 < len(line); i++ {
				assert.NotContains(t, all, line[i:i+10])
			}
		}
	}
}
