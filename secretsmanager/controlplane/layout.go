package controlplane

import (
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	public  fs.FileMode = 0o644
	private fs.FileMode = 0o600
)

// The files that belong to no pair, by their paths in the directory.
const (
	saKeyFile        = "pki/sa.key"
	saPublicFile     = "pki/sa.pub"
	encryptionFile   = "encryption-config.yaml"
	tokensFile       = "static-tokens.csv"
	sshKeyFile       = "ssh/id"
	sshAuthorityFile = "ssh/authorized_keys"
	clientCAsFile    = "pki/client-cas.crt"
)

// layoutFile is one file of the directory, and the data key that it holds.
type layoutFile struct {
	path, secret, key string
	mode              fs.FileMode
	// root means that the file has keys of a root, which must not be overwritten unless they are known.
	root bool
	// optional means that not every set has the secret.
	optional bool
}

// basePath returns the path, with no extension, of a CA's or a certificate's files.
func basePath(name string) string {
	switch name {
	case EtcdCA:
		return "pki/etcd/ca"
	case EtcdPeerCA:
		return "pki/etcd/peer-ca"
	case etcdServer:
		return "pki/etcd/server"
	case etcdPeer:
		return "pki/etcd/peer"
	case etcdHealthClient:
		return "pki/etcd/healthcheck-client"
	case APIServer, kubeletClient, etcdClient:
		return "pki/" + name[len("kube-"):]
	}
	return "pki/" + name
}

// layout returns the files in the order of writing: what verifiers accept, then what signs, and
// then what is presented.
func layout() []layoutFile {
	var bundles []layoutFile
	trust := []layoutFile{
		{path: clientCAsFile, secret: joinedClientCAs, key: secretsmanager.DataCACert, mode: public, optional: true},
		{path: saPublicFile, secret: ServiceAccountKey, key: secretsmanager.DataPublicKeys, mode: public, root: true},
		{path: sshAuthorityFile, secret: SSHKeyPair, key: secretsmanager.DataAuthorizedKeys, mode: public, root: true},
		{path: encryptionFile, secret: EncryptionKey, key: secretsmanager.DataEncryptionConfig, mode: private, root: true},
		{path: tokensFile, secret: StaticTokens, key: secretsmanager.DataStaticTokens, mode: private},
	}
	rest := []layoutFile{
		{path: saKeyFile, secret: ServiceAccountKey, key: secretsmanager.DataSigningKey, mode: private, root: true},
		{path: sshKeyFile, secret: SSHKeyPair, key: corev1.SSHAuthPrivateKey, mode: private, root: true},
		{path: sshKeyFile + ".pub", secret: SSHKeyPair, key: secretsmanager.DataSSHPublicKey, mode: public, root: true},
	}
	for _, ca := range []string{CA, FrontProxyCA, EtcdCA, ClientCA, KubeletCA, EtcdPeerCA} {
		base, optional := basePath(ca), slices.Contains(extraCAs(), ca)
		bundles = append(bundles, layoutFile{base + ".crt", ca, secretsmanager.DataBundle, public, true, optional})
		rest = append(rest, layoutFile{base + ".key", ca, secretsmanager.DataCAKey, private, true, optional})
		if ca == CA || ca == ClientCA || ca == KubeletCA { // the controller manager signs with these
			rest = append(rest, layoutFile{base + "-signer.crt", ca, secretsmanager.DataCACert, public, true, optional})
		}
	}
	pairs := func(optional bool, names ...string) {
		for _, name := range names {
			rest = append(rest,
				layoutFile{basePath(name) + ".key", name, corev1.TLSPrivateKeyKey, private, false, optional},
				layoutFile{basePath(name) + ".crt", name, corev1.TLSCertKey, public, false, optional})
		}
	}
	pairs(true, etcdServer, etcdPeer, etcdHealthClient)
	pairs(false, APIServer, kubeletClient, frontProxyClient, etcdClient)
	for _, name := range []string{ControllerManager, Scheduler, Admin, superAdmin, kubelet} {
		optional := name != ControllerManager && name != Scheduler
		rest = append(rest, layoutFile{confPath(name), name, secretsmanager.DataKubeconfig, private, false, optional})
	}
	return slices.Concat(bundles, trust, rest)
}

func confPath(name string) string {
	if name == ControllerManager || name == Scheduler {
		name = name[len("kube-"):]
	}
	return name + ".conf"
}
