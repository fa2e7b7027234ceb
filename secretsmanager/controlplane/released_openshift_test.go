package controlplane_test

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// The file has the store as the first version left it on 1 January 2030, for this test's Config. Its keys guard nothing.
func TestAKonnectivityServerOfTheFirstVersionMovesWithoutCuttingAnyoneOff(t *testing.T) {
	t.Parallel()
	file, err := os.Open("testdata/openshift-v1.json.gz")
	require.NoError(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	require.NoError(t, err)
	var records []*corev1.Secret
	require.NoError(t, json.NewDecoder(text).Decode(&records))
	store, old := secretsmanager.NewMemoryStore(), map[string]map[string][]byte{}
	for _, record := range records {
		old[record.Name] = record.Data
		_, err := store.Create(t.Context(), record)
		require.NoError(t, err)
	}

	s := &adoptedSet{clock: clocktesting.NewFakeClock(time.Date(2030, 2, 1, 0, 0, 0, 0, time.UTC))}
	s.manager, err = secretsmanager.New(store, secretsmanager.WithClock(s.clock))
	require.NoError(t, err)
	s.specs, err = controlplane.Specs(controlplane.Config{
		Endpoint: "api.example.com:6443", InternalEndpoint: "api.internal.example.com:6443", Namespace: "demo",
		Identities: controlplane.OpenShift, Tunnel: controlplane.Konnectivity, Key: pki.ECDSAP256,
	})
	require.NoError(t, err)

	const server, dialer = "konnectivity-server", "konnectivity-server-client-tls"
	oldHosts := hostsOf(certificatesOf(t, old[server]["tls.crt"])[0])
	requireAccepted := func(data map[string][]byte, bundle string, hosts ...string) {
		t.Helper()
		cert, err := pki.LoadCertificate(data["tls.crt"], data["tls.key"])
		require.NoError(t, err)
		require.NoError(t, cert.Verify(old[bundle]["ca.crt"], s.clock.Now()))
		require.Subset(t, hostsOf(cert.X509()), hosts)
	}

	// Until someone asks, the server is what its peers know, also after a renewal.
	for range 2 {
		result := s.generate(t)
		requireAccepted(result.Data(server), "ca-bundle", oldHosts...)
		requireAccepted(result.Data(dialer), "konnectivity-ca-bundle")
		requireAccepted(result.Data("konnectivity-cluster"), "konnectivity-ca-bundle", oldHosts...)
		assert.Contains(t, string(result.Data(server)["ca.crt"]), string(old["ca-bundle"]["ca.crt"]))
		s.clock.Step(400 * aDay)
	}
	for _, to := range allPhases[1:] {
		requireAccepted(s.rotate(t, to, server).Data(server), "konnectivity-ca-bundle", oldHosts...)
	}
	assert.Empty(t, s.generate(t).Step(server).Phase)
}
