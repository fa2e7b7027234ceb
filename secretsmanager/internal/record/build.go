package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Header is what a record takes from its spec.
type Header struct {
	Name   string
	Kind   Kind
	Root   bool
	Labels map[string]string
	// SpecHash covers all that the spec asks for. It is zero in an adoption, which vouches for no spec.
	SpecHash [sha256.Size]byte
	// Fields is the spec as it was declared, or nil if JSON cannot hold it. Its type belongs to the kind.
	Fields any
}

// ShortSpecHash returns what the state of a record with a revision says of this spec.
func (h *Header) ShortSpecHash() string { return hex.EncodeToString(h.SpecHash[:12]) }

// Content is what a kind wants stored.
type Content struct {
	Data Data
	Facts
	History History
}

// Draft is one record to be built.
type Draft struct {
	Header  *Header
	Old     *Record // What is stored now, or nil.
	Inputs  []*Record
	Content *Content
	// Base is the version to go on from, if not that of Old. The new version is always after it.
	Base Version
	// Anew starts a lineage, unless there is a Base.
	Anew bool
	// Set is the set's ID and how far its record of roots has got.
	Set Version
}

// Build returns the record for a draft. What others have put on the old Secret stays.
func (w *Writer) Build(d Draft) (*Record, error) {
	h := d.Header
	state := State{
		Format: formatFor(d.Content.Format2), Identity: w.Identity, Kind: h.Kind, Root: h.Root, Revision: w.Revision,
		Keys: d.Content.Data.Keys(), Facts: d.Content.Facts, Inputs: versionsOf(d.Inputs),
	}
	state.Sum = Sum(d.Content.Data, state.Keys)
	state.Version, state.Set = d.version(state), d.Set
	if d.Old != nil && d.Old.Version == state.Version && d.Old.Set.Lineage == d.Set.Lineage {
		state.Set = d.Old.Set
	}

	secret := cleared(h.Name, d.Old)
	maps.Copy(secret.Data, d.Content.Data)
	w.setMetadata(secret, &state, h, d.Old)
	if history := d.Content.History; len(history.Keys)+len(history.Rotations) > 0 {
		secret.Data[HistoryKey] = encode(history)
	}
	if w.Revision > 0 {
		d.keepSpec(secret, &state)
	}
	r := withState(secret, state)
	secret.Data[DigestKey] = w.digest(nil, h, r, d.Inputs)

	if sizeOf(secret) > corev1.MaxSecretSize {
		delete(secret.Data, SpecKey)
	}
	if size := sizeOf(secret); size > corev1.MaxSecretSize {
		return nil, fmt.Errorf("secret %q would have %d bytes, over the limit of 1 MiB", h.Name, size)
	}
	return r, nil
}

// keepSpec stores the spec, so that a lower revision can renew the secret on the same terms.
func (d Draft) keepSpec(secret *corev1.Secret, state *State) {
	var fields []byte
	switch h := d.Header; {
	case h.SpecHash != [sha256.Size]byte{}:
		state.Spec = h.ShortSpecHash()
		if h.Fields != nil {
			fields, _ = json.Marshal(h.Fields) // The fields of specs are plain data.
		}
	case d.Old != nil:
		state.Spec, fields = d.Old.Spec, d.Old.Get(SpecKey)
	}
	if fields != nil {
		secret.Data[SpecKey] = fields
	}
}

func versionsOf(inputs []*Record) map[string]Version {
	var versions map[string]Version
	for _, input := range inputs {
		if !input.HasState() {
			continue
		}
		if versions == nil {
			versions = make(map[string]Version, len(inputs))
		}
		versions[input.Name()] = input.Version
	}
	return versions
}

func sizeOf(secret *corev1.Secret) int {
	size := 0
	for key, value := range secret.Data {
		size += len(key) + len(value)
	}
	return size
}

func (d Draft) version(next State) Version {
	v := d.Base
	switch {
	case v.Lineage != "":
	case d.Anew || d.Old == nil || !d.Old.HasState():
		return NewVersion()
	case d.Old.Sum == next.Sum && d.Old.Rotation == next.Rotation:
		return d.Old.Version
	default:
		v = d.Old.Version
	}
	v.Counter++
	return v
}

// CopyOver returns a copy of r to be written over old, which may be nil. It leaves r's owners behind.
func (r *Record) CopyOver(old *Record) *Record {
	secret := cleared(r.Name(), old)
	maps.Copy(secret.Data, r.Secret.Data)
	for key, value := range r.Secret.Labels {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, key, value)
	}
	for key, value := range r.Secret.Annotations {
		// That one repeats the data, outside any sealing.
		if key != corev1.LastAppliedConfigAnnotation {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
		}
	}
	if r.Identity != "" {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, IdentityLabel, r.Identity)
	}
	return r.As(secret)
}

// As returns r with another Secret of the same data, such as the store's answer to a write.
func (r *Record) As(secret *corev1.Secret) *Record {
	return &Record{Secret: secret, State: r.State, DataSum: r.DataSum}
}

// Without returns the next version of r, which lacks some data keys and lists other generations.
func (r *Record) Without(drop func(key string) bool, generations []Generation) *Record {
	secret, state := r.Secret.DeepCopy(), *r.State
	maps.DeleteFunc(secret.Data, func(key string, _ []byte) bool { return drop(key) })
	state.Keys = slices.DeleteFunc(slices.Clone(state.Keys), drop)
	state.Generations = generations
	state.Sum = Sum(secret.Data, state.Keys)
	state.Version.Counter++
	return withState(secret, state)
}

// cleared returns a Secret with the metadata and data of old, less all that we put there.
func cleared(name string, old *Record) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeOpaque}
	if old != nil {
		secret = old.Secret.DeepCopy()
		for _, key := range old.Keys {
			delete(secret.Data, key)
		}
		maps.DeleteFunc(secret.Data, func(key string, _ []byte) bool { return strings.HasPrefix(key, HiddenPrefix) })
		for _, key := range old.Labels {
			delete(secret.Labels, key)
		}
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	return secret
}

// withState stores a state in a Secret whose data has that state's sum.
func withState(secret *corev1.Secret, s State) *Record {
	secret.Data[StateKey] = encode(s)
	return &Record{Secret: secret, State: &s, DataSum: s.Sum}
}

func encode[T State | History](value T) []byte {
	data, _ := json.Marshal(value) // These types hold nothing that can fail.
	return data
}

// digest appends the proof that r's data was verified against this spec and these inputs.
func (w *Writer) digest(out []byte, h *Header, r *Record, inputs []*Record) []byte {
	var scratch [1024]byte
	f := append(append(Fields(scratch[:0]), h.SpecHash[:]...), w.labelFields...)
	for _, input := range inputs {
		f = f.Text(input.Version.Lineage, input.DataSum).Number(int64(input.Version.Counter))
	}
	sum := sha256.Sum256(append(f.Text(r.DataSum), r.Get(StateKey)...))
	return hex.AppendEncode(out, sum[:])
}

// Verified reports whether r's data, as it is, was verified against this spec and these inputs.
func (w *Writer) Verified(h *Header, r *Record, inputs []*Record) bool {
	var scratch [2 * sha256.Size]byte
	return bytes.Equal(r.Get(DigestKey), w.digest(scratch[:0], h, r, inputs))
}

// UpToDate reports whether r is verified and nothing about it is due. It does no public-key work.
func (w *Writer) UpToDate(h *Header, r *Record, inputs []*Record, now int64) bool {
	timely := r.NotBefore <= now && (r.Due == 0 || now < r.Due)
	ours := r.Revision == w.Revision && r.Identity == w.Identity
	// The first version noted less about generations, and filed further adopted keys as a rotation.
	needsMigration := r.Set.Lineage == "" && r.Root && len(r.Generations) > 0
	return timely && ours && !needsMigration && w.Verified(h, r, inputs) && w.MetadataFault(r, h) == ""
}
