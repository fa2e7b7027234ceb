package probe_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

// phases has one set as each phase of a rotation leaves it.
type phases struct{ before, trust, switched, done *secretsmanager.Result }

func rotate(t testing.TB, names []string, specs ...secretsmanager.Spec) phases {
	t.Helper()
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	before, err := manager.Generate(t.Context(), specs...)
	require.NoError(t, err)
	enter := func(phase secretsmanager.Phase) *secretsmanager.Result {
		rotation := secretsmanager.Rotation{ID: "1", Names: names, To: phase, Rewritten: phase == secretsmanager.PhaseDone}
		result, err := manager.Rotate(t.Context(), rotation, specs...)
		require.NoError(t, err)
		return result
	}
	return phases{before, enter(secretsmanager.PhaseTrust), enter(secretsmanager.PhaseSwitch), enter(secretsmanager.PhaseDone)}
}

// webhookSpecs are a small set with one server.
func webhookSpecs() []secretsmanager.Spec {
	return []secretsmanager.Spec{
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.CertificateSpec{Name: "webhook", CA: "ca", Hosts: []string{"127.0.0.1"}},
	}
}

func webhookAt(addresses ...string) probe.Cluster {
	var cluster probe.Cluster
	for _, address := range addresses {
		cluster.Servers = append(cluster.Servers, probe.Server{Address: address, Certificate: "webhook", ClientCA: "ca"})
	}
	return cluster
}

// mutualTLS returns the configuration of a server that runs on a certificate's Secret.
func mutualTLS(t testing.TB, data secretsmanager.Material) *tls.Config {
	t.Helper()
	pair, err := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
	require.NoError(t, err)
	clients := x509.NewCertPool()
	require.True(t, clients.AppendCertsFromPEM(data["ca.crt"]))
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}
}

// listen returns a loopback address that takes connections and never answers.
func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// serve answers TLS handshakes, one at a time, until the test ends.
func serve(t testing.TB, config *tls.Config) (address string) {
	t.Helper()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	listener := listen(t)
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = tls.Server(conn, config).Handshake() // it fails, since the probe shows no certificate
			_ = conn.Close()
		}
	})
	return listener.Addr().String()
}

func run(t testing.TB, result *secretsmanager.Result, cluster probe.Cluster) *probe.Report {
	t.Helper()
	report, err := probe.Run(t.Context(), result, cluster)
	require.NoError(t, err)
	return report
}

// faults returns what was seen not to be current, or did not answer, as "STATE PART CHECK".
func faults(report *probe.Report) []string {
	var found []string
	for _, f := range report.Findings {
		if f.State != probe.Current && !f.Unseen {
			found = append(found, fmt.Sprint(f.State, " ", f.Part, " ", f.Check))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func vouchForAll(*secretsmanager.Result, probe.Finding) bool { return true }

// closedAddress returns a loopback address that is reserved for the test, and refuses connections.
func closedAddress(t testing.TB) string { return fmt.Sprint("127.0.0.1:", testenv.FreePort(t)) }
