package record

import (
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"time"

	jsoniter "github.com/json-iterator/go"
	"k8s.io/apimachinery/pkg/types"
)

// Version orders the contents that one secret has had. Only versions of one lineage compare.
type Version struct {
	Lineage string
	Counter uint64
}

// NewVersion starts a lineage.
func NewVersion() Version { return Version{Lineage: strings.ToLower(rand.Text()[:16]), Counter: 1} }

// After reports whether v is a later version of the same lineage.
func (v Version) After(other Version) bool {
	return v.Lineage == other.Lineage && v.Counter > other.Counter
}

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

// State is what a record says of itself.
type State struct {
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
	// Set has the set's ID, and the counter of its record of roots when this version was written.
	Set Version `json:"set,omitzero"`
	// Owners are the owner references that are ours to remove.
	Owners []types.UID `json:"owners,omitempty"`
	// Spec is the short hash of the spec. Only a record with a revision has it.
	Spec string `json:"spec,omitempty"`
	Facts
	SetFacts
}

// decodeState is most of what an unchanged pass does, so it takes the faster of the two JSON libraries
// that every Kubernetes client links.
func decodeState(data []byte, s *State) error {
	return jsoniter.ConfigFastest.Unmarshal(data, s)
}

// Facts is the part of the state that a kind fills in. None of it depends on the time of the pass,
// so that managers with different clocks agree. Times are Unix seconds, and zero means none.
type Facts struct {
	NotBefore int64  `json:"notBefore,omitempty"`
	NotAfter  int64  `json:"notAfter,omitempty"`
	RenewAt   int64  `json:"renewAt,omitempty"`
	Due       int64  `json:"due,omitempty"`
	Pending   string `json:"pending,omitempty"`

	// These three say when a custom secret was made, and from what.
	Issued int64  `json:"issued,omitempty"`
	Params string `json:"params,omitempty"`
	Needs  string `json:"needs,omitempty"`

	Rotation    Rotation     `json:"rotation,omitzero"`
	Generations []Generation `json:"generations,omitempty"`
	// Held is the gate's latest objection to the next phase, and HeldUntil the expiry that overrides it.
	Held      string `json:"held,omitempty"`
	HeldUntil int64  `json:"heldUntil,omitempty"`

	// Issuer names the input that has signed a certificate which has several CAs among its inputs.
	Issuer string `json:"issuer,omitempty"`
	// FormerCA is the CA that a certificate is moving from, and KeptCAs are those that it trusts only
	// while certificates are moving from them.
	FormerCA string   `json:"formerCA,omitempty"`
	KeptCAs  []string `json:"keptCAs,omitempty"`
	// Cross has the short hashes of the cross certificates that we have added to a certificate's chain.
	Cross []string `json:"cross,omitempty"`

	// Format2 means that a reader of format 1 would misread the content.
	Format2 bool `json:"-"`
}

// Phase is a stage of a rotation.
type Phase string

// The phases, in order.
const (
	Trust   Phase = "trust"
	Switch  Phase = "switch"
	Done    Phase = "done"
	Aborted Phase = "aborted"
)

// Rotation is the stored state of one rotation. One with no ID was started by the clock or found by
// Adopt, and the first request takes it over.
type Rotation struct {
	ID        string `json:"id,omitempty"`
	Phase     Phase  `json:"phase"`
	Since     int64  `json:"since,omitempty"`
	Immediate bool   `json:"immediate,omitempty"`
	// Late means that the new key was in use already when the ID took the rotation over.
	Late bool `json:"late,omitempty"`
}

// UnderWay reports whether the rotation has started and not ended.
func (r Rotation) UnderWay() bool { return r.Phase == Trust || r.Phase == Switch }

// Role is what a generation is for.
type Role string

// The roles.
const (
	Current  Role = "current"  // It signs, encrypts or is presented.
	Next     Role = "next"     // It is accepted, and becomes current at the switch.
	Previous Role = "previous" // It is accepted until the rotation is done.
	Trusted  Role = "trusted"  // It was adopted as accepted, and is part of no rotation.
	Retired  Role = "retired"  // It is only kept.
)

// OnlyVerifies reports whether a generation of the role will never sign or be presented again.
func (r Role) OnlyVerifies() bool { return r == Previous || r == Trusted }

// Generation is the state's entry for one key of a secret that rotates.
type Generation struct {
	Number int  `json:"number"`
	Role   Role `json:"role"`
	// Since is when it became the current one.
	Since int64 `json:"since,omitempty"`
	// Keys is a short hash over its keys, unless it is retired. It shows if an earlier one takes their place.
	Keys string `json:"keys,omitempty"`
	// Lender names the stored CA that it is a copy of.
	Lender string `json:"lender,omitempty"`
	// Parent names the stored CA that signs it again.
	Parent string `json:"parent,omitempty"`
	// Lifetime is in seconds. It passes from an adopted CA to its successors.
	Lifetime int64 `json:"lifetime,omitempty"`
	// Ancestors means that the CA was adopted with its parent in its bundle, which therefore has the ancestors.
	Ancestors bool `json:"ancestors,omitempty"`
}

// Time turns a stored time into a time.Time, and zero into zero.
func Time(unix int64) time.Time {
	if unix == 0 {
		return time.Time{}
	}
	return time.Unix(unix, 0).UTC()
}

// Timestamp writes a stored time for people.
func Timestamp(unix int64) string { return Time(unix).Format(time.RFC3339) }
