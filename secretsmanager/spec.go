package secretsmanager

import (
	"fmt"
	"reflect"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// maxSpecs bounds the specs of one call.
const maxSpecs = 10_000

// Spec declares one secret. The types of this package whose names end in Spec implement it, and
// [CustomSpec] adds kinds of your own. A spec is never modified. A field left at zero takes its
// default in new material and accepts whatever is stored.
type Spec interface {
	// SecretName returns the name of the Secret.
	SecretName() string
	compile() (*kinds.Spec, error)
}

// isNil also knows a nil pointer to a spec, whose methods would panic.
func isNil(spec Spec) bool {
	v := reflect.ValueOf(spec)
	return spec == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// compile validates the specs, and returns them each after the ones that it needs.
func compile(specs []Spec) ([]*kinds.Spec, error) {
	if len(specs) > maxSpecs {
		return nil, fmt.Errorf("%d specs are over the limit of %d in one call", len(specs), maxSpecs)
	}
	compiled := make([]*kinds.Spec, len(specs))
	for i, spec := range specs {
		if isNil(spec) {
			return nil, &SpecError{Err: fmt.Errorf("spec %d is nil", i)}
		}
		var err error
		if compiled[i], err = spec.compile(); err != nil {
			return nil, &SpecError{Name: spec.SecretName(), Err: err}
		}
	}
	ordered, err := pass.Order(compiled)
	return ordered, publicError(err)
}

// KindLabel shows a secret's [Kind], for people and selectors. The manager never relies on it.
const KindLabel = record.KindLabel

// Kind says what a secret holds.
type Kind string

// The kinds. Each has a spec of its name.
const (
	KindCA            Kind = Kind(kinds.KindCA)
	KindBundle        Kind = Kind(kinds.KindBundle)
	KindCertificate   Kind = Kind(kinds.KindCertificate)
	KindKubeconfig    Kind = Kind(kinds.KindKubeconfig)
	KindToken         Kind = Kind(kinds.KindToken)
	KindSigningKey    Kind = Kind(kinds.KindSigningKey)
	KindSSHKey        Kind = Kind(kinds.KindSSHKey)
	KindEncryptionKey Kind = Kind(kinds.KindEncryptionKey)
	KindStaticTokens  Kind = Kind(kinds.KindStaticTokens)
	KindBasicAuth     Kind = Kind(kinds.KindBasicAuth)
	KindTLSAuth       Kind = Kind(kinds.KindTLSAuth)
	KindCustom        Kind = Kind(kinds.KindCustom)
)

// The data keys that consumers read, beyond the standard ones in k8s.io/api/core/v1. Each spec says
// which it writes.
const (
	DataCACert           = kinds.DataCACert
	DataCAKey            = kinds.DataCAKey
	DataBundle           = kinds.DataBundle
	DataChain            = kinds.DataChain
	DataCross            = kinds.DataCross
	DataKubeconfig       = kinds.DataKubeconfig
	DataServer           = kinds.DataServer
	DataToken            = kinds.DataToken
	DataSigningKey       = kinds.DataSigningKey
	DataPublicKeys       = kinds.DataPublicKeys
	DataSSHPublicKey     = kinds.DataSSHPublicKey
	DataAuthorizedKeys   = kinds.DataAuthorizedKeys
	DataEncryptionConfig = kinds.DataEncryptionConfig
	DataStaticTokens     = kinds.DataStaticTokens
	DataHtpasswd         = kinds.DataHtpasswd
	DataBasicAuthCSV     = kinds.DataBasicAuthCSV
	DataTLSAuth          = kinds.DataTLSAuth
)
