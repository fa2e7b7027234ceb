package controlplane_test

import (
	"bytes"
	"encoding/pem"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func adoptableFiles(t *testing.T, dir string) fstest.MapFS {
	files := fstest.MapFS{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = &fstest.MapFile{}
			files[path].Data, err = os.ReadFile(filepath.Join(dir, path))
		}
		return err
	}))
	return files
}

// adoptableDir returns what WriteKubeadm writes for a new control plane.
func adoptableDir(t *testing.T, config controlplane.Config) (fstest.MapFS, *secretsmanager.Result) {
	result, dir := adoptAll(t, config, nil), t.TempDir()
	require.NoError(t, controlplane.WriteKubeadm(dir, result))
	return adoptableFiles(t, dir), result
}

func TestFromKubeadmKeepsWhatWeWrote(t *testing.T) {
	config := controlplane.Config{
		Endpoint: "api.example.com", Key: pki.ECDSAP256,
		ExtraCAs: []string{controlplane.ClientCA, controlplane.AdminCA, controlplane.KubeletCA, controlplane.EtcdPeerCA},
		Clients:  []controlplane.Client{{Name: "probe", Token: true, Groups: []string{"b", "a"}}},
	}
	files, source := adoptableDir(t, config)
	for name, save := range map[string]func([]byte) []byte{
		"as written": func(data []byte) []byte { return data },
		"as Windows saves it": func(data []byte) []byte {
			return append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
		},
		"with no final newline": bytes.TrimSpace,
	} {
		t.Run(name, func(t *testing.T) {
			saved := fstest.MapFS{}
			for path, file := range files {
				saved[path] = &fstest.MapFile{Data: save(file.Data)}
			}
			adoptions, err := controlplane.FromKubeadm(config, saved, nil)
			require.NoError(t, err)
			result := adoptAll(t, config, adoptions)
			for _, name := range []string{
				controlplane.CA, controlplane.FrontProxyCA, controlplane.EtcdCA, controlplane.KubeletCA, controlplane.EtcdPeerCA,
				controlplane.ServiceAccountKey, controlplane.EncryptionKey, controlplane.StaticTokens,
			} {
				assert.Equal(t, source.Checksum(name), result.Checksum(name), name)
			}
			assertAdoptedKey(t, files["ssh/id"].Data, result.Data(controlplane.SSHKeyPair)["ssh-privatekey"])
			// The key of admin-ca is not among the files, and its clients stay trusted all the same.
			admin, err := kubeconfig.Inspect(files["admin.conf"].Data)
			require.NoError(t, err)
			require.NoError(t, admin.Certificate.Verify(result.Data("client-cas")["ca.crt"], time.Time{}))
		})
	}

	t.Run("with the Config that it gives", func(t *testing.T) {
		given, err := controlplane.ConfigFromKubeadm(files)
		require.NoError(t, err)
		assert.Equal(t, []string{controlplane.ClientCA, controlplane.KubeletCA, controlplane.EtcdPeerCA}, given.ExtraCAs)
		assert.Equal(t, []controlplane.Client{{Name: "probe", User: "probe", Groups: []string{"a", "b"}, Token: true}}, given.Clients)
		adoptions, err := controlplane.FromKubeadm(given, files, nil)
		require.NoError(t, err)
		assert.Equal(t, source.Data("probe")["token"], adoptAll(t, given, adoptions).Data("probe")["token"])
	})

	_, err := controlplane.FromKubeadm(controlplane.Config{Endpoint: config.Endpoint}, files, nil)
	requireAdoptionRefused(t, err, `pki/client-ca.key has no place in the set: add "client-ca" to Config.ExtraCAs`, "static-tokens.csv", "Config.Clients")
}

func TestFromKubeadmRefuses(t *testing.T) {
	config := controlplane.Config{Endpoint: "api.example.com", Key: pki.ECDSAP256}
	sound, _ := adoptableDir(t, config)
	otherKey, otherPublic := adoptableKeyPair(t)
	locked := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte("not for us to read")})
	leaf, leafKey := pkitest.NewCA(t).Client("someone").PEM()
	const manifest = "manifests/kube-apiserver.yaml"
	type changes = map[string][]byte // nil removes the file

	for name, c := range map[string]struct {
		files      changes
		extraCAs   []string
		encryption secretsmanager.Material
		text       string
		is         error
	}{
		"missing CA":        {files: changes{"pki/etcd/ca.crt": nil}, text: "pki/etcd/ca.crt is missing"},
		"missing key pair":  {files: changes{"pki/sa.key": nil}, text: "pki/sa.key is missing"},
		"missing SSH key":   {files: changes{"ssh/id": nil}, text: "ssh/id is missing"},
		"mismatched CA key": {files: changes{"pki/front-proxy-ca.key": otherKey}, text: "pki/front-proxy-ca.key", is: pki.ErrKeyMismatch},
		"mismatched sa.pub": {files: changes{"pki/sa.pub": otherPublic}, text: "pki/sa.pub", is: pki.ErrKeyMismatch},
		"encrypted key":     {files: changes{"pki/ca.key": locked}, text: "pki/ca.key", is: pki.ErrEncryptedKey},
		"empty key":         {files: changes{"pki/ca.key": {}}, text: "pki/ca.key is empty"},
		"unreadable key":    {files: changes{"pki/ca.key": nil, "pki/ca.key/file": {}}, text: "pki/ca.key: "},
		"huge file":         {files: changes{"pki/ca.crt": make([]byte, 1<<20+1)}, text: "pki/ca.crt is over the limit"},
		"not a CA":          {files: changes{"pki/ca.crt": leaf, "pki/ca.key": leafKey}, text: "pki/ca.crt"},
		"mismatched leaf":   {files: changes{"pki/ca.key": nil, "pki/apiserver.key": otherKey}, text: "pki/apiserver.key", is: pki.ErrKeyMismatch},
		"new client CA":     {extraCAs: []string{controlplane.ClientCA}, text: `no "client-ca": adopt it with`},
		"other groups":      {files: changes{"static-tokens.csv": []byte("MDEyMzQ1678,kube-apiserver-health-check,1,admins\n")}, text: "row 1"},
		"tokens elsewhere": {
			files: changes{"static-tokens.csv": nil, manifest: apiServerPod("--token-auth-file=/etc/tokens")}, text: "copy that file to static-tokens.csv",
		},
		"damaged manifest":            {files: changes{manifest: []byte("- --token-auth-file=/etc/tokens")}, text: manifest + " is not the YAML"},
		"endless manifest":            {files: changes{manifest: apiServerPod(strings.Repeat("--tls-sni-cert-key=/a,/b ", 51))}, text: "102 files, over the limit"},
		"no word on encryption":       {files: changes{"encryption-config.yaml": nil}, text: "encryption configuration is needed"},
		"unencrypted, against a file": {encryption: secretsmanager.Unencrypted(), text: "encryption-config.yaml has a key"},
		"another encryption key":      {encryption: controlplane.Encrypted([]byte(adoptedEncryption)), text: "encryption-config.yaml has a key"},
		"empty encryption":            {files: changes{"encryption-config.yaml": nil}, encryption: controlplane.Encrypted(nil), text: "the given encryption"},
		"unencrypted, against the pod": {
			files:      changes{"encryption-config.yaml": nil, manifest: apiServerPod("--encryption-provider-config /etc/enc.yaml")},
			encryption: secretsmanager.Unencrypted(), text: "is not unencrypted",
		},
	} {
		t.Run(name, func(t *testing.T) {
			files, config := maps.Clone(sound), config
			config.ExtraCAs = c.extraCAs
			for path, data := range c.files {
				if files[path] = (&fstest.MapFile{Data: data}); data == nil {
					delete(files, path)
				}
			}
			adoptions, err := controlplane.FromKubeadm(config, files, c.encryption)
			requireAdoptionRefused(t, err, c.text)
			assert.Nil(t, adoptions)
			if c.is != nil {
				assert.ErrorIs(t, err, c.is)
			}
		})
	}

	t.Run("but not for a comment", func(t *testing.T) {
		files := maps.Clone(sound)
		delete(files, "encryption-config.yaml")
		files[manifest] = &fstest.MapFile{Data: apiServerPod("--v=1 # --encryption-provider-config=/etc/enc.yaml")}
		_, err := controlplane.FromKubeadm(config, files, secretsmanager.Unencrypted())
		require.NoError(t, err)
	})
}

func apiServerPod(flag string) []byte {
	return []byte("spec:\n  containers:\n  - command:\n    - sh\n    - -c\n    - exec kube-apiserver " + flag + "\n")
}

func FuzzManifest(f *testing.F) {
	f.Add(apiServerPod("--token-auth-file /etc/kubernetes/t --tls-sni-cert-key=/a,/b:c --service-cluster-ip-range=10.0.0.0/8"))
	f.Add([]byte(`{"spec": {"containers": [{"args": ["--client-ca-file=/a/../b"], "volumeMounts": [{"mountPath": "/"}]}], "volumes": [{"hostPath": {}}]}}`))
	f.Fuzz(func(t *testing.T, manifest []byte) {
		files := fstest.MapFS{"manifests/kube-apiserver.yaml": {Data: manifest}, "pki": {Data: []byte("ssl"), Mode: fs.ModeSymlink}}
		_, _ = controlplane.ConfigFromKubeadm(files)
		_, err := controlplane.FromKubeadm(controlplane.Config{Endpoint: "api.example.com"}, files, nil)
		require.ErrorIs(t, err, secretsmanager.ErrRefused)
	})
}
