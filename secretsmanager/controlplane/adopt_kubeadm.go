package controlplane

import (
	"errors"
	"io"
	"io/fs"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/secretsmanager"
)

const apiServerManifest = "manifests/kube-apiserver.yaml"

// FromKubeadm reads a directory in the layout of /etc/kubernetes, such as os.DirFS("/etc/kubernetes"),
// for [secretsmanager.Manager.Adopt]. It takes the CAs and the service-account key, and the static
// tokens and the SSH key if they are where [WriteKubeadm] puts them. Of a CA that has no key file, it
// also takes the certificates and kubeconfigs, which cannot be issued again. The others
// are issued anew, so config must have the node's name and the hosts by which the servers are known.
//
// encryption is [Encrypted] or [secretsmanager.Unencrypted]. It may be nil only if the directory has
// an encryption-config.yaml.
//
// Like all From functions it writes nothing. If a root is missing, damaged, encrypted or has no
// place in the set of config, the error wraps [secretsmanager.ErrRefused] and names each such file.
func FromKubeadm(config Config, dir fs.FS, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	a, err := newAdopter(config)
	if err != nil {
		return nil, err
	}
	if dir == nil {
		return nil, errors.New("there is no directory to adopt")
	}
	d := kubeadmDir{a, dir}
	for _, ca := range []string{CA, FrontProxyCA, EtcdCA} {
		a.require(ca, basePath(ca)+".crt", d.authority(ca))
	}
	for _, ca := range []string{ClientCA, KubeletCA, EtcdPeerCA} {
		a.place(ca, d.authority(ca))
	}
	if bundle := d.read(clientCAsFile); bundle != nil {
		a.clientTrust(clientCAsFile, bundle)
	}

	var signingKey, ownEncryption *found
	if key := d.read(saKeyFile); key != nil {
		signingKey = foundSigningKey(saKeyFile+" with "+saPublicFile, key, d.read(saPublicFile))
	}
	a.require(ServiceAccountKey, saKeyFile, signingKey)
	if key, accepted := d.read(sshKeyFile), d.read(sshAuthorityFile); key != nil {
		a.place(SSHKeyPair, finding(sshKeyFile+" with "+sshAuthorityFile,
			secretsmanager.Material{corev1.SSHAuthPrivateKey: key, secretsmanager.DataAuthorizedKeys: accepted}))
	} else if accepted != nil {
		a.require(SSHKeyPair, sshKeyFile, nil)
	}
	if file := d.read(tokensFile); file != nil {
		a.tokens(tokensFile, file)
	} else if d.startsWith("token-auth-file") {
		a.refuse("%s has --token-auth-file: copy that file to %s, so that its tokens are kept", apiServerManifest, tokensFile)
	}

	if file := d.read(encryptionFile); file != nil {
		ownEncryption = finding(encryptionFile, Encrypted(file))
	}
	f := a.encryption(encryption, ownEncryption)
	if f != nil && ownEncryption == nil && d.startsWith("encryption-provider-config") &&
		slices.Equal(f.Data[secretsmanager.DataEncryptionConfig], secretsmanager.Unencrypted()[secretsmanager.DataEncryptionConfig]) {
		a.refuse("%s has --encryption-provider-config, so the cluster is not unencrypted: pass Encrypted with that file", apiServerManifest)
	}
	a.place(EncryptionKey, f)
	a.leaves(d.leaf)
	d.checkNames()
	return a.finish()
}

type kubeadmDir struct {
	*adopter
	fs.FS
}

// read returns nil for a missing file. An empty or unreadable one is refused, since taking it for
// absent would make a CA keyless.
func (d kubeadmDir) read(path string) []byte {
	var data []byte
	file, err := d.Open(path)
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1))
		_ = file.Close()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		d.refuse("%s: %w", path, err)
	case len(data) > maxFileSize:
		d.refuse("%s is over the limit of 1 MiB", path)
	case len(data) == 0 && path != tokensFile:
		d.refuse("%s is empty", path)
	default:
		return data
	}
	return nil
}

// startsWith reports whether the API server's static pod has a flag, outside a comment.
func (d kubeadmDir) startsWith(flag string) bool {
	return regexp.MustCompile(`(?m)^[^#\n]*--` + flag + `[="'\s]`).Match(d.read(apiServerManifest))
}

func (d kubeadmDir) authority(name string) *found {
	base := basePath(name)
	switch cert, key := d.read(base+".crt"), d.read(base+".key"); {
	case key != nil && cert != nil:
		return foundCA(base+".crt with "+base+".key", cert, key)
	case cert != nil:
		return foundCA(base+".crt", cert, nil)
	case key != nil && slices.Contains(extraCAs(), name):
		d.require(name, base+".crt", nil)
	}
	return nil
}

// leaf returns nil for a credential that is not there, or that a kubeconfig only refers to.
func (d kubeadmDir) leaf(spec secretsmanager.Spec) *found {
	if _, ok := spec.(secretsmanager.KubeconfigSpec); ok {
		path := confPath(spec.SecretName())
		return d.embedded(path, d.read(path))
	}
	base := basePath(spec.SecretName())
	if cert := d.read(base + ".crt"); cert != nil {
		return foundLeaf(base+".crt with "+base+".key", cert, d.read(base+".key"))
	}
	return nil
}

// embedded returns the client certificate of a kubeconfig, or nil.
func (a *adopter) embedded(origin string, file []byte) *found {
	if file == nil {
		return nil
	}
	info, err := kubeconfig.Inspect(file)
	if err != nil {
		a.refuse("%s: %w", origin, err)
	}
	if err != nil || info.Certificate == nil {
		return nil
	}
	return foundLeaf(origin, info.User.CertPEM, info.User.KeyPEM)
}
