package vpnshoot_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

// phase holds the credentials of both ends at one step of a CA rotation.
type phase struct {
	name       string
	ours, seed vpnshoot.Credentials
}

func rotate(t *testing.T, v vpnshoot.Values) []phase {
	t.Helper()
	old, next, tlsAuth := pkitest.NewCA(t), pkitest.NewCA(t), pki.NewTLSAuthKey()
	at := func(name string, signer *pkitest.CA, bundle []byte) phase {
		ours := credentialsFor(signer, v)
		ours.CABundle, ours.TLSAuth = bundle, tlsAuth
		return phase{name, ours, seedCredentials(signer, v.Contract, ours)}
	}
	both := slices.Concat(old.CertPEM(), next.CertPEM())
	return []phase{at("before", old, old.CertPEM()), at("trust", old, both), at("switch", next, both), at("done", next, next.CertPEM())}
}

func TestOpenVPNAcrossNeighbouringRotationPhases(t *testing.T) {
	t.Parallel()
	for _, contract := range []vpnshoot.Contract{vpnshoot.Legacy, vpnshoot.VPN2} {
		v := valuesFor(contract)
		phases := rotate(t, v)
		for i, earlier := range phases[:len(phases)-1] {
			later := phases[i+1]
			// Either end may be the first to move.
			server, client := dial(t, v, leafDirOf(contract), later.ours, earlier.seed)
			otherServer, otherClient := dial(t, v, leafDirOf(contract), earlier.ours, later.seed)
			t.Run(string(contract)+"/"+earlier.name+" and "+later.name, func(t *testing.T) {
				t.Parallel()
				assert.NotEqual(t, podOf(renderWith(t, v, earlier.ours)), podOf(renderWith(t, v, later.ours)), "each phase must roll the pod")
				requireHandshake(t, server, client)
				requireHandshake(t, otherServer, otherClient)
			})
		}

		// The server is still at the start, and the client has switched.
		ours, seed := phases[2].ours, phases[0].seed
		if contract == vpnshoot.Legacy {
			ours, seed = phases[0].ours, phases[2].seed
		}
		server, _ := dial(t, v, leafDirOf(contract), ours, seed)
		t.Run(string(contract)+"/skipping a phase fails", func(t *testing.T) {
			t.Parallel()
			assert.Equal(t, "VERIFY ERROR", awaitLog(t, server, connected, "VERIFY ERROR"))
		})
	}
}
