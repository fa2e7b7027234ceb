package storetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// recorder notes that a check failed, in place of failing the test.
type recorder struct{ failed bool }

func (r *recorder) Errorf(string, ...any) { r.failed = true }
func (r *recorder) FailNow()              { runtime.Goexit() }

// broken is a memory store with one flaw.
type broken struct {
	secretsmanager.Store
	flaw    string
	mu      sync.Mutex
	writers atomic.Int32
}

// write stores a Secret over whatever is there.
func (b *broken) write(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	current, err := b.Store.Get(ctx, secret.Name)
	if err != nil {
		return b.Store.Create(ctx, secret)
	}
	secret = secret.DeepCopy()
	secret.UID, secret.ResourceVersion = current.UID, current.ResourceVersion
	return b.Store.Update(ctx, secret)
}

// awaitRival holds a writer between its check and its write until a second one has checked too.
func (b *broken) awaitRival() {
	b.writers.Add(1)
	for b.writers.Load() < 2 {
		time.Sleep(time.Millisecond)
	}
}

func (b *broken) Format(f fmt.State, _ rune) {
	if b.flaw == "prints what it holds" {
		list, _ := b.Store.List(context.Background(), identity)
		_, _ = fmt.Fprint(f, list[0].Data)
	}
}

func (b *broken) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	list, err := b.Store.List(ctx, identity)
	switch b.flaw {
	case "lists other sets":
		return b.Store.List(ctx, "storetest")
	case "lists one page":
		return list[:min(len(list), 5)], err
	}
	return list, err
}

func (b *broken) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := b.Store.Get(ctx, name)
	switch {
	case b.flaw == "takes any failure for absence" && err != nil:
		return nil, secretsmanager.ErrNotFound
	case b.flaw == "takes an outage for damage" && ctx.Err() != nil:
		return nil, &secretsmanager.DamagedError{Name: name, Err: err}
	case b.flaw == "does not wrap ErrNotFound" && err != nil:
		return nil, errors.New("404")
	case b.flaw == "shares what it holds" && err == nil:
		list, err := b.Store.List(ctx, identity)
		return list[0], err
	}
	return secret, err
}

func (b *broken) Create(ctx context.Context, argument *corev1.Secret) (*corev1.Secret, error) {
	secret := argument.DeepCopy()
	switch b.flaw {
	case "overwrites on create":
		return b.write(ctx, secret)
	case "checks, then creates":
		if _, err := b.Store.Get(ctx, secret.Name); err == nil {
			return nil, secretsmanager.ErrConflict
		}
		b.awaitRival()
		return b.write(ctx, secret)
	case "drops owners":
		secret.OwnerReferences = nil
	case "drops annotations":
		secret.Annotations = nil
	case "drops the immutable flag":
		secret.Immutable = nil
	case "drops the type":
		secret.Type = corev1.SecretTypeOpaque
	case "stores data as text":
		for key, value := range secret.Data {
			secret.Data[key] = []byte(string([]rune(string(value))))
		}
	case "cuts names":
		secret.Name = secret.Name[:min(len(secret.Name), 250)]
	case "changes its argument":
		argument.Namespace = "default"
	}
	return b.Store.Create(ctx, secret)
}

func (b *broken) Update(ctx context.Context, argument *corev1.Secret) (*corev1.Secret, error) {
	secret := argument.DeepCopy()
	current, err := b.Store.Get(ctx, secret.Name)
	switch {
	case b.flaw == "creates on update" && err != nil,
		b.flaw == "ignores versions",
		b.flaw == "takes blind writes" && secret.ResourceVersion == "":
		return b.write(ctx, secret)
	case b.flaw == "checks, then updates" && current.ResourceVersion == secret.ResourceVersion:
		b.awaitRival()
		return b.write(ctx, secret)
	case b.flaw == "ignores UIDs":
		secret.UID = current.UID
	case b.flaw == "merges labels":
		maps.Copy(secret.Labels, current.Labels)
	case b.flaw == "has one version for all names" && b.writers.Add(1) > 1:
		return nil, secretsmanager.ErrConflict
	}
	return b.Store.Update(ctx, secret)
}

func (b *broken) Delete(ctx context.Context, secret *corev1.Secret) error {
	if b.flaw == "deletes whatever is there" {
		for {
			current, err := b.Store.Get(ctx, secret.Name)
			if err != nil || b.Store.Delete(ctx, current) == nil {
				return err
			}
		}
	}
	if b.flaw == "only claims to delete" {
		return nil
	}
	return b.Store.Delete(ctx, secret)
}

func TestBrokenStoresAreCaught(t *testing.T) {
	caughtBy := map[string]string{
		"does not wrap ErrNotFound":     "Missing",
		"creates on update":             "Missing",
		"drops owners":                  "RoundTrip",
		"drops annotations":             "RoundTrip",
		"stores data as text":           "RoundTrip",
		"drops the immutable flag":      "Shapes",
		"drops the type":                "Shapes",
		"cuts names":                    "Names",
		"lists one page":                "Names",
		"overwrites on create":          "CreateIfAbsent",
		"merges labels":                 "UpdateReplaces",
		"ignores versions":              "StaleWrites",
		"deletes whatever is there":     "StaleWrites",
		"takes blind writes":            "WritesNeedVersion",
		"ignores UIDs":                  "Recreate",
		"lists other sets":              "ListByIdentity",
		"shares what it holds":          "Isolation",
		"changes its argument":          "Isolation",
		"takes any failure for absence": "Cancelled",
		"takes an outage for damage":    "Cancelled",
		"prints what it holds":          "Printing",
		"checks, then creates":          "RacingCreates",
		"checks, then updates":          "RacingUpdates",
		"only claims to delete":         "UpdateRacesDelete",
		"has one version for all names": "IndependentWriters",
	}
	fails := func(c check, flaw string) bool {
		var r recorder
		var wg sync.WaitGroup
		wg.Go(func() {
			c.run(&subject{TestingT: &r, ctx: t.Context(), store: &broken{Store: secretsmanager.NewMemoryStore(), flaw: flaw}})
		})
		wg.Wait()
		return r.failed
	}
	for _, c := range checks() {
		assert.False(t, fails(c, ""), "%s fails a sound store", c.name)
		assert.Contains(t, slices.Collect(maps.Values(caughtBy)), c.name, "no flaw shows that the check can fail")
		for flaw, name := range caughtBy {
			if name == c.name {
				assert.True(t, fails(c, flaw), "%s passes a store that %s", c.name, flaw)
			}
		}
	}
}
