package hostname_test

import (
	"flag"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/internal/hostname"
)

var longest = strings.Repeat(strings.Repeat("a", 63)+".", 3) + strings.Repeat("b", 61)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	m.Run()
}

func TestHost(t *testing.T) {
	for input, want := range map[string]string{
		"localhost":                             "localhost",
		"etcd-0":                                "etcd-0",
		"internal-Prod-LB-1A2B.elb.example.com": "internal-prod-lb-1a2b.elb.example.com",
		"API.example.com.":                      "api.example.com",
		"\ufeff api.example.com\r\n":            "api.example.com",
		"\u00a0api.example.com\u00a0":           "api.example.com",
		"BÜCHER.example":                        "xn--bcher-kva.example",
		"bu\u0308cher。example。":                 "xn--bcher-kva.example",
		"XN--BCHER-KVA.example":                 "xn--bcher-kva.example",
		"straße.example":                        "xn--strae-oqa.example",
		"shoot--dev--a.example":                 "shoot--dev--a.example",
		"10.0.0.1.nip.io":                       "10.0.0.1.nip.io",
		longest + ".":                           longest,
		" 10.96.0.1 ":                           "10.96.0.1",
		" \ufeff10.96.0.1":                      "10.96.0.1",
		"::ffff:10.96.0.1":                      "10.96.0.1",
		"2001:DB8:0:0::A":                       "2001:db8::a",
		"[2001:db8::1]":                         "2001:db8::1",
	} {
		got, err := hostname.Host(input)
		require.NoError(t, err, input)
		assert.Equal(t, want, got)
	}
}

func TestHostRefuses(t *testing.T) {
	for input, cause := range map[string]string{
		"": "is empty", " ": "is empty", ".": "is empty",
		"a..b": "label that is empty", ".a": "label that is empty", "a..": "label that is empty",
		"-a.b": "hyphen", "a.b-": "hyphen",
		"a b": "only letters", "a_b": "only letters", "a\x00b": "only letters", "a,b": "only letters",
		"api.example.com:6443": "without scheme, port or zone", "https://a": "without scheme", "fe80::1%eth0": "zone",
		"*.example.com": `"*"`,
		"10.96.0":       "ends in a number", "10.96.0.256": "ends in a number", "010.96.0.1": "ends in a number",
		"a\xff.example":                  "UTF-8",
		longest + "b":                    "longer than 253",
		strings.Repeat("a", 64) + ".com": "longer than 63",
		strings.Repeat("ü", 1<<20):       "longer than 253",
	} {
		_, err := hostname.Host(input)
		if assert.ErrorContains(t, err, cause, "%.40q", input) {
			assert.Less(t, len(err.Error()), 400)
		}
	}
}

func TestKindsOfName(t *testing.T) {
	kinds := []func(string) (string, error){hostname.Host, hostname.Pattern, hostname.Domain, hostname.Record}
	for input, want := range map[string][4]string{
		"*.K8s.example": {"", "*.k8s.example", "", "*.k8s.example"},
		"*.bücher.test": {"", "*.xn--bcher-kva.test", "", "*.xn--bcher-kva.test"},
		"_Acme.example": {"", "", "", "_acme.example"},
		"10.0.0.1":      {"10.0.0.1", "10.0.0.1", "", ""},
		"666":           {"666", "666", "", ""},
		"Rack1.07":      {"rack1.07", "rack1.07", "", ""},
		"*":             {}, "*.": {}, "a.*.example": {}, "*a.example": {}, "*.*.example": {},
	} {
		for i, normal := range kinds {
			got, err := normal(input)
			assert.Equal(t, want[i], got, "%q, kind %d", input, i)
			assert.Equal(t, want[i] == "", err != nil, "%q, kind %d", input, i)
		}
	}
}

func TestNormalInputDoesNotAllocate(t *testing.T) {
	for _, input := range []string{"api.example.com", "etcd-0", "10.96.0.1"} {
		assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = hostname.Pattern(input) }), input)
	}
}

func TestSpellingsOfAnAddressAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		ip, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "ip"))
		long := netip.AddrFrom16(ip.As16()).StringExpanded()
		for _, input := range []string{ip.String(), strings.ToUpper(long), "[" + long + "]"} {
			got, err := hostname.Host(input)
			require.NoError(t, err)
			require.Equal(t, ip.Unmap().String(), got)
		}
	})
}

func FuzzPattern(f *testing.F) {
	for _, seed := range []string{"API.example.com.", "*.bücher.example", "[::ffff:1.2.3.4]", " \ufeffa", "xn--a.ü"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		require.Equal(t, hostname.Trim(input), hostname.Trim(hostname.Trim(input)))
		host, err := hostname.Pattern(input)
		if err != nil {
			return
		}
		require.Empty(t, strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789.-:*"))
		again, err := hostname.Pattern(strings.ToUpper(host))
		require.NoError(t, err)
		require.Equal(t, host, again)
	})
}

func BenchmarkHost(b *testing.B) {
	for name, input := range map[string]string{"ascii": "api.example.com", "longest": longest, "ipv4": "10.96.0.1", "idna": "bücher.example"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = hostname.Host(input)
			}
		})
	}
}

func TestCIDR(t *testing.T) {
	for typed, want := range map[string]string{" 10.96.3.4/12\r": "10.96.0.0/12", "\ufeffFD00::1/108": "fd00::/108"} {
		prefix, err := hostname.CIDR(typed)
		require.NoError(t, err)
		assert.Equal(t, want, prefix.String())
	}
	for _, bad := range []string{"", "10.0.0.0", "10.0.0.0/33", "::ffff:10.0.0.0/120"} {
		_, err := hostname.CIDR(bad)
		assert.ErrorContains(t, err, `"`+bad+`"`)
	}
}

func TestNodeNamesAreThoseOfTheAPIServer(t *testing.T) {
	label := rapid.SampledFrom([]string{"a", "666", "07", "256", "a-b", "-a", "a-", "a_b", "*", "", "xn--a", strings.Repeat("a", 64), strings.Repeat("b", 125)})
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOfN(label, 1, 4).Draw(t, "labels"), ".")
		got, err := hostname.Node(name)
		require.Equal(t, len(validation.IsDNS1123Subdomain(name)) == 0, err == nil && got == name, "%v", err)
	})
}
