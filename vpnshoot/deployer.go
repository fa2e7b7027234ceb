package vpnshoot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Deployer puts manifests in place and removes them. Each method can be repeated, also after a
// failure. Run one Deployer at a time for a cluster.
type Deployer interface {
	// Deploy writes what differs and removes what is no longer needed. Outdated Secrets stay until
	// a Wait or a later Deploy finds that the rollout has ended.
	Deploy(ctx context.Context) error
	// Wait returns once the rollout has ended. If time runs out, the error wraps the context's and
	// says what is unhealthy.
	Wait(ctx context.Context) error
	// Destroy deletes all that carries [OwnerLabel], whatever contract it came from.
	Destroy(ctx context.Context) error
	// WaitCleanup returns once that is gone. If time runs out, the error says what is left.
	WaitCleanup(ctx context.Context) error
}

// Polling paces a wait.
type Polling struct {
	// Interval defaults to two seconds, and Timeout to two minutes.
	Interval, Timeout time.Duration
}

// until repeats check while it fails, unless the API server denies it, which waiting does not cure.
func (p Polling) until(ctx context.Context, goal string, check func(context.Context) error) error {
	if p.Interval < 0 || p.Timeout < 0 {
		return errors.New("the deployer's Polling must not be negative")
	}
	var last error
	err := wait.PollUntilContextTimeout(ctx, cmp.Or(p.Interval, 2*time.Second), cmp.Or(p.Timeout, 2*time.Minute), true,
		func(ctx context.Context) (bool, error) {
			err := check(ctx)
			if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
				return false, err
			}
			// A finding says more than a request that failed, as the last one may for lack of time.
			if errors.As(err, new(finding)) || !errors.As(last, new(finding)) {
				last = err
			}
			return err == nil, nil
		})
	switch {
	case err == nil:
		return nil
	case wait.Interrupted(err) && last != nil:
		return fmt.Errorf("wait until %s: %w: %w", goal, err, last)
	}
	return fmt.Errorf("wait until %s: %w", goal, err)
}

// finding is a state of the cluster for which a wait goes on.
type finding string

func (f finding) Error() string { return string(f) }

func findingf(format string, args ...any) error { return finding(fmt.Sprintf(format, args...)) }

// unlessFinding returns the errors that are not findings.
func unlessFinding(err error) error {
	if errors.As(err, new(finding)) {
		return nil
	}
	return err
}
