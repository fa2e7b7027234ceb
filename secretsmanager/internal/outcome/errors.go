package outcome

import (
	"errors"
	"fmt"
)

// The errors that a caller may branch on.
var (
	ErrNotFound    = errors.New("secret not found")
	ErrConflict    = errors.New("secret was written by someone else")
	ErrNotOwned    = errors.New("belongs to someone else")
	ErrNewerFormat = errors.New("was written by a newer release of planekeys")
	ErrRefused     = errors.New("refused")
	ErrLagging     = errors.New("stored secrets are not up to date")
	ErrWrongSet    = errors.New("the store does not hold the expected set")
	ErrUnavailable = errors.New("the store is unavailable, or refuses the call")
	ErrHeld        = errors.New("the gate holds the rotation")
	ErrDue         = errors.New("is due, and cannot be renewed")
)

// SpecError reports a bad spec.
type SpecError struct {
	Name string
	Err  error
}

func (e *SpecError) Error() string { return fmt.Sprintf("spec %.300q: %v", e.Name, e.Err) }
func (e *SpecError) Unwrap() error { return e.Err }

// RootError reports a root that needs a person.
type RootError struct {
	Name   string
	Reason Reason
	Err    error
}

func (e *RootError) Error() string { return fmt.Sprintf("root %q %v", e.Name, e.Err) }
func (e *RootError) Unwrap() error { return e.Err }

// UnreadableError reports a record that exists and cannot be used as it is.
type UnreadableError struct {
	Name string
	Err  error
	// Reported is the store's own error, if the finding is the store's.
	Reported error
	// Remains returns the bytes that the store could not read, if any. It is a func so that fmt cannot look into it.
	Remains func() map[string][]byte
}

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("secret %q is unreadable: %v", e.Name, e.Err)
}

func (e *UnreadableError) Unwrap() error {
	if e.Reported != nil {
		return e.Reported
	}
	return e.Err
}

// WaysOut ends the error of a root whose key must come from elsewhere.
const (
	WaysOut   = "bring it back with Restore from a backup or with Adopt from its keys or published copies, " + OrAbandon
	OrAbandon = "or give it up with Abandon"
)

// BadRoot returns a RootError whose text goes on from the root's name.
func BadRoot(name string, reason Reason, format string, args ...any) error {
	return &RootError{Name: name, Reason: reason, Err: fmt.Errorf(format, args...)}
}

// DamagedRoot returns the error of a root whose bytes cannot be used.
func DamagedRoot(name string, cause error) error {
	return BadRoot(name, Damaged, "is damaged: %w; "+WaysOut, cause)
}

// LostRoot returns the error of a root that is absent and must not be made. It wraps ErrNotFound.
func LostRoot(name, format string, args ...any) error {
	return &RootError{Name: name, Reason: Lost, Err: notFound(fmt.Sprintf(format, args...))}
}

type notFound string

func (e notFound) Error() string { return string(e) }
func (notFound) Unwrap() error   { return ErrNotFound }

// Refusal returns the error for something that would not be safe to do to a secret.
func Refusal(name, format string, args ...any) error {
	return fmt.Errorf("%q: %w: %w", name, ErrRefused, fmt.Errorf(format, args...))
}

// ReasonOf gives the reason of a step that failed.
func ReasonOf(err error) Reason {
	if root, ok := errors.AsType[*RootError](err); ok {
		return root.Reason
	}
	_, unreadable := errors.AsType[*UnreadableError](err)
	switch {
	case errors.Is(err, ErrNotOwned):
		return NotOwned
	case errors.Is(err, ErrNewerFormat):
		return Newer
	case errors.Is(err, ErrDue):
		return Due
	case unreadable:
		return Damaged
	}
	return Error
}
