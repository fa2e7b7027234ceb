package reencrypt

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/planekeys/planekeys/internal/parallel"
)

const (
	defaultConcurrency = 16
	defaultPageSize    = 500
	// maxFailures ends the work on a resource, since a cause such as a missing right hits every object.
	maxFailures = 50
	// maxRestarts bounds the lists that start over because the server offered no way to go on.
	maxRestarts = 3
)

type rewriter struct {
	concurrency, pageSize int
	report                func(Progress)
	progress              Progress
}

// rewrite handles all objects of a resource.
func (w *rewriter) rewrite(ctx context.Context, r resource) error {
	w.progress.Resource = r.name()
	var (
		mu       sync.Mutex
		failures []error
	)
	count := func(gone bool, err error) error {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil:
			w.progress.Failed++
			failures = append(failures, err)
		case gone:
			w.progress.Gone++
		default:
			w.progress.Rewritten++
		}
		if len(failures) >= maxFailures {
			return fmt.Errorf("gave up on %s after %d failures", r.name(), maxFailures)
		}
		return nil
	}
	givenUp := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(failures) >= maxFailures
	}
	err := r.pages(ctx, w.pageSize, func(page []metav1.PartialObjectMetadata) error {
		var group parallel.Group
		group.SetLimit(w.concurrency)
		for i := 0; i < len(page) && ctx.Err() == nil && !givenUp(); i++ {
			group.Go(func() error { return count(r.touch(ctx, page[i].Namespace, page[i].Name)) })
		}
		err := group.Wait()
		if w.report != nil {
			w.report(w.progress)
		}
		return errors.Join(err, ctx.Err())
	})
	return errors.Join(append(failures, err)...)
}

// pages calls visit with every object that exists from start to end, and perhaps with others.
func (r resource) pages(ctx context.Context, size int, visit func([]metav1.PartialObjectMetadata) error) error {
	options := metav1.ListOptions{Limit: int64(size)}
	for restarts := 0; ; {
		var list *metav1.PartialObjectMetadataList
		err := retried(ctx, func() (err error) {
			list, err = r.server.objects.Resource(r.GroupVersionResource).List(ctx, options)
			return err
		})
		if status := (*apierrors.StatusError)(nil); apierrors.IsResourceExpired(err) && errors.As(err, &status) && restarts < maxRestarts {
			// The server offers a token that goes on from the same name in newer data. That misses
			// only objects that were created meanwhile, and so under the new key.
			next := status.ErrStatus.Continue
			if next == "" || next == options.Continue {
				next, restarts = "", restarts+1
			}
			options.Continue = next
			continue
		}
		if err != nil {
			return fmt.Errorf("list %s: %w", r.name(), err)
		}
		if err := visit(list.Items); err != nil || list.Continue == "" {
			return err
		}
		options.Continue = list.Continue
	}
}

// touch has the API server store one object again, or reports that it is gone.
func (r resource) touch(ctx context.Context, namespace, name string) (gone bool, err error) {
	client := r.server.objects.Resource(r.GroupVersionResource).Namespace(namespace)
	err = retried(ctx, func() error {
		_, err := client.Patch(ctx, name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{FieldManager: "planekeys-reencrypt"})
		return err
	})
	if err == nil {
		return false, nil
	}
	// A 404 is also the answer for an object that outlived its namespace, and for a version that is
	// no longer served. Both leave the object in etcd.
	if status := (*apierrors.StatusError)(nil); apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) && errors.As(err, &status) {
		if details := status.ErrStatus.Details; details != nil && details.Name == name && details.Kind == r.Resource {
			return true, nil
		}
	}
	return false, fmt.Errorf("rewrite %s %s: %w", r.name(), path.Join(namespace, name), err)
}

// retried repeats a request for about a second and a half, while its failure may be a passing one.
func retried(ctx context.Context, request func() error) error {
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 4}
	for {
		err := request()
		if err == nil || backoff.Steps == 0 || !passing(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(backoff.Step()):
		}
	}
}

func passing(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return true // the connection failed
	}
	return apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) || status.Status().Code >= 500
}
