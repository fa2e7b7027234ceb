package kubeconfig_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki/pkitest"
)

func TestKubectlPresentsEachKindOfCredential(t *testing.T) {
	program, ca := testenv.Program(t, "kubectl"), pkitest.NewCA(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen := r.Header.Get("Authorization")
		if certs := r.TLS.PeerCertificates; len(certs) > 0 {
			seen += certs[0].Subject.String()
		}
		_, _ = fmt.Fprint(w, seen)
	}))
	server.TLS = ca.ServerConfig(ca.Server("api.example.com"))
	server.StartTLS()
	defer server.Close()

	for want, user := range map[string]kubeconfig.User{
		"CN=jane,O=dev":    certUser(ca.Intermediate().Client("jane", "dev")),
		"Bearer " + secret: {Token: secret},
		"Basic YTpi":       {Username: "a", Password: "b"},
	} {
		path := filepath.Join(t.TempDir(), "config")
		kubectl := func(args ...string) []byte {
			out, err := exec.CommandContext(t.Context(), program, append(args, "--kubeconfig", path)...).CombinedOutput()
			require.NoError(t, err, "%s", out)
			return out
		}
		require.NoError(t, os.WriteFile(path, must(kubeconfig.Build(kubeconfig.Config{
			Servers: []kubeconfig.Server{{Address: server.URL, TLSServerName: "api.example.com"}}, CA: ca.CertPEM(), User: user,
		})), 0o600))
		assert.Equal(t, want, string(kubectl("get", "--raw", "/")))

		info := must(kubeconfig.Inspect(kubectl("config", "view", "--raw", "-o", "json")))
		user.Name = info.User.Name
		assert.Equal(t, user, info.User)
	}
}
