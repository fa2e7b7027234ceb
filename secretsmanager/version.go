package secretsmanager

import "github.com/planekeys/planekeys/secretsmanager/internal/record"

// Version orders the contents that one secret has had. Only versions of one lineage compare.
type Version struct {
	// Lineage is random, and stays the same through renewal and rotation.
	Lineage string
	// Counter rises with each change of the data or the rotation state.
	Counter uint64
}

// After reports whether v is a later version of the same lineage.
func (v Version) After(other Version) bool { return record.Version(v).After(record.Version(other)) }

// String returns "lineage/counter".
func (v Version) String() string { return record.Version(v).String() }

// MarshalText returns the same as String.
func (v Version) MarshalText() ([]byte, error) { return record.Version(v).MarshalText() }

// UnmarshalText reads what String returns.
func (v *Version) UnmarshalText(text []byte) error { return (*record.Version)(v).UnmarshalText(text) }
