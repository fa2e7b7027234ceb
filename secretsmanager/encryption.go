package secretsmanager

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
)

// dataEncryptionKey is one generation: a whole configuration, since a rotation may change the
// provider and the resources together with the key.
const dataEncryptionKey = "encryption-key.yaml"

const maxResources = 256

// EncryptionKeySpec declares the key with which the API server encrypts data in etcd. It is a root.
//
// Its Secret has encryption-config.yaml, the EncryptionConfiguration. A changed Provider or
// Resources takes effect at the next rotation. A new key's configuration does not read unencrypted
// data: for a cluster that has some, adopt [Unencrypted] and rotate.
type EncryptionKeySpec struct {
	Name string
	// Provider is "secretbox" (the default), "aescbc" or "aesgcm". An aesgcm key must be rotated
	// every 200,000 writes.
	Provider string
	// Resources are such as "secrets", "deployments.apps", "*.apps" or "*.*". They default to those of
	// the present key, or else to "secrets".
	Resources []string
	Labels    map[string]string
}

// SecretName returns Name.
func (s EncryptionKeySpec) SecretName() string { return s.Name }

// Unencrypted returns the [Adoption.Data] of a cluster that runs with no encryption configuration.
func Unencrypted() Material {
	config, _ := encryptionconfig.New(encryptionconfig.Entry{ // these types cannot fail
		Resources: []string{"secrets"}, Providers: []encryptionconfig.Provider{encryptionconfig.NewProvider("identity")},
	}).YAML()
	return Material{DataEncryptionConfig: config}
}

func (s EncryptionKeySpec) compile() (*node, error) {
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
	n := &node{name: s.Name, kind: KindEncryptionKey, labels: s.Labels, judge: ringJudge{k}}
	return n.finish(newFingerprint().text(k.provider).text(k.resources...))
}

// distinctResources sorts selectors and drops those that another covers, as the API server demands.
func distinctResources(selectors []string) []string {
	all := slices.Compact(slices.Sorted(slices.Values(selectors)))
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool {
		return slices.ContainsFunc(all, func(other string) bool { return other != s && encryptionconfig.Covers(other, s) })
	})
}

// encryption is the keeper of an encryption key.
type encryption struct {
	provider  string
	resources []string
}

func (encryption) ownKeys() []string { return []string{dataEncryptionKey} }

func encrypts(entry encryptionconfig.Entry) bool { return entry.Providers[0].Identity == nil }

func (k encryption) generate(r *ring, _ *situation, _ *maker) (*generation, error) {
	raw := make([]byte, 32)
	_, _ = rand.Read(raw) // never fails
	// The random name is never reused, whatever the history of the cluster.
	key := encryptionconfig.Key{Name: "key-" + strings.ToLower(rand.Text()[:12]), Secret: base64.StdEncoding.EncodeToString(raw)}
	providers := []encryptionconfig.Provider{encryptionconfig.NewProvider(cmp.Or(k.provider, "secretbox"), key)}

	config := encryptionconfig.New(encryptionconfig.Entry{Resources: k.resources, Providers: providers})
	if len(k.resources) == 0 {
		config.Entries[0].Resources = []string{"secrets"}
		if old := r.first(current); old != nil && slices.ContainsFunc(old.config.Entries, encrypts) {
			config.Entries = slices.Clone(old.config.Entries)
			for i, entry := range config.Entries {
				if config.Entries[i].Providers = entry.Providers[:1]; encrypts(entry) {
					config.Entries[i].Providers = providers
				}
			}
		}
	}
	file, err := config.YAML()
	return &generation{data: Material{dataEncryptionKey: file}}, err
}

func encryptionMarks(file []byte) ([]string, error) {
	g := &generation{data: Material{dataEncryptionKey: file}}
	err := encryption{}.open(g, nil)
	return g.marks, err
}

func (encryption) open(g *generation, _ *situation) (err error) {
	if g.config, err = encryptionconfig.Parse(g.data[dataEncryptionKey]); err != nil {
		return err
	}
	g.marks = nil
	for _, id := range g.config.KeyIDs() {
		g.marks = append(g.marks, markOf([]byte(id)))
	}
	return nil
}

func (k encryption) derive(r *ring, _ *situation) (Material, facts, error) {
	var configs []encryptionconfig.Config
	for _, g := range r.accepted() {
		configs = append(configs, g.config)
	}
	file, err := encryptionconfig.Merge(configs...).YAML()

	var encrypted []string
	otherProvider := false
	for _, entry := range r.first(next, current).config.Entries {
		if provider, _ := entry.Providers[0].Type(); encrypts(entry) {
			encrypted, otherProvider = append(encrypted, entry.Resources...), otherProvider || provider != k.provider
		}
	}
	var d differences
	d.addIf(encrypted == nil, "encryption itself")
	d.addIf(k.provider != "" && otherProvider, "Provider "+k.provider)
	d.addIf(len(k.resources) > 0 && !slices.Equal(k.resources, distinctResources(encrypted)), "Resources")
	return Material{DataEncryptionConfig: file}, facts{Pending: d.String()}, err
}

func (encryption) tend(*ring, *situation) (*move, error) { return nil, nil }

func (k encryption) split(data Material, _ *situation) (Material, []Material, error) {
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
	return Material{dataEncryptionKey: file}, nil, err
}

func (k encryption) admits(r *ring, successor *generation, _ *situation) error {
	if successor == nil {
		usesKMS := func(entry encryptionconfig.Entry) bool { return entry.Providers[0].KMS != nil }
		if k.provider == "" && slices.ContainsFunc(r.first(current).config.Entries, usesKMS) {
			return errors.New("a KMS encrypts now; give a successor, or set Provider to move to a local key")
		}
		return nil
	}
	// The API server cannot tell apart two keys of one name, and old backups hold the retired names.
	names := successor.config.KeyNames()
	for _, g := range r.generations {
		if config, err := encryptionconfig.Parse(g.data[dataEncryptionKey]); err == nil {
			for _, name := range config.KeyNames() {
				if slices.Contains(names, name) {
					return fmt.Errorf("the successor reuses the key name %q", name)
				}
			}
		}
	}
	return nil
}
