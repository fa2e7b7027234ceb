package driver_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/driver"
)

const year = 365 * 24 * time.Hour

var errNotRolledOut = errors.New("the consumers run on other files")

func roots() []string { return []string{"ca", "encryption", "signing", "ssh", "tokens"} }

// world is a store and its consumers, which run on whatever was last rolled out.
type world struct {
	*testing.T
	store   secretsmanager.Store
	clock   *clocktesting.FakeClock
	specs   []secretsmanager.Spec
	options driver.Options

	mu      sync.Mutex
	running *secretsmanager.Result
	// rewrites has the checksum of the encryption key at each rewrite of the data.
	rewrites []string
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, store: secretsmanager.NewMemoryStore(), clock: clocktesting.NewFakeClock(time.Now().Truncate(time.Second))}
	w.specs = []secretsmanager.Spec{
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"localhost"}},
		secretsmanager.EncryptionKeySpec{Name: "encryption"},
		secretsmanager.SigningKeySpec{Name: "signing", Key: pki.ECDSAP256},
		secretsmanager.SSHKeySpec{Name: "ssh"},
		secretsmanager.StaticTokensSpec{Name: "tokens", Users: []secretsmanager.TokenUser{{Name: "monitor"}}},
		secretsmanager.TLSAuthSpec{Name: "tls-auth"},
	}
	w.options = driver.Options{Gate: w.gate, Rewrite: w.rewrite, Clock: w.clock}
	w.rollOut(w.step(driver.Request{}))
	return w
}

// gate passes if the consumers have loaded the named secrets, and the server its certificate.
func (w *world) gate(_ context.Context, present *secretsmanager.Result, names []string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(names, "ca") {
		names = append(slices.Clone(names), "server")
	}
	for _, name := range names {
		if w.running.Checksum(name) != present.Checksum(name) {
			return fmt.Errorf("%s: %w", name, errNotRolledOut)
		}
	}
	return nil
}

func (w *world) rewrite(_ context.Context, present *secretsmanager.Result, key string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	assert.Equal(w, secretsmanager.PhaseSwitch, status(present, key).Phase)
	w.rewrites = append(w.rewrites, w.running.Checksum(key))
	return nil
}

func (w *world) rollOut(outcome *driver.Outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = outcome.Result
}

// try runs one step of a new driver, so no test can depend on what a driver remembers.
func (w *world) try(store secretsmanager.Store, request driver.Request) (*driver.Outcome, error) {
	d, err := driver.New(store, w.options)
	if err != nil {
		return nil, err
	}
	return d.Step(w.Context(), request, w.specs...)
}

func (w *world) step(request driver.Request) *driver.Outcome {
	w.Helper()
	outcome, err := w.try(w.store, request)
	require.NoError(w, err)
	return outcome
}

// finish steps and rolls out until nothing waits.
func (w *world) finish(request driver.Request) *driver.Outcome {
	w.Helper()
	for range 20 {
		outcome := w.step(request)
		w.rollOut(outcome)
		if outcome.Requested.Waiting == nil && len(outcome.Automatic) == 0 {
			return outcome
		}
	}
	require.FailNow(w, "the rotation does not end", "%v", w.step(request))
	return nil
}

func (w *world) manager() *secretsmanager.Manager {
	manager, err := secretsmanager.New(w.store, secretsmanager.WithClock(w.clock))
	require.NoError(w, err)
	return manager
}

func status(result *secretsmanager.Result, name string) secretsmanager.Status {
	return secretsmanager.Inspect(result.Secret(name), time.Time{})
}

// changed returns the roots whose data differs between two results.
func changed(before, after *secretsmanager.Result) []string {
	return slices.DeleteFunc(roots(), func(name string) bool { return before.Checksum(name) == after.Checksum(name) })
}
