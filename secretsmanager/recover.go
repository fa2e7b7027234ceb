package secretsmanager

import (
	"context"
	"errors"

	"github.com/planekeys/planekeys/secretsmanager/internal/backup"
	"github.com/planekeys/planekeys/secretsmanager/internal/removal"
)

// Restore brings back, from a store that [Copy] has filled, only what this set has lost or has damaged.
// It never replaces anything sound, so a token that was revoked since the backup stays revoked. What
// stood in a root's place is set aside in a Secret of its own, which the step names.
//
// A root of which the backup has only an older version, or none, is not restored: Restore then does
// the rest, and returns both the plan and the error. Another set's backup is refused ([ErrWrongSet]).
// If it is interrupted, call it again.
func (m *Manager) Restore(ctx context.Context, from Store) (*Plan, error) {
	return m.restore(ctx, from, false)
}

// PlanRestore returns what Restore would do, and writes nothing.
func (m *Manager) PlanRestore(ctx context.Context, from Store) (*Plan, error) {
	return m.restore(ctx, from, true)
}

func (m *Manager) restore(ctx context.Context, from Store, dry bool) (*Plan, error) {
	if from == nil {
		return nil, errors.New("restore: the backup store is nil")
	}
	source := locate(from, m.config.Identity)
	source.WantID = m.config.WantID
	return transfer(ctx, backup.Job{From: source, To: m.config.Location, OnlyLost: true, Dry: dry})
}

// Abandon gives up one root that has a [RootError] and cannot be brought back. The next Generate makes
// a new one and issues its dependants again, with no overlap: whatever trusted the old key is cut off,
// and data that it encrypted stays unreadable. What is left of the record is set aside in a Secret of
// its own, which the step names.
//
// It refuses a root that is in order ([ErrRefused]), so repeating it cannot destroy the new one.
func (m *Manager) Abandon(ctx context.Context, root string) (*Plan, error) {
	names, err := cleanNames([]string{root})
	if err != nil {
		return nil, err
	}
	steps, err := removal.Abandon(ctx, &m.config, names[0], m.now())
	return publicPlan(steps), publicError(err)
}

// Destroy deletes the whole set, roots and all, as a finalizer would. Once it has begun, every other
// call on the set is refused. If it is interrupted, call it again; on an empty store it does nothing.
// It leaves published copies and backups alone. With [WithSetID], it cannot hit another set.
func (m *Manager) Destroy(ctx context.Context) (*Plan, error) {
	steps, err := removal.Destroy(ctx, &m.config)
	return publicPlan(steps), publicError(err)
}
