package publish

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/checksum"
	"github.com/planekeys/planekeys/secretsmanager"
)

// wanted is what a Copy comes to for one version of its source.
type wanted struct {
	Copy
	object, checksum string
	data             secretsmanager.Material
	renamed          map[string]string     // from the copy's key to the source's
	source           secretsmanager.Status // zero for a copy of Data
	sourceSecret     *corev1.Secret
}

// render is a pure function of a copy and its source, which is nil for a copy of Data.
func render(c Copy, source *corev1.Secret, public bool) (*wanted, error) {
	c.Type = cmp.Or(c.Type, corev1.SecretTypeOpaque)
	if public && c.Type != corev1.SecretTypeOpaque {
		return nil, errors.New("field Type: a ConfigMap has none")
	}
	w := &wanted{Copy: c, object: c.name(), data: secretsmanager.Material{}, renamed: map[string]string{}, sourceSecret: source}
	data, offered := c.Data, slices.Sorted(maps.Keys(c.Data))
	if source != nil {
		if w.source = secretsmanager.Inspect(source, time.Time{}); w.source.Err != nil {
			return nil, w.source.Err
		}
		data, offered = source.Data, w.source.Keys
	}
	keys, err := c.choose(slices.DeleteFunc(offered, func(key string) bool { return strings.HasPrefix(key, hiddenPrefix) }))
	if err != nil {
		return nil, err
	}
	size := 0
	for _, key := range keys {
		name := cmp.Or(c.Rename[key], key)
		if _, taken := w.data[name]; taken {
			return nil, fmt.Errorf("field Rename: two keys would be named %q", name)
		}
		if problems := validation.IsConfigMapKey(name); len(problems) > 0 {
			return nil, fmt.Errorf("key %.100q: %s", name, strings.Join(problems, "; "))
		}
		if size += len(data[key]); size > corev1.MaxSecretSize {
			return nil, errors.New("its data is over the limit of 1 MiB")
		}
		if public && !isPublic(key, data[key]) {
			return nil, fmt.Errorf("%w: key %q is not known to be public, so it cannot go into a ConfigMap; choose certificates or public keys with Keys", secretsmanager.ErrRefused, key)
		}
		w.data[name] = data[key]
		if name != key && source != nil {
			w.renamed[name] = key
		}
	}
	for _, key := range requiredKeys(c.Type) {
		if _, ok := w.data[key]; !ok {
			return nil, fmt.Errorf("field Type: %s needs the key %q", c.Type, key)
		}
	}
	w.checksum = checksum.Data(w.data)
	if c.Immutable {
		w.object = hashedName(c.name(), c.Type, w.data)
	}
	return w, nil
}

// choose returns those of the source's keys, which are sorted, that the copy takes.
func (c Copy) choose(offered []string) ([]string, error) {
	for _, key := range slices.Concat(c.Keys, c.Without, slices.Sorted(maps.Keys(c.Rename))) {
		// That holds for Without too, where a misspelling would publish what was to be left out.
		if _, ok := slices.BinarySearch(offered, key); !ok {
			return nil, fmt.Errorf("its source has no key %.100q, only %q", key, offered)
		}
	}
	chosen := slices.DeleteFunc(offered, func(key string) bool {
		_, renamed := c.Rename[key]
		byDefault := len(c.Keys) == 0 && key != secretsmanager.DataCAKey
		return !byDefault && !renamed && !slices.Contains(c.Keys, key) || slices.Contains(c.Without, key)
	})
	if len(chosen) == 0 {
		return nil, errors.New("no key is left to publish")
	}
	return chosen, nil
}

func isPublic(key string, value []byte) bool {
	switch key {
	case secretsmanager.DataCACert, secretsmanager.DataBundle, secretsmanager.DataChain, corev1.TLSCertKey,
		secretsmanager.DataPublicKeys, secretsmanager.DataSSHPublicKey, secretsmanager.DataAuthorizedKeys:
		return !hasPrivateKey(value) // Data and custom secrets can hold anything
	}
	return false
}

func hasPrivateKey(value []byte) bool { return bytes.Contains(value, []byte("PRIVATE KEY")) }

// requiredKeys returns the keys without which the API server refuses a type.
func requiredKeys(secretType corev1.SecretType) []string {
	return map[corev1.SecretType][]string{
		corev1.SecretTypeTLS:              {corev1.TLSCertKey, corev1.TLSPrivateKeyKey},
		corev1.SecretTypeSSHAuth:          {corev1.SSHAuthPrivateKey},
		corev1.SecretTypeDockerConfigJson: {corev1.DockerConfigJsonKey},
		corev1.SecretTypeDockercfg:        {corev1.DockerConfigKey},
	}[secretType]
}

// hashedName depends on all that cannot change in an immutable Secret.
func hashedName(name string, secretType corev1.SecretType, data secretsmanager.Material) string {
	h := sha256.New()
	_, _ = fmt.Fprintf(h, "%q", secretType) // a hash never fails
	for _, key := range slices.Sorted(maps.Keys(data)) {
		_, _ = fmt.Fprintf(h, "%q%d:%s", key, len(data[key]), data[key])
	}
	return fmt.Sprintf("%s-%x", name, h.Sum(nil)[:5])
}
