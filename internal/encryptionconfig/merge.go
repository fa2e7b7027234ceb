package encryptionconfig

import (
	"cmp"
	"slices"
	"strings"
)

// ProvidersFor returns the providers that apply to a selector: those of the first rule that covers
// it, or identity if there is none. The API server joins all entries that spell that rule.
func (c Config) ProvidersFor(selector string) (providers []Provider) {
	rule := ""
	for _, entry := range c.Entries {
		applies := func(s string) bool { return s == rule || rule == "" && Covers(s, selector) }
		if i := slices.IndexFunc(entry.Resources, applies); i >= 0 {
			rule, providers = entry.Resources[i], append(providers, entry.Providers...)
		}
	}
	if providers == nil {
		return []Provider{NewProvider("identity")}
	}
	return providers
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
	entryOf := map[string]int{}
	for _, selector := range slices.Compact(selectors) {
		providers, ids := union(configs, selector)
		// Selectors share an entry where they can, since a KMS may be named only once in the file.
		id, wildcard := strings.Join(ids, "\x00"), strings.HasPrefix(selector, "*")
		if i, found := entryOf[id]; !found || wildcard && i < len(merged.Entries)-1 {
			entryOf[id], merged.Entries = len(merged.Entries), append(merged.Entries, Entry{Providers: providers})
		}
		entry := &merged.Entries[entryOf[id]]
		entry.Resources = append(slices.DeleteFunc(entry.Resources, func(s string) bool { return Covers(selector, s) }), selector)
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
