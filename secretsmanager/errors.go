package secretsmanager

import (
	"errors"
	"fmt"
)

// The errors that a caller may branch on, with [errors.Is].
var (
	// ErrNotOwned means that a Secret of the name exists and is not part of this set.
	ErrNotOwned = errors.New("belongs to someone else")
	// ErrNewerFormat means that a record was written by a later release of this library.
	ErrNewerFormat = errors.New("was written by a newer release of planekeys")
	// ErrRefused means that a rotation, an adoption, a copy or a cleanup would not be safe as asked.
	// Asking again does not help.
	ErrRefused = errors.New("refused")
	// ErrLagging means that stored secrets are behind their specs or their issuer. Run Generate, roll
	// out the result, and ask again.
	ErrLagging = errors.New("stored secrets are not up to date")
)

// SpecError reports a bad spec. It fails the whole call before any write.
type SpecError struct {
	Name string
	Err  error // names the field
}

func (e *SpecError) Error() string { return fmt.Sprintf("spec %.300q: %v", e.Name, e.Err) }

// Unwrap returns the cause.
func (e *SpecError) Unwrap() error { return e.Err }

// RootError reports a root that needs a person: the manager does not replace it, and writes nothing
// for it or its dependants.
type RootError struct {
	Name string
	// Reason is ReasonLost, ReasonDamaged, ReasonRolledBack, ReasonReplaced, ReasonExpired or
	// ReasonNotYetValid.
	Reason Reason
	Err    error
}

func (e *RootError) Error() string { return fmt.Sprintf("root %q %v", e.Name, e.Err) }

// Unwrap returns the cause.
func (e *RootError) Unwrap() error { return e.Err }

const restoreHint = "restore it from a backup, or pass its keys to Adopt"

func rootError(name string, reason Reason, format string, args ...any) *RootError {
	return &RootError{Name: name, Reason: reason, Err: fmt.Errorf(format, args...)}
}

func damagedRoot(name string, cause error) *RootError {
	return rootError(name, ReasonDamaged, "is damaged: %w; "+restoreHint, cause)
}

func lostRoot(name, witness string) *RootError {
	return rootError(name, ReasonLost, "is missing, though %q shows that it was stored; "+restoreHint, witness)
}

func refusal(name, format string, args ...any) error {
	return fmt.Errorf("%q: %w: %w", name, ErrRefused, fmt.Errorf(format, args...))
}

// reasonOf gives the reason of a step that failed.
func reasonOf(err error) Reason {
	if root, ok := errors.AsType[*RootError](err); ok {
		return root.Reason
	}
	switch _, damaged := errors.AsType[*DamagedError](err); {
	case damaged:
		return ReasonDamaged
	case errors.Is(err, ErrNotOwned):
		return ReasonNotOwned
	case errors.Is(err, ErrNewerFormat):
		return ReasonNewer
	}
	return ReasonError
}
