package secretsmanager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Cleanup deletes the secrets of the set that the specs, which must be all of them, no longer want.
// It deletes a root only if roots names it. Naming a lost root makes the set forget it, so that it
// can be made anew.
//
// It keeps whatever a remaining secret is made from, and whatever a later release or revision wrote.
// It refuses to work on an empty list of specs, and before Generate has stored them all
// ([ErrLagging]). The plan lists what was deleted, and what is unwanted but stays.
func (m *Manager) Cleanup(ctx context.Context, specs []Spec, roots ...string) (*Plan, error) {
	if len(specs) == 0 {
		return nil, fmt.Errorf("cleanup: %w: there are no specs, so everything would go", ErrRefused)
	}
	nodes, err := compile(specs)
	if err != nil {
		return nil, err
	}
	plan := &Plan{}
	err = retry(func() error {
		p, err := m.newPass(ctx, nodes)
		if err != nil {
			return err
		}
		plan.Steps = slices.DeleteFunc(plan.Steps, func(step Step) bool { return step.Action != ActionDelete })
		c := &cleanup{pass: p, plan: plan, named: map[*slot]bool{}}
		for _, name := range roots {
			name = hostname.Trim(name)
			if err := checkName(name); err != nil {
				return err
			}
			c.named[p.slot(name)] = true
		}
		return c.run(ctx)
	})
	return plan, err
}

type cleanup struct {
	*pass
	plan  *Plan
	named map[*slot]bool
}

func (s *slot) wanted() bool { return s.node != nil || len(s.neededBy) > 0 }

func (c *cleanup) run(ctx context.Context) error {
	defer c.m.seen.remember(c.view)
	// The list is enough to see that there is nothing to do.
	doomed, skipped, err := c.choose()
	if err == nil && len(doomed) == 0 && len(c.named) == 0 {
		c.plan.Steps = append(c.plan.Steps, skipped...)
		return nil
	}
	if err := c.readAll(ctx); err != nil {
		return err
	}
	if doomed, skipped, err = c.choose(); err != nil {
		return err
	}
	for _, s := range c.order {
		if len(doomed) > 0 && (s.absent() || c.unusable(s) != nil) {
			return fmt.Errorf("cleanup: %w: %q is not stored yet; run Generate first", ErrLagging, s.name)
		}
	}
	c.plan.Steps = append(c.plan.Steps, skipped...)
	for len(doomed) > 0 {
		if doomed, err = c.deleteOutermost(ctx, doomed); err != nil {
			return err
		}
	}
	return nil
}

// choose sorts the unwanted secrets into those that go and those that stay.
func (c *cleanup) choose() (doomed []*slot, skipped []Step, err error) {
	all := c.sorted()
	stays := map[*slot]verdict{}
	var queue []*slot
	hold := func(s *slot, why verdict) {
		if _, held := stays[s]; !held && s != nil {
			stays[s], queue = why, append(queue, s)
		}
	}
	var opaque *slot // may be made from anything
	for _, s := range all {
		if why, ok := c.reprieve(s); ok {
			hold(s, why)
			if s.damaged != nil || s.rec != nil && s.rec.opaque != nil {
				opaque = s
			}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		for name := range c.claims(s) {
			hold(c.slots[name], decision(ActionSkip, ReasonInUse, "%q is made from it", s.name))
		}
		if b := c.slots[BundleName(s.name)]; b != nil && b.rec != nil && b.rec.Kind == KindBundle {
			hold(b, decision(ActionSkip, ReasonInUse, "its CA stays"))
		}
	}
	for _, s := range all {
		why, held := stays[s]
		switch exists := !s.absent() || c.isRoot(s); {
		case c.named[s] && s.wanted():
			return nil, nil, refusal(s.name, "it is among the specs, or one of them needs it")
		case !exists || s.wanted():
		case c.named[s] && held:
			return nil, nil, refusal(s.name, "it cannot be deleted: %s", why.detail)
		case c.named[s] && opaque != nil:
			return nil, nil, refusal(s.name, "%q cannot be read, and may be made from it", opaque.name)
		case held:
			skipped = append(skipped, why.step(s.name, s.kind(), s.rec))
		default:
			doomed = append(doomed, s)
		}
	}
	return doomed, skipped, nil
}

func (s *slot) kind() Kind {
	if s.rec == nil {
		return ""
	}
	return s.rec.Kind
}

// reprieve says why a secret stays, whatever else does.
func (c *cleanup) reprieve(s *slot) (verdict, bool) {
	switch err := c.unusable(s); {
	case s.wanted():
		return keep(), true
	case err != nil:
		return decision(ActionSkip, reasonOf(err), "%v", err), true
	case s.rec != nil && s.rec.Revision > c.m.revision:
		return decision(ActionSkip, ReasonNewer, "it was written at revision %d", s.rec.Revision), true
	case c.named[s]:
	case c.isRoot(s):
		return decision(ActionSkip, ReasonInUse, "it is a root, and was not named"), true
	case s.rec != nil && !s.rec.stated():
		return decision(ActionSkip, ReasonDamaged, "it may be a root, and was not named"), true
	}
	return verdict{}, false
}

// deleteOutermost deletes those of the doomed that none of the others is made from, and returns the
// rest. So a crash never leaves a secret that names a deleted one, which would read as a loss.
func (c *cleanup) deleteOutermost(ctx context.Context, doomed []*slot) (rest []*slot, err error) {
	claimed := map[string]bool{}
	for _, s := range doomed {
		for name := range c.claims(s) {
			claimed[name] = true
		}
	}
	now, rest := nextLayer(doomed, func(s *slot) bool { return claimed[s.name] })
	var noted []string
	for _, s := range now {
		if _, ok := c.noted(s.name); ok {
			noted = append(noted, s.name)
		}
	}
	if len(noted) > 0 {
		if err := c.mustAmendLedger(ctx, &c.m.stamper, nil, noted...); err != nil {
			return nil, err
		}
	}
	c.each(now, func(s *slot) {
		if s.rec != nil {
			if err := c.store.Delete(ctx, s.rec.secret); err != nil && !errors.Is(err, ErrNotFound) {
				s.fail(fmt.Errorf("delete %q: %w", s.name, err))
			}
		}
	})
	var errs []error
	for _, s := range now {
		if errs = append(errs, s.failed); s.failed == nil {
			c.m.log.Info("Deleted secret", "name", s.name, "kind", s.kind())
			c.plan.Steps = append(c.plan.Steps, Step{Name: s.name, Kind: s.kind(), Action: ActionDelete, Reason: ReasonRequested})
			s.rec = nil
		}
	}
	return rest, errors.Join(errs...)
}
