package publish

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// UnknownRootError means that a copy holds, or was made from, keys of a root that the source has never
// held. The copy may be the last place that has them, so it stays as it is. The error wraps
// [secretsmanager.ErrRefused].
type UnknownRootError struct {
	Root   string // the name in the source
	Object string // the name in the target
}

func (e *UnknownRootError) Error() string {
	return fmt.Sprintf("the copy %q comes from keys of the root %q that the store does not know: if the store was lost or is the wrong one, "+
		"restore it from a backup or with Publisher.Adoptions; to give those keys up, call Publisher.Abandon", e.Object, e.Root)
}

// Unwrap returns [secretsmanager.ErrRefused].
func (*UnknownRootError) Unwrap() error { return secretsmanager.ErrRefused }

// guardWrite returns an error unless a copy may give way to what is wanted.
func (v *visit) guardWrite(ctx context.Context, old *stored, w *wanted) error {
	switch {
	case old.Format == 0 && w.source.Root:
		// It has lost its record, so the keys that would be overwritten are all that it can show.
		unlisted := &stored{secret: old.secret, record: record{From: w.From, Keys: slices.Collect(maps.Keys(w.data))}}
		return unlisted.knownTo(w.sourceSecret)
	case old.From != w.From:
		return v.guardRemoval(ctx, old)
	case w.source.Root && old.mayBeOfRoot():
		return old.knownTo(w.sourceSecret)
	case old.holdsRootKey() && old.Kind != "":
		return &UnknownRootError{Root: old.From, Object: old.secret.Name} // something else has taken the root's name
	}
	for _, name := range slices.Sorted(maps.Keys(old.Inputs)) {
		if now, needed := w.source.Inputs[name]; needed && now.Lineage != old.Inputs[name].Lineage {
			if err := v.guardInput(ctx, old, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// guardInput returns an error if a copy was made from another root than the source has under a name.
// Its consumers still run on that root, and a new copy would cut them off.
func (v *visit) guardInput(ctx context.Context, s *stored, name string) error {
	input, err := v.get(ctx, name)
	if err != nil {
		return err
	}
	status := secretsmanager.Inspect(input, time.Time{})
	if !status.Root || status.Version.Lineage == s.Inputs[name].Lineage || s.trusts(input) {
		return nil
	}
	return &UnknownRootError{Root: name, Object: s.secret.Name}
}

// guardRemoval returns an error unless a copy may be deleted.
func (v *visit) guardRemoval(ctx context.Context, s *stored) error {
	if s.From == "" || !s.mayBeOfRoot() {
		return nil
	}
	source, err := v.get(ctx, s.From)
	switch {
	case err == nil && secretsmanager.Inspect(source, time.Time{}).Root:
		return s.knownTo(source)
	case err != nil && !isGone(err):
		return err
	case s.holdsRootKey():
		return &UnknownRootError{Root: s.From, Object: s.secret.Name}
	}
	return nil
}

// guardSet returns an error if the source is not the set that the copies were made from, as when a
// store was wiped. New tokens and passwords, which no root's copy protects, must then stay out too.
func (v *visit) guardSet(ctx context.Context, result *secretsmanager.Result, ours []*stored) error {
	copied := slices.DeleteFunc(slices.Clone(ours), func(s *stored) bool { return s.From == "" || s.usableBy(v.identity) != nil })
	for _, s := range copied {
		if secretsmanager.Inspect(result.Secret(s.From), time.Time{}).Version.Lineage == s.Version.Lineage {
			return nil
		}
	}
	var refusal error
	for _, s := range copied {
		source, err := v.get(ctx, s.From)
		if err != nil && !isGone(err) {
			return err
		}
		w := &wanted{sourceSecret: source, source: secretsmanager.Inspect(source, time.Time{})}
		if w.source.Version.Lineage == s.Version.Lineage {
			return nil
		}
		if source != nil {
			w.From = s.From
		}
		if refusal == nil {
			refusal = v.guardWrite(ctx, s, w)
		}
	}
	return refusal
}

// knownTo returns an error unless a stored root holds, or has held, all keys in a copy of it.
func (s *stored) knownTo(root *corev1.Secret) error {
	status := secretsmanager.Inspect(root, time.Time{})
	for _, key := range s.Keys {
		if !s.valueKnownTo(root, status, s.secret.Data[key]) {
			return &UnknownRootError{Root: root.Name, Object: s.secret.Name}
		}
	}
	return nil
}

func (s *stored) valueKnownTo(root *corev1.Secret, status secretsmanager.Status, value []byte) bool {
	isValue := func(stored []byte) bool { return bytes.Equal(stored, value) }
	if len(bytes.TrimSpace(value)) == 0 || slices.ContainsFunc(slices.Collect(maps.Values(root.Data)), isValue) {
		return true
	}
	sameLineage := s.Version.Lineage == status.Version.Lineage
	switch {
	case status.Kind == secretsmanager.KindCustom:
		return status.Version.After(s.Version) // it keeps no history, so only the versions can tell
	case secretsmanager.Held(root, value):
		return !lacksKey(root, value)
	case isSecretKey(value):
		return false
	}
	if _, err := pki.ParsePublicKeys(value); err == nil {
		return sameLineage && len(s.Inputs) > 0 // an intermediate's copy also has the keys of its ancestors
	}
	return sameLineage || s.Format == 0 // there is no key in it, so it is damage that a write heals
}

// lacksKey reports whether a stored CA has only the certificate that belongs to a private key.
func lacksKey(root *corev1.Secret, key []byte) bool {
	_, err := pki.LoadCA(root.Data[secretsmanager.DataCACert], key)
	return err == nil && root.Data[secretsmanager.DataCAKey] == nil
}

// mayBeOfRoot is also true for every copy of the first version, which recorded no kind.
func (s *stored) mayBeOfRoot() bool { return s.Root || s.Kind == "" }

// holdsRootKey reports whether the copy has secret material of a root.
func (s *stored) holdsRootKey() bool {
	if s.Root && s.Kind == secretsmanager.KindCustom {
		return true
	}
	// The first version recorded no kind. Of all private keys, a leaf's alone is made from an input.
	perhapsRoot := s.Kind == "" && (len(s.Inputs) == 0 || slices.Contains(s.Keys, secretsmanager.DataCAKey))
	return (s.Root || perhapsRoot) && slices.ContainsFunc(s.Keys, func(key string) bool { return isSecretKey(s.secret.Data[key]) })
}

func isSecretKey(value []byte) bool {
	if hasPrivateKey(value) {
		return true
	}
	_, err := encryptionconfig.Parse(value)
	return err == nil
}

// trusts reports whether a stored CA is the one that a copy was made from, though its lineage differs.
// That is so after the same keys were adopted into a new store.
func (s *stored) trusts(ca *corev1.Secret) bool {
	issuers, _ := pki.ParseCertificates(ca.Data[secretsmanager.DataBundle]) // any other kind has none
	for _, key := range s.Keys {
		for _, cert := range certificatesIn(s.secret.Data[key]) {
			signed := slices.ContainsFunc(issuers, func(issuer *x509.Certificate) bool { return cert.CheckSignatureFrom(issuer) == nil })
			if signed || secretsmanager.Held(ca, pki.EncodeCertificates(cert)) {
				return true
			}
		}
	}
	return false
}

// certificatesIn returns the certificates in PEM or in a kubeconfig, and none for anything else.
func certificatesIn(value []byte) []*x509.Certificate {
	if info, err := kubeconfig.Inspect(value); err == nil {
		value = info.CA
	}
	certs, _ := pki.ParseCertificates(value)
	return certs
}

// isGone reports whether the source is sure that it has no usable secret of a name.
func isGone(err error) bool {
	return errors.Is(err, secretsmanager.ErrNotFound) ||
		errors.As(err, new(*secretsmanager.RootError)) || errors.As(err, new(*secretsmanager.DamagedError))
}
