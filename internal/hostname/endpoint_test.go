package hostname_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/hostname"
)

func TestParseEndpoint(t *testing.T) {
	for input, want := range map[string]hostname.Endpoint{
		"api.example.com":                   {Host: "api.example.com"},
		" API.example.com.:6443\r\n":        {Host: "api.example.com", Port: 6443},
		"api.example.com:6443/":             {Host: "api.example.com", Port: 6443},
		"HTTPS://api.example.com:65535/":    {Host: "api.example.com", Port: 65535},
		"https://example.com/k8s/C-1/":      {Host: "example.com", Path: "/k8s/C-1"},
		"https://example.com/a%2Fb":         {Host: "example.com", Path: "/a%2Fb"},
		"bücher.example:443":                {Host: "xn--bcher-kva.example", Port: 443},
		"127.0.0.1:6443":                    {Host: "127.0.0.1", Port: 6443},
		"2001:DB8::1":                       {Host: "2001:db8::1"},
		"2001:db8::1:6443":                  {Host: "2001:db8::1:6443"},
		"[2001:db8::1]":                     {Host: "2001:db8::1"},
		"[2001:db8::1]:6443":                {Host: "2001:db8::1", Port: 6443},
		"https://[::ffff:10.0.0.1]:6443":    {Host: "10.0.0.1", Port: 6443},
		"\ufeffhttps://[2001:db8:0::1]:443": {Host: "2001:db8::1", Port: 443},
	} {
		got, err := hostname.ParseEndpoint(input)
		require.NoError(t, err, input)
		assert.Equal(t, want, got)
	}
}

func TestParseEndpointRefuses(t *testing.T) {
	for input, cause := range map[string]string{
		"": "is empty", ":6443": "is empty", "https://": "is empty",
		"a:0": "port", "a:65536": "port", "a:": "port", "a:https": "port",
		"http://a":            "must be https",
		"https://2001:db8::1": "brackets",
		"[2001:db8::1":        "]",
		"[fe80::1%25eth0]:1":  "zone",
		"*.example.com":       `"*"`,
		"10.96.0.0/12":        "path",
		"https//example.com":  "path",
		"https://a/b c":       "percent-encoded",
		"jane:hunter2@a":      "password",
		"a/?token=hunter2":    "query",
		"a#hunter2":           "fragment",

		"https://a/" + strings.Repeat("x", 1<<20): "limit",
	} {
		_, err := hostname.ParseEndpoint(input)
		if assert.ErrorContains(t, err, cause, "%.40q", input) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{"a:1", "::1", "[::1]:6443", "HTTPS://Bücher.example./a%2F/", "1.2.3.4", "https://a/%40 ü"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		e, err := hostname.ParseEndpoint(input)
		if err != nil {
			return
		}
		u, err := url.Parse(e.URL())
		require.NoError(t, err)
		require.Equal(t, e.Host, u.Hostname())
		again, err := hostname.ParseEndpoint(e.URL())
		require.NoError(t, err)
		require.Equal(t, e, again)
	})
}
