package set

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Survey is what the records of a set say about each other. It holds until the next read or write.
type Survey struct {
	*Set
	// ID is the set's ID, or empty if nothing in the store gives it one.
	ID string
	// Progress is the highest counter that the record of roots is known to have had.
	Progress uint64

	// roots is the record of roots, or nil if it is missing, unreadable or another set's.
	// Facts is its state, or else empty.
	roots *record.Record
	facts *record.State
	// earlierLife shows that the set has been through more than its record of roots knows, or is nil.
	earlierLife *Entry
	// witnesses has, for each entry, the records that were made from a newer version of it, or from
	// one that is now absent. They prove that it was lost or rolled back.
	witnesses map[*Entry][]*Entry
	// dependants is Set.Dependants, worked out when it is first needed.
	dependants func() map[string][]*Entry
	// notedLineages has the lineages of all noted roots, and is worked out likewise.
	notedLineages func() map[string]bool
	// setSizes is Set.countBySet, likewise.
	setSizes func() map[string]int
	// latest has the answers of Latest, which each dependant of a lost root asks for.
	latest map[*Entry]record.Version
}

// Survey compares all records of the picture with each other.
func (s *Set) Survey() *Survey {
	v := &Survey{Set: s, dependants: sync.OnceValue(s.Dependants)}
	if r := s.Roots.Record; r != nil && r.Kind == record.RootsKind && r.OwnedBy(s.Identity) && !s.isOtherSets(r) && !s.isFalseStart(r) {
		v.roots, v.facts = r, r.State
	} else {
		v.facts = &record.State{}
	}
	v.notedLineages, v.setSizes = sync.OnceValue(v.findNotedLineages), sync.OnceValue(s.countBySet)
	v.ID = v.findID()
	v.findWitnesses()
	v.findEarlierLife()
	return v
}

// isOtherSets reports whether a record of roots was put among the secrets of the set that the caller wants.
func (s *Set) isOtherSets(roots *record.Record) bool {
	if s.WantID == "" || roots.Set.Lineage == "" || roots.Set.Lineage == s.WantID {
		return false
	}
	count := s.countBySet()
	return count[s.WantID] > count[roots.Set.Lineage]
}

// isFalseStart reports whether a record of roots starts a new set where there is one already. A first
// pass writes such a one if it is overtaken by another, whose record of roots is then lost.
func (s *Set) isFalseStart(roots *record.Record) bool {
	if roots.Set.Counter != 1 || len(roots.Inputs)+len(roots.Credentials) > 0 || roots.Destroying || roots.Set.Lineage == s.WantID {
		return false
	}
	count := s.countBySet()
	return len(count) > 0 && count[roots.Set.Lineage] == 0
}

// countBySet counts the secrets that name each set's ID.
func (s *Set) countBySet() map[string]int {
	count := map[string]int{}
	for _, e := range s.all {
		if r := s.own(e); r != nil && r.Set.Lineage != "" {
			count[r.Set.Lineage]++
		}
	}
	return count
}

func (v *Survey) hasID() bool { return v.facts.Set.Lineage != "" }

// findID asks the record of roots, then the other records, and then the roots' lineages.
func (v *Survey) findID() string {
	if v.hasID() {
		return v.facts.Set.Lineage
	}
	count := v.setSizes()
	if count[v.WantID] > 0 {
		return v.WantID
	}
	commonest := ""
	for id, n := range count {
		if n > count[commonest] || (n == count[commonest] && id < commonest) {
			commonest = id
		}
	}
	if commonest != "" {
		return commonest
	}
	if v.roots != nil && v.roots.Secret.Annotations[record.SetAnnotation] != "" {
		return v.roots.Secret.Annotations[record.SetAnnotation]
	}
	return v.idFromRoots()
}

// idFromRoots names a set whose records have no ID after its first root, so that all its backups get the same.
func (v *Survey) idFromRoots() string {
	firstName, id := "", ""
	for _, e := range v.all {
		lineage := v.facts.Inputs[e.Name].Lineage
		if r := v.own(e); lineage == "" && r != nil && r.Root {
			lineage = r.Version.Lineage
		}
		if lineage != "" && lineage == v.WantID {
			return lineage
		}
		if lineage != "" && (firstName == "" || e.Name < firstName) {
			firstName, id = e.Name, lineage
		}
	}
	return id
}

func (v *Survey) findWitnesses() {
	add := func(e, witness *Entry) {
		if v.witnesses == nil {
			v.witnesses = map[*Entry][]*Entry{}
		}
		v.witnesses[e] = append(v.witnesses[e], witness)
	}
	for _, witness := range v.all {
		for name, named := range v.Inputs(witness) {
			e := v.byName[name]
			// A lineage that was given up counts again if someone puts it back.
			putBack := e.Record != nil && e.Record.Version.Lineage == named.Lineage
			if isBehind(e, named) && (putBack || !v.isGivenUp(name, named.Lineage)) {
				add(e, witness)
			}
		}
	}
	// The same state must give the same text, so the order is fixed, with the record of roots first.
	for _, witnesses := range v.witnesses {
		slices.SortFunc(witnesses, func(a, b *Entry) int { return strings.Compare(a.Name, b.Name) })
	}
	for _, e := range v.all {
		if noted, ok := v.Noted(e.Name); ok && isBehind(e, noted) {
			add(e, v.Roots)
			last := len(v.witnesses[e]) - 1
			v.witnesses[e] = append([]*Entry{v.Roots}, v.witnesses[e][:last]...)
		}
	}
}

// isGivenUp is IsFormer for one name. It includes a lineage that goes on under another root's name.
func (v *Survey) isGivenUp(name, lineage string) bool {
	return v.IsFormer(lineage) || (slices.Contains(v.facts.Abandoned, name) && v.notedLineages()[lineage])
}

func isBehind(e *Entry, named record.Version) bool {
	return e.Record == nil || !e.Record.HasState() || named.After(e.Record.Version)
}

func (v *Survey) findEarlierLife() {
	v.Progress = v.facts.Set.Counter
	for _, e := range v.all {
		if r := v.own(e); r != nil && r.Set.Lineage == v.ID {
			v.Progress = max(v.Progress, r.Set.Counter)
		}
		if v.showsEarlierLife(e) && (v.earlierLife == nil || e.Name < v.earlierLife.Name) {
			v.earlierLife = e
		}
	}
	if v.earlierLife == nil && v.roots == nil && v.Roots.Record != nil && v.Unusable(v.Roots) == nil {
		v.earlierLife = v.Roots // There was a record of roots, and it is destroyed.
	}
}

// showsEarlierLife reports whether an entry cannot have come about under the present record of roots.
// A set writes that record before all others, and each of them says how far it had got.
func (v *Survey) showsEarlierLife(e *Entry) bool {
	r := v.own(e)
	switch {
	case v.hasID():
		return r != nil && r.Set.After(v.facts.Set)
	case v.roots != nil:
		return r != nil && r.Set.Lineage != ""
	case r == nil:
		return e.Unreadable != nil && e.Record != nil
	case r.Set.Lineage != "" || r.Root || !r.HasState():
		return true
	}
	// The first version wrote no record of roots for a set that had none.
	for name := range r.Inputs {
		if v.byName[name].Absent() {
			return true
		}
	}
	return false
}

// Incomplete reports whether the set may have had roots that its record of roots does not list.
func (v *Survey) Incomplete() bool { return v.earlierLife != nil || v.facts.Incomplete }

// Empty reports whether the store shows nothing of the set.
func (v *Survey) Empty() bool {
	return v.Roots.Absent() && !slices.ContainsFunc(v.all, func(e *Entry) bool { return v.own(e) != nil })
}

// IsFormer reports whether the set has given up a lineage on purpose.
func (v *Survey) IsFormer(lineage string) bool { return slices.Contains(v.facts.Former, lineage) }

// Stamp returns what a record that is written now says of its set.
func (v *Survey) Stamp() record.Version { return record.Version{Lineage: v.ID, Counter: v.Progress} }

// Witnesses returns the records that prove an entry to be lost or rolled back.
func (v *Survey) Witnesses(e *Entry) []*Entry { return v.witnesses[e] }

// Latest returns the latest version of an entry that another record names. The noted lineage wins.
func (v *Survey) Latest(e *Entry) record.Version {
	if latest, known := v.latest[e]; known {
		return latest
	}
	latest, _ := v.Noted(e.Name)
	for _, witness := range v.rememberers(e) {
		if version := v.Inputs(witness)[e.Name]; latest.Lineage == "" || version.After(latest) {
			latest = version
		}
	}
	if v.latest == nil {
		v.latest = map[*Entry]record.Version{}
	}
	v.latest[e] = latest
	return latest
}

// rememberers returns an entry's witnesses. If a stranger has its place, they are all that was made
// from the secret which it displaced.
func (v *Survey) rememberers(e *Entry) (found []*Entry) {
	if !v.IsStranger(e) {
		return v.witnesses[e]
	}
	for _, dependant := range v.dependants()[e.Name] {
		if named := v.Inputs(dependant)[e.Name]; named.Lineage != e.Record.Version.Lineage && !v.IsFormer(named.Lineage) {
			found = append(found, dependant)
		}
	}
	slices.SortFunc(found, func(a, b *Entry) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// CheckID returns an error unless the store holds the set that the caller asked for.
func (v *Survey) CheckID() error {
	switch {
	case v.WantID == "" || v.ID == v.WantID:
		return nil
	case v.Roots.Err != nil:
		return v.Roots.Err
	case v.Unusable(v.Roots) != nil:
		return v.Unusable(v.Roots)
	case v.ID == "":
		return fmt.Errorf("%w: it has nothing of set %q under the identity %q; check the store and the identity, or bring the set back with Restore or Adopt, or leave out WithSetID to start a new one",
			outcome.ErrWrongSet, v.WantID, v.Identity)
	}
	return fmt.Errorf("%w: it has set %q under the identity %q, and not %q; check the store and the identity", outcome.ErrWrongSet, v.ID, v.Identity, v.WantID)
}

// CheckAlive returns an error if Destroy has begun.
func (v *Survey) CheckAlive() error {
	if v.facts.Destroying {
		return fmt.Errorf("%w: the set %q is being destroyed; call Destroy again to finish that", outcome.ErrRefused, v.Identity)
	}
	return nil
}

// Dependants returns the stored secrets that were made from one of that name.
func (v *Survey) Dependants(name string) []*Entry { return v.dependants()[name] }

// HasDependants reports whether any stored secret was made from one of that name.
func (v *Survey) HasDependants(name string) bool { return len(v.dependants()[name]) > 0 }
