package encryptionconfig

import (
	"cmp"
	"slices"
	"strings"
)

// ProvidersFor returns the providers that apply to a selector: those of the first entry that covers
// it, or identity if there is none.
func (c Config) ProvidersFor(selector string) []Provider {
	for _, entry := range c.Entries {
		if slices.ContainsFunc(entry.Resources, func(s string) bool { return Covers(s, selector) }) {
			return entry.Providers
		}
	}
	return []Provider{NewProvider("identity")}
}

// Merge returns a configuration that writes as the first does, and reads whatever any of them wrote.
func Merge(configs ...Config) Config {
	if len(configs) == 1 {
		return configs[0]
	}
	var selectors []string
	for _, config := range configs {
		for _, entry := range config.Entries {
			selectors = append(selectors, entry.Resources...)
		}
	}
	// The API server refuses a selector that an earlier one masks, so wildcards come last.
	slices.SortFunc(selectors, func(a, b string) int {
		return cmp.Or(strings.Count(a, "*")-strings.Count(b, "*"), strings.Compare(a, b))
	})

	merged := New()
	var lastIDs []string
	for _, selector := range slices.Compact(selectors) {
		providers, ids := union(configs, selector)
		if !slices.Equal(ids, lastIDs) {
			merged.Entries = append(merged.Entries, Entry{Providers: providers})
		}
		// Selectors share an entry where they can, since a KMS may be named only once in the file.
		last := &merged.Entries[len(merged.Entries)-1]
		if strings.HasPrefix(selector, "*") {
			last.Resources = slices.DeleteFunc(last.Resources, func(s string) bool { return Covers(selector, s) })
		}
		last.Resources, lastIDs = append(last.Resources, selector), ids
	}
	return merged
}

func union(configs []Config, selector string) (providers []Provider, ids []string) {
	for _, config := range configs {
		for _, provider := range config.ProvidersFor(selector) {
			if id := strings.Join(provider.ids(), "\x00"); !slices.Contains(ids, id) {
				providers, ids = append(providers, provider), append(ids, id)
			}
		}
	}
	return providers, ids
}
