package secretsmanager

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
)

// KindLabel shows a secret's [Kind], for people and selectors. The manager never relies on it.
const KindLabel = "planekeys.dev/kind"

// The stored format is described in docs/format.md.
const (
	storedFormat = 1
	hiddenPrefix = "planekeys."
	stateKey     = hiddenPrefix + "state"
	digestKey    = hiddenPrefix + "digest"
	historyKey   = hiddenPrefix + "history"
	heldPrefix   = hiddenPrefix + "gen-"
	sealedKey    = hiddenPrefix + "sealed" // package sealedstore's
)

// Version orders the contents that one secret has had. Only versions of one lineage compare.
type Version struct {
	// Lineage is random, and stays the same through renewal and rotation.
	Lineage string
	// Counter rises with each change of the data or the rotation state.
	Counter uint64
}

func newVersion() Version { return Version{Lineage: strings.ToLower(rand.Text()[:16]), Counter: 1} }

// After reports whether v is a later version of the same lineage.
func (v Version) After(other Version) bool {
	return v.Lineage == other.Lineage && v.Counter > other.Counter
}

// String returns "lineage/counter".
func (v Version) String() string { return v.Lineage + "/" + strconv.FormatUint(v.Counter, 10) }

// MarshalText returns the same as String.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what String returns.
func (v *Version) UnmarshalText(text []byte) (err error) {
	lineage, counter, _ := strings.Cut(string(text), "/")
	v.Lineage = lineage
	if v.Counter, err = strconv.ParseUint(counter, 10, 63); err != nil {
		return errors.New("a version has the form lineage/counter")
	}
	return nil
}

// state is what a record says of itself.
type state struct {
	Format   int                `json:"format"`
	Identity string             `json:"identity"`
	Kind     Kind               `json:"kind"`
	Root     bool               `json:"root,omitempty"`
	Revision int64              `json:"revision,omitempty"`
	Version  Version            `json:"version"`
	Inputs   map[string]Version `json:"inputs,omitempty"`
	Keys     []string           `json:"keys,omitempty"`
	Labels   []string           `json:"labels,omitempty"`
	Sum      string             `json:"sum"`
	facts
}

// facts is the part of the state that a kind fills in. None of it depends on the time of the pass,
// so that managers with different clocks agree. Times are Unix seconds, and zero means none.
type facts struct {
	NotBefore   int64        `json:"notBefore,omitempty"`
	NotAfter    int64        `json:"notAfter,omitempty"`
	RenewAt     int64        `json:"renewAt,omitempty"`
	Due         int64        `json:"due,omitempty"`
	Pending     string       `json:"pending,omitempty"`
	Issued      int64        `json:"issued,omitempty"` // this and the next two are a custom secret's
	Params      string       `json:"params,omitempty"`
	Needs       string       `json:"needs,omitempty"`
	Rotation    *rotation    `json:"rotation,omitempty"`
	Generations []generation `json:"generations,omitempty"`
}

// lifetime returns the facts of something that is renewed at 80% of the time from issue to expiry.
func lifetime(issued, notAfter int64) facts {
	renewAt := between(min(issued, notAfter), notAfter, 80)
	return facts{NotAfter: notAfter, RenewAt: renewAt, Due: renewAt}
}

// validity is lifetime for a certificate.
func validity(notBefore, notAfter time.Time) facts {
	f := lifetime(notBefore.Add(pki.Backdate).Unix(), notAfter.Unix())
	f.NotBefore = notBefore.Unix()
	return f
}

// between rounds up, so that no deadline falls on the second in which it was set.
func between(from, to, percent int64) int64 { return from + ((to-from)*percent+99)/100 }

func timeOf(unix int64) time.Time {
	if unix == 0 {
		return time.Time{}
	}
	return time.Unix(unix, 0).UTC()
}

func stamp(unix int64) string { return timeOf(unix).Format(time.RFC3339) }

// record is a stored Secret with its state read. It never changes.
type record struct {
	secret *corev1.Secret
	state         // zero if it is missing or unreadable
	sum    string // of the data as it is now
	opaque error  // why this release must not touch it, if it must not

	// What dependants read is parsed once.
	once     sync.Once
	ca       *pki.CA
	tokens   map[string]string
	parseErr error
}

func readRecord(secret *corev1.Secret) *record {
	if secret == nil {
		return &record{secret: &corev1.Secret{}, opaque: fmt.Errorf("the Secret is nil: %w", ErrNotFound)}
	}
	r := &record{secret: secret}
	raw := secret.Data[stateKey]
	if err := json.Unmarshal(raw, &r.state); err != nil || r.Format != storedFormat || r.Version.Lineage == "" {
		var head struct {
			Format   int    `json:"format"`
			Identity string `json:"identity"`
		}
		_ = json.Unmarshal(raw, &head) // an unreadable state counts as none
		if r.state = (state{Identity: head.Identity}); head.Format > storedFormat {
			r.opaque = fmt.Errorf("secret %q %w: its format is %d, and this one reads %d", secret.Name, ErrNewerFormat, head.Format, storedFormat)
		}
		if _, sealed := secret.Data[sealedKey]; sealed {
			r.opaque = fmt.Errorf("secret %q is sealed: open the store through package sealedstore", secret.Name)
		}
		return r
	}
	if !r.Kind.known() {
		r.opaque = fmt.Errorf("secret %q %w: its kind %.50q is unknown", secret.Name, ErrNewerFormat, r.Kind)
	}
	r.Root = r.Root || r.Kind.alwaysRoot()
	r.sum = sumOf(secret.Data, r.Keys)
	return r
}

// sumOf hashes the named keys with their values.
func sumOf(data map[string][]byte, keys []string) string {
	h := sha256.New()
	scratch := make(fingerprint, 0, 96)
	for _, key := range keys {
		h.Write(scratch.text(key).number(int64(len(data[key]))))
		h.Write(data[key])
	}
	return hex.EncodeToString(h.Sum(scratch)[:16])
}

func (r *record) stated() bool { return r.Format == storedFormat }

// intact reports whether the data is what the state was written for.
func (r *record) intact() bool { return r.stated() && r.sum == r.Sum }

// ownedBy also knows a record whose labels were lost.
func (r *record) ownedBy(identity string) bool {
	if label, ok := r.secret.Labels[IdentityLabel]; ok {
		return label == identity
	}
	return r.Identity == identity
}

// usableBy returns an error unless this release may work on the record for that identity.
func (r *record) usableBy(identity string) error {
	if !r.ownedBy(identity) {
		return fmt.Errorf("secret %q %w: it is not labelled %s=%s", r.secret.Name, ErrNotOwned, IdentityLabel, identity)
	}
	return r.opaque
}

// sound returns an error unless the record can be used without its spec.
func (r *record) sound() error {
	if r.intact() || r.opaque != nil {
		return r.opaque
	}
	err := errors.New("its data or state was changed by someone else, and Generate has not checked it against its spec since")
	if r.Root {
		return damagedRoot(r.secret.Name, err)
	}
	return &DamagedError{Name: r.secret.Name, Err: err}
}

// get returns one value. It is nil-safe.
func (r *record) get(key string) []byte {
	if r == nil {
		return nil
	}
	return r.secret.Data[key]
}

// visible returns the data that consumers read. The values are shared.
func (r *record) visible() Material {
	data := Material{}
	if r != nil {
		for _, key := range r.Keys {
			if value, ok := r.secret.Data[key]; ok && !strings.HasPrefix(key, hiddenPrefix) {
				data[key] = value
			}
		}
	}
	return data
}
