// Package reencrypt rewrites a cluster's data under a new encryption key. It is the step between
// the phases switch and done of that key's rotation:
//
//	_, err := reencrypt.Run(ctx, result.Secret("encryption-key"), servers, reencrypt.Options{Wait: 2 * time.Minute})
//
// Only after [Run] has returned no error may a [secretsmanager.Rotation] say Rewritten. Run keeps no
// state, so repeat it after any failure; the API server does not write an object twice.
//
// An API server that still has the last phase's file writes with the old key. Run therefore takes
// one rest.Config for each server, never a load balancer's, and asks each which file it has loaded,
// before and after the work. [Check] asks the same in any phase.
//
// Each object gets an empty patch, which makes the API server store it again if its key is not the
// one that writes now. That changes no content, overwrites nobody's update and revives nothing that
// was deleted. Only metadata is downloaded. Admission sees the patch as an update, and a webhook that
// refuses it fails the run.
//
// The credentials need "get" on the URL /metrics, and "list" and "patch" on the configured resources
// in all namespaces. For wildcards and custom resources they also need "list" on
// customresourcedefinitions.
//
// Run reaches what the API serves. Under a wildcard it cannot see objects that were left in etcd by
// a built-in API that is now turned off, so turn such an API on for the run if you will need them.
package reencrypt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Options tunes [Run] and [Check]. The zero value is safe.
type Options struct {
	// Wait is how long a server may take to load the file. An automatic reload takes up to a minute.
	// At zero, a server that lags is an error at once.
	Wait time.Duration
	// OldServersRestarted is your word that each server older than Kubernetes 1.34 was started with
	// the file. Such a server cannot be asked. Newer ones are asked all the same.
	OldServersRestarted bool
	// Skip names resources, in the form of [secretsmanager.EncryptionKeySpec.Resources], of which you
	// know that this etcd holds none: "*.metrics.k8s.io" while that service is down, for example.
	// What is skipped wrongly becomes unreadable when the rotation is done.
	Skip []string
	// Concurrency is the number of writes in flight, and defaults to 16. There is no other limit,
	// unless a rest.Config sets QPS or a RateLimiter.
	Concurrency int
	// PageSize is the number of objects in one list request, and defaults to 500.
	PageSize int
	// Progress is called after each page, on the goroutine that called Run.
	Progress func(Progress)
}

// Progress counts the objects that a [Run] has handled so far, of all resources.
type Progress struct {
	// Resource is the one in work, such as "secrets" or "deployments.apps".
	Resource string
	// Rewritten objects are now under the new key, or already were. Gone ones were deleted meanwhile.
	Rewritten, Gone, Failed int
}

// Run rewrites every object that the encryption configuration covers, in all namespaces. That
// includes custom resources, and resources that the new key no longer encrypts.
//
// Key is the stored Secret of a [secretsmanager.EncryptionKeySpec]. Unless it is in PhaseSwitch, the
// error wraps [secretsmanager.ErrRefused]. Servers has a configuration for every API server of the
// cluster. If one has not loaded exactly the key's file, the error holds a [LaggingError].
//
// Run goes on after an object that cannot be written or a group that cannot be discovered, and
// then returns an error that names them. With no error, nothing was missed.
func Run(ctx context.Context, key *corev1.Secret, servers []*rest.Config, opts Options) (Progress, error) {
	status, file, err := open(key)
	if err != nil {
		return Progress{}, err
	}
	if status.Phase != secretsmanager.PhaseSwitch {
		return Progress{}, fmt.Errorf("reencrypt: %w: secret %q is in phase %q, and its new key writes only in %q",
			secretsmanager.ErrRefused, key.Name, cmp.Or(status.Phase, "none"), secretsmanager.PhaseSwitch)
	}
	if opts.Concurrency < 0 || opts.PageSize < 0 {
		return Progress{}, errors.New("reencrypt: Concurrency and PageSize must not be negative")
	}
	config, err := encryptionconfig.Parse(file)
	if err != nil {
		return Progress{}, fmt.Errorf("reencrypt: secret %q: %w", key.Name, err)
	}
	wanted, err := newScope(config, opts.Skip)
	if err != nil {
		return Progress{}, err
	}
	cluster, err := connect(servers)
	if err != nil {
		return Progress{}, err
	}
	if err := cluster.await(ctx, file, opts); err != nil {
		return Progress{}, fmt.Errorf("reencrypt: %w", err)
	}

	resources, errs := wanted.discover(ctx, cluster)
	w := &rewriter{concurrency: cmp.Or(opts.Concurrency, defaultConcurrency), pageSize: cmp.Or(opts.PageSize, defaultPageSize), report: opts.Progress}
	for _, r := range resources {
		if ctx.Err() == nil {
			errs = append(errs, w.rewrite(ctx, r))
		}
	}
	if ctx.Err() != nil {
		return w.progress, fmt.Errorf("reencrypt: %w", ctx.Err())
	}
	// No waiting here: a server that has another file now may have written with it.
	errs = append(errs, cluster.check(ctx, file, opts))
	if err := errors.Join(errs...); err != nil {
		return w.progress, fmt.Errorf("reencrypt: data may still be under the old key: %w", err)
	}
	return w.progress, nil
}

// Check returns nil if every server has loaded exactly the key's file, and otherwise a
// [LaggingError] for each that has not. It works in any phase, so it also tells when PhaseTrust is
// rolled out. Of the options it reads Wait and OldServersRestarted.
func Check(ctx context.Context, key *corev1.Secret, servers []*rest.Config, opts Options) error {
	_, file, err := open(key)
	if err != nil {
		return err
	}
	cluster, err := connect(servers)
	if err != nil {
		return err
	}
	if err := cluster.await(ctx, file, opts); err != nil {
		return fmt.Errorf("reencrypt: %w", err)
	}
	return nil
}

// open returns the status and the configuration file of a stored encryption key.
func open(key *corev1.Secret) (secretsmanager.Status, []byte, error) {
	if key == nil {
		return secretsmanager.Status{}, nil, errors.New("reencrypt: the encryption key's Secret is nil")
	}
	status := secretsmanager.Inspect(key, time.Time{}) // an encryption key has no dates
	switch {
	case status.Err != nil:
		return status, nil, fmt.Errorf("reencrypt: pass the Secret as the manager stored it: %w", status.Err)
	case status.Kind != secretsmanager.KindEncryptionKey:
		return status, nil, fmt.Errorf("reencrypt: %w: secret %q is of kind %q, not an encryption key", secretsmanager.ErrRefused, key.Name, status.Kind)
	}
	return status, key.Data[secretsmanager.DataEncryptionConfig], nil
}
