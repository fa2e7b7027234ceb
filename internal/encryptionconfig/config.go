// Package encryptionconfig reads, merges and writes the API server's EncryptionConfiguration.
package encryptionconfig

import (
	"encoding/json"

	"sigs.k8s.io/yaml"
)

const (
	kind       = "EncryptionConfiguration"
	apiVersion = "apiserver.config.k8s.io/v1"
)

// Config is an EncryptionConfiguration.
type Config struct {
	APIVersion string  `json:"apiVersion"`
	Kind       string  `json:"kind"`
	Entries    []Entry `json:"resources"`
}

// Entry gives some resources their providers. The first provider writes, and all of them read.
type Entry struct {
	Resources []string   `json:"resources"`
	Providers []Provider `json:"providers"`
}

// Provider has exactly one field set.
type Provider struct {
	AESCBC    *Keys           `json:"aescbc,omitempty"`
	AESGCM    *Keys           `json:"aesgcm,omitempty"`
	Secretbox *Keys           `json:"secretbox,omitempty"`
	Identity  *struct{}       `json:"identity,omitempty"`
	KMS       json.RawMessage `json:"kms,omitempty"`
}

// Keys are the keys of a local provider.
type Keys struct {
	Keys []Key `json:"keys"`
}

// Key is a named key in base64.
type Key struct {
	Name   string `json:"name"`
	Secret string `json:"secret"`
}

// New returns a configuration with the given entries.
func New(entries ...Entry) Config {
	return Config{APIVersion: apiVersion, Kind: kind, Entries: entries}
}

// NewProvider returns a provider of the type "aescbc", "aesgcm" or "secretbox". Any other type
// gives identity, which does not encrypt.
func NewProvider(providerType string, keys ...Key) Provider {
	switch providerType {
	case "aescbc":
		return Provider{AESCBC: &Keys{keys}}
	case "aesgcm":
		return Provider{AESGCM: &Keys{keys}}
	case "secretbox":
		return Provider{Secretbox: &Keys{keys}}
	}
	return Provider{Identity: &struct{}{}}
}

// Type returns the provider's type as the file spells it, and its keys if it is a local one.
func (p Provider) Type() (string, []Key) {
	switch {
	case p.AESCBC != nil:
		return "aescbc", p.AESCBC.Keys
	case p.AESGCM != nil:
		return "aesgcm", p.AESGCM.Keys
	case p.Secretbox != nil:
		return "secretbox", p.Secretbox.Keys
	case p.KMS != nil:
		return "kms", nil
	}
	return "identity", nil
}

// ids returns a text for each way in which the provider can decrypt. The texts hold the keys.
func (p Provider) ids() []string {
	providerType, keys := p.Type()
	if keys == nil {
		return []string{providerType + string(p.KMS)}
	}
	ids := make([]string, len(keys))
	for i, key := range keys {
		ids[i] = providerType + "\x00" + key.Name + "\x00" + key.Secret
	}
	return ids
}

// KeyIDs returns a text for each key and each KMS, or one for identity if there are neither.
// The texts hold the keys.
func (c Config) KeyIDs() []string {
	var ids []string
	for _, entry := range c.Entries {
		for _, provider := range entry.Providers {
			if provider.Identity == nil {
				ids = append(ids, provider.ids()...)
			}
		}
	}
	if ids == nil {
		return []string{"identity"}
	}
	return ids
}

// KeyNames returns the names of the local keys.
func (c Config) KeyNames() (names []string) {
	for _, entry := range c.Entries {
		for _, provider := range entry.Providers {
			_, keys := provider.Type()
			for _, key := range keys {
				names = append(names, key.Name)
			}
		}
	}
	return names
}

// YAML returns the file for the API server. Equal configurations give equal bytes.
func (c Config) YAML() ([]byte, error) { return yaml.Marshal(c) }
