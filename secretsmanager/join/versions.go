package join

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager"
)

// advanceVersions returns the record of the CAs' versions with the cluster's added. It refuses a cluster
// that is older than the record, which would bring back a CA that was dropped, or drop a new one.
// place names where the record is kept.
func (c Cluster) advanceVersions(record []byte, place string) ([]byte, error) {
	var recorded map[string]secretsmanager.Version
	if len(record) > 0 {
		if err := json.Unmarshal(record, &recorded); err != nil {
			return nil, fmt.Errorf("%s is damaged; delete it if the given Cluster is the present one: %w", place, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Versions)) {
		if recorded[name].After(c.Versions[name]) {
			return nil, fmt.Errorf("%w: the given Cluster is from an earlier state of %q than was rolled out (%d against %d): "+
				"make it from the present result, or delete %s to go back on purpose",
				secretsmanager.ErrRefused, name, c.Versions[name].Counter, recorded[name].Counter, place)
		}
	}
	versions := map[string]secretsmanager.Version{}
	maps.Copy(versions, recorded)
	maps.Copy(versions, c.Versions)
	return json.Marshal(versions)
}
