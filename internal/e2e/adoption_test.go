package e2e_test

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func (p *plane) adopt(t testing.TB, dir string) error {
	adoptions, err := controlplane.FromKubeadm(p.config, os.DirFS(dir), secretsmanager.Unencrypted())
	if err == nil {
		_, err = p.Adopt(t.Context(), adoptions...)
	}
	return err
}

func TestAdoptKubeadmCluster(t *testing.T) {
	t.Parallel()
	p := newPlane(t, controlplane.Config{}, 1)
	server, store := p.servers[0], storetest.Wrap(secretsmanager.NewMemoryStore())
	p.set = newSet(t, store, p.config)

	// A cluster that knows nothing of us, with no static tokens and no encryption.
	require.NoError(t, os.MkdirAll(server.dir, 0o700))
	server.kubeadm(t, "init", "phase", "certs", "all")
	server.kubeadm(t, "init", "phase", "kubeconfig", "all")
	original := t.TempDir()
	for _, dir := range []string{original, p.etcd.dir} {
		require.NoError(t, os.CopyFS(dir, os.DirFS(server.dir)))
	}
	ourFlags := server.flags
	server.flags = withoutFlags(ourFlags, "--token-auth-file", "--encryption-provider-config")
	p.start(t)
	server.createSecret(t, "early", "from before")
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err := server.admin(t).CoreV1().ServiceAccounts("default").Create(t.Context(), account, metav1.CreateOptions{})
	require.NoError(t, err)
	oldToken, oldFiles := server.accountToken(t), map[string]*rest.Config{}
	for file := range kubeadmIdentities {
		oldFiles[file] = restConfig(t, readFile(t, server.file(file)))
		oldFiles[file].Host = "https://" + server.address
	}
	p.makeAdmins(t, "kubeadm:cluster-admins", oldFiles["admin.conf"])

	t.Run("MismatchedKey", func(t *testing.T) {
		broken := &component{dir: t.TempDir()}
		require.NoError(t, os.CopyFS(broken.dir, os.DirFS(original)))
		require.NoError(t, os.WriteFile(broken.file("pki/front-proxy-ca.key"), readFile(t, broken.file("pki/ca.key")), 0o600))
		err := p.adopt(t, broken.dir)
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
		assert.ErrorContains(t, err, "front-proxy-ca")
		assert.NotContains(t, err.Error(), "etcd")
		assert.Zero(t, store.Calls(storetest.Writes))
	})

	require.NoError(t, p.adopt(t, original))
	adopted := p.generate(t)
	store.Reset()
	require.NoError(t, p.adopt(t, original))
	assert.Equal(t, checksums(adopted), checksums(p.generate(t)))
	assert.Zero(t, store.Calls(storetest.Writes), "adopting twice")

	server.flags = ourFlags
	restartOn := func(result *secretsmanager.Result) {
		p.write(t, result)
		p.start(t)
		secret, err := server.admin(t).CoreV1().Secrets("default").Get(t.Context(), "early", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "from before", string(secret.Data["value"]))
	}
	oldCredentialsWork := func() {
		for file, config := range oldFiles {
			server.sees(t, config, kubeadmIdentities[file])
		}
		require.NoError(t, server.listSecrets(t, oldFiles["admin.conf"]))
		server.sees(t, oldToken, defaultAccount)
	}
	restartOn(adopted)
	oldCredentialsWork()
	booted{p, server, adopted}.kubeconfigs(t)
	p.startControllers(t)
	server.sees(t, p.throughCSR(t, identity{"jo"}), identity{"jo"})
	p.controllers.process.Kill()

	restartOn(p.rotate(t, "1", secretsmanager.PhaseTrust, rotating...))
	oldCredentialsWork()

	switched := p.rotate(t, "1", secretsmanager.PhaseSwitch, rotating...)
	restartOn(switched)
	for _, config := range append([]*rest.Config{oldToken}, slices.Collect(maps.Values(oldFiles))...) {
		config.CAData = server.anonymous(t).CAData // clients get the bundle in phase trust
	}
	oldCredentialsWork()
	_, err = p.reencrypt(t, switched)
	require.NoError(t, err)

	done := p.rotate(t, "1", secretsmanager.PhaseDone, rotating...)
	restartOn(done)
	server.refuses(t, oldFiles["admin.conf"], "kubeadm's admin.conf")
	server.refuses(t, oldToken, "a token under kubeadm's key")
	server.sees(t, server.accountToken(t), defaultAccount)
	p.requireEncrypted(t, done)
	final := booted{p, server, done}
	final.kubeconfigs(t)
	final.checkExpiration(t)
}
