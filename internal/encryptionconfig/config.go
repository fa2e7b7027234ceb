// Package encryptionconfig reads, merges and writes the API server's EncryptionConfiguration.
package encryptionconfig

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

const (
	kind       = "EncryptionConfiguration"
	apiVersion = "apiserver.config.k8s.io/v1"
	maxBytes   = 1 << 20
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

// Parse reads YAML or JSON, and refuses what the API server would. No error quotes a key.
func Parse(data []byte) (Config, error) {
	if len(data) > maxBytes {
		return Config{}, fmt.Errorf("the encryption configuration has %d bytes, over the limit of 1 MiB", len(data))
	}
	var c Config
	if err := yaml.UnmarshalStrict(data, &c); err != nil {
		// The parser's own message can quote a key.
		return Config{}, errors.New("not an EncryptionConfiguration: the YAML is malformed, or has an unknown or repeated field")
	}
	if c.Kind != kind || c.APIVersion != apiVersion || len(c.Entries) == 0 {
		return Config{}, fmt.Errorf("not an %s of %s with at least one entry under resources", kind, apiVersion)
	}
	for i, entry := range c.Entries {
		if err := entry.check(); err != nil {
			return Config{}, fmt.Errorf("resources[%d]: %w", i, err)
		}
	}
	return c, nil
}

func (e Entry) check() error {
	if len(e.Resources) == 0 || len(e.Providers) == 0 {
		return errors.New("needs at least one resource and one provider")
	}
	for i, resource := range e.Resources {
		var err error
		if e.Resources[i], err = Resource(resource); err != nil {
			return err
		}
	}
	for i, provider := range e.Providers {
		if err := provider.check(); err != nil {
			return fmt.Errorf("providers[%d]: %w", i, err)
		}
	}
	return nil
}

func (p Provider) check() error {
	set := []bool{p.AESCBC != nil, p.AESGCM != nil, p.Secretbox != nil, p.Identity != nil, p.KMS != nil}
	if first := slices.Index(set, true); first < 0 || slices.Contains(set[first+1:], true) {
		return errors.New("needs exactly one of aescbc, aesgcm, secretbox, kms and identity")
	}
	providerType, keys := p.Type()
	if len(keys) == 0 && p.Identity == nil && p.KMS == nil {
		return errors.New("has no key")
	}
	for i, key := range keys {
		raw, err := base64.StdEncoding.DecodeString(key.Secret)
		sized := len(raw) == 32 || providerType != "secretbox" && (len(raw) == 16 || len(raw) == 24)
		if key.Name == "" || err != nil || !sized {
			return fmt.Errorf("keys[%d]: needs a name, and a secret in base64 of a size that %s takes", i, providerType)
		}
	}
	return nil
}

// YAML returns the file for the API server. Equal configurations give equal bytes.
func (c Config) YAML() ([]byte, error) { return yaml.Marshal(c) }

// Resource returns the normal form of a selector such as "secrets", "deployments.apps", "*.apps",
// "*." for the core group, or "*.*".
func Resource(selector string) (string, error) {
	name, group, dotted := strings.Cut(strings.ToLower(strings.TrimSpace(selector)), ".")
	plain := func(s string) bool { return strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789-.") == "" }
	switch {
	case name == "*" && dotted && (group == "*" || plain(group)):
	case name == "" || !plain(name) || !plain(group):
		return "", fmt.Errorf(`%.100q is not a resource such as "secrets", "deployments.apps", "*.apps" or "*.*"`, selector)
	case group == "":
		if name == "apiserveripinfo" || name == "serviceipallocations" || name == "servicenodeportallocations" {
			return "", fmt.Errorf("the API server cannot encrypt %q", name)
		}
		return name, nil
	}
	if group == "events.k8s.io" || group == "extensions" {
		return "", fmt.Errorf("the API server stores nothing in the group %q", group)
	}
	return name + "." + group, nil
}

// Covers reports whether a selector takes in all that another does. Both are in normal form.
func Covers(selector, other string) bool {
	_, group, _ := strings.Cut(other, ".")
	return selector == other || selector == "*.*" || selector == "*."+group
}
