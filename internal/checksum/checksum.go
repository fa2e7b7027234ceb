// Package checksum hashes the data of Secrets and ConfigMaps.
package checksum

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
)

// Data returns the checksum that Gardener puts in pod annotations and unique names: the SHA-256 of
// the hex SHA-256 of each value, in the order of the keys. Key names are not hashed, so it must not
// be used to test equality.
func Data(data map[string][]byte) string {
	sums := make([]byte, 0, len(data)*2*sha256.Size)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		sum := sha256.Sum256(data[key])
		sums = hex.AppendEncode(sums, sum[:])
	}
	sum := sha256.Sum256(sums)
	return hex.EncodeToString(sum[:])
}
