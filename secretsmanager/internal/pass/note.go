package pass

import (
	"context"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// isNotable reports whether the record of roots has, or should get, a version of the task's secret.
func (p *pass) isNotable(t *task) bool {
	if t.spec != nil && (t.spec.Root || t.spec.Credential) {
		return true
	}
	_, noted := p.survey.Noted(t.Name)
	return noted || (t.Record != nil && t.Record.Root)
}

// unnoted returns the roots and credentials that are in order, and not in the record of roots as they are.
func (p *pass) unnoted() (tasks []*task) {
	if p.set.Unusable(p.set.Roots) != nil {
		return nil
	}
	for _, t := range p.order {
		if t.decision.Err != nil || t.decision.Writes() || !p.isNotable(t) {
			continue
		}
		if version, _ := p.survey.Noted(t.Name); version != t.Record.Version {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// mustNote reports whether the next write is that of the record of roots.
func (p *pass) mustNote(unnoted []*task, ready []*set.Entry) bool {
	switch {
	case len(p.order) == 0 || p.set.Unusable(p.set.Roots) != nil:
		return false
	case !p.survey.Established():
		return true
	case slices.ContainsFunc(unnoted, aboutToBeUsed):
		return true
	case len(ready) > 0:
		// A lineage starts after a write of its own, so that Copy can tell which of two is the later.
		return !p.noted && !p.isNew && slices.ContainsFunc(p.order, startsUnnotedLineage)
	}
	return len(unnoted) > 0 || (!p.noted && (p.rootsMetadataIsOutdated() || p.completesRoots()))
}

func aboutToBeUsed(t *task) bool { return slices.ContainsFunc(t.neededBy, (*task).ready) }

func startsUnnotedLineage(t *task) bool {
	return t.ready() && t.decision.anew && t.decision.base.Lineage == "" && !t.spec.Root && !t.spec.Credential
}

func (p *pass) rootsMetadataIsOutdated() bool {
	r := p.set.Roots.Record
	return r.Revision < p.Writer.Revision || p.rootsMetadataFault() != ""
}

func (p *pass) rootsMetadataFault() string {
	r := p.set.Roots.Record
	if r == nil || r.Revision != p.Writer.Revision {
		return ""
	}
	return p.Writer.MetadataFault(r, &record.Header{Kind: record.RootsKind})
}

// completesRoots reports whether this pass shows that a rebuilt record of roots lacks none: its specs
// account for every stored secret, and all their roots are sound.
func (p *pass) completesRoots() bool {
	if !p.survey.Incomplete() || p.job.Adoptions != nil {
		return false
	}
	for _, e := range p.set.All() {
		t := p.byName[e.Name]
		if t == nil && e.Record != nil && e.Record.OwnedBy(p.Identity) {
			return false
		}
		if t != nil && t.isRoot() && (t.Record == nil || t.decision.Err != nil) {
			return false
		}
		if t != nil && t.decision.Reason == outcome.Replaced {
			return false // A complete record would take it for a new credential.
		}
	}
	return slices.ContainsFunc(p.order, (*task).isRoot)
}

func (p *pass) note(ctx context.Context, tasks []*task) {
	notes := p.survey.NextNotes()
	if p.completesRoots() {
		notes.Incomplete, notes.Abandoned = false, nil
	}
	for _, t := range tasks {
		notes.Note(t.Name, t.Record.Version, t.Record.Root)
	}
	if p.survey.TryNotes(ctx, &p.Writer, notes) {
		p.noted, p.ownRoots = true, p.set.Roots.Record
	}
}

// rootsError returns what is wrong with the record of roots at the end of the pass.
func (p *pass) rootsError() error {
	if err := p.set.Unusable(p.set.Roots); err != nil || p.ownRoots != p.set.Roots.Record {
		return err
	}
	if fault := p.rootsMetadataFault(); fault != "" {
		return overridden(p.set.Roots.Name, fault)
	}
	return nil
}

// overridden is the error for metadata that the store did not keep as we wrote it.
func overridden(name, fault string) error {
	return fmt.Errorf("secret %q was written, but %s; something such as an admission webhook overrides that, so exempt this Secret there or ask for the same here", name, fault)
}
