// Package retry repeats a call to an API server.
package retry

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// OnError is client-go's function of that name, but always returns the last attempt's error. That one
// returns nil for an attempt that ran into a deadline.
func OnError(backoff wait.Backoff, retriable func(error) bool, attempt func() error) (last error) {
	_ = retry.OnError(backoff, retriable, func() error {
		last = attempt()
		return last
	})
	return last
}

// OnConflict is OnError for a short run of updates that lose races.
func OnConflict(attempt func() error) error {
	return OnError(retry.DefaultBackoff, apierrors.IsConflict, attempt)
}
