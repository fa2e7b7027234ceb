package adopt

import (
	"errors"
	"io"
	"io/fs"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

const apiServerManifest = "manifests/kube-apiserver.yaml"

// FromKubeadm reads a directory in the layout of /etc/kubernetes.
func FromKubeadm(config declare.Config, dir fs.FS, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	a, err := newAdopter(config)
	if err != nil {
		return nil, err
	}
	if dir == nil {
		return nil, errors.New("there is no directory to adopt")
	}
	d := kubeadmDir{a, dir}
	for _, ca := range []string{declare.CA, declare.FrontProxyCA, declare.EtcdCA} {
		a.require(ca, machine.BasePath(ca)+".crt", d.authority(ca))
	}
	for _, ca := range []string{declare.ClientCA, declare.KubeletCA, declare.EtcdPeerCA} {
		a.place(ca, d.authority(ca))
	}
	if bundle := d.read(machine.ClientCAsFile); bundle != nil {
		a.clientTrust(machine.ClientCAsFile, bundle)
	}

	var signingKey, ownEncryption *found
	if key := d.read(machine.SAKeyFile); key != nil {
		signingKey = foundSigningKey(machine.SAKeyFile+" with "+machine.SAPublicFile, key, d.read(machine.SAPublicFile))
	}
	a.require(declare.ServiceAccountKey, machine.SAKeyFile, signingKey)
	if key, accepted := d.read(machine.SSHKeyFile), d.read(machine.SSHAuthorityFile); key != nil {
		a.place(declare.SSHKeyPair, finding(machine.SSHKeyFile+" with "+machine.SSHAuthorityFile,
			secretsmanager.Material{corev1.SSHAuthPrivateKey: key, secretsmanager.DataAuthorizedKeys: accepted}))
	} else if accepted != nil {
		a.require(declare.SSHKeyPair, machine.SSHKeyFile, nil)
	}
	if file := d.read(machine.TokensFile); file != nil {
		a.tokens(machine.TokensFile, file)
	} else if d.startsWith("token-auth-file") {
		a.refuse("%s has --token-auth-file: copy that file to %s, so that its tokens are kept", apiServerManifest, machine.TokensFile)
	}

	if file := d.read(machine.EncryptionFile); file != nil {
		ownEncryption = finding(machine.EncryptionFile, Encrypted(file))
	}
	f := a.encryption(encryption, ownEncryption)
	if f != nil && ownEncryption == nil && d.startsWith("encryption-provider-config") &&
		slices.Equal(f.Data[secretsmanager.DataEncryptionConfig], secretsmanager.Unencrypted()[secretsmanager.DataEncryptionConfig]) {
		a.refuse("%s has --encryption-provider-config, so the cluster is not unencrypted: pass Encrypted with that file", apiServerManifest)
	}
	a.place(declare.EncryptionKey, f)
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
		data, err = io.ReadAll(io.LimitReader(file, machine.MaxFileSize+1))
		_ = file.Close()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		d.refuse("%s: %w", path, err)
	case len(data) > machine.MaxFileSize:
		d.refuse("%s is over the limit of 1 MiB", path)
	case len(data) == 0 && path != machine.TokensFile:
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
	base := machine.BasePath(name)
	switch cert, key := d.read(base+".crt"), d.read(base+".key"); {
	case key != nil && cert != nil:
		return foundCA(base+".crt with "+base+".key", cert, key)
	case cert != nil:
		return foundCA(base+".crt", cert, nil)
	case key != nil && slices.Contains(declare.ExtraCAs(), name):
		d.require(name, base+".crt", nil)
	}
	return nil
}

// leaf returns nil for a credential that is not there, or that a kubeconfig only refers to.
func (d kubeadmDir) leaf(spec secretsmanager.Spec) *found {
	if _, ok := spec.(secretsmanager.KubeconfigSpec); ok {
		path := machine.ConfPath(spec.SecretName())
		return d.embedded(path, d.read(path))
	}
	base := machine.BasePath(spec.SecretName())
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
