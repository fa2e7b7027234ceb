package secretsmanager

import (
	"cmp"
	"context"
	"errors"

	"github.com/planekeys/planekeys/secretsmanager/internal/backup"
)

// Copy brings one store up to date with the set in another, rotation state and all: for a backup, or
// for moving a control plane. To mend a set from its backup, see [Manager.Restore]. An empty identity
// means [DefaultIdentity]. Owner references are left behind. Nothing is deleted, nothing in dst goes
// back to an earlier version, and a key that would be overwritten is set aside.
//
// A destination with another set is refused ([ErrRefused] and [ErrWrongSet]). A record that cannot be
// copied holds up only those that are made from it, and its step names it. If it is or may be a root,
// Copy returns both the plan and the error. If it is interrupted, call it again. Until then a manager on
// dst reports the missing roots as lost, and does not make new ones.
func Copy(ctx context.Context, dst, src Store, identity string) (*Plan, error) {
	return copySet(ctx, dst, src, identity, false)
}

// PlanCopy returns what Copy would do, and writes nothing.
func PlanCopy(ctx context.Context, dst, src Store, identity string) (*Plan, error) {
	return copySet(ctx, dst, src, identity, true)
}

func copySet(ctx context.Context, dst, src Store, identity string, dry bool) (*Plan, error) {
	if dst == nil || src == nil {
		return nil, errors.New("copy: the stores may not be nil")
	}
	identity = cmp.Or(identity, DefaultIdentity)
	return transfer(ctx, backup.Job{From: locate(src, identity), To: locate(dst, identity), Dry: dry})
}

func transfer(ctx context.Context, job backup.Job) (*Plan, error) {
	steps, err := backup.Run(ctx, job)
	if steps == nil && err != nil {
		return nil, publicError(err)
	}
	return publicPlan(steps), publicError(err)
}
