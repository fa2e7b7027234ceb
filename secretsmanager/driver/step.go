package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planekeys/planekeys/secretsmanager"
)

// step is the state of one call.
type step struct {
	*Driver
	specs []secretsmanager.Spec
	// result is the latest one, and failed has the errors of its secrets.
	result *secretsmanager.Result
	failed error
	// clockHeld are the secrets whose step by the clock the gate has held in this call.
	clockHeld []string
}

// rotation is one that the driver takes to a phase.
type rotation struct {
	secretsmanager.Rotation
	until secretsmanager.Phase
	// takesOver means that it has no ID in the store yet.
	takesOver bool
}

// order ranks the phases, and gives 0 for a rotation that has not started.
func order(phase secretsmanager.Phase) int {
	switch phase {
	case secretsmanager.PhaseTrust:
		return 1
	case secretsmanager.PhaseSwitch:
		return 2
	case secretsmanager.PhaseAborted:
		return 3
	case secretsmanager.PhaseDone:
		return 4
	}
	return 0
}

func isOpen(phase secretsmanager.Phase) bool {
	return phase == secretsmanager.PhaseTrust || phase == secretsmanager.PhaseSwitch
}

func hasEnded(phase secretsmanager.Phase) bool {
	return phase == secretsmanager.PhaseDone || phase == secretsmanager.PhaseAborted
}

// hasPhases reports whether a request takes a kind through the phases. The others are replaced at switch.
func hasPhases(kind secretsmanager.Kind) bool {
	return slices.Contains([]secretsmanager.Kind{
		secretsmanager.KindCA, secretsmanager.KindSigningKey, secretsmanager.KindEncryptionKey,
		secretsmanager.KindSSHKey, secretsmanager.KindStaticTokens,
	}, kind)
}

// phased returns the names of the secrets that have phases.
func (s *step) phased() []string {
	var names []string
	for _, step := range s.result.Steps {
		if hasPhases(step.Kind) {
			names = append(names, step.Name)
		}
	}
	return names
}

// status has Err set for a secret that has failed.
func (s *step) status(name string) secretsmanager.Status {
	secret := s.result.Secret(name)
	if secret == nil {
		return secretsmanager.Status{Name: name, Err: fmt.Errorf("secret %q has failed, and must be repaired first", name)}
	}
	return secretsmanager.Inspect(secret, s.options.Clock.Now())
}

// reached returns the phase of a secret in the rotation of an ID, and since when it has been there.
func (s *step) reached(name, id string) (secretsmanager.Phase, time.Time) {
	secret := s.result.Secret(name)
	if secret == nil {
		return "", time.Time{}
	}
	if status := secretsmanager.Inspect(secret, time.Time{}); isOpen(status.Phase) && status.RotationID == id {
		return status.Phase, status.PhaseSince
	}
	phase, at, _ := secretsmanager.Ended(secret, id)
	return phase, at
}

func (s *step) progress(r rotation) Progress {
	p, _ := s.slowest(r)
	return p
}

// slowest returns the progress of a rotation, and the secrets that are in no later phase. A crash
// can leave the others one phase ahead.
func (s *step) slowest(r rotation) (p Progress, names []string) {
	p = Progress{ID: r.ID, Names: r.Names}
	var oneStep []string
	for _, name := range r.Names {
		phase, since := s.reached(name, r.ID)
		if phase == "" && r.takesOver {
			phase, since = s.reached(name, "")
		}
		switch {
		case phase == "" && !hasPhases(s.result.Step(name).Kind):
			oneStep = append(oneStep, name)
		case names == nil || order(phase) < order(p.Phase):
			p.Phase, p.Since, names = phase, since, []string{name}
		case phase == p.Phase:
			names = append(names, name)
			if since.After(p.Since) {
				p.Since = since
			}
		}
	}
	// A secret with no overlap is replaced at switch, so the group has not reached that without it.
	pastTrust := order(p.Phase) > order(secretsmanager.PhaseTrust) && p.Phase != secretsmanager.PhaseAborted
	if oneStep != nil && pastTrust {
		p.Phase, p.Since, names = secretsmanager.PhaseTrust, time.Time{}, nil
	}
	return p, names
}

// drive takes a rotation one phase further if it may, and returns where it then stands.
func (s *step) drive(ctx context.Context, r rotation) Progress {
	before := s.versions(r.Names)
	moved := func() bool { return !slices.Equal(before, s.versions(r.Names)) }

	err := s.force(ctx, r)
	if now, slowest := s.slowest(r); err == nil && !moved() && order(now.Phase) < order(r.until) {
		err = s.advance(ctx, r, now.Phase, slowest)
	}
	p := s.progress(r)
	switch {
	case err != nil:
		p.Waiting, p.HeldUntil = err, s.heldUntil(r.Names)
	case moved() || order(p.Phase) < order(r.until):
		p.Waiting = errors.New("the present phase must be rolled out")
	default:
		p.Waiting = s.askGate(ctx, s.result, s.stillIn(r))
		p.Done = p.Waiting == nil
	}
	return p
}

// heldUntil returns the first expiry that overrides the gate, or zero.
func (s *step) heldUntil(names []string) (first time.Time) {
	for _, name := range names {
		if until := s.status(name).HeldUntil; !until.IsZero() && (first.IsZero() || until.Before(first)) {
			first = until
		}
	}
	return first
}

func (s *step) versions(names []string) []secretsmanager.Version {
	versions := make([]secretsmanager.Version, len(names))
	for i, name := range names {
		versions[i] = s.status(name).Version
	}
	return versions
}

// stillIn returns the secrets of a rotation that no later one has moved.
func (s *step) stillIn(r rotation) []string {
	return slices.DeleteFunc(slices.Clone(r.Names), func(name string) bool {
		status := s.status(name)
		return status.Phase != "" && status.RotationID != r.ID
	})
}

// force makes the moves that wait for nobody: an immediate start, and an abort. Both can be repeated.
func (s *step) force(ctx context.Context, r rotation) error {
	switch {
	case r.Immediate:
		return s.rotate(ctx, secretsmanager.Rotation{ID: r.ID, Names: r.Names, Immediate: true, Successors: r.Successors})
	case r.until == secretsmanager.PhaseAborted:
		return s.rotate(ctx, secretsmanager.Rotation{ID: r.ID, Names: r.Names, To: secretsmanager.PhaseAborted})
	}
	return nil
}

// advance takes the slowest secrets of a rotation from their phase to the next. The request names
// that phase, so it changes nothing if another driver was faster.
func (s *step) advance(ctx context.Context, r rotation, from secretsmanager.Phase, slowest []string) error {
	for _, name := range r.Names {
		if err := s.status(name).Err; err != nil {
			return err
		}
	}
	next := secretsmanager.Rotation{ID: r.ID, Names: r.Names, Successors: r.Successors}
	switch {
	case from == "" && slowest != nil:
		next.To = secretsmanager.PhaseTrust
	case from == secretsmanager.PhaseSwitch:
		// The rotator's gate makes this word true before the phase is entered.
		next.To, next.Rewritten, next.Exclusive = secretsmanager.PhaseDone, true, r.Exclusive
	default:
		next.To = secretsmanager.PhaseSwitch
	}
	if slices.ContainsFunc(slowest, s.heldByClock) {
		// The manager has just stored an objection. Another, for the whole group, would replace it at each step.
		if err := s.askGate(ctx, s.result, slowest); err != nil {
			return err
		}
	}
	return s.rotate(ctx, next)
}

func (s *step) heldByClock(name string) bool { return slices.Contains(s.clockHeld, name) }

// rotate hands one request to the manager, and returns why it was not carried out.
func (s *step) rotate(ctx context.Context, request secretsmanager.Rotation) error {
	result, err := s.rotator.Rotate(ctx, request, s.specs...)
	if result == nil {
		if !errors.Is(err, secretsmanager.ErrRefused) && !errors.Is(err, secretsmanager.ErrLagging) {
			s.failed = errors.Join(s.failed, err)
		}
		return err
	}
	carryChanges(s.result, result)
	s.result = result
	if !errors.Is(err, secretsmanager.ErrHeld) {
		s.failed = err
		for _, name := range request.Names {
			if step := result.Step(name); step.Action == secretsmanager.ActionFail {
				return step.Err
			}
		}
		return nil
	}
	if objection, ok := errors.AsType[callbackError](err); ok {
		return objection
	}
	return callbackError{err}
}

// carryChanges adds to a result what an earlier pass of the same call changed.
func carryChanges(from, to *secretsmanager.Result) {
	earlier := map[string]secretsmanager.Step{}
	for _, step := range from.Steps {
		if !slices.Contains([]secretsmanager.Action{secretsmanager.ActionKeep, secretsmanager.ActionSkip, secretsmanager.ActionFail}, step.Action) {
			earlier[step.Name] = step
		}
	}
	for i := range to.Steps {
		step := &to.Steps[i]
		before, changed := earlier[step.Name]
		if !changed {
			continue
		}
		if step.Action == secretsmanager.ActionKeep {
			step.Action, step.Reason, step.Detail = before.Action, before.Reason, before.Detail
		}
		step.ChangedKeys = slices.Compact(slices.Sorted(slices.Values(slices.Concat(before.ChangedKeys, step.ChangedKeys))))
	}
}
