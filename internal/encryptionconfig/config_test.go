package encryptionconfig_test

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	ec "github.com/planekeys/planekeys/internal/encryptionconfig"
)

const (
	secret = "c2VjcmV0IGlzIHNlY3VyZSwgb3IgaXMgaXQgbm90Pz8="
	file   = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - aescbc: {keys: [{name: one, secret: "` + secret + `"}]}
      - identity: {}
`
)

func TestParseTakesFilesAsSaved(t *testing.T) {
	want, err := ec.Parse([]byte(file))
	require.NoError(t, err)
	assert.Equal(t, []string{"one"}, want.KeyNames())
	for _, variant := range []string{
		"\ufeff" + file, strings.ReplaceAll(file, "\n", "\r\n"), "---\n" + file, file + "---\n",
		strings.Replace(file, "[secrets]", "[secrets.]", 1), strings.Replace(file, "identity: {}", "{identity: {}, kms: null}", 1),
		strings.NewReplacer("apiserver.config.k8s.io/", "", "Configuration", "Config").Replace(file),
	} {
		got, err := ec.Parse([]byte(variant))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestParseRefusesWithoutQuotingAKey(t *testing.T) {
	for _, change := range [][3]string{
		{"kind: Encryption", "kind: Other", "not an EncryptionConfiguration"},
		{"secret: ", "", "YAML"},
		{`secret: "` + secret + `"`, "secret:" + secret, `field "resources[0].providers[0].aescbc.keys[0].secret:..."`},
		{"aescbc", "rot13", "unknown"},
		{"providers", "Providers", `"resources[0].Providers"`},
		{"name: one", "name: 1", "keys.name"},
		{"name: one", "name: one, name: two", `line 6: key "name"`},
		{"    providers", "\tproviders", "tabs: yaml: line 5"},
		{"[secrets]", "[" + secret + "]", "capital"},
		{"[secrets]", "[secrets, '*.']", "masked"},
		{"identity: {}", "kms: {apiVersion: v3, name: k, endpoint: 'unix:///k'}", "v1 or v2"},
		{"identity: {}", "kms: {apiVersion: v2, name: k, endpoint: 'unix:///k', timeuot: 3s}", `providers[1]: kms: the YAML has an unknown or repeated field "timeuot"`},
		{"=\"", "\"", "base64"},
		{"name: one", `name: ""`, "needs a name"},
		{"[secrets]", "[]", "at least one resource"},
		{"[secrets]", "['*']", "not a resource"},
		{"[secrets]", "[events.events.k8s.io]", "stores nothing"},
		{"identity: {}", "{}", "exactly one"},
		{"resources:\n", "# " + strings.Repeat("x", 1<<20) + "\nresources:\n", "limit"},
	} {
		_, err := ec.Parse([]byte(strings.Replace(file, change[0], change[1], 1)))
		require.ErrorContains(t, err, change[2])
		assert.NotContains(t, err.Error(), secret[:8])
	}
}

func TestMergeWritesAsTheFirstAndReadsAsAll(t *testing.T) {
	selectors := rapid.SampledFrom([]string{"secrets", "events", "deployments.apps", "*.", "*.apps", "*.*"})
	config := rapid.Custom(func(t *rapid.T) ec.Config {
		c := ec.New()
		for range rapid.IntRange(1, 3).Draw(t, "entries") {
			key := ec.Key{Name: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "key"), Secret: base64.StdEncoding.EncodeToString(make([]byte, 32))}
			provider := ec.NewProvider(rapid.SampledFrom([]string{"identity", "secretbox"}).Draw(t, "type"), key)
			c.Entries = append(c.Entries, ec.Entry{Resources: []string{selectors.Draw(t, "selector")}, Providers: []ec.Provider{provider}})
		}
		return c
	})
	rapid.Check(t, func(t *rapid.T) {
		configs := rapid.SliceOfN(config, 2, 3).Draw(t, "configs")
		file, err := ec.MergedFile(configs...)
		require.NoError(t, err)
		merged, err := ec.Parse(file)
		require.NoError(t, err)
		for _, resource := range []string{"secrets", "events", "pods", "deployments.apps", "daemonsets.apps", "widgets.example.com"} {
			require.Equal(t, configs[0].ProvidersFor(resource)[0], merged.ProvidersFor(resource)[0], resource)
			for _, c := range configs {
				require.Subset(t, merged.ProvidersFor(resource), c.ProvidersFor(resource), resource)
			}
		}
		var earlier []string
		for _, entry := range merged.Entries {
			for _, selector := range entry.Resources {
				require.False(t, slices.ContainsFunc(earlier, func(s string) bool { return ec.Covers(s, selector) }), "%s is masked", selector)
				require.False(t, slices.ContainsFunc(entry.Resources, func(s string) bool { return s != selector && ec.Covers(s, selector) }))
				earlier = append(earlier, selector)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(file))
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := ec.Parse(data)
		if err != nil {
			return
		}
		written, err := config.YAML()
		require.NoError(t, err)
		again, err := ec.Parse(written)
		require.NoError(t, err)
		require.Equal(t, config.KeyIDs(), again.KeyIDs())
	})
}

func TestWhatIsAdoptedOrStoredKeepsItsResources(t *testing.T) {
	adopted, err := ec.Parse([]byte(strings.Replace(file, "[secrets]", "[secret, ' pods']", 1)))
	require.NoError(t, err)
	assert.Equal(t, []string{"secret", " pods"}, adopted.Entries[0].Resources)

	_, err = ec.ParseStored([]byte(strings.NewReplacer("[secrets]", "[secrets, secrets]", "identity: {}", "kms: {}").Replace(file)))
	require.NoError(t, err)
}
