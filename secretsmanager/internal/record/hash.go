package record

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"
)

// Fields is an unambiguous encoding of values, to be hashed.
type Fields []byte

// NewFields returns an empty encoding with room for a usual spec.
func NewFields() Fields { return make(Fields, 0, 192) }

// Number adds a number.
func (f Fields) Number(n int64) Fields { return binary.AppendVarint(f, n) }

// Flag adds a Boolean.
func (f Fields) Flag(b bool) Fields {
	if b {
		return append(f, 1)
	}
	return append(f, 0)
}

// Text adds a list of strings.
func (f Fields) Text(values ...string) Fields {
	f = f.Number(int64(len(values)))
	for _, value := range values {
		f = append(f.Number(int64(len(value))), value...)
	}
	return f
}

// Pairs adds a map.
func (f Fields) Pairs(m map[string]string) Fields {
	f = f.Number(int64(len(m)))
	if len(m) == 0 {
		return f
	}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		f = f.Text(key, m[key])
	}
	return f
}

// Sum hashes the named keys with their values.
func Sum(data map[string][]byte, keys []string) string {
	h := sha256.New()
	scratch := make(Fields, 0, 96)
	for _, key := range keys {
		h.Write(scratch.Text(key).Number(int64(len(data[key]))))
		h.Write(data[key])
	}
	return hex.EncodeToString(h.Sum(scratch)[:16])
}

// ShortHash names a key, or any other value, without giving it away.
func ShortHash(value []byte) string {
	sum := sha256.Sum256(value)
	return hex.EncodeToString(sum[:12])
}
