package vpnshoot

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/planekeys/planekeys/internal/checksum"
)

const (
	appName = "vpn-shoot"

	collectableLabel = "resources.gardener.cloud/garbage-collectable-reference"
	referencePrefix  = "reference.resources.gardener.cloud/"
)

// Object is a Kubernetes object with its kind set. It has the type from k8s.io/api if there is one,
// and is an *unstructured.Unstructured otherwise. It is also a controller-runtime client.Object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Manifests are the objects of the tunnel's end. Printing them shows their names only.
type Manifests struct {
	objects    []Object
	contract   Contract
	monitoring Monitoring
}

// Render checks its input and returns the objects for the workload cluster. They share no memory
// with the input. Each fault in the input is a *field.Error within the error.
func Render(values Values, credentials Credentials) (*Manifests, error) {
	c, err := newConfig(values)
	if err != nil {
		return nil, err
	}
	if credentials, err = c.checkCredentials(credentials); err != nil {
		return nil, err
	}

	m := &Manifests{contract: c.Contract, monitoring: c.Monitoring}
	names := secretNames{references: map[string]string{}}
	add := func(base string, data map[string][]byte) string {
		secret := uniqueSecret(metav1.NamespaceSystem, base, data)
		m.objects = append(m.objects, secret)
		names.references[referenceKey(secret.Name)] = secret.Name
		return secret.Name
	}
	names.ca = add("vpn-shoot-ca", map[string][]byte{bundleKey: credentials.CABundle})
	names.tlsAuth = add("vpn-shoot-tlsauth", map[string][]byte{tlsAuthKey: credentials.TLSAuth})
	for i, name := range c.leafNames() {
		leaf := credentials.Leaves[i]
		names.leaves = append(names.leaves, add(name, map[string][]byte{corev1.TLSCertKey: leaf.Cert, corev1.TLSPrivateKeyKey: leaf.Key}))
	}
	if c.Contract == Legacy {
		names.dh = add("vpn-shoot-dh", map[string][]byte{dhKey: credentials.DiffieHellman})
	}
	m.objects = append(m.objects, c.objects(names)...)
	return m, nil
}

// Objects returns the objects in the order in which to apply them. They are not copies: a change
// to one shows in what m serialises and deploys.
func (m *Manifests) Objects() []Object { return slices.Clone(m.objects) }

// Format prints the kinds and names of the objects.
func (m Manifests) Format(f fmt.State, _ rune) {
	names := make([]string, len(m.objects))
	for i, object := range m.objects {
		names[i] = describe(object)
	}
	_, _ = fmt.Fprintf(f, "vpnshoot.Manifests%q", names)
}

// secretNames are the unique names of the Secrets that the pod mounts.
type secretNames struct {
	ca, tlsAuth, dh string
	leaves          []string
	references      map[string]string // an annotation for each of them
}

// uniqueSecret follows Gardener's scheme, whose checksum leaves out the data keys. That is safe
// here because each base name always has the same keys, or keys that follow from the values.
func uniqueSecret(namespace, base string, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta: typeMeta("Secret"),
		ObjectMeta: metav1.ObjectMeta{
			Name:      base + "-" + checksum.Data(data)[:8],
			Namespace: namespace,
			Labels:    map[string]string{collectableLabel: "true"},
		},
		Immutable: new(true),
		Type:      corev1.SecretTypeOpaque,
		Data:      data,
	}
}

// referenceKey returns the annotation that keeps Gardener's garbage collector away from a Secret.
func referenceKey(secretName string) string {
	sum := sha256.Sum256([]byte(secretName))
	return referencePrefix + "secret-" + hex.EncodeToString(sum[:4])
}
