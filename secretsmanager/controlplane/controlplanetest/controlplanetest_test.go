package controlplanetest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

func TestRenewal(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t)
	before := cp.Checksum(controlplane.APIServer)
	cp.Clock.Step(300 * 24 * time.Hour)
	cp.Generate()
	assert.NotEqual(t, before, cp.Checksum(controlplane.APIServer))
}

func TestFixturesShareNothingAndUseP256(t *testing.T) {
	t.Parallel()
	first := controlplanetest.New(t)
	for i := range 4 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			cp := controlplanetest.New(t, controlplane.Config{Namespace: "demo"})
			cp.Clock.Step(time.Hour)
			assert.False(t, first.Clock.Now().After(time.Now()))
			for name, dataKey := range map[string]string{"ca": "ca.key", "admin": "tls.key", "service-account-key": "signing.key", "ssh-keypair": "ssh-privatekey"} {
				key, err := pki.ParsePrivateKey(cp.Data(name)[dataKey])
				require.NoError(t, err)
				assert.Equal(t, pki.ECDSAP256, pki.AlgorithmOf(key.Public()))
				assert.NotEqual(t, first.Checksum(name), cp.Checksum(name))
			}
		})
	}
}

// stopper panics with the message of a fatal failure.
type stopper struct{ testing.TB }

func (stopper) Fatalf(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

func TestMistakesFailTheTest(t *testing.T) {
	t.Parallel()
	assert.PanicsWithError(t, "controlplanetest: field VPNClients: -1 is not between 0 and 100", func() {
		controlplanetest.New(stopper{t}, controlplane.Config{VPNClients: -1})
	})
	assert.PanicsWithError(t, "controlplanetest: New takes one config, and got 2", func() {
		controlplanetest.New(stopper{t}, controlplane.Config{}, controlplane.Config{})
	})
}

func BenchmarkNew(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		controlplanetest.New(b)
	}
}

func BenchmarkUnchangedPass(b *testing.B) {
	cp := controlplanetest.New(b)
	b.ReportAllocs()
	for b.Loop() {
		cp.Generate()
	}
}
