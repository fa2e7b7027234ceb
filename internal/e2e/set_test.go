package e2e_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const day = 24 * time.Hour

var phases = []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone}

// rotating is all of the standard set that goes through phases and that Kubernetes reads.
var rotating = []string{
	controlplane.CA, controlplane.FrontProxyCA, controlplane.EtcdCA,
	controlplane.ServiceAccountKey, controlplane.EncryptionKey, controlplane.StaticTokens,
}

// p256Config describes the standard set with P-256 keys throughout.
func p256Config(endpoint string) controlplane.Config {
	return controlplane.Config{Endpoint: endpoint, Key: pki.ECDSAP256}
}

// set is a manager together with all of its specs.
type set struct {
	*secretsmanager.Manager
	specs []secretsmanager.Spec
}

func newSet(t testing.TB, store secretsmanager.Store, config controlplane.Config, opts ...secretsmanager.Option) *set {
	t.Helper()
	specs, err := controlplane.Specs(config)
	require.NoError(t, err)
	manager, err := secretsmanager.New(store, opts...)
	require.NoError(t, err)
	return &set{manager, specs}
}

func (s *set) generate(t testing.TB) *secretsmanager.Result {
	t.Helper()
	result, err := s.Generate(t.Context(), s.specs...)
	require.NoError(t, err)
	return result
}

// rotate gives its word that the data was rewritten, so a caller with data must have done that.
func (s *set) rotate(t testing.TB, id string, to secretsmanager.Phase, names ...string) *secretsmanager.Result {
	t.Helper()
	result, err := s.Rotate(t.Context(), rotation(id, to, names...), s.specs...)
	require.NoError(t, err)
	return result
}

func rotation(id string, to secretsmanager.Phase, names ...string) secretsmanager.Rotation {
	return secretsmanager.Rotation{ID: id, To: to, Names: names, Rewritten: to == secretsmanager.PhaseDone}
}

// checksums stands for the data of a whole set, and is safe to print.
func checksums(result *secretsmanager.Result) map[string]string {
	sums := map[string]string{}
	for _, step := range result.Steps {
		sums[step.Name] = result.Checksum(step.Name)
	}
	return sums
}

// requireChains requires that each client and server certificate is signed by the present key of
// its CA, and is trusted by that CA's bundle.
func (s *set) requireChains(t testing.TB, result *secretsmanager.Result, now time.Time) {
	t.Helper()
	leaves := 0
	for _, spec := range s.specs {
		var ca string
		switch spec := spec.(type) {
		case secretsmanager.CertificateSpec:
			ca = spec.CA
		case secretsmanager.KubeconfigSpec:
			if spec.CommonName != "" {
				ca = spec.CA
			}
		}
		if ca == "" {
			continue
		}
		leaves++
		data := result.Data(spec.SecretName())
		leaf, err := pki.LoadCertificate(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
		require.NoError(t, err, spec.SecretName())
		for _, issuer := range []string{ca, secretsmanager.BundleName(ca)} {
			require.NoError(t, leaf.Verify(result.Data(issuer)[secretsmanager.DataCACert], now), "%s under %s", spec.SecretName(), issuer)
		}
	}
	require.NotZero(t, leaves)
}

func certificates(t testing.TB, pem []byte) int {
	t.Helper()
	certs, err := pki.ParseCertificates(pem)
	require.NoError(t, err)
	return len(certs)
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// run returns the output of a program that must succeed.
func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return output(t, exec.CommandContext(t.Context(), testenv.Program(t, program), args...))
}

func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s:\n%s", cmd, out)
	return strings.TrimSpace(string(out))
}
