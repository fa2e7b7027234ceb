package removal

import (
	"context"

	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// Purge destroys the retired keys of a root. It needs a sound one, since a new version would hide a rollback.
func Purge(ctx context.Context, config *pass.Config, name string) error {
	return set.Retry(func() error {
		r, err := set.Get(ctx, config.Location, name)
		if err != nil {
			return err
		}
		if r.Revision > config.Writer.Revision {
			return outcome.Refusal(name, "it was written at revision %d, and this manager has %d; purge it with that release", r.Revision, config.Writer.Revision)
		}
		if generations.CountRetired(r) == 0 {
			return nil
		}
		_, err = config.Store.Update(ctx, generations.Purge(r).Secret)
		return err
	})
}
