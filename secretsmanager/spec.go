package secretsmanager

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/pki"
)

// Spec declares one secret. The types of this package whose names end in Spec implement it, and
// [CustomSpec] adds kinds of your own. A spec is never modified. A field left at zero takes its
// default in new material and accepts whatever is stored.
type Spec interface {
	// SecretName returns the name of the Secret.
	SecretName() string
	compile() (*node, error)
}

// isNil also knows a nil pointer to a spec, whose methods would panic.
func isNil(spec Spec) bool {
	v := reflect.ValueOf(spec)
	return spec == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// Kind says what a secret holds.
type Kind string

// The kinds. Each has a spec of its name.
const (
	KindCA            Kind = "ca"
	KindBundle        Kind = "bundle"
	KindCertificate   Kind = "certificate"
	KindKubeconfig    Kind = "kubeconfig"
	KindToken         Kind = "token"
	KindSigningKey    Kind = "signing-key"
	KindSSHKey        Kind = "ssh-key"
	KindEncryptionKey Kind = "encryption-key"
	KindStaticTokens  Kind = "static-tokens"
	KindBasicAuth     Kind = "basic-auth"
	KindTLSAuth       Kind = "tls-auth"
	KindCustom        Kind = "custom"

	kindLedger Kind = "roots"
)

func (k Kind) alwaysRoot() bool {
	return k == KindCA || k == KindSigningKey || k == KindSSHKey || k == KindEncryptionKey
}

func (k Kind) known() bool {
	switch k {
	case KindBundle, KindCertificate, KindKubeconfig, KindToken, KindStaticTokens, KindBasicAuth, KindTLSAuth, KindCustom, kindLedger:
		return true
	}
	return k.alwaysRoot()
}

// The data keys that consumers read, beyond the standard ones in k8s.io/api/core/v1. Each spec says
// which it writes.
const (
	DataCACert           = "ca.crt"
	DataCAKey            = "ca.key"
	DataBundle           = "bundle.crt"
	DataChain            = "chain.crt"
	DataKubeconfig       = "kubeconfig"
	DataToken            = "token"
	DataSigningKey       = "signing.key"
	DataPublicKeys       = "signing.pub"
	DataSSHPublicKey     = "ssh-publickey"
	DataAuthorizedKeys   = "authorized_keys"
	DataEncryptionConfig = "encryption-config.yaml"
	DataStaticTokens     = "static_tokens.csv"
	DataHtpasswd         = "auth"
	DataBasicAuthCSV     = "basic_auth.csv"
	DataTLSAuth          = "vpn.tlsauth"
)

// Material is secret data by key. Printing it shows the keys alone.
type Material map[string][]byte

// Format prints the keys.
func (m Material) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "Material%q", m.keys()) }

func (m Material) keys() []string { return slices.Sorted(maps.Keys(m)) }

// node is a spec in normal form.
type node struct {
	name   string
	kind   Kind
	root   bool
	labels map[string]string
	needs  []need
	key    pki.KeyAlgorithm  // of a new key; empty if the kind makes none
	print  [sha256.Size]byte // covers all that the spec asks for
	judge  judge
}

// need is one spec's reference to another secret.
type need struct {
	field, name string
	kind        Kind   // empty accepts any
	user        string // of static tokens
}

// judge is the part of the decision that is particular to a kind. It is pure: whatever takes
// randomness or a signature goes into the verdict's make.
type judge interface {
	judge(in *situation) verdict
}

// needing adds a reference, unless its name is empty.
func (n *node) needing(ref need) {
	if ref.name != "" {
		n.needs = append(n.needs, ref)
	}
}

// fingerprint is an unambiguous encoding of a spec's fields.
type fingerprint []byte

func newFingerprint() fingerprint { return make(fingerprint, 0, 512) }

func (f fingerprint) number(n int64) fingerprint { return binary.AppendVarint(f, n) }

func (f fingerprint) flag(b bool) fingerprint {
	if b {
		return append(f, 1)
	}
	return append(f, 0)
}

func (f fingerprint) text(values ...string) fingerprint {
	f = f.number(int64(len(values)))
	for _, value := range values {
		f = append(f.number(int64(len(value))), value...)
	}
	return f
}

func (f fingerprint) pairs(m map[string]string) fingerprint {
	f = f.number(int64(len(m)))
	if len(m) > 0 {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			f = f.text(key, m[key])
		}
	}
	return f
}

// finish validates what all specs have in common, and completes the print.
func (n *node) finish(fields fingerprint) (*node, error) {
	if err := checkName(n.name); err != nil {
		return nil, fmt.Errorf("field Name: %w", err)
	}
	if err := checkLabels(n.labels); err != nil {
		return nil, fmt.Errorf("field Labels: %w", err)
	}
	n.root = n.root || n.kind.alwaysRoot()
	n.setPrint(fields)
	return n, nil
}

func (n *node) setPrint(fields fingerprint) {
	for _, ref := range n.needs {
		fields = fields.text(ref.field, ref.name, ref.user)
	}
	n.print = sha256.Sum256(fields.text(n.name, string(n.kind)).pairs(n.labels))
}

func checkName(name string) error {
	if len(name) > validation.DNS1123SubdomainMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%.300q is not a Secret name: up to 253 lower-case letters, digits, hyphens and dots", name)
	}
	if strings.HasPrefix(name, ledgerPrefix) {
		return fmt.Errorf("names that start with %q are reserved", ledgerPrefix)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	for key, value := range labels {
		if key == IdentityLabel || key == KindLabel {
			return fmt.Errorf("%q is reserved", key)
		}
		if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
			return fmt.Errorf("%.400q: %s", key+"="+value, problems[0])
		}
	}
	return nil
}

func checkDataKey(key string) error {
	if len(validation.IsConfigMapKey(key)) > 0 || strings.HasPrefix(key, hiddenPrefix) {
		return fmt.Errorf("%.300q is not a data key of letters, digits and -_. that does not start with %q", key, hiddenPrefix)
	}
	return nil
}

const maxText = 1024

// cleanText trims text that goes into another format, and refuses what could not stay text there.
func cleanText(field string, value *string, forbidden string) error {
	*value = hostname.Trim(*value)
	switch {
	case len(*value) > maxText:
		return fmt.Errorf("field %s: has %d bytes, over the limit of %d", field, len(*value), maxText)
	case !text.Printable(*value):
		return fmt.Errorf("field %s: %q holds a line break or a control character, or is not UTF-8", field, *value)
	case strings.ContainsAny(*value, forbidden):
		return fmt.Errorf("field %s: %q may not hold any of %q", field, *value, forbidden)
	}
	return nil
}

func required(field string) error { return errors.New("field " + field + ": is required") }
