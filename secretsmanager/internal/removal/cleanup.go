// Package removal deletes secrets, and only when a caller asks for it. It always deletes a secret
// before those that it is made from, so that a crash never leaves what would read as a loss.
package removal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// cleanup is one attempt to delete what the specs no longer want.
type cleanup struct {
	remover
	// wanted has the secrets of the specs, and those that they name.
	wanted   []*set.Entry
	isWanted map[*set.Entry]bool
	// declared has the secrets of the specs alone.
	declared map[*set.Entry]bool
	// named has the roots that the caller gives up.
	named  map[*set.Entry]bool
	survey *set.Survey
	dry    bool
}

// Cleanup deletes what is not among the specs, and of the roots only those that are named.
func Cleanup(ctx context.Context, config *pass.Config, specs []*kinds.Spec, roots []string, dry bool) ([]record.Step, error) {
	return remove(ctx, config, func(r remover) error {
		c := &cleanup{remover: r, isWanted: map[*set.Entry]bool{}, declared: map[*set.Entry]bool{}, named: map[*set.Entry]bool{}, dry: dry}
		for _, spec := range specs {
			for _, need := range spec.Needs {
				c.want(need.Name)
			}
			c.want(spec.Name)
			c.declared[c.set.Entry(spec.Name)] = true
		}
		for _, name := range roots {
			c.named[c.set.Entry(name)] = true
		}
		return c.run(ctx)
	})
}

func (c *cleanup) want(name string) {
	if e := c.set.Entry(name); !c.isWanted[e] {
		c.isWanted[e] = true
		c.wanted = append(c.wanted, e)
	}
}

func (c *cleanup) run(ctx context.Context) error {
	// The list is enough to see that there is nothing to do.
	c.survey = c.set.Survey()
	doomed, spared, err := c.choose()
	if cmp.Or(err, c.survey.CheckID()) == nil && len(doomed) == 0 && len(c.named) == 0 {
		c.report(spared...)
		return nil
	}
	if c.survey, err = c.readAll(ctx); err != nil {
		return err
	}
	if doomed, spared, err = c.choose(); err != nil {
		return err
	}
	if len(doomed) > 0 {
		if err := c.checkComplete(); err != nil {
			return err
		}
	}
	c.report(spared...)
	for _, layer := range c.layers(doomed) {
		if err := c.removeLayer(ctx, layer); err != nil {
			return err
		}
	}
	return nil
}

// checkComplete returns an error unless all that is wanted is there, and its roots are sound. Until
// then, what seems unwanted may be all that still works.
func (c *cleanup) checkComplete() error {
	for _, e := range c.wanted {
		if c.survey.MayBeRoot(e) {
			if err := c.survey.JudgeRoot(e); err != nil {
				return fmt.Errorf("cleanup: %w: %w", outcome.ErrLagging, err)
			}
		}
		if e.Absent() || c.set.Unusable(e) != nil {
			return fmt.Errorf("cleanup: %w: %q is not stored yet; run Generate first", outcome.ErrLagging, e.Name)
		}
	}
	return nil
}

// removeLayer deletes secrets. A root leaves the record of roots first, so that a crash does not read
// as its loss. A credential leaves it last, since it counts as revoked from then on.
func (c *cleanup) removeLayer(ctx context.Context, layer []*set.Entry) error {
	if c.dry {
		for _, e := range layer {
			c.report(deletion(e))
		}
		return nil
	}
	roots := slices.DeleteFunc(slices.Clone(layer), func(e *set.Entry) bool { return !c.survey.IsRoot(e) })
	if err := c.strike(ctx, roots); err != nil {
		return err
	}
	if err := c.delete(ctx, layer); err != nil {
		return err
	}
	return c.strike(ctx, layer)
}

// strike takes those of some secrets that are noted out of the record of roots.
func (c *cleanup) strike(ctx context.Context, entries []*set.Entry) error {
	survey := c.set.Survey()
	notes, struck := survey.NextNotes(), false
	for _, e := range entries {
		if _, noted := survey.Noted(e.Name); noted {
			notes.Strike(e.Name)
			struck = true
		}
	}
	if !struck {
		return nil
	}
	return survey.WriteNotes(ctx, &c.Writer, notes)
}

// choose sorts the unwanted secrets into those that go and those that stay.
func (c *cleanup) choose() (doomed []*set.Entry, spared []record.Step, err error) {
	all := c.set.Sorted()
	staying := c.staying(all)
	unreadable := c.unreadableAmong(all, staying)
	for _, e := range all {
		why, stays := staying[e]
		_, noted := c.survey.Noted(e.Name)
		exists := !e.Absent() || noted
		switch {
		case c.named[e] && c.isWanted[e]:
			return nil, nil, outcome.Refusal(e.Name, "it is among the specs, or one of them needs it")
		case !exists || c.isWanted[e]:
		case c.named[e] && stays:
			return nil, nil, outcome.Refusal(e.Name, "it cannot be deleted: %s", why.Detail)
		case c.named[e] && unreadable != nil:
			return nil, nil, outcome.Refusal(e.Name, "%q cannot be read, and may be made from it; mend that one first, or name it too", unreadable.Name)
		case stays:
			spared = append(spared, record.StepOf(e.Name, why, e.Record))
		default:
			doomed = append(doomed, e)
		}
	}
	return doomed, spared, nil
}

// unreadableAmong returns a secret that stays and may be made from anything, or nil.
func (c *cleanup) unreadableAmong(all []*set.Entry, staying map[*set.Entry]outcome.Verdict) *set.Entry {
	for _, e := range all {
		r := e.Record
		lostItsState := r != nil && !r.HasState() && r.OwnedBy(c.Identity)
		unreadable := e.Unreadable != nil || lostItsState || (r != nil && r.Untouchable != nil)
		if _, stays := staying[e]; stays && unreadable {
			return e
		}
	}
	return nil
}

// staying returns the secrets that stay for their own sake or for another's, and why.
func (c *cleanup) staying(all []*set.Entry) map[*set.Entry]outcome.Verdict {
	staying := map[*set.Entry]outcome.Verdict{}
	var queue []*set.Entry
	keep := func(e *set.Entry, why outcome.Verdict) {
		if _, known := staying[e]; e != nil && !known {
			staying[e] = why
			queue = append(queue, e)
		}
	}
	for _, e := range all {
		if why, stays := c.staysAnyway(e); stays {
			keep(e, why)
		}
	}
	for _, e := range all {
		if root := c.strangeRootOf(e, map[*set.Entry]bool{}); root != nil && !c.named[e] {
			keep(e, outcome.Because(outcome.Skip, outcome.InUse, "it hangs on the root %q, which is neither among the specs nor named", root.Name))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		e := queue[0]
		for name := range c.set.Inputs(e) {
			keep(c.set.Lookup(name), outcome.Because(outcome.Skip, outcome.InUse, "%q is made from it", e.Name))
		}
		keep(c.companionOf(e), outcome.Because(outcome.Skip, outcome.InUse, "its CA stays"))
	}
	return staying
}

// strangeRootOf returns a root that a secret is made from, directly or not, and that the call neither
// declares nor names, or nil. Such a root and what hangs on it may be another program's.
func (c *cleanup) strangeRootOf(e *set.Entry, visited map[*set.Entry]bool) *set.Entry {
	for _, name := range slices.Sorted(maps.Keys(c.set.Inputs(e))) {
		input := c.set.Lookup(name)
		if visited[input] || c.declared[input] || c.named[input] {
			continue
		}
		visited[input] = true
		if c.survey.MayBeRoot(input) {
			return input
		}
		if root := c.strangeRootOf(input, visited); root != nil {
			return root
		}
	}
	return nil
}

func (c *cleanup) companionOf(e *set.Entry) *set.Entry {
	name, kind := kinds.Companion(e.Name)
	if companion := c.set.Lookup(name); companion != nil && companion.Record != nil && companion.Record.Kind == kind {
		return companion
	}
	return nil
}

// staysAnyway says why a secret stays, whatever else does.
func (c *cleanup) staysAnyway(e *set.Entry) (outcome.Verdict, bool) {
	switch err := c.set.Unusable(e); {
	case c.isWanted[e]:
		return outcome.Unchanged(), true
	case err != nil:
		return outcome.Because(outcome.Skip, outcome.ReasonOf(err), "%v", err), true
	case e.Record != nil && e.Record.Revision > c.Writer.Revision:
		return outcome.Because(outcome.Skip, outcome.Newer, "it was written at revision %d", e.Record.Revision), true
	case c.named[e]:
	case c.survey.IsRoot(e):
		return outcome.Because(outcome.Skip, outcome.InUse, "it is a root, and was not named"), true
	case e.Record != nil && !e.Record.HasState():
		return outcome.Because(outcome.Skip, outcome.Damaged, "it may be a root, and was not named"), true
	}
	return outcome.Verdict{}, false
}
