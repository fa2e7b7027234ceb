package encryptionconfig

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// naming says which KMS names may stand only once in a file.
type naming int

const (
	kmsV2NamedOnce   naming = iota // what every API server demands
	eachKMSNamedOnce               // what one demands that reloads the file
)

// check returns why the API server would exit on c.
func (c Config) check(rule naming) error {
	if err := c.checkKeys(); err != nil {
		return err
	}
	if err := c.checkSelectors(); err != nil {
		return err
	}
	return c.checkKMS(rule)
}

func (c Config) checkKeys() error {
	if len(c.Entries) == 0 {
		return fmt.Errorf("not an %s with at least one entry under resources", kind)
	}
	for i, entry := range c.Entries {
		if len(entry.Resources) == 0 || len(entry.Providers) == 0 {
			return fmt.Errorf("resources[%d]: needs at least one resource and one provider", i)
		}
		for j, provider := range entry.Providers {
			if err := provider.checkKeys(); err != nil {
				return fmt.Errorf("resources[%d]: providers[%d]: %w", i, j, err)
			}
		}
	}
	return nil
}

func (p Provider) checkKeys() error {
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

func (c Config) checkSelectors() error {
	earlier := map[string]bool{}
	for i, entry := range c.Entries {
		here := map[string]int{}
		for _, selector := range entry.Resources {
			here[selector]++
		}
		for j, selector := range entry.Resources {
			if err := cmp.Or(checkSelector(selector), checkOverlap(selector, here, earlier)); err != nil {
				return fmt.Errorf("resources[%d]: resources[%d]: %w", i, j, err)
			}
			earlier[selector] = true
		}
	}
	return nil
}

// checkSelector returns why the API server would exit on a selector, wherever it stands.
func checkSelector(selector string) error {
	name, group, _ := strings.Cut(selector, ".")
	switch {
	case selector != strings.ToLower(selector):
		// A key that has slipped into the list is caught here, so the text is not shown.
		return errors.New("the API server takes no capital letters in a resource")
	case selector == "*" || group == "*" && name != "*":
		return notASelector(selector)
	case isInternal(selector):
		return fmt.Errorf("the API server cannot encrypt %q", selector)
	case group == "events.k8s.io":
		return fmt.Errorf(`the API server stores nothing in the group %q: write "events"`, group)
	case group == "extensions":
		return fmt.Errorf(`the API server stores nothing in the group %q: write the present group, such as "apps"`, group)
	}
	return nil
}

func notASelector(text string) error {
	return fmt.Errorf(`%.100q is not a resource such as "secrets", "deployments.apps", "*.apps" or "*.*"`, text)
}

// isInternal reports whether the API server keeps records under this name that have no API.
func isInternal(name string) bool {
	return name == "apiserveripinfo" || name == "serviceipallocations" || name == "servicenodeportallocations"
}

// checkOverlap takes how often each selector stands in the same entry, and which ones stand before.
func checkOverlap(selector string, here map[string]int, earlier map[string]bool) error {
	if here[selector] > 1 {
		return fmt.Errorf("%.100q is listed twice", selector)
	}
	_, group, _ := strings.Cut(selector, ".")
	for _, wildcard := range []string{"*." + group, "*.*"} {
		if earlier[wildcard] || wildcard != selector && here[wildcard] > 0 {
			return fmt.Errorf("%.100q is masked by %.100q, which must stand in a later entry", selector, wildcard)
		}
	}
	return nil
}

// kms holds the settings of a KMS provider.
type kms struct {
	APIVersion string  `json:"apiVersion"`
	Name       string  `json:"name"`
	Endpoint   string  `json:"endpoint"`
	CacheSize  *int32  `json:"cachesize"`
	Timeout    *string `json:"timeout"`
}

func (p Provider) kms() (k kms, err error) {
	err = unmarshal(p.KMS, &k)
	k.APIVersion = cmp.Or(k.APIVersion, "v1")
	return k, err
}

func (c Config) checkKMS(rule naming) error {
	named := map[string]bool{}
	for i, entry := range c.Entries {
		for j, provider := range entry.Providers {
			if provider.KMS == nil {
				continue
			}
			k, err := provider.kms()
			if err = cmp.Or(err, k.check()); err != nil {
				return fmt.Errorf("resources[%d]: providers[%d]: kms: %w", i, j, err)
			}
			if named[k.Name] && (k.APIVersion != "v1" || rule == eachKMSNamedOnce) {
				return fmt.Errorf("the KMS name %.100q stands twice, and the API server takes it only once", k.Name)
			}
			named[k.Name] = true
		}
	}
	return nil
}

func (k kms) check() error {
	v1 := k.APIVersion == "v1"
	endpoint, err := url.Parse(k.Endpoint)
	switch {
	case !v1 && k.APIVersion != "v2":
		return errors.New("apiVersion must be v1 or v2")
	case k.Name == "" || !v1 && strings.Contains(k.Name, ":"):
		return errors.New("needs a name, which in v2 has no colon")
	case err != nil || endpoint.Scheme != "unix":
		return errors.New("needs an endpoint such as unix:///run/kms.sock")
	case k.CacheSize != nil && (!v1 || *k.CacheSize == 0):
		return errors.New("cachesize is only for v1, and must not be 0")
	case k.Timeout == nil:
		return nil
	}
	if timeout, err := time.ParseDuration(*k.Timeout); err != nil || timeout <= 0 {
		return errors.New("timeout must be a positive duration such as 3s")
	}
	return nil
}
