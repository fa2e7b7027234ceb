package secretsmanager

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

// content is what a kind wants stored.
type content struct {
	data Material
	facts
	history history
}

// stamper turns content into records. It holds what one manager puts on all of them.
type stamper struct {
	identity   string // empty for Apply, whose Secrets are not part of a set
	revision   int64
	labels     map[string]string
	labelPrint fingerprint
	owners     []metav1.OwnerReference
	rootOwners []metav1.OwnerReference
}

// draft is one record to be written.
type draft struct {
	node    *node
	old     *record // what is stored now, or nil
	inputs  []*record
	content *content
	// base is the version to go on from, if not that of old. It is always passed.
	base Version
	// anew starts a lineage.
	anew bool
}

// seal returns the record for a draft. What others have put on the old Secret stays.
func (st *stamper) seal(d draft) (*record, error) {
	n := d.node
	next := state{
		Format: storedFormat, Identity: st.identity, Kind: n.kind, Root: n.root, Revision: st.revision,
		Keys: d.content.data.keys(), facts: d.content.facts,
	}
	next.Sum = sumOf(d.content.data, next.Keys)
	next.Version = d.version(next)
	for _, input := range d.inputs {
		if input.stated() {
			if next.Inputs == nil {
				next.Inputs = make(map[string]Version, len(d.inputs))
			}
			next.Inputs[input.secret.Name] = input.Version
		}
	}

	secret := cleared(n.name, d.old)
	maps.Copy(secret.Data, d.content.data)
	next.Labels = st.mark(secret, n)
	if h := d.content.history; len(h.Keys)+len(h.Rotations) > 0 {
		secret.Data[historyKey] = mustJSON(h)
	}
	r := withState(secret, next)
	secret.Data[digestKey] = st.digest(nil, n, r, d.inputs)

	size := 0
	for key, value := range secret.Data {
		size += len(key) + len(value)
	}
	if size > corev1.MaxSecretSize {
		return nil, fmt.Errorf("secret %q would have %d bytes, over the limit of 1 MiB", n.name, size)
	}
	return r, nil
}

func (d draft) version(next state) Version {
	v := d.base
	switch {
	case v.Lineage != "":
	case d.anew || d.old == nil || !d.old.stated():
		return newVersion()
	case d.old.Sum == next.Sum && d.old.Rotation.value() == next.Rotation.value():
		return d.old.Version
	default:
		v = d.old.Version
	}
	v.Counter++
	return v
}

// cleared returns a Secret with the metadata and data of old, less all that we put there.
func cleared(name string, old *record) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeOpaque}
	if old != nil {
		secret = old.secret.DeepCopy()
		for _, key := range old.Keys {
			delete(secret.Data, key)
		}
		maps.DeleteFunc(secret.Data, func(key string, _ []byte) bool { return strings.HasPrefix(key, hiddenPrefix) })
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
func withState(secret *corev1.Secret, s state) *record {
	secret.Data[stateKey] = mustJSON(s)
	return &record{secret: secret, state: s, sum: s.Sum}
}

func mustJSON[T state | history | map[string]string](value T) []byte {
	data, _ := json.Marshal(value) // these types hold nothing that can fail
	return data
}

// mark sets labels and owners, and returns the keys of the labels that the caller asked for.
func (st *stamper) mark(secret *corev1.Secret, n *node) []string {
	labels := map[string]string{}
	maps.Copy(labels, st.labels)
	maps.Copy(labels, n.labels)
	asked := slices.Sorted(maps.Keys(labels))
	if st.identity != "" {
		labels[IdentityLabel], labels[KindLabel] = st.identity, string(n.kind)
	}
	for key, value := range labels {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, key, value)
	}
	for _, owner := range st.ownersOf(n) {
		// After a restore the owner has its old name and a new UID.
		i := slices.IndexFunc(secret.OwnerReferences, func(o metav1.OwnerReference) bool {
			return o.UID == owner.UID || o.APIVersion == owner.APIVersion && o.Kind == owner.Kind && o.Name == owner.Name
		})
		if i < 0 {
			secret.OwnerReferences = append(secret.OwnerReferences, owner)
		} else {
			secret.OwnerReferences[i] = owner
		}
	}
	return asked
}

// marked reports whether mark has nothing to add.
func (st *stamper) marked(secret *corev1.Secret, n *node) bool {
	has := func(key, value string) bool {
		got, ok := secret.Labels[key]
		return ok && got == value
	}
	for key, value := range n.labels {
		if !has(key, value) {
			return false
		}
	}
	for key, value := range st.labels {
		if _, overridden := n.labels[key]; !overridden && !has(key, value) {
			return false
		}
	}
	for _, owner := range st.ownersOf(n) {
		if !slices.ContainsFunc(secret.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == owner.UID }) {
			return false
		}
	}
	return st.identity == "" || has(IdentityLabel, st.identity) && has(KindLabel, string(n.kind))
}

func (st *stamper) ownersOf(n *node) []metav1.OwnerReference {
	if n.root || n.kind == kindLedger {
		return st.rootOwners
	}
	return st.owners
}

// digest appends the proof that r's data was verified against this spec and these inputs.
func (st *stamper) digest(out []byte, n *node, r *record, inputs []*record) []byte {
	var scratch [1024]byte
	f := append(append(fingerprint(scratch[:0]), n.print[:]...), st.labelPrint...)
	for _, input := range inputs {
		f = f.text(input.Version.Lineage, input.sum).number(int64(input.Version.Counter))
	}
	sum := sha256.Sum256(append(f.text(r.sum), r.get(stateKey)...))
	return hex.AppendEncode(out, sum[:])
}

// settled reports whether r was verified as it is and nothing is due. It does no public-key work.
func (st *stamper) settled(n *node, r *record, inputs []*record, now int64) bool {
	var scratch [2 * sha256.Size]byte
	return r.NotBefore <= now && (r.Due == 0 || now < r.Due) && r.Revision == st.revision && r.Identity == st.identity &&
		bytes.Equal(r.get(digestKey), st.digest(scratch[:0], n, r, inputs)) && st.marked(r.secret, n)
}

// changedKeys lists the keys that consumers would see added, changed or removed.
func changedKeys(old, next *record) []string {
	var changed []string
	after := next.visible()
	for key := range old.visible() {
		if _, stays := after[key]; !stays {
			changed = append(changed, key)
		}
	}
	for key, value := range after {
		if !bytes.Equal(old.get(key), value) {
			changed = append(changed, key)
		}
	}
	slices.Sort(changed)
	return changed
}
