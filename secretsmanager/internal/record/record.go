// Package record reads and builds the stored form of one secret, which docs/format.md describes.
// It knows versions, history and digests, and nothing of stores or of any one kind.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
)

// The labels of a record.
const (
	IdentityLabel = "planekeys.dev/identity"
	KindLabel     = "planekeys.dev/kind"
)

// The data keys that are the manager's own. All start with HiddenPrefix.
const (
	HiddenPrefix     = "planekeys."
	StateKey         = HiddenPrefix + "state"
	DigestKey        = HiddenPrefix + "digest"
	HistoryKey       = HiddenPrefix + "history"
	SpecKey          = HiddenPrefix + "spec"
	GenerationPrefix = HiddenPrefix + "gen-"
	sealedKey        = HiddenPrefix + "sealed" // Package sealedstore writes this one.
)

// AsidePrefix starts the name of a record that was set aside.
const AsidePrefix = "planekeys-aside."

// newestFormat is the highest format that this release reads.
const newestFormat = 2

// formatFor returns the lowest format that will do, so that an earlier release can take over again.
func formatFor(misreadAsFormat1 bool) int {
	if misreadAsFormat1 {
		return 2
	}
	return 1
}

// ErrAltered is the cause in the error for a record whose data does not match its state.
var ErrAltered = errors.New("its data or state was changed by someone else, and Generate has not found the change harmless")

// Kind is the stored name of what a record holds.
type Kind string

// Catalog says whether this release knows a kind, and whether every record of it is a root.
type Catalog func(kind Kind) (known, root bool)

// Data is secret data by key.
type Data map[string][]byte

// Keys returns the keys in order.
func (d Data) Keys() []string { return slices.Sorted(maps.Keys(d)) }

// Record is a stored Secret with its state read. It never changes.
type Record struct {
	Secret *corev1.Secret
	// State is empty, but for the identity, if it is missing or unreadable. Records may share one.
	*State
	// DataSum is the sum of the data as it is now.
	DataSum string
	// Untouchable says why this release must leave the record alone, if it must.
	Untouchable error

	once     sync.Once
	parsed   any // Its type belongs to the record's kind.
	parseErr error
}

// Unread returns a record for a Secret whose state does not matter.
func Unread(secret *corev1.Secret) *Record { return &Record{Secret: secret, State: &State{}} }

// Read reads the state of a Secret, and sums its data.
func Read(secret *corev1.Secret, catalog Catalog) *Record {
	if secret == nil {
		return &Record{Secret: &corev1.Secret{}, State: &State{}, Untouchable: fmt.Errorf("the Secret is nil: %w", outcome.ErrNotFound)}
	}
	r := Unread(secret)
	if err := decodeState(secret.Data[StateKey], r.State); err != nil || !r.HasState() || r.Version.Lineage == "" {
		return withoutState(secret)
	}
	known, root := catalog(r.Kind)
	if !known && r.Kind != RootsKind {
		r.Untouchable = fmt.Errorf("secret %q %w: its kind %.50q is unknown", secret.Name, outcome.ErrNewerFormat, r.Kind)
	}
	r.Root = r.Root || root
	r.DataSum = Sum(secret.Data, r.Keys)
	return r
}

// withoutState reads the little that every format has in common.
func withoutState(secret *corev1.Secret) *Record {
	var head struct {
		Format   int    `json:"format"`
		Identity string `json:"identity"`
	}
	_ = json.Unmarshal(secret.Data[StateKey], &head) // An unreadable state counts as none.
	r := &Record{Secret: secret, State: &State{Identity: head.Identity}}
	if head.Format > newestFormat {
		r.Untouchable = fmt.Errorf("secret %q %w: its format is %d, and this one reads up to %d", secret.Name, outcome.ErrNewerFormat, head.Format, newestFormat)
	}
	if _, sealed := secret.Data[sealedKey]; sealed {
		r.Untouchable = fmt.Errorf("secret %q is sealed: open the store through package sealedstore", secret.Name)
	}
	return r
}

// Name returns the name of the Secret.
func (r *Record) Name() string { return r.Secret.Name }

// HasState reports whether the record's state could be read.
func (r *Record) HasState() bool { return r.Format >= 1 && r.Format <= newestFormat }

// Intact reports whether the data is what the state was written for.
func (r *Record) Intact() bool { return r.HasState() && r.DataSum == r.Sum }

// Expired reports whether the secret has an expiry, and has reached it.
func (r *Record) Expired(now int64) bool { return r.NotAfter != 0 && now >= r.NotAfter }

// OwnedBy reports whether the record belongs to a set. It also knows a record whose labels were lost.
func (r *Record) OwnedBy(identity string) bool {
	if label, ok := r.Secret.Labels[IdentityLabel]; ok {
		return label == identity
	}
	return r.Identity == identity
}

// Ownerless reports whether the Secret belongs to no set at all.
func (r *Record) Ownerless() bool {
	return r.Secret.Labels[IdentityLabel] == "" && r.Identity == "" && r.Untouchable == nil
}

// UsableBy returns an error unless this release may work on the record for that identity.
func (r *Record) UsableBy(identity string) error {
	if !r.OwnedBy(identity) {
		return fmt.Errorf("secret %q %w: it is not labelled %s=%s", r.Name(), outcome.ErrNotOwned, IdentityLabel, identity)
	}
	return r.Untouchable
}

// CheckData returns an error unless the data is intact. Whether a root may be used also depends on the
// rest of its set, and is for package set to say.
func (r *Record) CheckData() error {
	if r.Intact() || r.Untouchable != nil {
		return r.Untouchable
	}
	if r.Root {
		return outcome.DamagedRoot(r.Name(), ErrAltered)
	}
	return &outcome.UnreadableError{Name: r.Name(), Err: ErrAltered}
}

// Get returns one value, or nil if the record is nil.
func (r *Record) Get(key string) []byte {
	if r == nil {
		return nil
	}
	return r.Secret.Data[key]
}

// Visible returns the data that consumers read. The values are shared.
func (r *Record) Visible() Data {
	data := Data{}
	if r == nil {
		return data
	}
	for _, key := range r.Keys {
		if value, ok := r.Secret.Data[key]; ok && !strings.HasPrefix(key, HiddenPrefix) {
			data[key] = value
		}
	}
	return data
}

// ChangedKeys lists the keys that consumers would see added, changed or removed.
func ChangedKeys(old, next *Record) []string {
	var changed []string
	after := next.Visible()
	for key := range old.Visible() {
		if _, stays := after[key]; !stays {
			changed = append(changed, key)
		}
	}
	for key, value := range after {
		if !slices.Equal(old.Get(key), value) {
			changed = append(changed, key)
		}
	}
	slices.Sort(changed)
	return changed
}

// Parsed returns what parse makes of a record. It calls parse once, however many dependants ask.
func Parsed[T any](r *Record, parse func() (T, error)) (T, error) {
	r.once.Do(func() { r.parsed, r.parseErr = parse() })
	if value, ok := r.parsed.(T); ok {
		return value, r.parseErr
	}
	return parse()
}
