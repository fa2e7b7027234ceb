package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager"
)

// driveRequest takes the caller's rotation one phase further. Its error is a refusal.
func (s *step) driveRequest(ctx context.Context, request Request) (Progress, error) {
	if request.ID == "" && len(request.Names) == 0 && request.Until == "" && !request.Immediate && !request.Exclusive && request.Successors == nil {
		return Progress{}, nil
	}
	r, err := s.readRequest(request)
	if err != nil {
		return Progress{}, err
	}
	before := s.progress(r)
	before.AlreadyEnded = hasEnded(before.Phase)
	progress := before
	if progress.Waiting = s.obstacle(r, before); progress.Waiting == nil {
		progress = s.drive(ctx, r)
		progress.AlreadyEnded = before.AlreadyEnded
	}
	if !errors.Is(progress.Waiting, secretsmanager.ErrRefused) || errors.As(progress.Waiting, new(callbackError)) {
		return progress, nil
	}
	refusal := progress.Waiting
	progress.Waiting = nil
	if before.AlreadyEnded {
		refusal = fmt.Errorf("%s: %w", before, refusal)
	}
	return progress, refusal
}

// readRequest fills in the defaults. The manager checks what is not checked here.
func (s *step) readRequest(request Request) (rotation, error) {
	r := rotation{
		Rotation: secretsmanager.Rotation{ID: hostname.Trim(request.ID), Immediate: request.Immediate, Exclusive: request.Exclusive, Successors: request.Successors},
		until:    cmp.Or(secretsmanager.Phase(strings.ToLower(hostname.Trim(string(request.Until)))), secretsmanager.PhaseDone),
	}
	for _, name := range request.Names {
		r.Names = append(r.Names, hostname.Trim(name))
	}
	if r.Names == nil {
		r.Names = s.phased()
	}
	slices.Sort(r.Names)
	r.Names = slices.Compact(r.Names)
	unknown := slices.IndexFunc(r.Names, func(name string) bool { return s.result.Step(name).Name == "" })
	switch {
	case r.ID == "":
		return r, refused("field ID: is required")
	case order(r.until) == 0:
		return r, refused("field Until: %.50q is not trust, switch, done or aborted", r.until)
	case r.Immediate && r.until != secretsmanager.PhaseDone:
		return r, refused("field Until: an immediate rotation does not stop at %s", r.until)
	case len(r.Names) == 0:
		return r, refused("field Names: must name a secret, or be nil if the specs have a root")
	case unknown >= 0:
		return r, refused("field Names: %.100q is not among the specs", r.Names[unknown])
	}
	return r, nil
}

// obstacle returns why a request cannot be driven now, or nil.
func (s *step) obstacle(r rotation, now Progress) error {
	switch {
	case r.Immediate || r.until == secretsmanager.PhaseAborted:
		return nil
	case now.Phase == secretsmanager.PhaseAborted:
		return refused("start another rotation under a new ID")
	case now.Phase == "" && r.until == secretsmanager.PhaseDone:
		if err := s.canRewrite(r.Names...); err != nil {
			return err
		}
	}
	// Taking such a rotation over would end on a key that was made before the request.
	for _, name := range r.Names {
		status := s.status(name)
		if phase, _ := s.reached(name, r.ID); phase == "" && isAutomatic(status) {
			return fmt.Errorf("an automatic rotation of %q is in phase %s, and must end first", name, status.Phase)
		}
	}
	return nil
}

func refused(format string, args ...any) error {
	return fmt.Errorf("%w: %s", secretsmanager.ErrRefused, fmt.Sprintf(format, args...))
}
