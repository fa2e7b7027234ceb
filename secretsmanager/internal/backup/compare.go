package backup

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// check returns the error that keeps one record from being copied.
func (t transfer) check(source, target *set.Entry) error {
	if err := t.checkSource(source); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if err := t.to.Unusable(target); err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	if !source.Record.Root && !t.to.IsRoot(target) {
		return nil
	}
	if noted, ok := t.to.Noted(target.Name); ok && noted.Lineage != source.Record.Version.Lineage {
		return outcome.Refusal(source.Name, "the destination has, or has lost, a different root")
	}
	if target.Record == nil || target.Unreadable != nil {
		return nil
	}
	if err := checkSameRoot(source.Record, target.Record); err != nil {
		return outcome.Refusal(source.Name, "%w", err)
	}
	return nil
}

func (t transfer) checkSource(source *set.Entry) error {
	noted, _ := t.from.Noted(source.Name)
	switch err := t.from.Unusable(source); {
	case err != nil:
		return err
	case source.Unreadable != nil:
		return source.Unreadable
	case source.Record == nil:
		return set.LostRoot(source.Name, t.from.Roots.Name)
	case noted.After(source.Record.Version):
		return outcome.BadRoot(source.Name, outcome.RolledBack, "is older than the version that was noted")
	case t.from.IsRoot(source):
		return source.Record.CheckData()
	}
	return nil
}

// checkSameRoot returns an error unless one record is an earlier or equal state of the other.
func checkSameRoot(source, stored *record.Record) error {
	if !stored.HasState() || stored.Version.Lineage != source.Version.Lineage {
		return errors.New("the destination has a different root, or one too damaged to tell")
	}
	earlier, later := stored, source
	if stored.Version.After(source.Version) {
		earlier, later = source, stored
	}
	// Two stores that rotate on their own count alike, with different keys.
	history := later.History()
	sameCount := stored.Version == source.Version
	if !history.HasKeys(earlier.History().Keys) || (sameCount && stored.Sum != source.Sum) {
		return errors.New("the two stores have rotated this root separately")
	}
	if stored.Intact() {
		return nil
	}
	for key, value := range stored.Visible() {
		if hashes, err := kinds.KeyHashes(stored.Kind, value); err == nil && !history.HasKeys(hashes) {
			return fmt.Errorf("the destination has a different key in %q", key)
		}
	}
	return nil
}

// compare says whether a record must be copied over the stored one, which may be nil.
func compare(source, stored *record.Record) outcome.Verdict {
	if stored == nil {
		return outcome.New()
	}
	same := stored.Intact() && stored.Version == source.Version
	switch {
	case isAhead(stored, source) && (stored.Intact() || source.Root):
		return outcome.Because(outcome.Skip, outcome.Newer, "the destination has a later version")
	case same && stored.Revision > source.Revision:
		return outcome.Because(outcome.Skip, outcome.Newer, "the destination has it at revision %d", stored.Revision)
	case same && bytes.Equal(stored.Get(record.StateKey), source.Get(record.StateKey)):
		return outcome.Unchanged()
	}
	return outcome.Verdict{Action: outcome.Update, Reason: outcome.Requested}
}

// isAhead reports whether r is a later version than other, or was made from one.
func isAhead(r, other *record.Record) bool {
	for name, version := range r.Inputs {
		if version.After(other.Inputs[name]) && !other.Version.After(r.Version) {
			return true
		}
	}
	return r.Version.After(other.Version)
}
