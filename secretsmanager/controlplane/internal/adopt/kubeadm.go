package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// Kubeadm returns the source for the directories of one cluster, each in the layout of /etc/kubernetes.
func Kubeadm(dirs []fs.FS) (Source, error) {
	if len(dirs) == 0 || slices.Contains(dirs, nil) {
		return Source{}, errors.New("there is no directory to adopt")
	}
	cluster := openKubeadm(&adopter{}, dirs)
	return Source{
		configFunc: "ConfigFromKubeadm",
		outline:    cluster.outline(),
		unclear:    cluster.checkNamesAreKnown(),
		read:       func(a *adopter, encryption secretsmanager.Material) { openKubeadm(a, dirs).read(encryption) },
	}, nil
}

// kubeadmCluster is the directories of a cluster. They share the roots.
type kubeadmCluster struct {
	*adopter
	dirs []*kubeadmDir
}

type kubeadmDir struct {
	*adopter
	*staticpod.Dir
	// prefix tells one of several directories from the others in an error.
	prefix string
	// machine is its name in Config.Machines, if there are any.
	machine string
	// sharedHosts are those that every API server has, if there are several.
	sharedHosts []string
}

func openKubeadm(a *adopter, dirs []fs.FS) kubeadmCluster {
	cluster := kubeadmCluster{adopter: a}
	for i, dir := range dirs {
		d := &kubeadmDir{adopter: a}
		if len(dirs) > 1 {
			d.prefix = fmt.Sprintf("directory %d: ", i+1)
		}
		var err error
		if d.Dir, err = staticpod.Read(dir); err != nil {
			a.refuse("%s%w", d.prefix, err)
		}
		cluster.dirs = append(cluster.dirs, d)
	}
	if machines := cluster.machines(); len(machines) > 1 {
		shared := sharedHosts(machines)
		for _, d := range machines {
			d.sharedHosts = shared
		}
	}
	return cluster
}

func (k kubeadmCluster) read(encryption secretsmanager.Material) {
	for _, ca := range []string{declare.CA, declare.FrontProxyCA, declare.EtcdCA} {
		k.require(ca, machine.BasePath(ca)+".crt", k.authority(ca))
	}
	for _, ca := range []string{declare.ClientCA, declare.KubeletCA, declare.EtcdPeerCA} {
		k.place(ca, k.authority(ca))
	}
	k.takeKeyPairs()
	if f := k.agree(secretsmanager.DataStaticTokens, (*kubeadmDir).staticTokens); f != nil {
		k.tokens(f.origin, f.Data[secretsmanager.DataStaticTokens])
	}
	k.place(declare.EncryptionKey, k.encryption(encryption, k.agree(secretsmanager.DataEncryptionConfig, (*kubeadmDir).encryptionConfig)))

	machines := k.matchMachines()
	k.leaves(func(spec secretsmanager.Spec) *found {
		for _, d := range k.holders(machines, spec.SecretName()) {
			if f := d.leaf(spec); f != nil {
				return f
			}
		}
		k.omitIfOptional(spec.SecretName())
		return nil
	})
	for _, d := range k.dirs {
		if bundle := d.read(machine.ClientCAsFile); bundle != nil {
			k.carry(d.prefix+machine.ClientCAsFile, bundle, k.ClientCAs()...)
		}
	}
	k.noteLeaves(machines)
	for _, d := range machines {
		d.accountForFlags()
	}
}

// omitIfOptional covers a leaf that can be neither adopted nor issued, such as that of a kubelet which
// keeps its own. It refuses nothing, since the caller may have a signer for the CA.
func (k kubeadmCluster) omitIfOptional(secret string) {
	if machine.Optional(declare.RoleOf(secret)) {
		k.fixes = append(k.fixes, changeRole(secret, func(r *declare.Role) { r.Omit = true }))
	}
}

// holders returns the directories that may have a secret's files.
func (k kubeadmCluster) holders(machines []*kubeadmDir, secret string) []*kubeadmDir {
	role := declare.RoleOf(secret)
	if !declare.PerMachine(role) {
		return k.dirs
	}
	return slices.DeleteFunc(slices.Clone(machines), func(d *kubeadmDir) bool { return d.secret(role) != secret })
}

// noteLeaves notes every file whose place a leaf of the set will take.
func (k kubeadmCluster) noteLeaves(machines []*kubeadmDir) {
	for _, spec := range k.specs {
		secret, path := spec.SecretName(), pathOf(spec)
		if role := declare.RoleOf(secret); !declare.PerMachine(role) && role != declare.Admin && role != declare.SuperAdmin {
			continue
		}
		var first *kubeadmDir
		for _, d := range k.holders(machines, secret) {
			switch file := d.Peek(path); {
			case file == nil:
			case machine.ChainIn(file) == nil && inspect(file).Server == "":
				k.refuse("%s is unreadable, so its successor may lack a user, a host or an address: repair it, or move it away", d.prefix+path)
			case first != nil && faceOf(file) != faceOf(first.Peek(path)):
				k.refuse("%s has another user, group or address than %s, and the set keeps only one: move one away", d.prefix+path, first.prefix+path)
			default:
				first = cmp.Or(first, d)
				d.noteLeaf(spec, file)
			}
		}
	}
}

// faceOf returns the user, the groups and the address of a kubeconfig, for comparing.
func faceOf(file []byte) string {
	face := []string{endpointOf(file)}
	if chain := machine.ChainIn(file); chain != nil {
		face = append(append(face, chain[0].Subject.CommonName), groupSet(chain[0].Subject.Organization)...)
	}
	return fmt.Sprintf("%q", face)
}

func (d *kubeadmDir) noteLeaf(spec secretsmanager.Spec, file []byte) {
	secret, origin := spec.SecretName(), d.prefix+pathOf(spec)
	if _, ok := spec.(secretsmanager.KubeconfigSpec); !ok {
		d.noteCertificate(secret, origin, file)
		return
	}
	d.noteKubeconfig(secret, origin, file, "append it to pki/ca.crt if it may also sign clients, or take it out of the kubeconfig")
	// A kubelet's user follows from its node's name, which has a check of its own.
	role, info := declare.RoleOf(secret), inspect(file)
	userIsKnown := info.Certificate != nil || role == declare.Kubelet || d.Roles[secret].User != "" || d.Roles[role].User != ""
	if info.Server != "" && !userIsKnown && !d.keyless(leafOf(spec).ca) {
		d.refuse("%s embeds no certificate, so its successor may be another user: embed it with kubectl config view --flatten, or set User and Groups in Config.Roles[%q]", origin, secret)
	}
}

// pathOf returns the path of a leaf's certificate or kubeconfig.
func pathOf(spec secretsmanager.Spec) string {
	role := declare.RoleOf(spec.SecretName())
	if _, ok := spec.(secretsmanager.KubeconfigSpec); ok {
		return machine.ConfPath(role)
	}
	return machine.BasePath(role) + ".crt"
}

// agree returns what the first directory has under a data key, and refuses any that has something
// else there. If none has that key, it returns what the first one has of the secret.
func (k kubeadmCluster) agree(key string, find func(*kubeadmDir) *found) *found {
	var chosen *found
	for _, d := range k.dirs {
		switch f := find(d); {
		case f == nil:
		case chosen == nil || chosen.Data[key] == nil && f.Data[key] != nil:
			chosen = f
		case f.Data[key] != nil && !sameKeys(chosen.Data[key], f.Data[key]):
			k.refuse("%s differs from %s: pass the directories of one cluster, and finish any change that is under way", f.origin, chosen.origin)
		}
	}
	return chosen
}

func sameKeys(one, other []byte) bool {
	return slices.Equal(keysOrTokensIn(one), keysOrTokensIn(other))
}

func keysOrTokensIn(file []byte) []string {
	if keys := machine.KeysIn(file); keys != nil {
		return keys
	}
	return machine.TokensIn(file)
}

func (k kubeadmCluster) authority(name string) *found {
	chosen := k.agree(secretsmanager.DataCAKey, func(d *kubeadmDir) *found { return d.authority(name) })
	if chosen == nil || len(k.dirs) == 1 {
		return chosen
	}
	signer := machine.KeysIn(chosen.Data[secretsmanager.DataCACert])
	for _, d := range k.dirs {
		path := machine.BasePath(name) + ".crt"
		bundle := d.Peek(path)
		if bundle == nil || len(signer) == 0 {
			continue
		}
		if machine.Lacks(machine.KeysIn(bundle), signer[:1]) {
			k.refuse("%s lacks the CA of %s: pass the directories of one cluster", d.prefix+path, chosen.origin)
		} else {
			k.carry(d.prefix+path, bundle, name)
		}
	}
	return chosen
}

func (k kubeadmCluster) takeKeyPairs() {
	signingKey := k.agree(secretsmanager.DataSigningKey, func(d *kubeadmDir) *found {
		key := d.read(machine.SAKeyFile)
		if key == nil {
			return nil
		}
		return foundSigningKey(d.prefix+machine.SAKeyFile+" with "+machine.SAPublicFile, key, d.read(machine.SAPublicFile))
	})
	k.require(declare.ServiceAccountKey, machine.SAKeyFile, signingKey)
	if signingKey != nil {
		for _, d := range k.dirs {
			d.carryPublicKeys(signingKey)
		}
	}

	ssh := k.agree(corev1.SSHAuthPrivateKey, func(d *kubeadmDir) *found {
		key, accepted := d.read(machine.SSHKeyFile), d.read(machine.SSHAuthorityFile)
		if key == nil && accepted == nil {
			return nil
		}
		return finding(d.prefix+machine.SSHKeyFile+" with "+machine.SSHAuthorityFile,
			secretsmanager.Material{corev1.SSHAuthPrivateKey: key, secretsmanager.DataAuthorizedKeys: accepted})
	})
	if ssh != nil && ssh.Data[corev1.SSHAuthPrivateKey] == nil {
		k.require(declare.SSHKeyPair, machine.SSHKeyFile, nil)
	} else {
		k.place(declare.SSHKeyPair, ssh)
	}
}

// secret returns the name of a role's Secret for this directory's machine.
func (d *kubeadmDir) secret(role string) string { return declare.SecretName(role, d.machine) }

// read returns nil for a missing file. An empty or unreadable one is refused, and so is a broken
// link, since taking it for absent would make a CA keyless.
func (d *kubeadmDir) read(path string) []byte {
	data, err := staticpod.ReadFile(d.FS, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if target, err := fs.ReadLink(d.FS, path); err == nil {
			d.refuse("%s is a symbolic link to %s, which is missing: restore that file, or remove the link", d.prefix+path, target)
		}
	case err != nil:
		d.refuse("%s%w", d.prefix, err)
	case len(data) == 0 && path != machine.TokensFile:
		d.refuse("%s is empty", d.prefix+path)
	default:
		return data
	}
	return nil
}

func (d *kubeadmDir) authority(name string) *found {
	base := machine.BasePath(name)
	switch cert, key := d.read(base+".crt"), d.read(base+".key"); {
	case key != nil && cert != nil:
		return foundCA(d.prefix+base+".crt with "+base+".key", cert, key)
	case cert != nil:
		return foundCA(d.prefix+base+".crt", cert, nil)
	case key != nil && slices.Contains(declare.ExtraCAs(), name):
		d.require(name, d.prefix+base+".crt", nil)
	}
	return nil
}

// leaf returns nil for a credential that is not there, or that a kubeconfig only refers to.
func (d *kubeadmDir) leaf(spec secretsmanager.Spec) *found {
	path := pathOf(spec)
	file := d.read(path)
	if file == nil {
		return nil
	}
	if _, ok := spec.(secretsmanager.KubeconfigSpec); !ok {
		keyPath := machine.BasePath(declare.RoleOf(spec.SecretName())) + ".key"
		return foundLeaf(d.prefix+path+" with "+keyPath, file, d.read(keyPath))
	}
	info, err := kubeconfig.Inspect(file)
	if err != nil {
		d.refuse("%s: %w", d.prefix+path, err)
	}
	if err != nil || info.Certificate == nil {
		return nil
	}
	return foundLeaf(d.prefix+path, info.User.CertPEM, info.User.KeyPEM)
}
