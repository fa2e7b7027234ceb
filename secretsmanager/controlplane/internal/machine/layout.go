package machine

import (
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

const (
	public  fs.FileMode = 0o644
	private fs.FileMode = 0o600
)

// The files that belong to no pair, by their paths in the directory.
const (
	SAKeyFile        = "pki/sa.key"
	SAPublicFile     = "pki/sa.pub"
	EncryptionFile   = "encryption-config.yaml"
	TokensFile       = "static-tokens.csv"
	SSHKeyFile       = "ssh/id"
	SSHAuthorityFile = "ssh/authorized_keys"
	ClientCAsFile    = "pki/client-cas.crt"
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

// BasePath returns the path, with no extension, of a CA's or a certificate's files.
func BasePath(name string) string {
	switch name {
	case declare.EtcdCA:
		return "pki/etcd/ca"
	case declare.EtcdPeerCA:
		return "pki/etcd/peer-ca"
	case declare.EtcdServer:
		return "pki/etcd/server"
	case declare.EtcdPeer:
		return "pki/etcd/peer"
	case declare.EtcdHealthClient:
		return "pki/etcd/healthcheck-client"
	case declare.APIServer, declare.KubeletClient, declare.EtcdClient:
		return "pki/" + name[len("kube-"):]
	}
	return "pki/" + name
}

// layout returns the files in the order of writing: what verifiers accept, then what signs, and
// then what is presented.
func layout() []layoutFile {
	var bundles []layoutFile
	trust := []layoutFile{
		{path: ClientCAsFile, secret: declare.JoinedClientCAs, key: secretsmanager.DataCACert, mode: public, optional: true},
		{path: SAPublicFile, secret: declare.ServiceAccountKey, key: secretsmanager.DataPublicKeys, mode: public, root: true},
		{path: SSHAuthorityFile, secret: declare.SSHKeyPair, key: secretsmanager.DataAuthorizedKeys, mode: public, root: true},
		{path: EncryptionFile, secret: declare.EncryptionKey, key: secretsmanager.DataEncryptionConfig, mode: private, root: true},
		{path: TokensFile, secret: declare.StaticTokens, key: secretsmanager.DataStaticTokens, mode: private},
	}
	rest := []layoutFile{
		{path: SAKeyFile, secret: declare.ServiceAccountKey, key: secretsmanager.DataSigningKey, mode: private, root: true},
		{path: SSHKeyFile, secret: declare.SSHKeyPair, key: corev1.SSHAuthPrivateKey, mode: private, root: true},
		{path: SSHKeyFile + ".pub", secret: declare.SSHKeyPair, key: secretsmanager.DataSSHPublicKey, mode: public, root: true},
	}
	for _, ca := range []string{declare.CA, declare.FrontProxyCA, declare.EtcdCA, declare.ClientCA, declare.KubeletCA, declare.EtcdPeerCA} {
		base, optional := BasePath(ca), slices.Contains(declare.ExtraCAs(), ca)
		bundles = append(bundles, layoutFile{base + ".crt", ca, secretsmanager.DataBundle, public, true, optional})
		rest = append(rest, layoutFile{base + ".key", ca, secretsmanager.DataCAKey, private, true, optional})
		if ca == declare.CA || ca == declare.ClientCA || ca == declare.KubeletCA { // the controller manager signs with these
			rest = append(rest, layoutFile{base + "-signer.crt", ca, secretsmanager.DataCACert, public, true, optional})
		}
	}
	pairs := func(optional bool, names ...string) {
		for _, name := range names {
			rest = append(rest,
				layoutFile{BasePath(name) + ".key", name, corev1.TLSPrivateKeyKey, private, false, optional},
				layoutFile{BasePath(name) + ".crt", name, corev1.TLSCertKey, public, false, optional})
		}
	}
	pairs(true, declare.EtcdServer, declare.EtcdPeer, declare.EtcdHealthClient)
	pairs(false, declare.APIServer, declare.KubeletClient, declare.FrontProxyClient, declare.EtcdClient)
	for _, name := range []string{declare.ControllerManager, declare.Scheduler, declare.Admin, declare.SuperAdmin, declare.Kubelet} {
		optional := name != declare.ControllerManager && name != declare.Scheduler
		rest = append(rest, layoutFile{ConfPath(name), name, secretsmanager.DataKubeconfig, private, false, optional})
	}
	return slices.Concat(bundles, trust, rest)
}

// Optional reports whether the layout can do without the files of a role.
func Optional(role string) bool {
	return slices.ContainsFunc(layout(), func(f layoutFile) bool { return f.secret == role && f.optional })
}

// ConfPath returns the path of a kubeconfig.
func ConfPath(name string) string {
	if name == declare.ControllerManager || name == declare.Scheduler {
		name = name[len("kube-"):]
	}
	return name + ".conf"
}
