package secretsmanager

import (
	"cmp"
	"context"

	"github.com/planekeys/planekeys/secretsmanager/internal/backup"
)

// Copy copies a whole set from one store to another, rotation state and all: for a backup, a restore,
// or moving a control plane. An empty identity means [DefaultIdentity]. Owner references are left
// behind. Nothing is deleted, and nothing in dst goes back to an earlier version.
//
// It checks everything before it writes anything. It refuses a source with a lost or damaged root,
// and a destination that has a different root ([ErrRefused]) or someone else's Secret ([ErrNotOwned])
// under one of the names. If it is interrupted, call it again. Until then a manager on dst reports the
// missing roots as lost, and does not make new ones.
func Copy(ctx context.Context, dst, src Store, identity string) (*Plan, error) {
	identity = cmp.Or(identity, DefaultIdentity)
	steps, err := backup.Copy(ctx, locate(dst, identity), locate(src, identity))
	if err != nil {
		return nil, publicError(err)
	}
	return publicPlan(steps), nil
}
