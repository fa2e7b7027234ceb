package set

import (
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Witnesses returns, for each entry, the records that were made from a newer version of it. They
// prove that it was lost or rolled back.
func (s *Set) Witnesses() map[*Entry][]*Entry {
	found := map[*Entry][]*Entry{}
	for _, witness := range s.withRoots() {
		for name, named := range s.Inputs(witness) {
			e := s.byName[name]
			if e != nil && (e.Record == nil || !e.Record.HasState() || named.After(e.Record.Version)) {
				found[e] = append(found[e], witness)
			}
		}
	}
	return found
}

// Unconfirmed returns the error of a witness that could not be read live.
func Unconfirmed(e *Entry, witnesses []*Entry) error {
	for _, witness := range witnesses {
		if witness.Err != nil {
			return fmt.Errorf("cannot check %q against its dependants: %w", e.Name, witness.Err)
		}
	}
	return nil
}

// Latest returns the latest version of an entry that another record names. The noted lineage wins.
func (s *Set) Latest(e *Entry, witnesses []*Entry) record.Version {
	latest, _ := s.Noted(e.Name)
	for _, witness := range witnesses {
		if version := s.Inputs(witness)[e.Name]; latest.Lineage == "" || version.After(latest) {
			latest = version
		}
	}
	return latest
}

// LostRoot returns the error for a root that a witness shows to have been stored.
func LostRoot(name, witness string) error {
	return outcome.BadRoot(name, outcome.Lost, "is missing, though %q shows that it was stored; "+outcome.RestoreHint, witness)
}

// CheckRoot returns the error for a root that is not what the rest of the set remembers. With
// mayBeSwapped, a root of another lineage passes.
func (s *Set) CheckRoot(e *Entry, witnesses []*Entry, mayBeSwapped bool) error {
	r := e.Record
	noted, isNoted := s.Noted(e.Name)
	switch {
	case r == nil && len(witnesses) > 0:
		return LostRoot(e.Name, witnesses[0].Name)
	case r == nil || !r.HasState():
	case len(witnesses) > 0:
		return outcome.BadRoot(e.Name, outcome.RolledBack, "is older than the version that %q was made from; "+outcome.RestoreHint, witnesses[0].Name)
	case r.Root && s.Roots.Err != nil && noted.Lineage != r.Version.Lineage:
		return fmt.Errorf("%q is stored, but cannot be used until it is noted: %w", e.Name, s.Roots.Err)
	case isNoted && !mayBeSwapped && noted.Lineage != r.Version.Lineage:
		return outcome.BadRoot(e.Name, outcome.Replaced, "was replaced by another set's key; "+outcome.RestoreHint)
	}
	return nil
}
