package set

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// JudgeRoot is the one judgement of a root's health, which every call asks. It returns nil for a root
// that is sound, and for an absent one that may be made. The clock plays no part in it.
//
// An error that wraps record.ErrAltered says that nothing is wrong but the sum of the data. Only a
// pass goes on from there, since a kind can tell whether the key itself is unharmed.
func (v *Survey) JudgeRoot(e *Entry) error {
	if e.Err == nil && e.Unreadable != nil && !errors.Is(e.Unreadable, outcome.ErrNewerFormat) {
		return unreadableRoot(e)
	}
	if err := cmp.Or(v.Unusable(e), v.Unconfirmed(e), v.CheckAlive()); err != nil {
		return err
	}
	r, witnesses := e.Record, v.witnesses[e]
	_, noted := v.Noted(e.Name)
	switch {
	case r == nil:
		return v.judgeAbsentRoot(e)
	case !r.HasState():
		return outcome.DamagedRoot(e.Name, record.ErrAltered)
	case !noted && v.IsRevoked(e.Name, r.Version.Lineage, true):
		return outcome.BadRoot(e.Name, outcome.RolledBack, "was given up and has been put back, so it may hold a key that was revoked; take it back with Adopt, %s again", outcome.OrAbandon)
	case v.IsStranger(e):
		return v.replacedRoot(e)
	case len(witnesses) > 0:
		return outcome.BadRoot(e.Name, outcome.RolledBack,
			"is older than the version that %q shows, and may hold a key that was revoked; bring back the later one with Restore or Adopt, %s",
			witnesses[0].Name, outcome.OrAbandon)
	case !noted && v.Roots.Err != nil:
		return fmt.Errorf("root %q is stored, but is not used until the record of roots lists it; call again once the store works: %w", e.Name, v.Roots.Err)
	case !r.Intact():
		return outcome.DamagedRoot(e.Name, record.ErrAltered)
	}
	if err := generations.Check(r); err != nil {
		return outcome.DamagedRoot(e.Name, err)
	}
	return nil
}

func unreadableRoot(e *Entry) error {
	if e.Record != nil {
		return outcome.DamagedRoot(e.Name, e.Unreadable)
	}
	return outcome.BadRoot(e.Name, outcome.Damaged,
		"is damaged: %w; it may still hold its key, so no call replaces it: make it readable, or move it away with the store's own tools and then %s",
		e.Unreadable, outcome.WaysOut)
}

func (v *Survey) judgeAbsentRoot(e *Entry) error {
	if witnesses := v.witnesses[e]; len(witnesses) > 0 {
		return outcome.LostRoot(e.Name, "is missing, though %q shows that it was stored; %s", witnesses[0].Name, v.waysOut(witnesses[0]))
	}
	if err := v.Unusable(v.Roots); err != nil {
		return fmt.Errorf("cannot tell whether root %q is new or lost: %w", e.Name, err)
	}
	if v.Incomplete() && !slices.Contains(v.facts.Abandoned, e.Name) {
		return outcome.LostRoot(e.Name, "is missing from a set that has lost its record of roots, so it may have existed; %s, which is also the way to add a root that is really new", outcome.WaysOut)
	}
	return nil
}

// waysOut also mentions a witness's lost label, since a call with no specs cannot find such a record.
func (v *Survey) waysOut(witness *Entry) string {
	if witness == v.Roots || witness.Record.Secret.Labels[record.IdentityLabel] != "" {
		return outcome.WaysOut
	}
	return fmt.Sprintf("give that Secret its label %s=%s again, and then %s", record.IdentityLabel, v.Identity, outcome.WaysOut)
}

func (v *Survey) replacedRoot(e *Entry) error {
	advice := outcome.WaysOut
	if v.hasID() && v.setSizes()[v.ID] == 0 {
		advice += fmt.Sprintf("; if it is %q that came from elsewhere, delete that", v.Roots.Name)
	}
	return outcome.BadRoot(e.Name, outcome.Replaced, "was replaced by a key of another lineage; %s", advice)
}

// IsStranger reports whether an entry's record is of another lineage than the set remembers under its name.
func (v *Survey) IsStranger(e *Entry) bool {
	r := e.Record
	if r == nil || !r.HasState() {
		return false
	}
	if noted, ok := v.Noted(e.Name); ok {
		return noted.Lineage != r.Version.Lineage
	}
	if r.Set.Lineage != "" && r.Set.Lineage != v.ID {
		return true
	}
	if v.IsRevoked(e.Name, r.Version.Lineage, r.Root) {
		return true
	}
	if r.Root && v.notedLineages()[r.Version.Lineage] {
		return true // It is a copy of another root, or was swapped with one.
	}
	// With a complete record of roots, one that it lacks has just been made.
	return v.Incomplete() && v.dependantsKnowAnother(e)
}

// IsRevoked reports whether a lineage must not be used again under a name. That of a root which Cleanup
// has given up may be, since a crash can leave it stored.
func (v *Survey) IsRevoked(name, lineage string, root bool) bool {
	return v.IsFormer(lineage) && (!root || slices.Contains(v.facts.Abandoned, name))
}

func (v *Survey) findNotedLineages() map[string]bool {
	lineages := make(map[string]bool, len(v.facts.Inputs))
	for _, version := range v.facts.Inputs {
		lineages[version.Lineage] = true
	}
	return lineages
}

// dependantsKnowAnother reports whether all that was made from an entry names another lineage.
func (v *Survey) dependantsKnowAnother(e *Entry) bool {
	another := false
	for _, dependant := range v.dependants()[e.Name] {
		named := v.Inputs(dependant)[e.Name]
		if named.Lineage == e.Record.Version.Lineage {
			return false
		}
		ofOtherSet := dependant.Record.Set.Lineage != "" && dependant.Record.Set.Lineage != v.ID
		another = another || (!ofOtherSet && !v.isGivenUp(e.Name, named.Lineage))
	}
	return another
}

// isStrangeCredential reports whether an entry is a stranger that is made from nothing else.
func (v *Survey) isStrangeCredential(e *Entry) bool { return len(v.Inputs(e)) == 0 && v.IsStranger(e) }

// Unconfirmed returns the error of a witness that could not be read live.
func (v *Survey) Unconfirmed(e *Entry) error {
	for _, witness := range v.witnesses[e] {
		if witness.Err != nil {
			return fmt.Errorf("cannot check %q against its dependants: %w", e.Name, witness.Err)
		}
	}
	return nil
}

// MayBeRoot is IsRoot for a caller with no spec. It also counts a secret that only its dependants
// remember, if the record of roots cannot say.
func (v *Survey) MayBeRoot(e *Entry) bool {
	if v.IsRoot(e) {
		return true
	}
	_, isCredential := v.facts.Credentials[e.Name]
	unknown := e.Record == nil || !e.Record.HasState()
	return unknown && !isCredential && v.Incomplete() && len(v.witnesses[e]) > 0
}

// Judge returns an error unless an entry's record can be used without its spec.
func (v *Survey) Judge(e *Entry) error {
	if v.MayBeRoot(e) {
		return v.JudgeRoot(e)
	}
	if err := cmp.Or(v.Unusable(e), v.Unconfirmed(e)); err != nil {
		return err
	}
	switch r := e.Record; {
	case e.Unreadable != nil:
		return e.Unreadable
	case r == nil:
		return fmt.Errorf("%q: %w", e.Name, outcome.ErrNotFound)
	case r.HasState() && (len(v.witnesses[e]) > 0 || v.isStrangeCredential(e)):
		return &outcome.UnreadableError{Name: e.Name, Err: errors.New("an older version or another set's was put in its place; Generate makes it anew")}
	}
	return e.Record.CheckData()
}
