// Package kinds has all that is particular to a kind of secret, one kind to a file: what is right,
// how to make it, what will happen to it, and how it is adopted. It never sees the store.
//
// A kind is a struct with the fields of its public spec, whose Compile returns a [Spec] with the
// kind's [Logic], and one line in traitsOf. Kinds that rotate in phases share their logic, and
// supply only a keyKind.
package kinds

import (
	"cmp"
	"errors"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// The stored names of the kinds.
const (
	KindCA            record.Kind = "ca"
	KindBundle        record.Kind = "bundle"
	KindCertificate   record.Kind = "certificate"
	KindKubeconfig    record.Kind = "kubeconfig"
	KindToken         record.Kind = "token"
	KindSigningKey    record.Kind = "signing-key"
	KindSSHKey        record.Kind = "ssh-key"
	KindEncryptionKey record.Kind = "encryption-key"
	KindStaticTokens  record.Kind = "static-tokens"
	KindBasicAuth     record.Kind = "basic-auth"
	KindTLSAuth       record.Kind = "tls-auth"
	KindCustom        record.Kind = "custom"
)

// traits is what can be known of a stored secret with no spec at hand.
type traits struct {
	// root means that every secret of the kind is a root.
	root bool
	// standalone means that Apply can keep it without a store.
	standalone bool
	// certificate is the data key of its own certificate, if that is not tls.crt.
	certificate string
	// keyHashes names the keys in a file that belongs to a root of the kind.
	keyHashes func(file []byte) ([]string, error)
	// expandRetired makes whole the retired keys that were stored in a short form.
	expandRetired func(retired []record.Data)
	// readSpec compiles a spec as a record with a revision has stored it.
	readSpec func(fields []byte) (*Spec, error)
}

// traitsOf is the list of all kinds.
func traitsOf(kind record.Kind) (t traits, known bool) {
	switch kind {
	case KindCA:
		return traits{readSpec: readSpec[CA], root: true, certificate: DataCACert, keyHashes: pemKeyHashes}, true
	case KindSigningKey:
		return traits{readSpec: readSpec[SigningKey], root: true, keyHashes: pemKeyHashes}, true
	case KindSSHKey:
		return traits{readSpec: readSpec[SSHKey], root: true, keyHashes: sshKeyHashes}, true
	case KindEncryptionKey:
		return traits{readSpec: readSpec[EncryptionKey], root: true, keyHashes: encryptionKeyHashes, expandRetired: wholeEncryptionKeys}, true
	case KindCertificate:
		return traits{readSpec: readSpec[Certificate], standalone: true}, true
	case KindKubeconfig:
		return traits{readSpec: readSpec[Kubeconfig], standalone: true}, true
	case KindToken:
		return traits{readSpec: readSpec[Token], standalone: true}, true
	case KindBundle:
		return traits{readSpec: readSpec[Bundle]}, true
	case KindStaticTokens:
		return traits{readSpec: readSpec[StaticTokens]}, true
	case KindBasicAuth:
		return traits{readSpec: readSpec[BasicAuth]}, true
	case KindTLSAuth:
		return traits{readSpec: readSpec[TLSAuth]}, true
	case KindCustom:
		return traits{}, true
	}
	return traits{}, false
}

// Catalog is the [record.Catalog] of this release.
func Catalog(kind record.Kind) (known, root bool) {
	t, known := traitsOf(kind)
	return known, t.root
}

// KeyHashes names the keys in a file that belongs to a root of the given kind.
func KeyHashes(kind record.Kind, file []byte) ([]string, error) {
	t, _ := traitsOf(kind)
	if t.keyHashes == nil {
		return nil, errors.New("a secret of this kind remembers no keys")
	}
	return t.keyHashes(file)
}

// Companion returns the name and the kind of the secret that would come with one of this name.
// It needs no record, since a companion also stays with a secret that is lost.
func Companion(name string) (string, record.Kind) { return BundleName(name), KindBundle }

// DescribeCertificate describes a record's own certificate, if it has one.
func DescribeCertificate(r *record.Record) (subject, issuer string, key pki.KeyAlgorithm) {
	t, _ := traitsOf(r.Kind)
	certs, err := pki.ParseCertificates(r.Get(cmp.Or(t.certificate, dataLeafCert)))
	if err != nil {
		return "", "", ""
	}
	return certs[0].Subject.String(), certs[0].Issuer.String(), pki.AlgorithmOf(certs[0].PublicKey)
}
