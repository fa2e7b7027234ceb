package secretsmanager

import (
	"context"
	"fmt"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/removal"
)

// Cleanup deletes the secrets of the set that the specs, which must be all of them, no longer want.
// It deletes a root only if roots names it, and leaves alone all that hangs on a root which is neither
// among the specs nor named, since that may be another program's.
//
// It keeps whatever a remaining secret is made from, and whatever a later release or revision wrote.
// It refuses to work on an empty list of specs, for which there is [Manager.Destroy], and before
// Generate has stored them all ([ErrLagging]). The plan lists what was deleted, and what is unwanted
// but stays.
func (m *Manager) Cleanup(ctx context.Context, specs []Spec, roots ...string) (*Plan, error) {
	return m.cleanup(ctx, specs, roots, false)
}

// PlanCleanup returns what Cleanup would do, and writes nothing.
func (m *Manager) PlanCleanup(ctx context.Context, specs []Spec, roots ...string) (*Plan, error) {
	return m.cleanup(ctx, specs, roots, true)
}

func (m *Manager) cleanup(ctx context.Context, specs []Spec, roots []string, dry bool) (*Plan, error) {
	if len(specs) == 0 {
		return nil, fmt.Errorf("cleanup: %w: there are no specs, so everything would go; Abandon gives up one root, and Destroy the whole set", ErrRefused)
	}
	compiled, err := compile(specs)
	if err != nil {
		return nil, err
	}
	if roots, err = cleanNames(roots); err != nil {
		return nil, err
	}
	steps, err := removal.Cleanup(ctx, &m.config, compiled, roots, dry)
	return publicPlan(steps), publicError(err)
}

func cleanNames(names []string) ([]string, error) {
	clean := make([]string, len(names))
	for i, name := range names {
		clean[i] = hostname.Trim(name)
		if err := kinds.CheckName(clean[i]); err != nil {
			return nil, err
		}
	}
	return clean, nil
}
