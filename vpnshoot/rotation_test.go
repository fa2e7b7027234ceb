package vpnshoot_test

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/vpnshoot"
)

// plane is a control plane whose tunnel fits some values.
type plane struct {
	*secretsmanager.Manager
	specs []secretsmanager.Spec
}

func newPlane(t *testing.T, v vpnshoot.Values) plane {
	t.Helper()
	config := controlplane.Config{
		Endpoint: "api.example.com", Namespace: "shoot--demo", Tunnel: controlplane.ReversedVPN, ServiceAccountKey: pki.ECDSAP256,
	}
	if v.Contract == vpnshoot.Legacy {
		config.Tunnel = controlplane.LegacyVPN
	}
	if v.HighAvailability != nil {
		config.VPNClients = 2
	}
	specs, err := controlplane.Specs(config)
	require.NoError(t, err)
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	_, err = manager.Generate(t.Context(), specs...)
	require.NoError(t, err)
	return plane{manager, specs}
}

func (p plane) secret(t *testing.T, name string) *corev1.Secret {
	t.Helper()
	secret, err := p.Get(t.Context(), name)
	require.NoError(t, err)
	return secret
}

// phase holds the credentials of both ends at one step of a CA rotation.
type phase struct {
	name       string
	ours, seed vpnshoot.Credentials
}

func (p plane) phase(t *testing.T, name string, v vpnshoot.Values) phase {
	t.Helper()
	ours, err := vpnshoot.LoadCredentials(t.Context(), p.Get, v)
	require.NoError(t, err)
	leafName := "vpn-seed-server"
	if v.Contract == vpnshoot.Legacy {
		leafName = "vpn-seed"
	}
	leaf := p.secret(t, leafName) // which holds its bundle too
	seed, err := vpnshoot.CredentialsFromSecrets(leaf, p.secret(t, "vpn-tlsauth"), leaf)
	require.NoError(t, err)
	return phase{name, ours, seed}
}

func (p plane) rotateTo(t *testing.T, to secretsmanager.Phase) {
	t.Helper()
	_, err := p.Rotate(t.Context(), secretsmanager.Rotation{ID: "first", Names: []string{controlplane.VPNCA}, To: to}, p.specs...)
	require.NoError(t, err)
}

func rotate(t *testing.T, v vpnshoot.Values) []phase {
	t.Helper()
	p := newPlane(t, v)
	phases := []phase{p.phase(t, "before", v)}
	for _, to := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		p.rotateTo(t, to)
		phases = append(phases, p.phase(t, string(to), v))
	}
	return phases
}

func TestARotatingCAGivesItsBundleAndNoKey(t *testing.T) {
	v := valuesFor(vpnshoot.VPN2, withHA)
	p := newPlane(t, v)
	p.rotateTo(t, secretsmanager.PhaseTrust)
	ca := p.secret(t, controlplane.VPNCA)
	c, err := vpnshoot.CredentialsFromSecrets(ca, p.secret(t, "vpn-tlsauth"), p.secret(t, "vpn-shoot-client-0"), p.secret(t, "vpn-shoot-client-1"))
	require.NoError(t, err)
	m := renderWith(t, v, c)
	assert.Equal(t, yamlOf(t, renderWith(t, v, p.phase(t, "", v).ours)), yamlOf(t, m))

	bundle := secretsOf(m)["vpn-shoot-ca"].Data["bundle.crt"]
	cas, err := pki.ParseCertificates(bundle)
	require.NoError(t, err)
	assert.Len(t, cas, 2)
	assert.NotContains(t, string(bundle), "PRIVATE")
	require.NotEmpty(t, ca.Data["ca.key"])
	assert.NotContains(t, yamlOf(t, m), base64.StdEncoding.EncodeToString(ca.Data["ca.key"]))
}

func TestOpenVPNRefusesAClientOfTheAPIServer(t *testing.T) {
	t.Parallel()
	v := valuesFor(vpnshoot.Legacy)
	p := newPlane(t, v)
	at, admin := p.phase(t, "", v), p.secret(t, controlplane.Admin)
	at.seed.Leaves = []vpnshoot.KeyPair{{Cert: admin.Data["tls.crt"], Key: admin.Data["tls.key"]}}
	server, _ := dial(t, v, leafDirOf(v.Contract), at.ours, at.seed)
	assert.Equal(t, "VERIFY ERROR", awaitLog(t, server, connected, "VERIFY ERROR"))
}

func TestOpenVPNAcrossNeighbouringRotationPhases(t *testing.T) {
	t.Parallel()
	for _, contract := range contracts() {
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

		// One end has missed trust. The cross certificate carries it through switch, and no further.
		before, switched, done := phases[0], phases[2], phases[3]
		server, client := dial(t, v, leafDirOf(contract), switched.ours, before.seed)
		otherServer, otherClient := dial(t, v, leafDirOf(contract), before.ours, switched.seed)
		ours, seed := done.ours, before.seed
		if contract == vpnshoot.Legacy {
			ours, seed = before.ours, done.seed
		}
		_, lateClient := dial(t, v, leafDirOf(contract), ours, seed)
		t.Run(string(contract)+"/an end that missed trust", func(t *testing.T) {
			t.Parallel()
			requireHandshake(t, server, client)
			requireHandshake(t, otherServer, otherClient)
			assert.Equal(t, "VERIFY ERROR", awaitLog(t, lateClient, connected, "VERIFY ERROR"))
		})
	}
}
