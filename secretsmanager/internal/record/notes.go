package record

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The record of roots has this kind, and its name is this prefix and the set's identity.
const (
	RootsKind   Kind   = "roots"
	RootsPrefix string = "planekeys-roots."
)

// SetAnnotation repeats the set's ID on the record of roots, since the first version drops it from every state that it writes.
const SetAnnotation = "planekeys.dev/set"

// maxFormer bounds the lineages that a set remembers having given up.
const maxFormer = 2048

// SetFacts is the part of the state that only the record of roots has.
type SetFacts struct {
	// Credentials has the versions of the secrets that are no roots and are made from nothing, such as tokens.
	Credentials map[string]Version `json:"credentials,omitempty"`
	// Former has the lineages that were given up on purpose, oldest first.
	Former []string `json:"former,omitempty"`
	// Incomplete means that this record was rebuilt, so a root that it lacks may be lost and not new.
	Incomplete bool `json:"incomplete,omitempty"`
	// Abandoned names the roots that were given up and are yet to be made anew, even if the record is incomplete.
	Abandoned []string `json:"abandoned,omitempty"`
	// Destroying means that Destroy has begun.
	Destroying bool `json:"destroying,omitempty"`
}

// Notes is the content of a record of roots.
type Notes struct {
	// Version has the set's ID as its lineage. Its counter rises with each write.
	Version Version
	Roots   map[string]Version
	SetFacts
}

// Notes returns a copy of what a record of roots says. The record may be nil.
func (r *Record) Notes() *Notes {
	n := &Notes{Roots: map[string]Version{}, SetFacts: SetFacts{Credentials: map[string]Version{}}}
	if r != nil {
		maps.Copy(n.Roots, r.Inputs)
		maps.Copy(n.Credentials, r.Credentials)
		n.Former, n.Abandoned = slices.Clone(r.Former), slices.Clone(r.Abandoned)
		n.Incomplete, n.Destroying = r.Incomplete, r.Destroying
	}
	return n
}

// Note enters the version of a root or of a credential. It lowers none.
func (n *Notes) Note(name string, version Version, root bool) {
	list, other := n.Credentials, n.Roots
	if root {
		list, other = other, list
	}
	if !list[name].After(version) {
		list[name] = version
	}
	delete(other, name)
	n.Former = slices.DeleteFunc(n.Former, func(lineage string) bool { return lineage == version.Lineage })
	n.Abandoned = slices.DeleteFunc(n.Abandoned, func(abandoned string) bool { return abandoned == name })
}

// Strike takes a name out, and remembers that its lineage was given up.
func (n *Notes) Strike(name string) {
	n.GiveUp(n.Roots[name].Lineage)
	n.GiveUp(n.Credentials[name].Lineage)
	delete(n.Roots, name)
	delete(n.Credentials, name)
}

// GiveUp remembers that a lineage was given up on purpose.
func (n *Notes) GiveUp(lineage string) {
	if lineage != "" && !slices.Contains(n.Former, lineage) {
		n.Former = append(n.Former[max(0, len(n.Former)+1-maxFormer):], lineage)
	}
}

// BuildRoots returns a record of roots, to be written over old, which may be nil.
func (w *Writer) BuildRoots(old *Record, n *Notes) *Record {
	secret := cleared(RootsPrefix+w.Identity, old)
	state := State{
		Format: formatFor(n.Destroying), Identity: w.Identity, Kind: RootsKind, Revision: w.Revision,
		Version: n.Version, Set: n.Version, Inputs: n.Roots, Sum: Sum(nil, nil), SetFacts: n.SetFacts,
	}
	w.setMetadata(secret, &state, &Header{Kind: RootsKind}, old)
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, SetAnnotation, n.Version.Lineage)
	r := withState(secret, state)
	// At the limit, the roots that exist matter more than those that were given up.
	for sizeOf(secret) > corev1.MaxSecretSize && len(state.Former) > 0 {
		state.Former = state.Former[(len(state.Former)+1)/2:]
		r = withState(secret, state)
	}
	return r
}
