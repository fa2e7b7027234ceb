package controlplane_test

import (
	"crypto/x509"
	"encoding/csv"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

type fixture = controlplanetest.ControlPlane

const (
	forServer = pki.ServerAuth
	forClient = pki.ClientAuth
	forBoth   = pki.ServerAuth | pki.ClientAuth
)

// leafRow is what one Secret with a certificate must hold. Groups and hosts are separated by spaces.
type leafRow struct {
	name, user, groups string
	usage              pki.Usage
	ca                 string
	// where is the server of a kubeconfig if it starts with https, or else hosts to cover.
	where string
}

func checkLeaves(t *testing.T, cp *fixture, rows ...leafRow) {
	t.Helper()
	usages := map[pki.Usage][]x509.ExtKeyUsage{
		forServer: {x509.ExtKeyUsageServerAuth},
		forClient: {x509.ExtKeyUsageClientAuth},
		forBoth:   {x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, row := range rows {
		leaf := leafOf(t, cp, row.name)
		cert := leaf.X509()
		assert.Equal(t, row.user, cert.Subject.CommonName, row.name)
		assert.ElementsMatch(t, strings.Fields(row.groups), cert.Subject.Organization, row.name)
		assert.ElementsMatch(t, usages[row.usage], cert.ExtKeyUsage, row.name)
		assert.NoError(t, leaf.Verify(bundleOf(cp, row.ca), cp.Clock.Now()), row.name)
		if strings.HasPrefix(row.where, "https://") {
			info := kubeconfigOf(t, cp, row.name)
			assert.Equal(t, row.where, info.Server, row.name)
			assert.Equal(t, bundleOf(cp, "ca"), info.CA, row.name)
			assert.Equal(t, cert.Raw, info.Certificate.X509().Raw, row.name)
		} else {
			assert.Subset(t, hostsOf(cert), strings.Fields(row.where), row.name)
			assert.Equal(t, bundleOf(cp, row.ca), cp.Data(row.name)["ca.crt"], row.name)
		}
	}
}

func leafOf(t *testing.T, cp *fixture, name string) *pki.Certificate {
	t.Helper()
	data := cp.Data(name)
	leaf, err := pki.LoadCertificate(data["tls.crt"], data["tls.key"])
	require.NoError(t, err, name)
	return leaf
}

func caOf(t *testing.T, cp *fixture, name string) *x509.Certificate {
	t.Helper()
	ca, err := pki.LoadCA(cp.Data(name)["ca.crt"], cp.Data(name)["ca.key"])
	require.NoError(t, err, name)
	return ca.X509()
}

func bundleOf(cp *fixture, ca string) []byte {
	return cp.Data(secretsmanager.BundleName(ca))["ca.crt"]
}

func kubeconfigOf(t *testing.T, cp *fixture, name string) *kubeconfig.Info {
	t.Helper()
	info, err := kubeconfig.Inspect(cp.Data(name)["kubeconfig"])
	require.NoError(t, err, name)
	return info
}

func hostsOf(cert *x509.Certificate) []string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

func svcNames(service, namespace string) string {
	short := service + "." + namespace
	return " " + service + " " + short + " " + short + ".svc " + short + ".svc.cluster.local "
}

// tokenRows returns the lines of the token file by user.
func tokenRows(t *testing.T, cp *fixture) map[string][]string {
	t.Helper()
	reader := csv.NewReader(strings.NewReader(string(cp.Data("static-tokens")["static_tokens.csv"])))
	reader.FieldsPerRecord = -1
	lines, err := reader.ReadAll()
	require.NoError(t, err)
	rows := map[string][]string{}
	for _, line := range lines {
		rows[line[1]] = line
	}
	require.Len(t, rows, len(lines))
	return rows
}

func storedNames(t *testing.T, cp *fixture) (names []string) {
	t.Helper()
	inventory, err := cp.Manager.Status(t.Context())
	require.NoError(t, err)
	for _, status := range inventory {
		names = append(names, status.Name)
	}
	return names
}

type fileState struct {
	data string
	info fs.FileInfo
}

func filesIn(t *testing.T, dir string) map[string]fileState {
	t.Helper()
	files := map[string]fileState{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		require.NoError(t, err)
		info, err := entry.Info()
		files[path] = fileState{string(data), info}
		return err
	}))
	return files
}

// touchedSince returns the files that were made, replaced or written to.
func touchedSince(t *testing.T, dir string, before map[string]fileState) (paths []string) {
	t.Helper()
	after := filesIn(t, dir)
	for path := range before {
		require.Contains(t, after, path)
	}
	for path, now := range after {
		was, ok := before[path]
		if !ok || was.data != now.data || !os.SameFile(was.info, now.info) || !was.info.ModTime().Equal(now.info.ModTime()) {
			paths = append(paths, path)
		}
	}
	return paths
}

func phase(to secretsmanager.Phase, names ...string) secretsmanager.Rotation {
	return secretsmanager.Rotation{ID: "spring", Names: names, To: to, Rewritten: to == secretsmanager.PhaseDone}
}

func hostOfURL(t *testing.T, server string) string {
	t.Helper()
	u, err := url.Parse(server)
	require.NoError(t, err)
	return u.Hostname()
}
