package record

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Writer builds records. It holds what one manager puts on all of them.
// The zero Writer serves Apply, whose Secrets are not part of a set.
type Writer struct {
	Identity           string
	Revision           int64
	Owners, RootOwners []metav1.OwnerReference

	labels      map[string]string
	labelFields Fields
	// keepsOwners means that the writer stands in for another, whose owners it does not know.
	keepsOwners bool
}

// SetLabels sets the labels for every record.
func (w *Writer) SetLabels(labels map[string]string) {
	w.labels, w.labelFields = labels, Fields(nil).Pairs(labels)
}

// WriterOf returns a writer with the revision and the labels with which r was written, less the
// labels of its spec. The record may be nil.
func WriterOf(identity string, r *Record, specLabels map[string]string) *Writer {
	w := &Writer{Identity: identity, keepsOwners: true}
	labels := map[string]string{}
	if r != nil {
		w.Revision = r.Revision
		for _, key := range r.Labels {
			value, has := r.Secret.Labels[key]
			if _, fromSpec := specLabels[key]; has && !fromSpec {
				labels[key] = value
			}
		}
	}
	w.SetLabels(labels)
	return w
}

// setMetadata sets labels and owners, and lists them in the state, so that they go with their options.
func (w *Writer) setMetadata(secret *corev1.Secret, state *State, h *Header, old *Record) {
	labels := map[string]string{}
	maps.Copy(labels, w.labels)
	maps.Copy(labels, h.Labels)
	state.Labels = slices.Sorted(maps.Keys(labels))
	if w.Identity != "" {
		labels[IdentityLabel], labels[KindLabel] = w.Identity, string(h.Kind)
	}
	for key, value := range labels {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, key, value)
	}

	if w.keepsOwners && old != nil {
		state.Owners = old.Owners
	}
	secret.OwnerReferences = slices.DeleteFunc(secret.OwnerReferences, func(o metav1.OwnerReference) bool { return w.drops(o, old, h) })
	for _, owner := range w.ownersOf(h) {
		state.Owners = append(state.Owners, owner.UID)
		i := slices.IndexFunc(secret.OwnerReferences, func(o metav1.OwnerReference) bool { return sameOwner(o, owner) })
		if i < 0 {
			secret.OwnerReferences = append(secret.OwnerReferences, owner)
		} else {
			secret.OwnerReferences[i] = owner
		}
	}
}

// drops reports whether an owner of a stored record must go. Ours go with their option. A root also
// loses those of unknown origin, which it had when it was adopted or before records listed their
// owners, since garbage collection would take the key with them.
func (w *Writer) drops(owner metav1.OwnerReference, r *Record, h *Header) bool {
	if w.keepsOwners || hasOwner(w.ownersOf(h), owner.UID) {
		return false
	}
	originUnknown := r.Set.Lineage == ""
	return slices.Contains(r.Owners, owner.UID) || (h.takesRootOwners() && originUnknown)
}

// sameOwner also knows an owner after a restore, when it has its old name and a new UID.
func sameOwner(a, b metav1.OwnerReference) bool {
	sameName := a.APIVersion == b.APIVersion && a.Kind == b.Kind && a.Name == b.Name
	return a.UID == b.UID || sameName
}

func hasOwner(owners []metav1.OwnerReference, uid types.UID) bool {
	return slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == uid })
}

// MetadataFault says how r's labels or owners differ from what the writer would give it, or returns "".
func (w *Writer) MetadataFault(r *Record, h *Header) string {
	wrongKey, wanted := "", ""
	check := func(key, value string) {
		got, has := r.Secret.Labels[key]
		// The first key in order is reported, so that the same state gives the same text.
		if (!has || got != value) && (wrongKey == "" || key < wrongKey) {
			wrongKey, wanted = key, value
		}
	}
	for key, value := range h.Labels {
		check(key, value)
	}
	for key, value := range w.labels {
		if _, overridden := h.Labels[key]; !overridden {
			check(key, value)
		}
	}
	if w.Identity != "" {
		check(IdentityLabel, w.Identity)
		check(KindLabel, string(h.Kind))
	}
	if wrongKey != "" {
		return fmt.Sprintf("its label %q is %q and not %q", wrongKey, r.Secret.Labels[wrongKey], wanted)
	}
	return w.ownerFault(r, h)
}

func (w *Writer) ownerFault(r *Record, h *Header) string {
	for _, owner := range w.ownersOf(h) {
		if !hasOwner(r.Secret.OwnerReferences, owner.UID) {
			return fmt.Sprintf("it lacks the owner %s %q", owner.Kind, owner.Name)
		}
		if !slices.Contains(r.Owners, owner.UID) {
			return fmt.Sprintf("it does not list the owner %s %q as ours", owner.Kind, owner.Name)
		}
	}
	for _, owner := range r.Secret.OwnerReferences {
		if w.drops(owner, r, h) {
			return fmt.Sprintf("it has the owner %s %q, which no option asks for", owner.Kind, owner.Name)
		}
	}
	return ""
}

func (h *Header) takesRootOwners() bool { return h.Root || h.Kind == RootsKind }

func (w *Writer) ownersOf(h *Header) []metav1.OwnerReference {
	if h.takesRootOwners() {
		return w.RootOwners
	}
	return w.Owners
}
