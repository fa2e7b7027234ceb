package join

import (
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// retryOn is [retry.OnError], but always returns the last attempt's error. That function returns nil
// for an attempt that ran into a deadline.
func retryOn(backoff wait.Backoff, retriable func(error) bool, attempt func() error) (last error) {
	_ = retry.OnError(backoff, retriable, func() error {
		last = attempt()
		return last
	})
	return last
}
