package kubeconfig_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
)

func replace(data []byte, old, with string) []byte {
	return bytes.ReplaceAll(data, []byte(old), []byte(with))
}

func TestInspectShowsWhenToRenew(t *testing.T) {
	now := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
	ca := pkitest.NewCA(t, pkitest.WithTime(now)).Intermediate()
	user := certUser(ca.Client("jane"))
	info := must(kubeconfig.Inspect(must(kubeconfig.Build(kubeconfig.Config{
		Servers: []kubeconfig.Server{{Address: "[2001:db8::1]:6443", TLSServerName: "a.test"}}, CA: ca.CertPEM(), User: user, Namespace: "ns",
	}))))
	user.Name = "jane"
	assert.Equal(t, &kubeconfig.Info{
		ContextName: "jane@kubernetes", ClusterName: "kubernetes", Server: "https://[2001:db8::1]:6443", TLSServerName: "a.test",
		Namespace: "ns", CA: ca.CertPEM(), User: user, Certificate: info.Certificate, NotAfter: now.AddDate(0, 0, 365),
	}, info)
	require.NoError(t, ca.Check(info.Certificate, pki.Request{CommonName: "jane", Now: now}))
	require.ErrorContains(t, ca.Check(info.Certificate, pki.Request{CommonName: "jane", Now: now.AddDate(0, 0, 366)}), "expired")
}

func TestTokenExpiry(t *testing.T) {
	jwt := func(claims string) string {
		return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
	}
	for token, want := range map[string]time.Time{
		jwt(`{"exp":1900000000}`): time.Unix(1900000000, 0).UTC(),
		jwt(`{"exp":1e300}`):      {}, jwt(`{"exp":"soon"}`): {}, jwt(`{}`): {}, "a.b.c": {}, "abcdef.0123456789abcdef": {},
	} {
		assert.Equal(t, want, must(kubeconfig.Inspect(replace(handWritten("", ""), secret, token))).NotAfter, token)
	}
}

func TestKubeconfigAsPeopleSaveIt(t *testing.T) {
	clean := must(kubeconfig.Build(certConfig(t)))
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, must(yaml.YAMLToJSON(clean)), "", "\t"))
	want := must(kubeconfig.Vet(clean))
	for _, data := range [][]byte{clean, slices.Concat([]byte("# & *\n---\n"), clean), indented.Bytes()} {
		for name, saved := range map[string][]byte{
			"as it is": data, "BOM": slices.Concat([]byte("\ufeff"), data), "CRLF": replace(data, "\n", "\r\n"), "spaces": replace(data, "\n", "  \n\n"),
			"UTF-16": must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(data)),
		} {
			got, err := kubeconfig.Vet(saved)
			require.NoError(t, err, name)
			assert.Equal(t, want, got, name)
			assert.Equal(t, "jane", must(kubeconfig.Inspect(saved)).Certificate.X509().Subject.CommonName)
		}
	}
}

func TestUnreadableNamesTheCauseAndNoSecret(t *testing.T) {
	good := handWritten(httpsServer, "")
	for _, c := range []struct {
		cause string
		data  []byte
	}{
		{"empty", nil},
		{"decode it first", base64.StdEncoding.AppendEncode(nil, good)},
		{`no kind "Secret"`, replace(good, "Config", "Secret")},
		{`version "v1 "`, replace(good, "v1", `"v1 "`)},
		{"line 6", replace(good, "  context:", "\tcontext:")},
		{`duplicate name "good"`, replace(good, "- name: other\n  user", "- name: good\n  user")},
		{"illegal base64 data in", handWritten(httpsServer, "client-key-data: "+secret+"!")},
		{"cannot unmarshal", replace(good, secret, "["+secret+"]")},
		{"cannot be read", replace(good, secret, "*"+secret)},
		{"cannot be read", replace(good, secret, "&a *"+secret)},
		{"cannot be read", replace(good, secret, "!!int "+secret)},
		{"cannot be read", replace(good, secret, "{["+secret+"]: a}")},
		{"cannot be read", replace(good, secret, "{null: "+secret+"}")},
		{`current-context "gone"`, replace(good, "current-context: main", "current-context: gone")},
		{`cluster "gone"`, replace(good, "cluster: good", "cluster: gone")},
	} {
		for _, err := range []error{errOf(kubeconfig.Inspect(c.data)), errOf(kubeconfig.Vet(c.data))} {
			if assert.ErrorContains(t, err, c.cause) {
				assert.NotContains(t, err.Error(), secret)
			}
		}
	}
}

func TestInspectRefusesDamagedCredentials(t *testing.T) {
	c, encode := certConfig(t), base64.StdEncoding.EncodeToString
	data := must(kubeconfig.Build(c))
	with := func(old, with []byte) error {
		return errOf(kubeconfig.Inspect(replace(data, encode(old), encode(with))))
	}
	require.ErrorIs(t, with(c.User.KeyPEM, certConfig(t).User.KeyPEM), pki.ErrKeyMismatch)
	require.ErrorContains(t, with(c.User.CertPEM, c.User.CertPEM[:99]), "client-certificate-data")
	require.ErrorContains(t, with(c.CA, c.CA[:99]), "certificate-authority-data")
}

func TestSizeLimit(t *testing.T) {
	good := handWritten(httpsServer, "")
	full := slices.Concat(good, bytes.Repeat([]byte("\n"), mib-len(good)))
	require.NoError(t, errOf(kubeconfig.Vet(full)))
	aliased := fmt.Appendf(slices.Clone(good), "a: &a %s\nb: [%s]\n", strings.Repeat("x", 2000), strings.Repeat("*a,", 1000))
	for _, data := range [][]byte{append(full, '\n'), aliased, append(good, "a: &a [*a]"...)} {
		require.ErrorContains(t, errOf(kubeconfig.Vet(data)), "limit of 1 MiB")
		require.ErrorContains(t, errOf(kubeconfig.Inspect(data)), "limit of 1 MiB")
	}
}

func TestPrintingShowsNoSecret(t *testing.T) {
	c := certConfig(t)
	c.User.Token, c.User.Username, c.User.Password = secret, "admin", secret
	info := must(kubeconfig.Inspect(must(kubeconfig.Build(c))))
	// Build takes files that hold a key beside the certificates.
	key := c.User.KeyPEM
	c.CA, c.User.CertPEM = slices.Concat(key, c.CA), slices.Concat(key, c.User.CertPEM)

	var out bytes.Buffer
	for _, value := range []any{c, &c, c.User, &c.User, info, *info} {
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]d\n", value)
	}
	out.Write(must(json.Marshal(info)))
	require.Contains(t, out.String(), "admin")
	for _, form := range []string{secret, "PRIVATE KEY", strings.Trim(fmt.Sprintf("%d", []byte("PRIVATE")), "[]"), "0x50, 0x52, 0x49, 0x56", base64.StdEncoding.EncodeToString(key[:27])} {
		assert.False(t, strings.Contains(out.String(), form), form)
	}
}

func FuzzInspect(f *testing.F) {
	f.Add(must(kubeconfig.Build(certConfig(f))))
	f.Add(replace(handWritten(httpsServer, ""), secret, "e30.eyJleHAiOjF9.c2ln"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if info, err := kubeconfig.Inspect(data); err == nil {
			require.NotEmpty(t, info.Server)
			require.Equal(t, len(info.User.CertPEM) > 0 && len(info.User.KeyPEM) > 0, info.Certificate != nil)
		}
	})
}
