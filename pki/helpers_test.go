package pki_test

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
)

const (
	mib = 1 << 20
	day = 24 * time.Hour
)

var (
	epoch      = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	algorithms = []pki.KeyAlgorithm{pki.ECDSAP256, pki.ECDSAP384, pki.Ed25519, pki.RSA2048}
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func join(parts ...[]byte) []byte { return bytes.Join(parts, nil) }

func replace(data []byte, old, with string) []byte {
	return bytes.ReplaceAll(data, []byte(old), []byte(with))
}

func block(blockType string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
}

func newCA(name string) *pki.CA { return must(pki.NewCA(pki.CARequest{CommonName: name})) }

func below(ca *pki.CA, name string) *pki.CA {
	return must(ca.NewIntermediate(pki.CARequest{CommonName: name}))
}

func client(ca *pki.CA) *pki.Certificate { return must(ca.Issue(pki.Request{CommonName: "jane"})) }

// foreignCA self-signs a template as another tool would.
func foreignCA(template x509.Certificate, key crypto.Signer) []byte {
	template.Subject = pkix.Name{CommonName: "foreign"}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(3650*day)
	template.IsCA, template.BasicConstraintsValid = true, true
	return block("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, &template, &template, key.Public(), key)))
}

// opaque is a key that signs but cannot be exported, as in a KMS.
type opaque struct{ crypto.Signer }

// workdir is a temporary directory in which real programs run.
type workdir struct {
	t    *testing.T
	path string
}

func newWorkdir(t *testing.T) workdir { return workdir{t, t.TempDir()} }

func (w workdir) write(name string, data []byte) {
	require.NoError(w.t, os.WriteFile(filepath.Join(w.path, name), data, 0o600))
}

func (w workdir) read(name string) []byte { return must(os.ReadFile(filepath.Join(w.path, name))) }

func (w workdir) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(w.t.Context(), testenv.Program(w.t, program), args...)
	cmd.Dir = w.path
	return cmd
}

func (w workdir) try(program string, args ...string) (string, error) {
	out, err := w.command(program, args...).CombinedOutput()
	return string(out), err
}

func (w workdir) run(program string, args ...string) string {
	w.t.Helper()
	out, err := w.try(program, args...)
	require.NoError(w.t, err, "%s %q: %s", program, args, out)
	return out
}
