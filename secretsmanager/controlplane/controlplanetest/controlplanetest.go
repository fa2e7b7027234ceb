// Package controlplanetest gives unit tests a whole control plane's secrets in one line:
//
//	cp := controlplanetest.New(t)
//
// It is the real manager on a memory store, with a fake clock and ECDSA P-256 keys, so it takes
// milliseconds. Fixtures share nothing, and suit parallel tests.
package controlplanetest

import (
	"cmp"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// ControlPlane is a generated set of secrets. Its methods fail the test on any error, and are for
// the test's own goroutine.
type ControlPlane struct {
	// Result is that of the latest pass, so that Data, Secret and Checksum are at hand.
	*secretsmanager.Result
	// Config may be changed between passes.
	Config controlplane.Config
	// Specs are those of the latest pass.
	Specs   []secretsmanager.Spec
	Manager *secretsmanager.Manager
	Store   secretsmanager.Store
	// Clock starts at the present, so real TLS accepts the certificates. It moves only when told to.
	Clock *clocktesting.FakeClock

	t testing.TB
}

// New generates a control plane: the standard set, or that of the one config given. Endpoint
// defaults to 127.0.0.1:6443, and Key to ECDSA P-256.
func New(t testing.TB, config ...controlplane.Config) *ControlPlane {
	t.Helper()
	cp := &ControlPlane{t: t, Store: secretsmanager.NewMemoryStore(), Clock: clocktesting.NewFakeClock(time.Now().Truncate(time.Second))}
	if len(config) > 1 {
		t.Fatalf("controlplanetest: New takes one config, and got %d", len(config))
	} else if len(config) == 1 {
		cp.Config = config[0]
	}
	cp.Config.Endpoint, cp.Config.Key = cmp.Or(cp.Config.Endpoint, "127.0.0.1:6443"), cmp.Or(cp.Config.Key, pki.ECDSAP256)
	var err error
	cp.Manager, err = secretsmanager.New(cp.Store, secretsmanager.WithClock(cp.Clock))
	cp.check(err)
	cp.Generate()
	return cp
}

// Generate makes a pass with the present Config, at the time of Clock.
func (cp *ControlPlane) Generate() *secretsmanager.Result {
	cp.t.Helper()
	return cp.keep(cp.Manager.Generate(cp.t.Context(), cp.specs()...))
}

// Rotate is Generate with a rotation.
func (cp *ControlPlane) Rotate(rotation secretsmanager.Rotation) *secretsmanager.Result {
	cp.t.Helper()
	return cp.keep(cp.Manager.Rotate(cp.t.Context(), rotation, cp.specs()...))
}

func (cp *ControlPlane) specs() []secretsmanager.Spec {
	cp.t.Helper()
	var err error
	cp.Specs, err = controlplane.Specs(cp.Config)
	cp.check(err)
	return cp.Specs
}

func (cp *ControlPlane) keep(result *secretsmanager.Result, err error) *secretsmanager.Result {
	cp.t.Helper()
	cp.check(err)
	cp.Result = result
	return result
}

func (cp *ControlPlane) check(err error) {
	cp.t.Helper()
	if err != nil {
		cp.t.Fatalf("controlplanetest: %v", err)
	}
}
