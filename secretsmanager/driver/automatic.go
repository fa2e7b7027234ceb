package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/planekeys/planekeys/secretsmanager"
)

// idPrefix starts the IDs that a driver gives, by which any other knows to go on with them.
const idPrefix = "planekeys.dev/"

// idAfter returns an ID that follows from a secret's version. Drivers that see the same state thus
// ask for the same rotation, and one with an old view asks for a rotation that has ended.
func idAfter(cause string, status secretsmanager.Status) string {
	return fmt.Sprintf("%s%s-%.6x", idPrefix, cause, sha256.Sum256([]byte(status.Version.String())))
}

// isAutomatic reports whether a secret is in a rotation that no caller has asked for.
func isAutomatic(status secretsmanager.Status) bool {
	return isOpen(status.Phase) && (status.RotationID == "" || strings.HasPrefix(status.RotationID, idPrefix))
}

// driveAutomatic drives the rotations that nobody asked for, and starts those that age calls for.
func (s *step) driveAutomatic(ctx context.Context, requested Progress) []Progress {
	var all []Progress
	for _, r := range s.underWay() {
		if r.ID != requested.ID {
			all = append(all, s.drive(ctx, r))
		}
	}
	var busy []string
	if requested.Waiting != nil {
		busy = requested.Names
	}
	return append(all, s.startAged(ctx, busy)...)
}

// underWay groups the secrets in automatic rotations by their ID, or by their phase if they have none.
func (s *step) underWay() []rotation {
	groups := map[string]rotation{}
	for _, step := range s.result.Steps {
		if !isOpen(step.Phase) {
			continue
		}
		status := s.status(step.Name)
		if !isAutomatic(status) {
			continue
		}
		key := cmp.Or(status.RotationID, string(status.Phase))
		r, found := groups[key]
		if !found {
			r = rotation{until: secretsmanager.PhaseDone, takesOver: status.RotationID == ""}
			r.ID = cmp.Or(status.RotationID, idAfter("automatic", status))
		}
		r.Names = append(r.Names, step.Name)
		groups[key] = r
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b rotation) int { return strings.Compare(a.ID, b.ID) })
}

// resting returns the secrets that MaxAge applies to and that are in no rotation, oldest first.
func (s *step) resting() []secretsmanager.Status {
	if s.options.MaxAge == 0 {
		return nil
	}
	var all []secretsmanager.Status
	for _, name := range s.phased() {
		if status := s.status(name); status.Err == nil && !isOpen(status.Phase) {
			all = append(all, status)
		}
	}
	slices.SortStableFunc(all, func(a, b secretsmanager.Status) int { return a.KeySince.Compare(b.KeySince) })
	return all
}

// timeLeft returns how long a key may still be used. One of unknown age has no time left.
func (s *step) timeLeft(status secretsmanager.Status) time.Duration {
	return status.KeySince.Add(s.options.MaxAge).Sub(s.options.Clock.Now())
}

// untilAged returns the time until the next key reaches MaxAge, or zero.
func (s *step) untilAged() time.Duration {
	for _, status := range s.resting() {
		if left := s.timeLeft(status); left > 0 {
			return left
		}
	}
	return 0
}

// startAged starts one rotation for the keys that are too old, and those that soon will be. A key
// that cannot be rotated, such as an outside CA's, is reported and holds up no other.
func (s *step) startAged(ctx context.Context, busy []string) (all []Progress) {
	r := rotation{until: secretsmanager.PhaseDone}
	for _, status := range s.resting() {
		due := s.timeLeft(status) <= 0
		goesAlong := r.Names != nil && s.timeLeft(status) <= s.options.MaxAge/10
		if slices.Contains(busy, status.Name) || !due && !goesAlong {
			continue
		}
		alone := secretsmanager.Rotation{ID: idAfter("age", status), Names: []string{status.Name}, To: secretsmanager.PhaseTrust}
		if err := s.canStart(ctx, alone); err == nil {
			r.ID, r.Names = cmp.Or(r.ID, alone.ID), append(r.Names, status.Name)
		} else if due {
			all = append(all, Progress{ID: alone.ID, Names: alone.Names, Waiting: err})
		}
	}
	if r.Names != nil {
		all = append(all, s.drive(ctx, r))
	}
	return all
}

// canStart returns why the rotation of one secret would be refused. Other errors are left to the attempt.
func (s *step) canStart(ctx context.Context, start secretsmanager.Rotation) error {
	if err := s.canRewrite(start.Names...); err != nil {
		return err
	}
	if _, err := s.manager.PlanRotation(ctx, start, s.specs...); errors.Is(err, secretsmanager.ErrRefused) {
		return err
	}
	return nil
}
