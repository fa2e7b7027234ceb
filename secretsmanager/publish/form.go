package publish

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// form says how the secret of a spec is adopted.
type form struct {
	adoptable, root, ca bool
	needs               []string // the data keys without which it cannot be
	issuer              string   // of a leaf
}

func formOf(spec secretsmanager.Spec) form {
	root := func(needs ...string) form { return form{adoptable: true, root: true, needs: needs} }
	other := func(issuer string, needs ...string) form { return form{adoptable: true, issuer: issuer, needs: needs} }
	value := reflect.Indirect(reflect.ValueOf(spec)) // a pointer to a spec is a spec too
	if !value.IsValid() {
		return form{}
	}
	switch spec := value.Interface().(type) {
	case secretsmanager.CASpec:
		return form{adoptable: true, root: true, ca: true, needs: []string{secretsmanager.DataCACert}}
	case secretsmanager.SigningKeySpec:
		return root(secretsmanager.DataSigningKey)
	case secretsmanager.SSHKeySpec:
		return root(corev1.SSHAuthPrivateKey)
	case secretsmanager.EncryptionKeySpec:
		return root(secretsmanager.DataEncryptionConfig)
	case secretsmanager.CustomSpec:
		return form{adoptable: true, root: spec.Root}
	case secretsmanager.CertificateSpec:
		return other(spec.CA, corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	case secretsmanager.KubeconfigSpec:
		return other(spec.CA, corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	case secretsmanager.StaticTokensSpec:
		return other("", secretsmanager.DataStaticTokens)
	case secretsmanager.BasicAuthSpec:
		return other("", corev1.BasicAuthPasswordKey)
	case secretsmanager.TLSAuthSpec:
		return other("", secretsmanager.DataTLSAuth)
	}
	return form{}
}
