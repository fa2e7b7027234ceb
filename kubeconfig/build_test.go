package kubeconfig_test

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki/pkitest"
)

func TestServerURL(t *testing.T) {
	for address, want := range map[string]string{
		"API.example.com.":           "https://api.example.com",
		" api.example.com:6443\n":    "https://api.example.com:6443",
		"https://api.example.com/":   "https://api.example.com",
		"https://example.com/k8s/c1": "https://example.com/k8s/c1",
		"2001:db8::1":                "https://[2001:db8::1]",
		"[2001:db8::1]:6443":         "https://[2001:db8::1]:6443",
		"https://[2001:DB8::1]:6443": "https://[2001:db8::1]:6443",
	} {
		assert.Equal(t, want, must(kubeconfig.ServerURL(address)))
	}
	for _, address := range []string{"", "http://a", "a:99999", "https://2001:db8::1:6443", "a b"} {
		assert.ErrorContains(t, errOf(kubeconfig.ServerURL(address)), `endpoint "`+address+`"`)
	}
}

func TestSeveralServersAndCredentials(t *testing.T) {
	c := certConfig(t)
	c.Name, c.Namespace = "shoot", " Team-A "
	c.Servers = []kubeconfig.Server{{Address: "a.test"}, {Address: "10.0.0.1:443", TLSServerName: "A.test."}, {Name: "inside", Address: "::1"}}
	c.User.Token, c.User.Username, c.User.Password = secret+"\n", "admin", " spaces stay "
	config := must(clientcmd.Load(must(kubeconfig.Build(c))))
	require.NoError(t, clientcmd.Validate(*config))

	assert.Equal(t, "jane@shoot", config.CurrentContext)
	assert.Equal(t, []string{"jane@inside", "jane@shoot", "jane@shoot-2"}, slices.Sorted(maps.Keys(config.Contexts)))
	for _, context := range config.Contexts {
		assert.Equal(t, "jane", context.AuthInfo)
		assert.Equal(t, "team-a", context.Namespace)
		assert.Equal(t, c.CA, config.Clusters[context.Cluster].CertificateAuthorityData)
	}
	assert.Equal(t, "a.test", config.Clusters["shoot-2"].TLSServerName)
	assert.Equal(t, "https://[::1]", config.Clusters["inside"].Server)
	assert.Equal(t, c.User.KeyPEM, config.AuthInfos["jane"].ClientKeyData)
	assert.Equal(t, secret, config.AuthInfos["jane-token"].Token)
	assert.Equal(t, " spaces stay ", config.AuthInfos["jane-basic-auth"].Password)
}

func TestEqualInputGivesEqualBytes(t *testing.T) {
	c := certConfig(t)
	c.Servers = servers(12)
	want := must(kubeconfig.Build(c))

	_, strayKey := pkitest.NewCA(t).PEM()
	both := bytes.ReplaceAll(slices.Concat([]byte("\ufeff"), c.User.CertPEM, c.User.KeyPEM), []byte("\n"), []byte("\r\n"))
	c.CA, c.User.CertPEM, c.User.KeyPEM = slices.Concat(c.CA, strayKey), both, both
	c.Servers[0].Address = strings.ToUpper("https://" + c.Servers[0].Address + "/")
	assert.Equal(t, want, must(kubeconfig.Build(c)))
}

func TestBuildRefusesByField(t *testing.T) {
	base := certConfig(t)
	type config = kubeconfig.Config
	for cause, change := range map[string]func(*config){
		"field Servers:":                 func(c *config) { c.Servers = nil },
		"field Servers[0].Address":       func(c *config) { c.Servers[0].Address = "" },
		"field Servers[0].TLSServerName": func(c *config) { c.Servers[0].TLSServerName = "a:443" },
		"field Servers[1].Name":          func(c *config) { c.Servers = append(c.Servers, kubeconfig.Server{Name: "kubernetes", Address: "a"}) },
		"field CA":                       func(c *config) { c.CA = nil },
		"field Name":                     func(c *config) { c.Name = "a\nb" },
		"field Namespace":                func(c *config) { c.Namespace = "a.b" },
		"field User:":                    func(c *config) { c.User = kubeconfig.User{} },
		"no private key found":           func(c *config) { c.User.KeyPEM = nil },
		"does not match":                 func(c *config) { c.User.KeyPEM = certConfig(t).User.KeyPEM },
		`without "Bearer"`:               func(c *config) { c.User.Token = "Bearer " + secret },
		"field User.Token":               func(c *config) { c.User.Token = secret + "\nb" },
		"field User.Password":            func(c *config) { c.User.Username, c.User.Password = "a", secret+"\xff" },
		"one is set without":             func(c *config) { c.User.Password = secret },
		"colon":                          func(c *config) { c.User.Username, c.User.Password = "a:b", secret },
		"limit of 1 MiB":                 func(c *config) { c.Servers = servers(1200) },
		"over the limit":                 func(c *config) { c.User.Token = strings.Repeat("x", mib) },
	} {
		c := base
		c.Servers = servers(1)
		change(&c)
		if err := errOf(kubeconfig.Build(c)); assert.ErrorContains(t, err, cause) {
			assert.NotContains(t, err.Error(), secret)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	ca := pkitest.NewCA(t).CertPEM()
	roundTrip := func(t require.TestingT, text string) {
		c := kubeconfig.Config{Servers: servers(1), CA: ca, User: kubeconfig.User{Username: "u", Password: text}}
		if text == strings.TrimSpace(strings.Trim(text, "\ufeff")) {
			c.Name, c.ContextName, c.User.Name = text, text, text
		}
		data, err := kubeconfig.Build(c)
		if err != nil {
			require.ErrorContains(t, err, "control character", "%q", text)
			return
		}
		info := must(kubeconfig.Inspect(data))
		require.Equal(t, text, info.User.Password)
		if c.Name != "" {
			require.Equal(t, []string{c.Name, c.Name, c.Name}, []string{info.ClusterName, info.ContextName, info.User.Name})
		}
	}
	for _, text := range []string{
		"null", "~", "no", "on", "1e3", "0x1f", "0o17", "1_000", "1:20", ".inf", "2030-01-02", "<<", "=", "*a", "&a *a", "!!binary a", "a: b", "- a", "a #b",
		"---", "{a}", `"'\`, "\\u0041", "<>&", "a\ufeffb", "a\u0085b", "a\u2028b", "\ufffd", "😀", strings.Repeat("long  text ", 30) + ".",
	} {
		roundTrip(t, text)
	}
	rapid.Check(t, func(t *rapid.T) {
		roundTrip(t, rapid.OneOf(rapid.StringN(1, 20, -1), rapid.StringMatching(`[ -~]{1,100}`), rapid.StringMatching(`[0-9eE_.:+xob-]{1,6}`)).Draw(t, "text"))
	})
}
