package encryptionconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/internal/yamlfile"
)

// Parse reads a YAML or JSON file. It accepts what the API server runs on, and refuses what it exits
// on. No error quotes a key.
func Parse(data []byte) (Config, error) {
	c, err := decode(data)
	if err != nil {
		return Config{}, err
	}
	if err := c.check(kmsV2NamedOnce); err != nil {
		return Config{}, err
	}
	// A KMS is known by the bytes of its settings, so they must not depend on a file's layout.
	for _, entry := range c.Entries {
		for i, provider := range entry.Providers {
			if provider.KMS == nil {
				continue
			}
			var settings map[string]any
			_ = json.Unmarshal(provider.KMS, &settings) // check has read them
			entry.Providers[i].KMS, _ = json.Marshal(settings)
		}
	}
	return c, nil
}

// ParseStored reads a file that [Config.YAML] wrote. It judges only the keys, so that a record
// opens whatever a later API server thinks of its resources or its KMS.
func ParseStored(data []byte) (Config, error) {
	c, err := decode(data)
	if err != nil {
		return Config{}, err
	}
	return c, c.checkKeys()
}

func decode(data []byte) (Config, error) {
	object, err := toJSON(data)
	if err != nil {
		return Config{}, fmt.Errorf("the encryption configuration %w", err)
	}
	var c Config
	if err := unmarshal(object, &c); err != nil {
		return Config{}, fmt.Errorf("not an %s: %w", kind, err)
	}
	// The API server still reads the spelling of its first releases.
	isFirstSpelling := c.APIVersion == "v1" && c.Kind == "EncryptionConfig"
	if !isFirstSpelling && (c.APIVersion != apiVersion || c.Kind != kind) {
		return Config{}, fmt.Errorf("not an %s of %s: the kind or apiVersion is another", kind, apiVersion)
	}
	for _, entry := range c.Entries {
		for i, selector := range entry.Resources {
			entry.Resources[i] = withoutEmptyGroup(selector)
		}
		for i := range entry.Providers {
			if provider := &entry.Providers[i]; string(provider.KMS) == "null" {
				provider.KMS = nil
			}
		}
	}
	return New(c.Entries...), nil
}

// withoutEmptyGroup turns "secrets." into "secrets", which the API server takes for the same.
func withoutEmptyGroup(selector string) string {
	name, group, _ := strings.Cut(selector, ".")
	if group == "" && name != "*" && !isInternal(name) {
		return name
	}
	return selector
}

func toJSON(data []byte) ([]byte, error) {
	if len(data) <= yamlfile.MaxSize && json.Valid(data) {
		return data, nil
	}
	if err := yamlfile.CheckSize(data); err != nil {
		return nil, err
	}
	object, err := yaml.YAMLToJSONStrict(data)
	switch {
	case err == nil:
		return object, nil
	case bytes.Contains(data, []byte("\t")):
		return nil, fmt.Errorf("is malformed YAML, which must be indented with spaces and not tabs: %s", yamlfile.Cause(err))
	}
	return nil, fmt.Errorf("is malformed YAML: %s", yamlfile.Cause(err))
}

// fieldPath matches as much of a path as is made of field names. A slip in the punctuation makes a
// key part of a field's name, and the shortest key has 22 characters.
var fieldPath = regexp.MustCompile(`^([a-z]{1,9}(\[\d+\])?\.)*([a-zA-Z_-]{1,20}($|[: ]))?`)

// unmarshal is as strict as the API server: letter case counts, and no field is unknown or repeated.
func unmarshal[T any](object []byte, into *T) error {
	faults, err := strictjson.UnmarshalStrict(object, into)
	if err != nil {
		return errors.New(yamlfile.Cause(err))
	}
	if len(faults) == 0 {
		return nil
	}
	var path string
	if fault, ok := errors.AsType[strictjson.FieldError](faults[0]); ok {
		path = fault.FieldPath()
	}
	shown := fieldPath.FindString(path)
	if shown != path {
		shown += "..."
	}
	return fmt.Errorf("the YAML has an unknown or repeated field %q", shown)
}
