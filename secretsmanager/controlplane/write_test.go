package controlplane_test

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

const versionsPath = ".planekeys-versions.json"

func writtenPlane(t *testing.T) (*fixture, string) {
	t.Helper()
	cp, dir := controlplanetest.New(t), filepath.Join(t.TempDir(), "kubernetes")
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
	return cp, dir
}

func TestWriteKubeadmLayout(t *testing.T) {
	t.Parallel()
	cp, dir := writtenPlane(t)
	files := filesIn(t, dir)
	want := strings.Fields(`admin.conf super-admin.conf kubelet.conf controller-manager.conf scheduler.conf pki/sa.key pki/sa.pub
		static-tokens.csv encryption-config.yaml pki/ca-signer.crt ssh/id ssh/id.pub ssh/authorized_keys ` + versionsPath)
	for base, ca := range map[string]string{
		"ca": "ca", "apiserver": "ca", "apiserver-kubelet-client": "ca", "front-proxy-ca": "front-proxy-ca", "front-proxy-client": "front-proxy-ca",
		"etcd/ca": "etcd/ca", "etcd/server": "etcd/ca", "etcd/peer": "etcd/ca", "etcd/healthcheck-client": "etcd/ca", "apiserver-etcd-client": "etcd/ca",
	} {
		want = append(want, "pki/"+base+".crt", "pki/"+base+".key")
		pair, err := pki.LoadCertificate([]byte(files["pki/"+base+".crt"].data), []byte(files["pki/"+base+".key"].data))
		require.NoError(t, err, base)
		assert.NoError(t, pair.Verify([]byte(files["pki/"+ca+".crt"].data), time.Time{}), base)
	}
	assert.ElementsMatch(t, want, slices.Collect(maps.Keys(files)))
	for path, file := range files {
		mode := fs.FileMode(0o600)
		if slices.Contains([]string{".crt", ".pub", ".json"}, filepath.Ext(path)) || path == "ssh/authorized_keys" {
			mode = 0o644
			assert.NotContains(t, file.data, "PRIVATE KEY", path)
		}
		assert.Equal(t, mode, file.info.Mode(), path)
	}
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Generate()))
	assert.Empty(t, touchedSince(t, dir, files))
}

func TestWriteKubeadmHeals(t *testing.T) {
	t.Parallel()
	cp, dir := writtenPlane(t)
	want := filesIn(t, dir)
	require.NoError(t, os.Remove(filepath.Join(dir, "pki/ca.key")))
	require.NoError(t, os.Truncate(filepath.Join(dir, "pki/sa.pub"), 0))
	for _, path := range []string{"pki/ca-signer.crt", "pki/front-proxy-ca.key", "ssh/id"} {
		require.NoError(t, os.Truncate(filepath.Join(dir, path), want[path].info.Size()/2))
	}
	require.NoError(t, os.Chmod(filepath.Join(dir, "pki/sa.key"), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "admin.conf"), []byte("junk"), 0o600))
	for _, path := range []string{"pki/ca.crt", "pki/etcd/ca.key", "encryption-config.yaml", "ssh/authorized_keys", versionsPath} {
		saved := "\ufeff" + strings.ReplaceAll(want[path].data, "\n", "\r\n")
		require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte(saved), 0o600))
	}
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
	got := filesIn(t, dir)
	for path, file := range want {
		assert.Equal(t, file.data, got[path].data, path)
		assert.Equal(t, file.info.Mode(), got[path].info.Mode(), path)
	}
}

func TestWriteKubeadmNeverOverwritesAnUnknownRoot(t *testing.T) {
	t.Parallel()
	_, otherDir := writtenPlane(t)
	other := filesIn(t, otherDir)
	cp, dir := writtenPlane(t)
	own := filesIn(t, dir)
	cp.Rotate(phase(secretsmanager.PhaseTrust, "ca", "etcd-ca")) // so that there is much to write
	for path, root := range map[string]string{
		"pki/ca.crt": "ca", "pki/ca.key": "ca", "pki/ca-signer.crt": "ca", "pki/front-proxy-ca.crt": "front-proxy-ca", "pki/front-proxy-ca.key": "front-proxy-ca",
		"pki/etcd/ca.crt": "etcd-ca", "pki/etcd/ca.key": "etcd-ca", "pki/sa.key": "service-account-key", "pki/sa.pub": "service-account-key",
		"encryption-config.yaml": "encryption-key", "ssh/id": "ssh-keypair", "ssh/id.pub": "ssh-keypair", "ssh/authorized_keys": "ssh-keypair",
	} {
		for _, content := range []string{other[path].data, own[path].data + other[path].data, other[path].data[:len(other[path].data)-10], "unreadable"} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o600))
			before := filesIn(t, dir)
			for _, err := range []error{controlplane.WriteKubeadm(dir, cp.Result), controlplane.CheckKubeadm(t.Context(), dir, cp.Store)} {
				var unknown *controlplane.UnknownRootError
				require.ErrorAs(t, err, &unknown, path)
				assert.Equal(t, controlplane.UnknownRootError{Name: root, Path: filepath.Join(dir, path)}, *unknown)
				assert.ErrorIs(t, err, secretsmanager.ErrRefused)
				assert.ErrorContains(t, err, "adopt")
			}
			assert.Empty(t, touchedSince(t, dir, before), path)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, path), []byte(own[path].data), 0o600))
	}
	assert.NoError(t, controlplane.CheckKubeadm(t.Context(), dir, cp.Store))

	empty := secretsmanager.NewMemoryStore()
	assert.ErrorIs(t, controlplane.CheckKubeadm(t.Context(), dir, empty), secretsmanager.ErrRefused)
	assert.NoError(t, controlplane.CheckKubeadm(t.Context(), filepath.Join(dir, "absent"), empty))
}

func TestWriteKubeadmFollowsARotationAndNeverGoesBack(t *testing.T) {
	t.Parallel()
	cp, dir := writtenPlane(t)
	var earlier *secretsmanager.Result
	for i, to := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		earlier = cp.Result
		cp.Rotate(phase(to, "ca", "front-proxy-ca", "etcd-ca", "service-account-key", "encryption-key", "ssh-keypair", "static-tokens"))
		require.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
		files := filesIn(t, dir)
		bundle, signer := files["pki/ca.crt"].data, files["pki/ca-signer.crt"].data
		assert.Equal(t, []int{2, 2, 1}[i], strings.Count(bundle, "BEGIN"))
		assert.Equal(t, 1, strings.Count(signer, "BEGIN"))
		assert.True(t, strings.HasPrefix(bundle, signer))
		_, err := pki.LoadCA([]byte(signer), []byte(files["pki/ca.key"].data))
		assert.NoError(t, err)

		assert.ErrorIs(t, controlplane.WriteKubeadm(dir, earlier), secretsmanager.ErrRefused, to)
		assert.Empty(t, touchedSince(t, dir, files))
	}
	assert.ErrorContains(t, controlplane.WriteKubeadm(dir, earlier), versionsPath)
	require.NoError(t, os.WriteFile(filepath.Join(dir, versionsPath), []byte("{"), 0o600))
	assert.ErrorContains(t, controlplane.WriteKubeadm(dir, cp.Result), "damaged")
	require.NoError(t, os.Remove(filepath.Join(dir, versionsPath)))
	assert.NoError(t, controlplane.WriteKubeadm(dir, earlier))
}

func TestWriteKubeadmWritesTrustFirst(t *testing.T) {
	t.Parallel()
	cp, dir := writtenPlane(t)
	cp.Rotate(secretsmanager.Rotation{ID: "leak", Immediate: true, Names: []string{"ca", "etcd-ca", "front-proxy-ca", "service-account-key", "ssh-keypair"}})
	// A directory in the place of a file stops the writer there, as a crash would.
	obstacle := filepath.Join(dir, "static-tokens.csv")
	require.NoError(t, os.Remove(obstacle))
	require.NoError(t, os.Mkdir(obstacle, 0o700))
	before := filesIn(t, dir)
	require.Error(t, controlplane.WriteKubeadm(dir, cp.Result))
	assert.ElementsMatch(t, []string{versionsPath, "pki/ca.crt", "pki/etcd/ca.crt", "pki/front-proxy-ca.crt", "pki/sa.pub", "ssh/authorized_keys"},
		touchedSince(t, dir, before))

	require.NoError(t, os.Remove(obstacle))
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Generate()))
	assert.Equal(t, string(cp.Data("admin")["kubeconfig"]), filesIn(t, dir)["admin.conf"].data)
}

func TestConcurrentWritersEndOnTheLaterResult(t *testing.T) {
	t.Parallel()
	cp, dir := controlplanetest.New(t), t.TempDir()
	var wg sync.WaitGroup
	for _, result := range []*secretsmanager.Result{cp.Rotate(phase("trust", "ca")), cp.Rotate(phase("switch", "ca"))} {
		wg.Go(func() {
			if err := controlplane.WriteKubeadm(dir, result); err != nil {
				assert.ErrorIs(t, err, secretsmanager.ErrRefused)
			}
		})
	}
	wg.Wait()
	before := filesIn(t, dir)
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
	assert.Empty(t, touchedSince(t, dir, before))
}

func TestWriteKubeadmRefusesAnIncompleteResult(t *testing.T) {
	t.Parallel()
	cp, dir := controlplanetest.New(t), filepath.Join(t.TempDir(), "kubernetes")
	partial, err := cp.Manager.Generate(t.Context(), cp.Specs[:3]...)
	require.NoError(t, err)
	assert.ErrorContains(t, controlplane.WriteKubeadm(dir, partial), "not in the result")
	assert.Error(t, controlplane.WriteKubeadm(dir, nil))
	assert.Error(t, controlplane.WriteKubeadm("", cp.Result))

	require.NoError(t, cp.Store.Delete(t.Context(), cp.Secret("etcd-ca")))
	failed, err := cp.Manager.Generate(t.Context(), cp.Specs...)
	require.Error(t, err)
	var lost *secretsmanager.RootError
	assert.ErrorAs(t, controlplane.WriteKubeadm(dir, failed), &lost)
	assert.NoDirExists(t, dir)
}

func TestCAWithAnExternalKeyGetsNoKeyFile(t *testing.T) {
	t.Parallel()
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	ca, err := pki.NewCA(pki.CARequest{CommonName: "kubernetes", Signer: key})
	require.NoError(t, err)
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore(), secretsmanager.WithSigners(key))
	require.NoError(t, err)
	_, err = manager.Adopt(t.Context(), secretsmanager.Adoption{Spec: secretsmanager.CASpec{Name: "ca"}, Data: secretsmanager.Material{"ca.crt": ca.CertPEM()}})
	require.NoError(t, err)
	result, err := manager.Generate(t.Context(), controlplanetest.New(t).Specs...)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, controlplane.WriteKubeadm(dir, result))
	assert.Equal(t, string(ca.CertPEM()), filesIn(t, dir)["pki/ca.crt"].data)
	assert.NoFileExists(t, filepath.Join(dir, "pki/ca.key"))
}

func TestWriteKubeadmWritesThroughALink(t *testing.T) {
	t.Parallel()
	cp, dir := writtenPlane(t)
	link, target := filepath.Join(dir, "pki/sa.key"), filepath.Join(t.TempDir(), "sa.key")
	require.NoError(t, os.Rename(link, target))
	require.NoError(t, os.Symlink(target, link))
	cp.Rotate(secretsmanager.Rotation{ID: "leak", Immediate: true, Names: []string{"service-account-key"}})
	require.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
	data, err := os.ReadFile(target)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(cp.Data("service-account-key")["signing.key"], data))
}

func BenchmarkWriteKubeadmUnchanged(b *testing.B) {
	cp, dir := controlplanetest.New(b), b.TempDir()
	require.NoError(b, controlplane.WriteKubeadm(dir, cp.Result))
	b.ReportAllocs()
	for b.Loop() {
		if err := controlplane.WriteKubeadm(dir, cp.Result); err != nil {
			b.Fatal(err)
		}
	}
}
