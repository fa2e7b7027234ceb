package pass

import (
	"errors"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// decideUndeclared is for a secret that a spec names and that has no spec in this call.
func (p *pass) decideUndeclared(t *task) decision {
	err := p.survey.Judge(t.Entry)
	if neverStored := errors.Is(err, outcome.ErrNotFound) && len(t.witnesses) == 0; err == nil || neverStored {
		err = t.checkNeeds()
	} else if _, isRoot := errors.AsType[*outcome.RootError](err); !isRoot {
		err = fmt.Errorf("%q has no spec in this call, so add its spec or run the program that has it: %w", t.Name, err)
	}
	if err != nil {
		return failed(err)
	}
	d := decided(outcome.Unchanged())
	if due := dueForItsKeeper(t.Record); due != 0 && p.job.Now.Unix() >= due {
		d.Warning = fmt.Errorf("%q %w before it expires at %s: it has no spec in this call; add its spec, or run the program that has it",
			t.Name, outcome.ErrDue, record.Timestamp(t.Record.NotAfter))
	}
	return d
}

// dueForItsKeeper returns the time from which a record shows that nobody looks after it, or zero.
func dueForItsKeeper(r *record.Record) int64 {
	if r.Rotation.UnderWay() || r.RenewAt == 0 {
		return r.Due
	}
	return min(r.Due, r.RenewAt)
}

// checkNeeds returns the error of a spec that names a stored secret which is not what it needs.
func (t *task) checkNeeds() error {
	for _, user := range t.neededBy {
		for _, need := range user.spec.Needs {
			if need.Name != t.Name {
				continue
			}
			if t.Record == nil {
				return user.spec.BadNeed(need, fmt.Errorf("%q is neither among the specs nor stored", t.Name))
			}
			if err := need.CheckRecord(t.Record); err != nil {
				return user.spec.BadNeed(need, err)
			}
		}
	}
	return nil
}
