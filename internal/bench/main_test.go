package main

import (
	"crypto/rsa"
	"encoding/csv"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	secretsutils "github.com/gardener/gardener/pkg/utils/secrets"
	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/planekeys/planekeys/pki"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	secretsutils.GenerateKey = func(random io.Reader, _ int) (*rsa.PrivateKey, error) { return rsa.GenerateKey(random, 1024) }
	os.Exit(m.Run())
}

// Both sides have quick keys here, so the figures mean nothing.
func TestEveryRowRuns(t *testing.T) {
	var out strings.Builder
	prefix := filepath.Join(t.TempDir(), "figures")
	b := &bench{TB: t, peerSizes: keySizes{pki.ECDSAP256, pki.ECDSAP256}}
	require.NoError(t, b.run([]string{"-runs", "1", "-out", prefix}, &out, io.Discard))

	chart, err := os.ReadFile(prefix + ".svg")
	require.NoError(t, err)
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(chart, &svg))
	for _, r := range allRows() {
		last := "(ok|short)"
		if r.target == 0 {
			last = "none"
		}
		assert.Regexp(t, `(?m)^\Q`+r.work+`\E .* `+last+`$`, out.String())
		assert.Contains(t, svg.Texts, r.work)
	}

	figures, err := os.ReadFile(prefix + ".csv")
	require.NoError(t, err)
	lines, err := csv.NewReader(strings.NewReader(string(figures))).ReadAll()
	require.NoError(t, err)
	counted := map[string]string{}
	for _, line := range lines {
		counted[line[0]+" "+line[2]] = line[7]
	}
	assert.Equal(t, "requests", counted["row side"])
	assert.Equal(t, "45", counted["unchanged Gardener"], "a list, 36 reads, and 8 lists for old generations")
	assert.Equal(t, "1", counted["unchanged planekeys"])
}

func TestVerdictNeedsEveryTarget(t *testing.T) {
	verdict := func(peer float64, alsoHolds bool) string {
		sides := []series{{samples: []sample{{wall: peer - 1}, {wall: peer + 1}}}, {samples: []sample{{wall: 2}}}}
		return result{row{target: 15}, outcome{sides: sides, time: wall, also: "1 request", alsoHolds: alsoHolds}}.verdict()
	}
	assert.Equal(t, "ok", verdict(30, true))
	assert.Equal(t, "short", verdict(29.9, true))
	assert.Equal(t, "short", verdict(300, false))
}

func TestUnknownRow(t *testing.T) {
	require.ErrorContains(t, (&bench{TB: t}).run([]string{"-rows", "Zones, zone"}, io.Discard, io.Discard), `"zone" is not one of`)
}

func TestHostCleansUpAfterAFailure(t *testing.T) {
	var dir string
	assert.False(t, host(t.Context(), func(t testing.TB) {
		dir = t.TempDir()
		t.FailNow()
		dir = "."
	}))
	assert.NoDirExists(t, dir)
}
