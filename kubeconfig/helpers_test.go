package kubeconfig_test

import (
	"flag"
	"fmt"
	"testing"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki/pkitest"
)

const mib = 1 << 20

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

func servers(n int) []kubeconfig.Server {
	out := make([]kubeconfig.Server, n)
	for i := range out {
		out[i].Address = fmt.Sprintf("api-%d.example.com:6443", i)
	}
	return out
}

func certUser(leaf *pkitest.Leaf) kubeconfig.User {
	certPEM, keyPEM := leaf.PEM()
	return kubeconfig.User{CertPEM: certPEM, KeyPEM: keyPEM}
}

// certConfig describes a kubeconfig for the user "jane".
func certConfig(t testing.TB) kubeconfig.Config {
	ca := pkitest.NewCA(t)
	return kubeconfig.Config{Servers: servers(1), CA: ca.CertPEM(), User: certUser(ca.Client("jane"))}
}

// handWritten returns a kubeconfig whose second, unused cluster and user hold the given YAML fields.
func handWritten(cluster, user string) []byte {
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: main
contexts:
- name: main
  context: {cluster: good, user: good}
clusters:
- name: good
  cluster: {server: "https://api.example.com"}
- name: other
  cluster: {%s}
users:
- name: good
  user: {token: %s}
- name: other
  user: {%s}
`, cluster, secret, user)
}

const (
	secret      = "hunterSecretValue"
	httpsServer = `server: "https://other.example.com"`
)
