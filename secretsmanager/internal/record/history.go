package record

import (
	"encoding/json"
	"slices"
)

// maxHistory bounds each list of a history, so that a record stays under the size of a Secret.
const maxHistory = 2048

// History is what a secret remembers beyond its present keys. An unchanged pass never reads it.
type History struct {
	// Keys are the short hashes of all keys that the secret has held or trusted.
	Keys []string `json:"keys,omitempty"`
	// Rotations are the ones that have ended.
	Rotations []Rotation `json:"rotations,omitempty"`
	// Restored is the counter at which the secret was last adopted back into its lineage. An earlier
	// version may hold keys that the adoption lacked.
	Restored uint64 `json:"restored,omitempty"`
}

// History returns the record's history, which is empty if the record is nil or it cannot be read.
func (r *Record) History() History {
	var h History
	if json.Unmarshal(r.Get(HistoryKey), &h) != nil {
		return History{}
	}
	return h
}

// AddKeys remembers keys by their short hashes.
func (h *History) AddKeys(hashes []string) {
	known := h.keySet()
	for _, hash := range hashes {
		if !known[hash] {
			known[hash] = true
			h.Keys = appendBounded(h.Keys, hash)
		}
	}
}

// HasKeys reports whether the history knows all of the keys.
func (h History) HasKeys(hashes []string) bool {
	known := h.keySet()
	return !slices.ContainsFunc(hashes, func(hash string) bool { return !known[hash] })
}

func (h History) keySet() map[string]bool {
	known := make(map[string]bool, len(h.Keys))
	for _, hash := range h.Keys {
		known[hash] = true
	}
	return known
}

// AddEnded remembers a rotation that has ended, if it has an ID.
func (h *History) AddEnded(r Rotation) {
	if r.ID != "" {
		h.Rotations = appendBounded(h.Rotations, Rotation{ID: r.ID, Phase: r.Phase, Since: r.Since, Immediate: r.Immediate})
	}
}

// Ended returns the rotation of that ID, if it has ended.
func (h History) Ended(id string) (Rotation, bool) {
	i := slices.IndexFunc(h.Rotations, func(r Rotation) bool { return r.ID == id })
	if i < 0 {
		return Rotation{}, false
	}
	return h.Rotations[i], true
}

func appendBounded[T any](list []T, item T) []T {
	return append(list[max(0, len(list)+1-maxHistory):], item)
}
