package vpnshoot_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

func pods(cidrs ...string) change  { return func(v *vpnshoot.Values) { v.Networks.Pods = cidrs } }
func nodes(cidrs ...string) change { return func(v *vpnshoot.Values) { v.Networks.Nodes = cidrs } }
func seedPods(cidr string) change  { return func(v *vpnshoot.Values) { v.Networks.SeedPods = cidr } }
func tunnel(cidr string) change    { return func(v *vpnshoot.Values) { v.Networks.Tunnel = cidr } }
func image(name string) change     { return func(v *vpnshoot.Values) { v.Image = name } }
func endpoint(host string) change  { return func(v *vpnshoot.Values) { v.Proxy.Endpoint = host } }
func port(n int) change            { return func(v *vpnshoot.Values) { v.Proxy.Port = n } }
func header(text string) change    { return func(v *vpnshoot.Values) { v.Proxy.Header = text } }
func headerName(s string) change   { return func(v *vpnshoot.Values) { v.Proxy.HeaderName = s } }

func families(list ...corev1.IPFamily) change {
	return func(v *vpnshoot.Values) { v.IPFamilies = list }
}

func ha(settings vpnshoot.HighAvailability) change {
	return func(v *vpnshoot.Values) { v.HighAvailability = &settings }
}

func manyRanges(n int) []string {
	ranges := make([]string, n)
	for i := range ranges {
		ranges[i] = fmt.Sprintf("172.%d.%d.0/24", 16+i/256%16, i%256)
	}
	return ranges
}

func TestContractIsAnExplicitChoice(t *testing.T) {
	for _, contract := range []vpnshoot.Contract{"", "wireguard"} {
		requireFault(t, valuesFor(contract).Validate(), "contract", `"legacy", "reversed", "vpn2"`)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	legacy, reversed, vpn2 := vpnshoot.Legacy, vpnshoot.Reversed, vpnshoot.VPN2
	for _, test := range []struct {
		values     vpnshoot.Values
		path, word string
	}{
		{valuesFor(vpn2, image("")), "image", "Required"},
		{valuesFor(vpn2, image("vpn client")), "image", "image reference"},
		{valuesFor(vpn2, image("example.com/VPN:1")), "image", "lower-case"},
		{valuesFor(vpn2, image("https://example.com/vpn")), "image", "image reference"},
		{valuesFor(vpn2, image("vpn:")), "image", "image reference"},
		{valuesFor(vpn2, image("vpn@sha256:abc")), "image", "image reference"},
		{valuesFor(vpn2, image(strings.Repeat("a", 1<<20))), "image", "512"},
		{valuesFor(vpn2, onVersion("latest")), "kubernetesVersion", "such as 1.34"},
		{valuesFor(vpn2, onVersion("0.34.3")), "kubernetesVersion", "such as 1.34"},
		{valuesFor(vpn2, pods()), "networks.pods", "Required"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.Networks.Services = []string{" "} }), "networks.services", "Required"},
		{valuesFor(vpn2, pods("10.0.0.0/16", "10.2.0.0")), "networks.pods[1]", "must be a CIDR"},
		{valuesFor(vpn2, pods("::ffff:10.0.0.0/112")), "networks.pods[0]", "must be a CIDR"},
		{valuesFor(vpn2, nodes(manyRanges(65)...)), "networks.nodes", "at most 64"},
		{valuesFor(vpn2, seedPods("")), "networks.seedPods", "Required"},
		{valuesFor(vpn2, seedPods("10.1.0.0/16; reboot")), "networks.seedPods", "must be a CIDR"},
		{valuesFor(vpn2, endpoint("")), "proxy.endpoint", "Required"},
		{valuesFor(vpn2, endpoint("https://api.example.com/vpn")), "proxy.endpoint", "path"},
		{valuesFor(vpn2, endpoint(strings.Repeat("abcde.", 40)+"com")), "proxy.endpoint", "230"},
		{valuesFor(vpn2, endpoint("api.example.com:443"), port(8443)), "proxy.endpoint", "another port"},
		{valuesFor(vpn2, port(65536)), "proxy.port", "1 to 65535"},
		{valuesFor(vpn2, port(-1)), "proxy.port", "1 to 65535"},
		{valuesFor(vpn2, header("")), "proxy.header", "Required"},
		{valuesFor(vpn2, header(strings.Repeat("a", 161))), "proxy.header", "160"},
		{valuesFor(vpn2, header("tunnel"), withHA), "proxy.header", "vpn-seed-server"},
		{valuesFor(vpn2, headerName(strings.Repeat("a", 51))), "proxy.headerName", "50"},
		{valuesFor(reversed, headerName("X-Gardener-Destination")), "proxy.headerName", "always sends Reversed-VPN"},
		{valuesFor(vpn2, ha(vpnshoot.HighAvailability{Servers: -1})), "highAvailability.servers", "1 to 20"},
		{valuesFor(vpn2, ha(vpnshoot.HighAvailability{Clients: 1 << 30})), "highAvailability.clients", "1 to 20"},
		{valuesFor(vpn2, ha(vpnshoot.HighAvailability{BondingMode: "lacp"})), "highAvailability.bondingMode", "balance-rr"},
		{valuesFor(vpn2, families("IPv5")), "ipFamilies[0]", "IPv6"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.VPA = &vpnshoot.VPA{UpdateMode: "Auto"} }), "vpa.updateMode", "Recreate"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.PodAnnotations = map[string]string{"a b": ""} }), "podAnnotations", "name part"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.PodAnnotations = map[string]string{"a": "\xff"} }), "podAnnotations[a]", "UTF-8"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.NodeSelector = map[string]string{"a": "b c"} }), "nodeSelector", "valid label"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) {
			v.Resources = &corev1.ResourceRequirements{
				Requests: corev1.ResourceList{"cpu": resource.MustParse("2")}, Limits: corev1.ResourceList{"cpu": resource.MustParse("1")},
			}
		}), "resources.requests[cpu]", "above the limit of 1"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.Monitoring.APIServer = "http://api" }), "monitoring.apiServer", "https"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.Monitoring.BlackboxExporter = "box/probe" }), "monitoring.blackboxExporter", "path"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.Monitoring.CASecret = "a/b" }), "monitoring.caSecret", "subdomain"},
		{valuesFor(legacy, port(8132)), "proxy", "no such setting"},
		{valuesFor(vpn2, func(v *vpnshoot.Values) { v.AllowedSources = []string{"0.0.0.0/0"} }), "allowedSources", "no such setting"},
		{valuesFor(reversed, withHA), "highAvailability", "no such setting"},
		{valuesFor(reversed, families("IPv4")), "ipFamilies", "no such setting"},
		{valuesFor(reversed, func(v *vpnshoot.Values) { v.AutoMTU = true }), "autoMTU", "no such setting"},
	} {
		t.Run(test.path, func(t *testing.T) {
			_, err := vpnshoot.Render(test.values, vpnshoot.Credentials{})
			requireFault(t, err, test.path, test.word)
			assert.Less(t, len(err.Error()), 1000)
		})
	}
}

func TestOneErrorNamesEveryFault(t *testing.T) {
	err := valuesFor(vpnshoot.VPN2, image(""), pods("x"), port(-1)).Validate()
	requireFault(t, err, "image", "networks.pods[0]", "proxy.port")
}

func TestImagesOfEveryForm(t *testing.T) {
	for _, name := range []string{
		"vpn", "vpn:0.51.0", "localhost:5000/a/b__c/vpn-client:V1_x", "[::1]:5000/vpn", "Registry.Example.com/vpn",
		"example.com/vpn:1@sha256:" + strings.Repeat("0a", 32),
	} {
		assert.Equal(t, name, podOf(render(t, valuesFor(vpnshoot.VPN2, image(name)))).Spec.Containers[0].Image)
	}
}

func TestNothingUnsafeReachesOpenVPNsConfiguration(t *testing.T) {
	for _, text := range []string{"a b", "a\tb", "a\nup x", "a\rb", "a\x00b", `a"b`, "a'b", `a\b`, "#a", ";a", "$(POD_NAME)", "a\u2028b"} {
		requireFault(t, valuesFor(vpnshoot.VPN2, header(text)).Validate(), "proxy.header")
		requireFault(t, valuesFor(vpnshoot.VPN2, headerName(text)).Validate(), "proxy.headerName")
		requireFault(t, valuesFor(vpnshoot.VPN2, endpoint(text)).Validate(), "proxy.endpoint")
	}
	err := valuesFor(vpnshoot.VPN2, endpoint("https://jane:hunter2@api.example.com")).Validate()
	requireFault(t, err, "proxy.endpoint")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestPortAndHeaderNameDefaultAsAPair(t *testing.T) {
	for _, test := range []struct {
		changes          []change
		host, port, name string
	}{
		{nil, "api.internal.example.com.", "8443", "X-Gardener-Destination"},
		{[]change{port(8132)}, "api.internal.example.com.", "8132", "Reversed-VPN"},
		{[]change{headerName("reversed-vpn")}, "api.internal.example.com.", "8132", "Reversed-VPN"},
		{[]change{endpoint("api.example.com:8132")}, "api.example.com", "8132", "Reversed-VPN"},
		{[]change{endpoint("https://Bücher.example.:443/"), headerName("X-Route")}, "xn--bcher-kva.example.", "443", "X-Route"},
		{[]change{endpoint("[2001:DB8::1]:8443"), dualStack}, "2001:db8::1", "8443", "X-Gardener-Destination"},
	} {
		assert.Subset(t, clientEnv(t, valuesFor(vpnshoot.VPN2, test.changes...)),
			map[string]string{"ENDPOINT": test.host, "OPENVPN_PORT": test.port, "REVERSED_VPN_HEADER_KEY": test.name})
	}
}

func TestLegacyIsNotOpenToTheWorldByDefault(t *testing.T) {
	v := valuesFor(vpnshoot.Legacy)
	v.AllowedSources = nil
	requireFault(t, v.Validate(), "allowedSources", "0.0.0.0/0")
	v.AllowedSources = []string{"0.0.0.0/0"}
	assert.Contains(t, yamlOf(t, render(t, v)), "loadBalancerSourceRanges:\n  - 0.0.0.0/0\n")
}

func TestOverlapWithTheTunnelNamesBothRanges(t *testing.T) {
	for _, contract := range contracts()[:2] {
		requireFault(t, valuesFor(contract, nodes("192.168.0.0/16")).Validate(), "networks.nodes[0]", "192.168.0.0/16", "192.168.123.0/24")
		requireFault(t, valuesFor(contract, nodes("192.168.123.64/26")).Validate(), "networks.nodes[0]", "192.168.123.0/24")
		requireFault(t, valuesFor(contract, tunnel("10.9.0.0/24")).Validate(), "networks.tunnel", "no such setting")
	}

	// The tunnel of vpn2 is IPv6, and can be moved.
	require.NoError(t, valuesFor(vpnshoot.VPN2, nodes("192.168.0.0/16")).Validate())
	requireFault(t, valuesFor(vpnshoot.VPN2, nodes("fd8f::/16")).Validate(), "networks.nodes[0]", "fd8f::/16", "fd8f:6d53:b97a:1::/96")
	requireFault(t, valuesFor(vpnshoot.VPN2, tunnel("10.9.0.0/24")).Validate(), "networks.tunnel", "IPv6 /96")
	requireFault(t, valuesFor(vpnshoot.VPN2, dualStack, tunnel("fd00:10::/96")).Validate(), "networks.tunnel", "fd00:10::/56 (networks.pods[1])")
	pod := podOf(render(t, valuesFor(vpnshoot.VPN2, nodes("fd8f::/16"), tunnel("FD00:99::/96")))).Spec
	assert.Equal(t, "fd00:99::/96", envOf(pod.InitContainers[0])["VPN_NETWORK"])
	assert.Equal(t, "fd00:99::/96", envOf(pod.Containers[0])["VPN_NETWORK"])
}

func TestReservedRanges(t *testing.T) {
	for first := 240; first <= 244; first++ {
		cidr, reserved := fmt.Sprintf("%d.1.0.0/16", first), fmt.Sprintf("%d.0.0.0/8", first)
		requireFault(t, valuesFor(vpnshoot.VPN2, pods(cidr)).Validate(), "networks.pods[0]", reserved, "reserved")
		requireFault(t, valuesFor(vpnshoot.VPN2, seedPods(cidr)).Validate(), "networks.seedPods", reserved)
		require.NoError(t, valuesFor(vpnshoot.Reversed, pods(cidr)).Validate())
	}
	require.NoError(t, valuesFor(vpnshoot.VPN2, pods("245.0.0.0/8")).Validate())
	requireFault(t, valuesFor(vpnshoot.VPN2, pods("245.0.0.0/8", "172.16.0.0/24")).Validate(), "networks.pods", "/8")
}

func TestHostingPodsMayOverlapOnlyWhereTheImageTranslates(t *testing.T) {
	require.NoError(t, valuesFor(vpnshoot.VPN2, seedPods("100.96.0.0/16")).Validate())
	require.NoError(t, valuesFor(vpnshoot.Reversed, seedPods("")).Validate())
	requireFault(t, valuesFor(vpnshoot.Reversed, seedPods("100.96.0.0/16")).Validate(), "networks.seedPods", "100.96.0.0/11")
	requireFault(t, valuesFor(vpnshoot.VPN2, dualStack, seedPods("fd00:10::/64")).Validate(), "networks.seedPods", "fd00:10::/56")
}

func TestFamiliesAndSeveralRanges(t *testing.T) {
	ipv6 := func(v *vpnshoot.Values) {
		v.Networks.Pods, v.Networks.Services, v.Networks.Nodes = []string{"fd00:10::/56"}, []string{"fd00:20::/108"}, nil
	}
	two := pods("172.17.0.0/16", "172.16.0.0/16")
	for _, contract := range contracts()[:2] {
		requireFault(t, valuesFor(contract, ipv6).Validate(), "networks.pods[0]", "IPv4 only")
		requireFault(t, valuesFor(contract, two).Validate(), "networks.pods", "one range of each kind")
	}
	requireFault(t, valuesFor(vpnshoot.Reversed, endpoint("2001:db8::1")).Validate(), "proxy.endpoint", "IPv4 alone")

	assert.Equal(t, "172.17.0.0/16,172.16.0.0/16", clientEnv(t, valuesFor(vpnshoot.VPN2, two))["SHOOT_POD_NETWORKS"])
	assert.Subset(t, clientEnv(t, valuesFor(vpnshoot.VPN2, ipv6)),
		map[string]string{"IP_FAMILIES": "IPv6", "SHOOT_POD_NETWORKS": "fd00:10::/56", "SEED_POD_NETWORK": "10.1.0.0/16"})
	requireFault(t, valuesFor(vpnshoot.VPN2, ipv6, endpoint("192.0.2.1")).Validate(), "proxy.endpoint", "IPv6 alone")
	assert.Equal(t, "IPv4,IPv6", clientEnv(t, valuesFor(vpnshoot.VPN2, ipv6, endpoint("192.0.2.1"), families("ipv6", "ipv4")))["IP_FAMILIES"])
	requireFault(t, valuesFor(vpnshoot.VPN2, dualStack, families("IPv4")).Validate(), "networks.pods[1]", "leaves out")
}

func TestOverlapsAgreeWithComparingEveryPair(t *testing.T) {
	prefix := rapid.Custom(func(t *rapid.T) netip.Prefix {
		addr := netip.AddrFrom4([4]byte{172, 16, rapid.Byte().Draw(t, "third"), 0})
		return netip.PrefixFrom(addr, rapid.IntRange(18, 24).Draw(t, "bits")).Masked()
	})
	rapid.Check(t, func(t *rapid.T) {
		prefixes := rapid.SliceOfNDistinct(prefix, 2, 5, rapid.ID).Draw(t, "ranges")
		var texts []string
		overlap := false
		for i, a := range prefixes {
			texts = append(texts, a.String())
			for _, b := range prefixes[:i] {
				overlap = overlap || a.Overlaps(b)
			}
		}
		err := valuesFor(vpnshoot.VPN2, pods(texts[0]), nodes(texts[1:]...)).Validate()
		require.Equal(t, overlap, err != nil, err)
	})
}

func TestValuesAsTypedGiveTheSameBytes(t *testing.T) {
	clean := valuesFor(vpnshoot.VPN2, dualStack, withVPA, ha(vpnshoot.HighAvailability{BondingMode: "balance-rr"}))
	typed := valuesFor(" VPN2 ",
		image("\ufeffregistry.example.com/vpn:1.0\r\n"),
		pods(" 100.96.1.1/11 , FD00:10:0::/56,", "100.96.0.0/11"),
		seedPods("10.1.2.3/16\n"),
		endpoint(" HTTPS://API.Internal.Example.com.:8443/\n"),
		header(vpnshoot.GardenerHeader("shoot--demo")+"\n"),
		families("ipv6 ", "IPV4"),
		ha(vpnshoot.HighAvailability{Servers: 2, BondingMode: "Balance-RR"}),
	)
	typed.Networks.Services, typed.VPA = clean.Networks.Services, &vpnshoot.VPA{UpdateMode: "inplaceorrecreate"}
	credentials := credentialsFor(pkitest.NewCA(t), clean)
	assert.Equal(t, yamlOf(t, renderWith(t, clean, credentials)), yamlOf(t, renderWith(t, typed, credentials)))
}

func FuzzProxy(f *testing.F) {
	f.Add("api.example.com.:8132", "X-Route", "outbound|1194||vpn-seed-server.a", "10.0.0.0/24,fd00::/64")
	credentials := credentialsFor(pkitest.NewCA(f), valuesFor(vpnshoot.VPN2))
	f.Fuzz(func(t *testing.T, host, name, value, cidrs string) {
		m, err := vpnshoot.Render(valuesFor(vpnshoot.VPN2, endpoint(host), headerName(name), header(value), nodes(cidrs)), credentials)
		if err != nil {
			return
		}
		for _, variable := range podOf(m).Spec.Containers[0].Env {
			require.Regexp(t, `^[[:graph:]]*$`, variable.Value)
			require.False(t, strings.ContainsAny(variable.Value, "\"'\\#;$`"), variable.Value)
		}
	})
}
