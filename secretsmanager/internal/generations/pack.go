package generations

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// prefixOf returns what stands before the data keys of a generation. The current one has none.
func prefixOf(g record.Generation) string {
	if g.Role == record.Current {
		return ""
	}
	return record.GenerationPrefix + strconv.Itoa(g.Number) + "."
}

// cutPrefix parts a data key into its generation's prefix and the rest.
func cutPrefix(key string) (prefix, name string) {
	rest, ok := strings.CutPrefix(key, record.GenerationPrefix)
	if !ok {
		return "", key
	}
	_, name, _ = strings.Cut(rest, ".")
	return key[:len(key)-len(name)], name
}

// Unpack reads the generations of a record without judging their data. CurrentKeys are the data keys
// of the current generation, as opposed to those that follow from all of them.
func Unpack[P any](r *record.Record, currentKeys []string) (*Keyring[P], error) {
	k := &Keyring[P]{Rotation: r.Rotation, History: r.History()}
	listed := r.Generations
	if !r.HasState() {
		listed = []record.Generation{{Number: 1, Role: record.Current}}
	}
	byPrefix := make(map[string]record.Data, len(listed))
	for _, entry := range listed {
		g := &Generation[P]{Generation: entry, Data: record.Data{}}
		k.All = append(k.All, g)
		byPrefix[prefixOf(entry)] = g.Data
	}
	isGenerations := func(key string) bool {
		return strings.HasPrefix(key, record.GenerationPrefix) || slices.Contains(currentKeys, key)
	}
	for _, key := range r.Keys {
		if _, there := r.Secret.Data[key]; !there && isGenerations(key) {
			return nil, fmt.Errorf("its data key %q is gone", key)
		}
	}
	if err := checkListed(r, listed); err != nil {
		return nil, err
	}
	for key, value := range r.Secret.Data {
		if isGenerations(key) {
			prefix, name := cutPrefix(key)
			byPrefix[prefix][name] = value
		}
	}
	return k, nil
}

// Check returns an error unless the generations in a record's state, if it has any, fit its phase and its data keys.
func Check(r *record.Record) error {
	if len(r.Generations) == 0 {
		return nil
	}
	return checkListed(r, r.Generations)
}

func checkListed(r *record.Record, listed []record.Generation) error {
	prefixes := map[string]bool{}
	for _, g := range listed {
		prefixes[prefixOf(g)] = true
	}
	described := len(prefixes) == len(listed) && fitsPhase(listed, r.Rotation.Phase)
	for key := range r.Secret.Data {
		prefix, _ := cutPrefix(key)
		described = described && prefixes[prefix]
	}
	if !described {
		return fmt.Errorf("its %q does not describe the keys that it holds", record.StateKey)
	}
	return nil
}

// Pack returns the content that stores the keyring. Derive gives what follows from the generations.
func (k *Keyring[P]) Pack(derive func() (record.Data, record.Facts, error)) (*record.Content, error) {
	listed := make([]record.Generation, len(k.All))
	for i, g := range k.All {
		listed[i] = g.Generation
		listed[i].Keys = g.keysHash()
	}
	if !fitsPhase(listed, k.Rotation.Phase) {
		return nil, errors.New("the generations do not fit the phase of the rotation")
	}
	data, facts, err := derive()
	if err != nil {
		return nil, err
	}
	k.Remember()
	facts.Rotation, facts.Generations = k.Rotation, listed
	facts.Format2 = facts.Format2 || k.First(record.Trusted) != nil
	for _, g := range k.All {
		prefix := prefixOf(g.Generation)
		for key, value := range g.Data {
			data[prefix+key] = value
		}
	}
	return &record.Content{Data: data, Facts: facts, History: k.History}, nil
}

// CountRetired returns the number of keys that a record keeps and no longer accepts.
func CountRetired(r *record.Record) int {
	count := 0
	for _, g := range r.Generations {
		if g.Role == record.Retired {
			count++
		}
	}
	return count
}

// Purge returns the next version of a record, without its retired keys.
func Purge(r *record.Record) *record.Record {
	var kept []record.Generation
	purged := map[string]bool{}
	for _, g := range r.Generations {
		if g.Role == record.Retired {
			purged[prefixOf(g)] = true
		} else {
			kept = append(kept, g)
		}
	}
	return r.Without(func(key string) bool {
		prefix, _ := cutPrefix(key)
		return purged[prefix]
	}, kept)
}

// KeepRemains takes over the history of a record that the keyring replaces. With keepKeys, all else
// that the record holds stays too, as one retired generation.
func (k *Keyring[P]) KeepRemains(old *record.Record, keepKeys bool) {
	keys := k.History.Keys
	k.History = old.History()
	k.History.AddKeys(keys)
	remains := record.Data{}
	for key, value := range old.Secret.Data {
		ours := !old.HasState() || slices.Contains(old.Keys, key) || strings.HasPrefix(key, record.GenerationPrefix)
		bookkeeping := key == record.StateKey || key == record.DigestKey || key == record.HistoryKey || key == record.SpecKey
		if ours && !bookkeeping && len(value) > 0 {
			remains[strings.TrimPrefix(key, record.HiddenPrefix)] = value
		}
	}
	if keepKeys && len(remains) > 0 {
		k.Add(&Generation[P]{Data: remains}, record.Retired)
	}
}

// KeySince returns when the current key of a record began to be used, or zero if it does not say.
func KeySince(r *record.Record) int64 {
	i := slices.IndexFunc(r.Generations, func(g record.Generation) bool { return g.Role == record.Current })
	switched := r.Rotation.Phase == record.Switch || r.Rotation.Phase == record.Done
	// The first version noted no such time, so its records get the nearest that they have.
	switch {
	case i < 0:
		return 0
	case r.Generations[i].Since != 0:
		return r.Generations[i].Since
	case switched:
		return r.Rotation.Since
	case r.NotBefore != 0 || r.Secret.CreationTimestamp.IsZero():
		return r.NotBefore
	}
	return r.Secret.CreationTimestamp.Unix()
}
