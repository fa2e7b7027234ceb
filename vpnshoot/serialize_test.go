package vpnshoot_test

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

func payloadOf(t require.TestingT, m *vpnshoot.Manifests) map[string][]byte {
	data, err := m.Payload()
	require.NoError(t, err)
	return data
}

func annotate(n int) change {
	return func(v *vpnshoot.Values) {
		v.PodAnnotations = map[string]string{}
		for i := range n {
			v.PodAnnotations["checksum/"+hexSum([]byte(strconv.Itoa(i)))[:8]] = "some value"
		}
	}
}

func TestSameInputSameBytes(t *testing.T) {
	for _, contract := range contracts() {
		v := valuesFor(contract, withVPA, annotate(200))
		c := credentialsFor(pkitest.NewCA(t), v)
		first := renderWith(t, v, c)
		for range 5 {
			again := renderWith(t, v, c)
			require.Equal(t, yamlOf(t, first), yamlOf(t, again))
			require.Equal(t, payloadOf(t, first), payloadOf(t, again))
		}
	}
}

func TestPayloadHoldsTheSameObjectsUnderGardenersKeys(t *testing.T) {
	m := render(t, valuesFor(vpnshoot.Legacy, withVPA, onVersion("1.24")))
	payload := payloadOf(t, m)
	assert.Subset(t, slices.Collect(maps.Keys(payload)), []string{
		"deployment__kube-system__vpn-shoot.yaml",
		"clusterrole____system_gardener.cloud_vpn-seed.yaml",
		"rolebinding__kube-system__gardener.cloud_psp_vpn-shoot.yaml",
		"secret__kube-system__" + secretsOf(m)["vpn-shoot-ca"].Name + ".yaml",
	})
	var objects []*unstructured.Unstructured
	for _, text := range payload {
		object := decode(t, text)[0]
		delete(object.Object, "status")
		objects = append(objects, object)
	}
	assert.ElementsMatch(t, decode(t, []byte(yamlOf(t, m))), objects)
}

func TestPayloadRefusesADuplicateKey(t *testing.T) {
	m := render(t, valuesFor(vpnshoot.VPN2))
	m.Objects()[1].SetName(m.Objects()[0].GetName())
	_, err := m.Payload()
	require.ErrorContains(t, err, "two objects have the key secret__kube-system__vpn-shoot-ca-")
}

func TestTextStaysText(t *testing.T) {
	v := valuesFor(vpnshoot.Reversed)
	c := credentialsFor(pkitest.NewCA(t), v)
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"yes", "on", "n", "~", "null", "1e3", "0x1f", "010", "1_000", "1:20", ".inf", "2024-01-01", "<<", "=", "---", "...",
		"\n", "\r\n", " ", "\t", ": ", " #", "- ", "*a", "&a", "!!binary", "|", "{", "\u0085", "\u2028", "\ufeff", "\x7f", "kind: Secret",
	}))
	rapid.Check(t, func(t *rapid.T) {
		text := ""
		for _, p := range rapid.SliceOfN(piece, 1, 4).Draw(t, "pieces") {
			text += p
		}
		key := rapid.SampledFrom([]string{"note", "y", "123", "true", "1e3"}).Draw(t, "key")
		v.PodAnnotations = map[string]string{key: text}
		m := renderWith(t, v, c)
		objects := decode(t, []byte(yamlOf(t, m)))
		require.Len(t, objects, len(m.Objects()))
		for _, workload := range append(decode(t, payloadOf(t, m)["deployment__kube-system__vpn-shoot.yaml"]), objects[len(objects)-1]) {
			got, _, err := unstructured.NestedString(workload.Object, "spec", "template", "metadata", "annotations", key)
			require.NoError(t, err)
			require.Equal(t, text, got)
		}
	})
}

func benchmarkSizes(b *testing.B, run func(vpnshoot.Values, vpnshoot.Credentials, *vpnshoot.Manifests) error) {
	b.Helper()
	for _, size := range []struct {
		name   string
		values vpnshoot.Values
	}{
		{"usual", valuesFor(vpnshoot.VPN2, withVPA)},
		{"highly-available", valuesFor(vpnshoot.VPN2, withVPA, withHA)},
		{"20-clients", valuesFor(vpnshoot.VPN2, withVPA, ha(vpnshoot.HighAvailability{Clients: 20}))},
		{"limits", valuesFor(vpnshoot.VPN2, withVPA, ha(vpnshoot.HighAvailability{Servers: 20, Clients: 20}), nodes(manyRanges(64)...), annotate(9000))},
	} {
		c := credentialsFor(pkitest.NewCA(b), size.values)
		m := renderWith(b, size.values, c)
		b.Run(size.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				require.NoError(b, run(size.values, c, m))
			}
		})
	}
}

func BenchmarkRender(b *testing.B) {
	benchmarkSizes(b, func(v vpnshoot.Values, c vpnshoot.Credentials, _ *vpnshoot.Manifests) error {
		_, err := vpnshoot.Render(v, c)
		return err
	})
}

func BenchmarkPayload(b *testing.B) {
	benchmarkSizes(b, func(_ vpnshoot.Values, _ vpnshoot.Credentials, m *vpnshoot.Manifests) error {
		_, err := m.Payload()
		return err
	})
}

func BenchmarkYAML(b *testing.B) {
	benchmarkSizes(b, func(_ vpnshoot.Values, _ vpnshoot.Credentials, m *vpnshoot.Manifests) error {
		_, err := m.YAML()
		return err
	})
}
