package removal

import (
	"context"

	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// Purge destroys the retired keys of a root.
func Purge(ctx context.Context, config *pass.Config, name string) error {
	return set.Retry(func() error {
		s := set.Blank(config.Location)
		s.Read(ctx, s.Roots)
		if s.Roots.Err != nil {
			return s.Roots.Err
		}
		r, err := set.Get(ctx, config.Location, name)
		if err != nil {
			return err
		}
		if noted, _ := s.Noted(name); noted.After(r.Version) {
			// A new version would hide the rollback.
			return outcome.BadRoot(name, outcome.RolledBack, "is older than the version that was noted; "+outcome.RestoreHint)
		}
		if r.Revision > config.Writer.Revision {
			return outcome.Refusal(name, "it was written at revision %d, and this manager has %d", r.Revision, config.Writer.Revision)
		}
		if generations.CountRetired(r) == 0 {
			return nil
		}
		_, err = config.Store.Update(ctx, generations.Purge(r).Secret)
		return err
	})
}
