package publish

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	recordAnnotation = "planekeys.dev/copy"
	recordFormat     = 1
)

// record is what a copy says of itself, in recordAnnotation. It holds nothing secret.
type record struct {
	Format   int    `json:"format"`
	Identity string `json:"identity"`
	// Name is the Copy's. Object tells ours from a duplicate that someone saved under another name.
	Name   string `json:"name"`
	Object string `json:"object"`
	// Serial orders the immutable copies of one Name, and is zero for any other.
	Serial uint64 `json:"serial,omitempty"`

	From    string                            `json:"from,omitempty"`
	Kind    secretsmanager.Kind               `json:"kind,omitempty"` // of From; the first version did not record it
	Root    bool                              `json:"root,omitempty"`
	Renamed map[string]string                 `json:"renamed,omitempty"` // from the copy's key to the source's
	Version secretsmanager.Version            `json:"version,omitzero"`
	Inputs  map[string]secretsmanager.Version `json:"inputs,omitempty"`

	// These are ours to change and remove. All else on the object is someone else's.
	Keys        []string  `json:"keys"`
	Labels      []string  `json:"labels,omitempty"`
	Annotations []string  `json:"annotations,omitempty"`
	Owner       types.UID `json:"owner,omitempty"`
}

// stored is an object in the target. Its Secret may be shared with a cache.
type stored struct {
	secret *corev1.Secret
	record // zero if it is missing or unreadable
}

func read(secret *corev1.Secret) *stored {
	s := &stored{secret: secret}
	if err := json.Unmarshal([]byte(secret.Annotations[recordAnnotation]), &s.record); err != nil && s.Format <= recordFormat {
		s.record = record{}
	}
	return s
}

// usableBy returns an error unless a publisher may change the object. It also knows a copy that has
// lost either its label or its record.
func (s *stored) usableBy(identity string) error {
	owner, labelled := s.secret.Labels[secretsmanager.IdentityLabel]
	if !labelled {
		owner = s.Identity
	}
	managed := slices.ContainsFunc(s.foreignKeys(), func(key string) bool { return strings.HasPrefix(key, hiddenPrefix) })
	switch {
	case owner == identity && s.Format > recordFormat:
		return fmt.Errorf("%q %w", s.secret.Name, secretsmanager.ErrNewerFormat)
	case owner != identity, managed, s.Format != 0 && s.Object != s.secret.Name:
		return fmt.Errorf("%q %w: it is not a copy labelled %s=%s", s.secret.Name, secretsmanager.ErrNotOwned, secretsmanager.IdentityLabel, identity)
	}
	return nil
}

func (s *stored) foreignKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.secret.Data)), func(key string) bool {
		_, ours := slices.BinarySearch(s.Keys, key)
		return ours
	})
}

// notAhead returns an error if the copy was made from something later than a source.
func (s *stored) notAhead(source secretsmanager.Status) error {
	refuse := func(name string, had, has secretsmanager.Version) error {
		return fmt.Errorf("%w: %q was made from version %s of %q, and the source is back at %s; if that is meant, as after a restore, delete the copy",
			secretsmanager.ErrRefused, s.secret.Name, had, name, has)
	}
	if s.Version.After(source.Version) {
		return refuse(source.Name, s.Version, source.Version)
	}
	for name, version := range s.Inputs {
		if version.After(source.Inputs[name]) {
			return refuse(name, version, source.Inputs[name])
		}
	}
	return nil
}

// stripped returns the object without all that we put there.
func (s *stored) stripped() *corev1.Secret {
	secret := s.secret.DeepCopy()
	for _, key := range s.Keys {
		delete(secret.Data, key)
	}
	for _, key := range s.Labels {
		delete(secret.Labels, key)
	}
	for _, key := range s.Annotations {
		delete(secret.Annotations, key)
	}
	delete(secret.Labels, secretsmanager.IdentityLabel)
	delete(secret.Annotations, recordAnnotation)
	secret.OwnerReferences = slices.DeleteFunc(secret.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == s.Owner })
	return secret
}

// onto returns the object that is wanted, with what others have put on old, which may be nil.
func (w *wanted) onto(old *stored, identity string, serial uint64) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: w.object}}
	if old != nil {
		secret = old.stripped()
	}
	if secret.Data == nil {
		secret.Data = make(map[string][]byte, len(w.data))
	}
	for key, value := range w.data {
		if theirs, ok := secret.Data[key]; ok && old.Format != 0 && !bytes.Equal(theirs, value) {
			return nil, fmt.Errorf("key %q of %q %w", key, w.object, secretsmanager.ErrNotOwned)
		}
		secret.Data[key] = value
	}
	if secret.Type = w.Type; w.Immutable {
		secret.Immutable = new(true)
	}

	annotations := w.annotations(w.checksum)
	r := record{
		Format: recordFormat, Identity: identity, Name: w.name(), Object: w.object, Serial: serial,
		From: w.From, Kind: w.source.Kind, Root: w.source.Root, Renamed: w.renamed, Version: w.source.Version, Inputs: w.source.Inputs,
		Keys: slices.Sorted(maps.Keys(w.data)), Labels: slices.Sorted(maps.Keys(w.Labels)), Annotations: slices.Sorted(maps.Keys(annotations)),
	}
	if w.Owner != nil {
		r.Owner = w.Owner.UID
		others := slices.DeleteFunc(secret.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == r.Owner })
		secret.OwnerReferences = slices.Insert(others, 0, *w.Owner)
	}
	text, err := json.Marshal(r)
	annotations[recordAnnotation] = string(text)
	for key, value := range annotations {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
	}
	for key, value := range w.Labels {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, key, value)
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, secretsmanager.IdentityLabel, identity)
	return secret, err
}

// checkMetadata returns an error if the target has changed a label or an annotation that we asked
// for. It may add others.
func (w *wanted) checkMetadata(asked, written *corev1.Secret) error {
	ours := read(asked).record
	for _, key := range append(ours.Labels, secretsmanager.IdentityLabel) {
		if value, ok := written.Labels[key]; !ok || value != asked.Labels[key] {
			return w.altered("label", key)
		}
	}
	for _, key := range append(ours.Annotations, recordAnnotation) {
		if value, ok := written.Annotations[key]; !ok || value != asked.Annotations[key] {
			return w.altered("annotation", key)
		}
	}
	return nil
}

func (w *wanted) altered(part, key string) error {
	return fmt.Errorf("the target changed the %s %q of %q as it stored it; if an admission webhook does that, exempt the copy from it", part, key, w.object)
}

func sameData(a, b *corev1.Secret) bool { return maps.EqualFunc(a.Data, b.Data, bytes.Equal) }

// same reports whether writing b over a would change nothing. The order of owners is no change.
func same(a, b *corev1.Secret) bool {
	lacking := func(owner metav1.OwnerReference) bool {
		return !slices.ContainsFunc(a.OwnerReferences, func(o metav1.OwnerReference) bool { return reflect.DeepEqual(o, owner) })
	}
	return a.Type == b.Type && immutable(a) == immutable(b) && sameData(a, b) &&
		maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) &&
		len(a.OwnerReferences) == len(b.OwnerReferences) && !slices.ContainsFunc(b.OwnerReferences, lacking)
}

func immutable(secret *corev1.Secret) bool { return ptr.Deref(secret.Immutable, false) }
