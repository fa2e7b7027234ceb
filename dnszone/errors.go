package dnszone

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	// ErrNotFound is what a look-up wraps when the object does not exist. The NotFound of the
	// Kubernetes API means the same.
	ErrNotFound = errors.New("not found")
	// ErrNotReady is what a look-up wraps while its cache is still filling.
	ErrNotReady = errors.New("not ready")
)

// Error is the type of every error of an [Admitter]. It is an API status, so functions such as
// apierrors.IsForbidden understand it, and a controller-runtime webhook can return it as it is.
type Error struct {
	// Cluster is the cluster's namespace and name.
	Cluster string
	// Field is the setting at fault, such as "dns.domain".
	Field string

	code int32
	err  error
}

const (
	fieldProvider = "dns.provider"
	fieldDomain   = "dns.domain"
	fieldZoneID   = "dns.zoneID"
	fieldSecret   = "dns.secretName"
	fieldBinding  = "dns.bindingName"
)

func (e *Error) Error() string {
	return fmt.Sprintf("cluster %.320q: %s: %v", e.Cluster, e.Field, e.err)
}

func (e *Error) of(c Cluster) *Error {
	e.Cluster = c.Namespace + "/" + cmp.Or(c.Name, c.GenerateName)
	return e
}

func (e *Error) Unwrap() error { return e.err }

// Retryable reports whether the same request may pass later. If not, the user must change something.
func (e *Error) Retryable() bool { return e.code >= http.StatusInternalServerError }

// Status returns the error as the result of an AdmissionResponse.
func (e *Error) Status() metav1.Status {
	s := metav1.Status{Status: metav1.StatusFailure, Code: e.code, Message: e.Error()}
	switch e.code {
	case http.StatusBadRequest:
		s.Reason = metav1.StatusReasonBadRequest
	case http.StatusForbidden:
		s.Reason = metav1.StatusReasonForbidden
	case http.StatusUnprocessableEntity:
		s.Reason = metav1.StatusReasonInvalid
		cause := metav1.StatusCause{Type: metav1.CauseTypeFieldValueInvalid, Field: e.Field, Message: e.err.Error()}
		s.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{cause}}
	case http.StatusServiceUnavailable:
		s.Reason = metav1.StatusReasonServiceUnavailable
		s.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	default:
		s.Reason = metav1.StatusReasonInternalError
	}
	return s
}

// Status returns the result for an AdmissionResponse: nil for no error, the status of an [*Error],
// and an internal error for anything else.
func Status(err error) *metav1.Status {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return new(e.Status())
	}
	return new(apierrors.NewInternalError(err).Status())
}

func refuse(code int32, field string, err error) *Error {
	return &Error{Field: field, code: code, err: err}
}

func invalid(field string, err error) *Error {
	return refuse(http.StatusUnprocessableEntity, field, err)
}

func forbidden(field string, err error) *Error { return refuse(http.StatusForbidden, field, err) }

// unavailable is a failure that is not the user's.
func unavailable(field string, err error) *Error {
	if errors.Is(err, ErrNotReady) {
		return refuse(http.StatusServiceUnavailable, field, err)
	}
	return refuse(http.StatusInternalServerError, field, err)
}

// lookupFailed sorts out the failure to read an object that the user is to provide.
func lookupFailed(field string, err error) *Error {
	if errors.Is(err, ErrNotFound) || apierrors.IsNotFound(err) {
		return forbidden(field, err)
	}
	return unavailable(field, err)
}
