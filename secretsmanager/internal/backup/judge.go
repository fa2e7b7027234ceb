package backup

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

func skip(reason outcome.Reason, format string, args ...any) outcome.Verdict {
	return outcome.Because(outcome.Skip, reason, format, args...)
}

func laterInDestination() outcome.Verdict {
	return skip(outcome.Newer, "the destination has a later version")
}

func overwrite() outcome.Verdict {
	return outcome.Verdict{Action: outcome.Update, Reason: outcome.Requested}
}

// judge says whether one record is copied.
func (t *transfer) judge(it *item) outcome.Verdict {
	isRoot := t.from.MayBeRoot(it.source)
	if t.OnlyLost && !t.isMissed(it, isRoot) {
		if it.target.Absent() {
			return skip(outcome.Newer, "the destination does not miss it")
		}
		return outcome.Unchanged()
	}
	if err := t.from.Judge(it.source); err != nil {
		return t.judgeBadSource(it, isRoot, err)
	}
	if err := t.to.Unusable(it.target); err != nil {
		return outcome.Failure(fmt.Errorf("destination: %w", err))
	}
	var verdict outcome.Verdict
	if isRoot || t.to.IsRoot(it.target) {
		verdict = t.judgeRoot(it)
	} else {
		verdict = t.judgeOther(it)
	}
	if name := t.misfitInput(it); name != "" && verdict.Writes() {
		return t.judgeMisfit(it, name)
	}
	return verdict
}

// isMissed reports whether the destination has lost a secret, or has it damaged.
func (t *transfer) isMissed(it *item, isRoot bool) bool {
	if it.source.Record != nil && t.to.IsFormer(it.source.Record.Version.Lineage) {
		return false
	}
	if !it.target.Absent() {
		return t.to.Judge(it.target) != nil
	}
	// Nothing notes a secret that is made from others, so its absence is all that shows a loss.
	isDependant := !isRoot && len(t.from.Inputs(it.source)) > 0
	return t.mayMissAnything || isDependant || len(t.to.Witnesses(it.target)) > 0
}

// judgeBadSource fails for whatever may hold a key that cannot be made again. All else heals.
func (t *transfer) judgeBadSource(it *item, isRoot bool, err error) outcome.Verdict {
	r := it.source.Record
	_, noted := t.from.Noted(it.source.Name)
	unidentified := (r == nil || !r.HasState()) && !noted && t.from.Incomplete()
	mustLeaveAlone := errors.Is(err, outcome.ErrNewerFormat) || (r != nil && r.Untouchable != nil)
	if isRoot || unidentified || mustLeaveAlone {
		return outcome.Failure(fmt.Errorf("source: %w", err))
	}
	return skip(outcome.ReasonOf(err), "source: %v", err)
}

func (t *transfer) judgeRoot(it *item) outcome.Verdict {
	source, stored, name := it.source.Record, it.target.Record, it.source.Name
	if known := lineageOf(t.to, it.target); known != "" && known != source.Version.Lineage {
		switch {
		case t.to.IsFormer(source.Version.Lineage):
			return skip(outcome.Newer, "the destination has given this root up, and has made another")
		case !t.from.IsFormer(known) && t.to.IsRoot(it.target):
			return outcome.Failure(outcome.Refusal(name, "the destination has, or has lost, a different root; delete it there with Cleanup or Abandon"))
		}
		it.setsAside = true
		return overwrite()
	}

	fault := t.to.JudgeRoot(it.target)
	if latest := t.to.Latest(it.target); fault != nil && latest.After(source.Version) {
		// Copy fills a gap all the same, since the root then reads as rolled back and is not used.
		if t.OnlyLost || stored != nil {
			return outcome.Failure(fmt.Errorf("the source has version %d of it, and the destination was at %d, so find a later backup: %w", source.Version.Counter, latest.Counter, fault))
		}
	}
	switch {
	case stored == nil:
		return outcome.New()
	case !stored.Intact() || stored.Version.Lineage != source.Version.Lineage:
		it.setsAside = true
		if stored.Version.After(source.Version) {
			return laterInDestination()
		}
		return overwrite()
	case rotatedSeparately(source, stored):
		return outcome.Failure(outcome.Refusal(name, "the two stores have rotated this root separately; copy into an empty store instead"))
	}
	// A root that was adopted back has only the keys that were in use, and the backup may have its next or retired ones.
	it.setsAside = !source.History().HasKeys(stored.History().Keys) || stored.Version.Counter < source.History().Restored
	return compare(source, stored)
}

// rotatedSeparately reports whether neither record is an earlier state of the other. Two stores that
// rotate on their own count alike, with different keys.
func rotatedSeparately(a, b *record.Record) bool {
	if a.Version == b.Version {
		return a.Sum != b.Sum
	}
	earlier, later := a, b
	if a.Version.After(b.Version) {
		earlier, later = b, a
	}
	// Only the newest key counts, since an adoption starts the history again.
	keys := earlier.History().Keys
	return len(keys) > 0 && !later.History().HasKeys(keys[len(keys)-1:])
}

// judgeOther is for a secret that is no root. It never brings back what the destination may have revoked.
func (t *transfer) judgeOther(it *item) outcome.Verdict {
	source, stored := it.source.Record, it.target.Record
	known := lineageOf(t.to, it.target)
	_, noted := t.to.Noted(it.target.Name)
	isCredential := len(source.Inputs) == 0
	switch {
	case t.to.Latest(it.target).After(source.Version):
		return laterInDestination()
	case known != "" && known != source.Version.Lineage:
		if !t.sourceIsLater(it, known) {
			return laterInDestination()
		}
	case isCredential && !noted && t.to.Progress > t.from.Progress && (stored == nil || !stored.Intact()):
		return skip(outcome.Newer, "the destination has moved on since, and may have revoked it")
	case stored != nil && stored.Intact() && stored.Version.Lineage == source.Version.Lineage:
		return compare(source, stored)
	case stored != nil && stored.Version.After(source.Version):
		return laterInDestination()
	}
	if stored == nil {
		return outcome.New()
	}
	return overwrite()
}

// sourceIsLater orders two lineages of one name by how far the set had got when each was written.
func (t *transfer) sourceIsLater(it *item, known string) bool {
	source, stored := it.source.Record, it.target.Record
	switch {
	case t.from.IsFormer(known):
		return true
	case t.to.IsFormer(source.Version.Lineage):
		return false
	case stored != nil && stored.Set.Lineage != "" && stored.Set.Lineage != t.to.ID:
		return true // It is another set's.
	case stored != nil && stored.Set.Counter != source.Set.Counter:
		return source.Set.Counter > stored.Set.Counter
	}
	return t.from.Progress > t.to.Progress
}

// compare says whether a record must be copied over an intact one of the same lineage.
func compare(source, stored *record.Record) outcome.Verdict {
	same := stored.Version == source.Version
	switch {
	case isAhead(stored, source):
		return laterInDestination()
	case same && stored.Revision > source.Revision:
		return skip(outcome.Newer, "the destination has it at revision %d", stored.Revision)
	case same && bytes.Equal(stored.Get(record.StateKey), source.Get(record.StateKey)):
		return outcome.Unchanged()
	case same && source.Set.Lineage == "" && stored.Set.Lineage != "":
		return laterInDestination()
	}
	return overwrite()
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

// misfitInput returns an input that the destination will have in an earlier version or another
// lineage than the source's record was made from, or "". The copy would make that input look wrong.
func (t *transfer) misfitInput(it *item) string {
	for _, name := range slices.Sorted(maps.Keys(it.source.Record.Inputs)) {
		named, will := it.source.Record.Inputs[name], t.versionAfterwards(name)
		givenUp := t.to.IsFormer(named.Lineage) && will.Lineage != named.Lineage
		otherLineage := will.Lineage != "" && will.Lineage != named.Lineage
		// What is restored must not bring back the trust or the credential of an earlier version.
		outdated := t.OnlyLost && will.After(named)
		needsReissue := !it.source.Record.Root && (givenUp || otherLineage || outdated)
		if needsReissue || named.After(will) {
			return name
		}
	}
	return ""
}

func (t *transfer) judgeMisfit(it *item, input string) outcome.Verdict {
	verdict := skip(outcome.Blocked, "it was made from another version of %q than the destination has", input)
	if it.source.Record.Root {
		verdict.Action, verdict.Err = outcome.Fail, outcome.Refusal(it.source.Name, "%s; mend that one first", verdict.Detail)
	}
	return verdict
}

// versionAfterwards returns the version of a secret that the destination has after the copy, if any.
func (t *transfer) versionAfterwards(name string) record.Version {
	if it := t.byName[name]; it != nil && it.Action != "" && it.Writes() {
		return it.source.Record.Version
	}
	target := t.to.Lookup(name)
	latest := t.to.Latest(target)
	if r := target.Record; r != nil && t.to.Unusable(target) == nil && (latest.Lineage == "" || r.Version.After(latest)) {
		return r.Version
	}
	return latest
}
