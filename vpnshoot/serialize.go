package vpnshoot

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// YAML returns the objects as documents for "kubectl apply". They hold private keys.
func (m *Manifests) YAML() ([]byte, error) {
	var out bytes.Buffer
	for i, object := range m.objects {
		manifest, err := toManifest(object)
		if err != nil {
			return nil, err
		}
		text, err := toYAML(manifest.Object)
		if err != nil {
			return nil, fmt.Errorf("serialise %s: %w", describe(object), err)
		}
		if i > 0 {
			out.WriteString("---\n")
		}
		out.Write(text)
	}
	return out.Bytes(), nil
}

// Payload returns the data of a ManagedResource's Secret, which holds private keys. Each object
// has a key, "<kind>__<namespace>__<name>.yaml". The values are JSON, which Gardener's resource
// manager reads under any key, and which is far quicker to write and to read than block YAML.
func (m *Manifests) Payload() (map[string][]byte, error) {
	data := make(map[string][]byte, len(m.objects))
	for _, object := range m.objects {
		key := strings.ToLower(kindOf(object)) + "__" + object.GetNamespace() + "__" + strings.ReplaceAll(object.GetName(), ":", "_") + ".yaml"
		if _, taken := data[key]; taken {
			return nil, fmt.Errorf("two objects have the key %s", key)
		}
		var err error
		if data[key], err = json.Marshal(object); err != nil {
			return nil, fmt.Errorf("serialise %s: %w", describe(object), err)
		}
	}
	return data, nil
}

// toManifest returns a copy of an object without the empty status that its Go type brings.
func toManifest(object Object) (*unstructured.Unstructured, error) {
	if u, ok := object.(*unstructured.Unstructured); ok {
		return u.DeepCopy(), nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, fmt.Errorf("serialise %s: %w", describe(object), err)
	}
	delete(content, "status")
	return &unstructured.Unstructured{Object: content}, nil
}

// toYAML uses the library with which Kubernetes reads YAML, so it quotes what Kubernetes would
// misread. Going to it directly saves writing JSON and parsing that as YAML.
func toYAML(content fields) ([]byte, error) { return yaml.Marshal(sorted(content)) }

// sorted orders the keys of every map. The library's own order reads digits as numbers and is not
// transitive, so with keys that hold hashes its output would differ from call to call.
func sorted(value any) any {
	switch value := value.(type) {
	case fields:
		items := make(yaml.MapSlice, 0, len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			items = append(items, yaml.MapItem{Key: key, Value: sorted(value[key])})
		}
		return items
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = sorted(item)
		}
		return items
	}
	return value
}
