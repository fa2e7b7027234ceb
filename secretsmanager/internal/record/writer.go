package record

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Writer builds records. It holds what one manager puts on all of them.
// The zero Writer serves Apply, whose Secrets are not part of a set.
type Writer struct {
	Identity           string
	Revision           int64
	Owners, RootOwners []metav1.OwnerReference

	labels      map[string]string
	labelFields Fields
}

// SetLabels sets the labels for every record.
func (w *Writer) SetLabels(labels map[string]string) {
	w.labels, w.labelFields = labels, Fields(nil).Pairs(labels)
}

// WriterOf returns a writer with the revision and the labels with which r was written.
func WriterOf(identity string, r *Record) *Writer {
	w := &Writer{Identity: identity}
	labels := map[string]string{}
	if r != nil {
		w.Revision = r.Revision
		for _, key := range r.Labels {
			if value, ok := r.Secret.Labels[key]; ok {
				labels[key] = value
			}
		}
	}
	w.SetLabels(labels)
	return w
}

// setMetadata sets labels and owners, and returns the keys of the labels that the caller asked for.
func (w *Writer) setMetadata(secret *corev1.Secret, h *Header) []string {
	labels := map[string]string{}
	maps.Copy(labels, w.labels)
	maps.Copy(labels, h.Labels)
	asked := slices.Sorted(maps.Keys(labels))
	if w.Identity != "" {
		labels[IdentityLabel], labels[KindLabel] = w.Identity, string(h.Kind)
	}
	for key, value := range labels {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, key, value)
	}
	for _, owner := range w.ownersOf(h) {
		i := slices.IndexFunc(secret.OwnerReferences, func(o metav1.OwnerReference) bool { return sameOwner(o, owner) })
		if i < 0 {
			secret.OwnerReferences = append(secret.OwnerReferences, owner)
		} else {
			secret.OwnerReferences[i] = owner
		}
	}
	return asked
}

// sameOwner also knows an owner after a restore, when it has its old name and a new UID.
func sameOwner(a, b metav1.OwnerReference) bool {
	sameName := a.APIVersion == b.APIVersion && a.Kind == b.Kind && a.Name == b.Name
	return a.UID == b.UID || sameName
}

// HasMetadata reports whether r has all the labels and owners that the writer would give it.
func (w *Writer) HasMetadata(r *Record, h *Header) bool {
	has := func(key, value string) bool {
		got, ok := r.Secret.Labels[key]
		return ok && got == value
	}
	for key, value := range h.Labels {
		if !has(key, value) {
			return false
		}
	}
	for key, value := range w.labels {
		if _, overridden := h.Labels[key]; !overridden && !has(key, value) {
			return false
		}
	}
	for _, owner := range w.ownersOf(h) {
		if !slices.ContainsFunc(r.Secret.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == owner.UID }) {
			return false
		}
	}
	if w.Identity == "" {
		return true
	}
	return has(IdentityLabel, w.Identity) && has(KindLabel, string(h.Kind))
}

func (w *Writer) ownersOf(h *Header) []metav1.OwnerReference {
	if h.Root || h.Kind == RootsKind {
		return w.RootOwners
	}
	return w.Owners
}
