package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func TestOddTokenUsersAreReadAsTyped(t *testing.T) {
	t.Parallel()
	users := []identity{
		{"u,1,admins"},
		{`say "hello"`, `the "team"`, "two words"},
		{`"`, `"`},
		{`x","y","system:masters`, "a", "b"},
		{"# comment"},
		{`back\slash'; ünï`, "grüppe"},
	}
	config := p256Config("")
	for i, user := range users {
		config.Clients = append(config.Clients, controlplane.Client{Name: "user-" + strconv.Itoa(i), User: user[0], Groups: user[1:], Token: true})
	}
	p := newPlane(t, config, 1)
	result := p.generate(t)
	p.write(t, result)
	p.start(t)
	for i, client := range config.Clients {
		p.servers[0].sees(t, p.servers[0].withToken(t, string(result.Data(client.Name)[secretsmanager.DataToken])), users[i])
	}
}

// The file of each phase must start a server that reads everything. Those of trust and switch are
// merged from two configurations, and the API server refuses a selector that another one masks.
func TestEncryptionChangesProviderAndResources(t *testing.T) {
	t.Parallel()
	p := newPlane(t, p256Config(""), 1)
	server := p.servers[0]
	_, err := p.Adopt(t.Context(), secretsmanager.Adoption{
		Spec: secretsmanager.EncryptionKeySpec{Name: controlplane.EncryptionKey}, Data: secretsmanager.Unencrypted(),
	})
	require.NoError(t, err)
	p.write(t, p.generate(t))
	p.start(t)

	objects := []struct{ resource, api, fields string }{
		{"secrets", "/api/v1", ""},
		{"configmaps", "/api/v1", ""},
		{"controllerrevisions", "/apis/apps/v1", `,"data":{}`},
		{"roles", "/apis/rbac.authorization.k8s.io/v1", ""},
	}
	written := 0
	// writeAndRead adds an object of each resource, and reads all so far one by one, which is from etcd.
	writeAndRead := func() {
		client := server.admin(t).CoreV1().RESTClient()
		written++
		for _, o := range objects {
			path := o.api + "/namespaces/default/" + o.resource
			body := `{"metadata":{"name":"` + strconv.Itoa(written) + `"}` + o.fields + `}`
			require.NoError(t, client.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(body)).Do(t.Context()).Error())
			for i := range written {
				require.NoError(t, client.Get().AbsPath(path, strconv.Itoa(i+1)).Do(t.Context()).Error(), o.resource)
			}
		}
	}
	storedAs := func(prefixes ...string) {
		for i, o := range objects {
			for key, raw := range p.inEtcd(t, o.resource+"/") {
				require.True(t, strings.HasPrefix(raw, prefixes[i]), "%s is stored as %.20q, not %q", key, raw, prefixes[i])
			}
		}
	}
	const plain, cbc, gcm, box = "k8s\x00", "k8s:enc:aescbc:", "k8s:enc:aesgcm:", "k8s:enc:secretbox:"
	writeAndRead()
	last := []string{plain, plain, plain, plain}
	storedAs(last...)

	for _, next := range []struct {
		provider          string
		resources, stored []string
	}{
		{"aescbc", []string{"secrets", "*.apps"}, []string{cbc, plain, cbc, plain}},
		{"aesgcm", []string{"*.*"}, []string{gcm, gcm, gcm, gcm}},
		{"secretbox", []string{"*.", "controllerrevisions.apps"}, []string{box, box, box, plain}},
	} {
		p.config.EncryptionProvider, p.config.EncryptedResources = next.provider, next.resources
		p.specs, err = controlplane.Specs(p.config)
		require.NoError(t, err)
		for _, phase := range phases {
			t.Log(next.provider, next.resources, phase)
			result := p.rotate(t, next.provider, phase, controlplane.EncryptionKey)
			server.write(t, result)
			server.restart(t)
			writeAndRead()
			if phase == secretsmanager.PhaseSwitch {
				_, err := p.reencrypt(t, result)
				require.NoError(t, err)
				last = next.stored
			}
			storedAs(last...)
		}
	}
}

func TestHtpasswd(t *testing.T) {
	t.Parallel()
	htpasswd := testenv.Program(t, "htpasswd")
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	for _, user := range []string{"admin", `jo "o'neil", jr`} {
		result, err := manager.Generate(t.Context(), secretsmanager.BasicAuthSpec{Name: "login", Username: user})
		require.NoError(t, err)
		data, file := result.Data("login"), filepath.Join(t.TempDir(), "htpasswd")
		require.NoError(t, os.WriteFile(file, data[secretsmanager.DataHtpasswd], 0o600))
		verify := func(password string) *exec.Cmd {
			cmd := exec.CommandContext(t.Context(), htpasswd, "-v", "-i", file, user)
			cmd.Stdin = strings.NewReader(password)
			return cmd
		}
		password := string(data[corev1.BasicAuthPasswordKey])
		output(t, verify(password))
		assert.EqualError(t, verify(password[1:]).Run(), "exit status 3", "the status of a wrong password")
	}
}
