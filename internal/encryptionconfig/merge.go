package encryptionconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ProvidersFor returns the providers that apply to a selector: those of the first rule that covers
// it, or identity if there is none. The API server joins all entries that spell that rule.
func (c Config) ProvidersFor(selector string) (providers []Provider) {
	rule := ""
	for _, entry := range c.Entries {
		applies := func(s string) bool {
			if providers == nil {
				return Covers(s, selector)
			}
			return s == rule
		}
		if i := slices.IndexFunc(entry.Resources, applies); i >= 0 {
			rule, providers = entry.Resources[i], append(providers, entry.Providers...)
		}
	}
	if providers == nil {
		return []Provider{NewProvider("identity")}
	}
	return providers
}

// MergedFile returns a file that writes as the first configuration does, and reads whatever any of
// them wrote. It fails if no such file starts an API server.
func MergedFile(configs ...Config) ([]byte, error) {
	if len(configs) == 1 {
		return configs[0].YAML()
	}
	// The API server may reload the file, unless it runs on one that it could not reload.
	rule := eachKMSNamedOnce
	if slices.ContainsFunc(configs, func(c Config) bool { return c.checkKMS(eachKMSNamedOnce) != nil }) {
		rule = kmsV2NamedOnce
	}
	merged := merge(configs)
	err := merged.check(rule)
	if err != nil {
		if merged = merged.withEachKMSOnce(); merged.check(rule) != nil {
			return nil, fmt.Errorf("no file can hold both the old and the new encryption configuration: %w; "+
				"give a new KMS a name of its own, and keep the resources as they are while moving to or from a KMS", err)
		}
	}
	return merged.YAML()
}

// merge gives each selector the providers that it has in any of the configurations, in their order.
func merge(configs []Config) Config {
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
			if id := provider.reads(); !slices.Contains(ids, id) {
				providers, ids = append(providers, provider), append(ids, id)
			}
		}
	}
	return providers, ids
}

// reads returns a text that is equal for providers which decrypt the same data. It holds the keys.
func (p Provider) reads() string {
	if p.KMS != nil {
		if k, err := p.kms(); err == nil {
			return strings.Join([]string{"kms", k.APIVersion, k.Name, k.Endpoint}, "\x00")
		}
	}
	return strings.Join(p.ids(), "\x00")
}

// withEachKMSOnce gives each KMS an entry of its own, with all resources that use it. The API server
// joins the entries of a resource in order, so an entry is cut into what comes before the KMS, the
// KMS, and what follows. The result has no entries if two entries order their KMSs differently.
func (c Config) withEachKMSOnce() Config {
	holders := map[string]int{} // for each KMS, how many entries hold it
	for _, entry := range c.Entries {
		for _, provider := range entry.Providers {
			if provider.KMS != nil {
				holders[provider.reads()]++
			}
		}
	}
	maps.DeleteFunc(holders, func(_ string, entries int) bool { return entries < 2 })
	isShared := func(p Provider) bool { return holders[p.reads()] > 0 }

	var done []Entry
	for rest := slices.Clone(c.Entries); ; {
		next := map[string][]int{} // for each shared KMS, the entries that have come to it
		ready := ""
		for i := range rest {
			entry := &rest[i]
			at := slices.IndexFunc(entry.Providers, isShared)
			if at < 0 {
				// A wildcard masks what follows it, so what can wait goes to the end, in its order.
				continue
			}
			if at > 0 {
				done = append(done, Entry{Resources: entry.Resources, Providers: entry.Providers[:at]})
				entry.Providers = entry.Providers[at:]
			}
			id := entry.Providers[0].reads()
			if next[id] = append(next[id], i); ready == "" && len(next[id]) == holders[id] {
				ready = id
			}
		}
		if len(next) == 0 {
			rest = slices.DeleteFunc(rest, func(entry Entry) bool { return len(entry.Providers) == 0 })
			return New(append(done, rest...)...)
		}
		if ready == "" {
			return New()
		}
		joint := Entry{Providers: rest[next[ready][0]].Providers[:1]}
		for _, i := range next[ready] {
			joint.Resources = append(joint.Resources, rest[i].Resources...)
			rest[i].Providers = rest[i].Providers[1:]
		}
		done = append(done, joint)
	}
}
