package secretsmanager

import (
	"cmp"
	"errors"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
)

// The errors that a caller may branch on, with [errors.Is].
var (
	// ErrNotOwned means that a Secret of the name exists and is not part of this set.
	ErrNotOwned = outcome.ErrNotOwned
	// ErrNewerFormat means that a record was written by a later release of this library.
	ErrNewerFormat = outcome.ErrNewerFormat
	// ErrRefused means that a rotation, an adoption, a copy or a cleanup would not be safe as asked.
	// Asking again does not help.
	ErrRefused = outcome.ErrRefused
	// ErrLagging means that stored secrets are behind their specs or their issuer. Run Generate, roll
	// out the result, and ask again.
	ErrLagging = outcome.ErrLagging
	// ErrWrongSet means that the store is empty, or holds another set than the one of [WithSetID] or of
	// the other store in a copy.
	ErrWrongSet = outcome.ErrWrongSet
	// ErrUnavailable wraps a store's own failure, such as an outage or a missing permission. Nothing is
	// known to be lost. Call again once the store works.
	ErrUnavailable = outcome.ErrUnavailable
	// ErrDue means that a secret has passed its renewal time, and that this call cannot renew it. The
	// secret stays in the result until it expires.
	ErrDue = outcome.ErrDue
	// ErrHeld means that the gate of [WithGate] has not let a requested phase begin. Roll out the present
	// one, and ask again.
	ErrHeld = outcome.ErrHeld
)

// SpecError reports a bad spec. It fails the whole call before any write.
type SpecError struct {
	Name string
	Err  error // names the field
}

func (e *SpecError) Error() string { return (*outcome.SpecError)(e).Error() }

// Unwrap returns the cause.
func (e *SpecError) Unwrap() error { return e.Err }

// RootError reports a root that needs a person: the manager does not replace it, and writes nothing
// for it or its dependants. Every call gives the same answer about a root. The ways out are
// [Manager.Restore], [Manager.Adopt] and [Manager.Abandon], and the text names those that apply.
type RootError struct {
	Name string
	// Reason is ReasonLost, ReasonDamaged, ReasonRolledBack, ReasonReplaced, ReasonExpired or
	// ReasonNotYetValid.
	Reason Reason
	Err    error
}

func (e *RootError) Error() string { return (&outcome.RootError{Name: e.Name, Err: e.Err}).Error() }

// Unwrap returns the cause.
func (e *RootError) Unwrap() error { return e.Err }

// publicError turns the errors of the layers below into this package's types, wherever they are in a tree.
func publicError(err error) error {
	switch e := err.(type) { //nolint:errorlint // This walks the tree itself.
	case *outcome.SpecError:
		return &SpecError{Name: e.Name, Err: publicError(e.Err)}
	case *outcome.RootError:
		return &RootError{Name: e.Name, Reason: Reason(e.Reason), Err: publicError(e.Err)}
	case *outcome.UnreadableError:
		return cmp.Or[error](e.Reported, &DamagedError{Name: e.Name, Err: e.Err})
	}
	if !hasInternalError(err) {
		return err
	}
	joined, isJoined := err.(interface{ Unwrap() []error })
	if !isJoined {
		return &retyped{text: err.Error(), causes: []error{publicError(errors.Unwrap(err))}}
	}
	out := &retyped{text: err.Error()}
	for _, cause := range joined.Unwrap() {
		out.causes = append(out.causes, publicError(cause))
	}
	return out
}

func hasInternalError(err error) bool {
	_, spec := errors.AsType[*outcome.SpecError](err)
	_, root := errors.AsType[*outcome.RootError](err)
	_, unreadable := errors.AsType[*outcome.UnreadableError](err)
	return spec || root || unreadable
}

// retyped is an error whose causes have been made public.
type retyped struct {
	text   string
	causes []error
}

func (e *retyped) Error() string   { return e.text }
func (e *retyped) Unwrap() []error { return e.causes }
