package kinds

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// DataEncryptionConfig is the data key of the file that the API server reads.
const DataEncryptionConfig = "encryption-config.yaml"

// dataEncryptionKey is one generation: a whole configuration, since a rotation may change the
// provider and the resources together with the key.
const dataEncryptionKey = "encryption-key.yaml"

const maxResources = 256

// EncryptionKey has the fields of secretsmanager.EncryptionKeySpec.
type EncryptionKey struct {
	Name      string
	Provider  string
	Resources []string
	Labels    map[string]string
}

// Unencrypted returns what to adopt for a cluster that runs with no encryption configuration.
func Unencrypted() record.Data {
	config, _ := encryptionconfig.New(encryptionconfig.Entry{ // these types cannot fail
		Resources: []string{"secrets"}, Providers: []encryptionconfig.Provider{encryptionconfig.NewProvider("identity")},
	}).YAML()
	return record.Data{DataEncryptionConfig: config}
}

// Compile returns the spec in normal form.
func (s EncryptionKey) Compile() (*Spec, error) {
	k := encryption{provider: strings.ToLower(hostname.Trim(s.Provider))}
	if !slices.Contains([]string{"", "secretbox", "aescbc", "aesgcm"}, k.provider) {
		return nil, fmt.Errorf("field Provider: %.50q is not secretbox, aescbc or aesgcm", s.Provider)
	}
	if len(s.Resources) > maxResources {
		return nil, fmt.Errorf("field Resources: has %d entries, over the limit of %d", len(s.Resources), maxResources)
	}
	for i, resource := range s.Resources {
		selector, err := encryptionconfig.Resource(hostname.Trim(resource))
		if err != nil {
			return nil, fmt.Errorf("field Resources[%d]: %w", i, err)
		}
		k.resources = append(k.resources, selector)
	}
	k.resources = distinctResources(k.resources)
	spec := newSpec(s.Name, KindEncryptionKey, s.Labels, rotating[encryptionconfig.Config]{keyKind: k, guardsData: true})
	return spec.finish(record.NewFields().Text(k.provider).Text(k.resources...))
}

// distinctResources sorts selectors and drops those that another covers, as the API server demands.
func distinctResources(selectors []string) []string {
	all := slices.Compact(slices.Sorted(slices.Values(selectors)))
	wildcards := slices.DeleteFunc(slices.Clone(all), func(s string) bool { return !strings.HasPrefix(s, "*") })
	return slices.DeleteFunc(all, func(s string) bool {
		return slices.ContainsFunc(wildcards, func(other string) bool { return other != s && encryptionconfig.Covers(other, s) })
	})
}

// encryption is the keyKind of an encryption key.
type encryption struct {
	provider  string
	resources []string
}

func (encryption) CurrentKeys() []string { return []string{dataEncryptionKey} }

func encrypts(entry encryptionconfig.Entry) bool { return entry.Providers[0].Identity == nil }

func (k encryption) Generate(ring *keyring[encryptionconfig.Config], _ *Situation, _ *Tools) (*generation[encryptionconfig.Config], error) {
	file, err := k.newConfig(ring).YAML()
	if err != nil {
		return nil, err
	}
	g := &generation[encryptionconfig.Config]{Data: record.Data{dataEncryptionKey: file}}
	return g, k.Open(g, nil)
}

// newConfig returns a configuration with a new key.
func (k encryption) newConfig(ring *keyring[encryptionconfig.Config]) encryptionconfig.Config {
	raw := make([]byte, 32)
	_, _ = rand.Read(raw) // never fails
	// The random name is never reused, whatever the history of the cluster.
	key := encryptionconfig.Key{Name: "key-" + strings.ToLower(rand.Text()[:12]), Secret: base64.StdEncoding.EncodeToString(raw)}
	providers := []encryptionconfig.Provider{encryptionconfig.NewProvider(cmp.Or(k.provider, "secretbox"), key)}

	config := encryptionconfig.New(encryptionconfig.Entry{Resources: k.resources, Providers: providers})
	if len(k.resources) == 0 {
		config.Entries[0].Resources = []string{"secrets"}
		if old := ring.Current(); old != nil && slices.ContainsFunc(old.Payload.Entries, encrypts) {
			config.Entries = slices.Clone(old.Payload.Entries)
			for i, entry := range config.Entries {
				config.Entries[i].Providers = entry.Providers[:1]
				if encrypts(entry) {
					config.Entries[i].Providers = providers
				}
			}
		}
	}
	return config
}

func encryptionKeyHashes(file []byte) ([]string, error) {
	g := &generation[encryptionconfig.Config]{Data: record.Data{dataEncryptionKey: file}}
	err := encryption{}.Open(g, nil)
	return g.Hashes, err
}

func (encryption) Open(g *generation[encryptionconfig.Config], _ *Situation) (err error) {
	if g.Payload, err = encryptionconfig.ParseStored(g.Data[dataEncryptionKey]); err != nil {
		return err
	}
	g.Hashes = nil
	for _, id := range g.Payload.KeyIDs() {
		g.Hashes = append(g.Hashes, record.ShortHash([]byte(id)))
	}
	return nil
}

func (k encryption) Derive(ring *keyring[encryptionconfig.Config], _ *Situation) (record.Data, record.Facts, error) {
	file, err := encryptionconfig.MergedFile(acceptedConfigs(ring)...)

	var encrypted []string
	otherProvider := false
	for _, entry := range ring.Newest().Payload.Entries {
		if provider, _ := entry.Providers[0].Type(); encrypts(entry) {
			encrypted, otherProvider = append(encrypted, entry.Resources...), otherProvider || provider != k.provider
		}
	}
	var d differences
	d.addIf(encrypted == nil, "encryption itself")
	d.addIf(k.provider != "" && otherProvider, "Provider "+k.provider)
	d.addIf(len(k.resources) > 0 && !slices.Equal(k.resources, distinctResources(encrypted)), "Resources")
	isShort := func(g *generation[encryptionconfig.Config]) bool { return g.Data[dataShortKey] != nil }
	facts := record.Facts{Pending: d.String(), Format2: slices.ContainsFunc(ring.All, isShort)}
	return record.Data{DataEncryptionConfig: file}, facts, err
}

// acceptedConfigs starts with the one that writes.
func acceptedConfigs(ring *keyring[encryptionconfig.Config]) (configs []encryptionconfig.Config) {
	for _, g := range ring.Accepted() {
		configs = append(configs, g.Payload)
	}
	return configs
}

func (encryption) DerivedKeyHashes(own *record.Record) []string {
	hashes, _ := encryptionKeyHashes(own.Get(DataEncryptionConfig)) // An unreadable file is written again.
	return hashes
}

func (k encryption) Split(data record.Data, _ *Situation) (record.Data, []record.Data, error) {
	file, err := firstOf(data, DataEncryptionConfig, dataEncryptionKey)
	if err != nil {
		return nil, nil, err
	}
	config, err := encryptionconfig.Parse(file)
	if err != nil {
		return nil, nil, err
	}
	resources := 0
	for _, entry := range config.Entries {
		resources += len(entry.Resources)
	}
	if keys := len(config.KeyIDs()); resources > maxResources || keys > maxAdopted {
		return nil, nil, fmt.Errorf("has %d resources and %d keys, and the limits are %d and %d", resources, keys, maxResources, maxAdopted)
	}
	file, err = config.YAML()
	return record.Data{dataEncryptionKey: file}, nil, err
}

func (k encryption) CheckSuccessor(ring *keyring[encryptionconfig.Config], successor *generation[encryptionconfig.Config], in *Situation) error {
	if successor == nil {
		usesKMS := func(entry encryptionconfig.Entry) bool { return entry.Providers[0].KMS != nil }
		if k.provider == "" && slices.ContainsFunc(ring.Current().Payload.Entries, usesKMS) {
			return errors.New("a KMS encrypts now; give a successor, or set Provider to move to a local key")
		}
		return checkPhases(ring, k.newConfig(ring), in)
	}
	// The API server cannot tell apart two keys of one name, and old backups hold the retired names.
	names := successor.Payload.KeyNames()
	for _, g := range ring.All {
		for _, name := range keyNamesOf(g.Data) {
			if slices.Contains(names, name) {
				return fmt.Errorf("the successor reuses the key name %q", name)
			}
		}
	}
	return checkPhases(ring, successor.Payload, in)
}

// checkPhases returns an error unless the file of each phase of a rotation would start an API server.
func checkPhases(ring *keyring[encryptionconfig.Config], successor encryptionconfig.Config, in *Situation) error {
	old := acceptedConfigs(ring)
	_, atSwitch := encryptionconfig.MergedFile(slices.Concat([]encryptionconfig.Config{successor}, old)...)
	if atSwitch != nil || in.Request.Immediate {
		return atSwitch
	}
	_, atTrust := encryptionconfig.MergedFile(append(old, successor)...)
	return atTrust
}
