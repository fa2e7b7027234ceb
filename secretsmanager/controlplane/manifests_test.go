package controlplane_test

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const (
	signerFlag     = "--cluster-signing-cert-file=/etc/kubernetes/pki/ca-signer.crt"
	encryptionFlag = "--encryption-provider-config=/etc/kubernetes/encryption-config.yaml"
)

func TestNoWriteBreaksTheStaticPods(t *testing.T) {
	t.Parallel()
	original := runKubeadm(t, nodeOptions{})
	adopted := func(t *testing.T, n kubeadmNode) *adoptedSet {
		s := n.adopt(t)
		n.write(t, s.generate(t))
		return s
	}

	t.Run("the controller manager never gets a bundle to sign with", func(t *testing.T) {
		n := original.copy(t)
		trust := adopted(t, n).rotate(t, secretsmanager.PhaseTrust, controlplane.CA)
		n.holdsBack(t, trust, "pki/ca.crt pki/ca.key", "manifests/kube-controller-manager.yaml would be a bundle", "set "+signerFlag)
		n.addFlags(t, "kube-controller-manager", signerFlag)
		n.write(t, trust)
	})

	t.Run("nor when the clock starts the rotation", func(t *testing.T) {
		n := original.copy(t)
		s := n.adopt(t)
		s.clock.Step(3000 * 24 * time.Hour)
		result := s.generate(t)
		require.Equal(t, secretsmanager.PhaseTrust, result.Step(controlplane.CA).Phase)
		n.holdsBack(t, result, "pki/ca.crt", "copy the signing certificate of pki/ca.crt to pki/ca-signer.crt", signerFlag)
	})

	t.Run("a new encryption key needs the flag and the mount", func(t *testing.T) {
		n := original.copy(t)
		trust := adopted(t, n).rotate(t, secretsmanager.PhaseTrust, controlplane.EncryptionKey)
		n.holdsBack(t, trust, "encryption-config.yaml", "would encrypt nothing", encryptionFlag, "mount the directory /etc/kubernetes")
		n.addFlags(t, "kube-apiserver", encryptionFlag)
		n.holdsBack(t, trust, "encryption-config.yaml", "no volume of the pod holds that file")
		n.mountAll(t)
		n.write(t, trust)
	})

	t.Run("an API server that cannot reload the encryption key", func(t *testing.T) {
		const manifest, file = "manifests/kube-apiserver.yaml", "/etc/kubernetes/encryption-config.yaml"
		n := original.copy(t)
		s := adopted(t, n)
		n.addFlags(t, "kube-apiserver", encryptionFlag)
		n.replace(t, manifest, "    volumeMounts:\n", "    volumeMounts:\n    - {name: one, mountPath: "+file+"}\n")
		n.replace(t, manifest, "\n  volumes:\n", "\n  volumes:\n  - {name: one, hostPath: {path: "+file+"}}\n")
		rollOut := func(result *secretsmanager.Result) controlplane.Rollout {
			files, err := controlplane.FilesOf(s.config, result, "")
			require.NoError(t, err)
			rollout, err := files.Write(string(n))
			require.NoError(t, err)
			require.NoError(t, files.MarkRolledOut(string(n)))
			return rollout
		}
		rollOut(s.generate(t))
		trust := s.rotate(t, secretsmanager.PhaseTrust, controlplane.EncryptionKey)

		reloading := n.copy(t)
		reloading.addFlags(t, "kube-apiserver", "--encryption-provider-config-automatic-reload")
		reloading.holdsBack(t, trust, "encryption-config.yaml", "mounted as a single file")
		assert.Equal(t, []string{"kube-apiserver"}, rollOut(trust).Restart)
	})

	t.Run("the other roots need no change", func(t *testing.T) {
		n := original.copy(t)
		roots := []string{controlplane.EtcdCA, controlplane.FrontProxyCA, controlplane.ServiceAccountKey, controlplane.StaticTokens, controlplane.SSHKeyPair}
		require.NoError(t, controlplane.CheckManifests(string(n), roots...))
		s := adopted(t, n)
		for _, to := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
			n.write(t, s.rotate(t, to, roots...))
		}
	})

	t.Run("CheckManifests tells beforehand", func(t *testing.T) {
		n := original.copy(t)
		requireAdoptionRefused(t, controlplane.CheckManifests(string(n)), signerFlag, encryptionFlag)
		adopted(t, n)
		requireAdoptionRefused(t, controlplane.CheckManifests(string(n)), signerFlag, encryptionFlag)
		n.addFlags(t, "kube-controller-manager", signerFlag)
		require.NoError(t, controlplane.CheckManifests(string(n), controlplane.CA))
		n.addFlags(t, "kube-apiserver", encryptionFlag)
		n.mountAll(t)
		require.NoError(t, controlplane.CheckManifests(string(n)))
	})

	t.Run("a copy of a root would fall behind", func(t *testing.T) {
		n := original.copy(t)
		n.put(t, "pki/kubelets.crt", n.get(t, "pki/ca.crt"))
		n.addFlags(t, "kube-apiserver", "--kubelet-certificate-authority=/etc/kubernetes/pki/kubelets.crt", "--etcd-cafile=/etc/ssl/certs/etcd.pem")
		n.replace(t, "manifests/kube-apiserver.yaml", "pki/sa.pub", "pki/sa.key")
		n.addFlags(t, "kube-controller-manager", signerFlag)
		n.put(t, "pki/ca-signer.crt", n.get(t, "pki/ca.crt"))
		trust := adopted(t, n).rotate(t, secretsmanager.PhaseTrust, controlplane.CA, controlplane.EtcdCA, controlplane.ServiceAccountKey)
		n.holdsBack(t, trust, "pki/ca.crt pki/etcd/ca.crt pki/sa.pub", "set --kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt", "set --etcd-cafile=/etc/kubernetes/pki/etcd/ca.crt",
			"set --service-account-key-file=/etc/kubernetes/pki/sa.pub")
	})

	t.Run("a certificate outside the set keeps its CA", func(t *testing.T) {
		n, request := original.copy(t), pki.Request{CommonName: "sni", Hosts: []string{"sni.example.com"}}
		n.issue(t, "pki/sni", request)
		n.put(t, "pki/oidc.crt", pkitest.NewCA(t).CertPEM())
		n.addFlags(t, "kube-apiserver", "--tls-sni-cert-key=/etc/kubernetes/pki/sni.crt,/etc/kubernetes/pki/sni.key:sni.example.com", "--oidc-ca-file=/etc/kubernetes/pki/oidc.crt")
		s := adopted(t, n)
		n.addFlags(t, "kube-controller-manager", signerFlag)
		n.write(t, s.rotate(t, secretsmanager.PhaseTrust, controlplane.CA))
		n.write(t, s.rotate(t, secretsmanager.PhaseSwitch, controlplane.CA))
		done := s.rotate(t, secretsmanager.PhaseDone, controlplane.CA)
		n.holdsBack(t, done, "pki/ca.crt", "pki/sni.crt", "have the new CA issue it again")
		n.issue(t, "pki/sni", request)
		n.write(t, done)
	})

	t.Run("a changed Config may not drop what a flag has", func(t *testing.T) {
		n := original.copy(t)
		s := adopted(t, n)
		s.config.EtcdHosts, s.config.Roles = nil, map[string]controlplane.Role{"front-proxy-client": {User: "aggregator"}}
		var err error
		s.specs, err = controlplane.Specs(s.config)
		require.NoError(t, err)
		n.holdsBack(t, s.generate(t), "pki/front-proxy-client.crt pki/etcd/peer.crt",
			`would not admit "aggregator"`, `"192.0.2.10", which pki/etcd/peer.crt would lose`)
	})

	t.Run("a key is not parted from its certificate", func(t *testing.T) {
		n := original.copy(t)
		s := n.adopt(t)
		n.addFlags(t, "kube-apiserver", "--tls-private-key-file=/etc/ssl/certs/api.key")
		n.holdsBack(t, s.generate(t), "pki/apiserver.crt pki/apiserver.key", "would no longer match pki/apiserver.crt")
	})
}

func TestAdoptionAccountsForEveryFlag(t *testing.T) {
	t.Parallel()
	original := runKubeadm(t, nodeOptions{})

	t.Run("keys and tokens in other files are taken in", func(t *testing.T) {
		n := original.copy(t)
		_, public := adoptableKeyPair(t)
		n.put(t, "pki/sa-old.pub", public)
		n.put(t, "pki/enc.yaml", []byte(adoptedEncryption))
		n.put(t, "pki/tokens.csv", []byte(`MDEyMzQ1678901234,Jo Doe,7,"b,a"`))
		n.addFlags(t, "kube-apiserver", "--service-account-key-file=/etc/kubernetes/pki/sa-old.pub",
			"--encryption-provider-config=/etc/kubernetes/pki/enc.yaml", "--token-auth-file=/etc/kubernetes/pki/tokens.csv")
		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "enc.yaml", "has a key")

		config, adoptions, err := n.read(t, nil)
		require.NoError(t, err)
		s := newAdoptedSet(t, config, adoptions)
		n.write(t, s.generate(t))
		assert.Contains(t, string(n.get(t, "pki/sa.pub")), string(public))
		assert.Equal(t, adoptedEncryption, string(n.get(t, "encryption-config.yaml")))
		assert.Regexp(t, `MDEyMzQ1678901234,Jo Doe,.*,"a,b"`, string(n.get(t, "static-tokens.csv")))

		n.holdsBack(t, s.rotate(t, secretsmanager.PhaseTrust, controlplane.EncryptionKey, controlplane.StaticTokens), "encryption-config.yaml static-tokens.csv",
			"set "+encryptionFlag, "set --token-auth-file=/etc/kubernetes/static-tokens.csv")
	})

	t.Run("what would be left behind is refused", func(t *testing.T) {
		n := original.copy(t)
		key, _ := adoptableKeyPair(t)
		n.put(t, "pki/signing.key", key)
		n.put(t, "pki/clients.crt", slices.Concat(n.get(t, "pki/ca.crt"), pkitest.NewCA(t).CertPEM()))
		n.issue(t, "pki/serving", pki.Request{CommonName: "api", Hosts: []string{"api.example.com"}})
		n.addFlags(t, "kube-apiserver", "--service-account-signing-key-file=/etc/kubernetes/pki/signing.key", "--client-ca-file=/etc/kubernetes/pki/clients.crt",
			"--tls-cert-file=/etc/kubernetes/pki/serving.crt", "--service-account-key-file=/etc/ssl/certs/old.pub")
		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, "has a key that pki/sa.key lacks", "clients.crt in manifests/kube-apiserver.yaml trusts",
			"serving.crt in manifests/kube-apiserver.yaml is not pki/apiserver.crt", "append its keys to pki/sa.pub")
	})

	t.Run("a serving certificate from another CA stays", func(t *testing.T) {
		n := original.copy(t)
		cert, key := pkitest.NewCA(t).Server("api.example.com").PEM()
		n.put(t, "pki/public.crt", cert)
		n.put(t, "pki/public.key", key)
		n.addFlags(t, "kube-apiserver", "--tls-cert-file=/etc/kubernetes/pki/public.crt", "--tls-private-key-file=/etc/kubernetes/pki/public.key")
		n.write(t, n.adopt(t).generate(t))
		assert.Equal(t, cert, n.get(t, "pki/public.crt"))
	})

	// Kubespray links pki to ssl, and runs etcd outside Kubernetes with its files in /etc/ssl/etcd/ssl.
	t.Run("Kubespray", func(t *testing.T) {
		n, etcd := original.copy(t), kubeadmNode(t.TempDir())
		moved := map[string]string{"pki/etcd/ca.crt": "ca.pem", "pki/apiserver-etcd-client.crt": "node-1.pem", "pki/apiserver-etcd-client.key": "node-1-key.pem"}
		for path, name := range moved {
			etcd.put(t, name, n.get(t, path))
			n.replace(t, "manifests/kube-apiserver.yaml", "/etc/kubernetes/"+path, etcd.path(name))
		}
		n.replace(t, "manifests/kube-apiserver.yaml", "    volumeMounts:\n", "    volumeMounts:\n    - {name: etcd, mountPath: "+string(etcd)+"}\n")
		n.replace(t, "manifests/kube-apiserver.yaml", "\n  volumes:\n", "\n  volumes:\n  - {name: etcd, hostPath: {path: "+string(etcd)+"}}\n")
		n.remove(t, "pki/etcd", "pki/apiserver-etcd-client.crt", "pki/apiserver-etcd-client.key", "manifests/etcd.yaml")
		require.NoError(t, os.Rename(n.path("pki"), n.path("ssl")))
		require.NoError(t, os.Symlink("ssl", n.path("pki")))
		for _, manifest := range []string{"manifests/kube-apiserver.yaml", "manifests/kube-controller-manager.yaml"} {
			n.put(t, manifest, bytes.ReplaceAll(n.get(t, manifest), []byte("/etc/kubernetes/pki"), []byte("/etc/kubernetes/ssl")))
		}

		_, _, err := n.read(t, secretsmanager.Unencrypted())
		requireAdoptionRefused(t, err, etcd.path("ca.pem"), "make pki/etcd/ca.crt a symbolic link",
			etcd.path("node-1-key.pem"), "make pki/apiserver-etcd-client.key a symbolic link")

		require.NoError(t, os.Mkdir(n.path("pki/etcd"), 0o700))
		for path, name := range moved {
			require.NoError(t, os.Symlink(etcd.path(name), n.path(path)))
		}
		client, s := etcd.get(t, "node-1.pem"), n.adopt(t)
		assert.True(t, s.config.ExternalEtcd)
		n.write(t, s.generate(t))
		assert.Equal(t, client, etcd.get(t, "node-1.pem"))
		n.write(t, s.rotate(t, secretsmanager.PhaseTrust, controlplane.FrontProxyCA))
		requireAdoptionRefused(t, controlplane.WriteKubeadm(string(n), s.rotate(t, secretsmanager.PhaseTrust, controlplane.CA)), "ssl/ca.crt", "would be a bundle")
	})
}
