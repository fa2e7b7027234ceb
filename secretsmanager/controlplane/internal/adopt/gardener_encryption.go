package adopt

import (
	"encoding/base64"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	gardenerEncryptionKey  = "kube-apiserver-etcd-encryption-key"
	gardenerEncryptionRole = "kube-apiserver-etcd-encryption-configuration"
)

// gardenerProvider returns the provider with the one key of a Secret.
func gardenerProvider(s *corev1.Secret) encryptionconfig.Provider {
	// Without this mark, the data is already the text for the configuration.
	key := encryptionconfig.Key{Name: string(s.Data["key"]), Secret: string(s.Data["secret"])}
	if string(s.Data["encoding"]) == "none" {
		key.Secret = base64.StdEncoding.EncodeToString(s.Data["secret"])
	}
	if provider := string(s.Data["provider"]); provider != "" {
		return encryptionconfig.NewProvider(provider, key)
	}
	return encryptionconfig.NewProvider("aescbc", key)
}

// withProvider returns config with another provider in the place of each entry's keys.
func withProvider(config encryptionconfig.Config, provider encryptionconfig.Provider) encryptionconfig.Config {
	local := func(p encryptionconfig.Provider) bool { return p.Identity == nil && p.KMS == nil }
	out := encryptionconfig.New(slices.Clone(config.Entries)...)
	for i, entry := range out.Entries {
		if at := slices.IndexFunc(entry.Providers, local); at >= 0 {
			out.Entries[i].Providers = slices.Insert(slices.DeleteFunc(slices.Clone(entry.Providers), local), at, provider)
		}
	}
	return out
}

func encryptionData(config encryptionconfig.Config) secretsmanager.Material {
	file, _ := config.YAML() // these types cannot fail
	return Encrypted(file)
}

// encryptionKey makes a generation of each of Gardener's keys. Only the configuration says which
// resources are encrypted, and whether the new key writes yet.
func (g gardenerSet) encryptionKey(given secretsmanager.Material) *found {
	var own *found
	keys := g.byName[gardenerEncryptionKey]
	if s := g.newest(gardenerEncryptionRole, 1); s != nil {
		own = finding(secretNamed(s[0].Name), Encrypted(s[0].Data["encryption-configuration.yaml"]))
	} else if given == nil && keys != nil {
		if g.EncryptedResources == nil {
			g.refuse("no Secret with the label role=%s says what is encrypted: include it, or list every encrypted resource in Config.EncryptedResources", gardenerEncryptionRole)
			return nil
		}
		current := g.newest(gardenerEncryptionKey, 1)[0]
		own = finding(secretNamed(current.Name), encryptionData(encryptionconfig.New(encryptionconfig.Entry{
			Resources: g.EncryptedResources, Providers: []encryptionconfig.Provider{gardenerProvider(current), encryptionconfig.NewProvider("identity")},
		})))
	}
	source := g.encryption(given, own)
	if source == nil || keys == nil {
		return source
	}
	config, ok := g.parseEncryption(source)
	if !ok {
		return nil
	}
	var ids []string // of the current key, and then the old one
	f := g.switched(gardenerEncryptionKey, func(s *corev1.Secret) secretsmanager.Material {
		generation := withProvider(config, gardenerProvider(s))
		ids = append(ids, generation.KeyIDs()[0])
		return encryptionData(generation)
	})
	switch inUse := config.KeyIDs(); {
	case !encrypts(config):
		g.refuse("%s has a key, and %s has none", f.origin, source.origin)
	case slices.ContainsFunc(inUse, func(id string) bool { return !slices.Contains(ids, id) }):
		g.refuse("%s has a key that is not in %s: adopt once Gardener has finished reconciling", source.origin, f.origin)
	case inUse[0] != ids[0]:
		f.unswitch()
	case len(ids) > 1 && !slices.Contains(inUse, ids[1]) && (given != nil || g.byName[gardenerEncryptionRole] != nil):
		// Some releases drop the old key when they complete a rotation, and delete its Secret later.
		f.Previous = nil
	}
	return f
}
