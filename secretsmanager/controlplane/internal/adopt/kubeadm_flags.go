package adopt

import (
	"slices"
	"strings"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// filesFor returns the files that flags name for a file of the layout, whether they read that one or another.
func (d *kubeadmDir) filesFor(path string) []staticpod.File {
	return slices.DeleteFunc(d.Files(), func(file staticpod.File) bool { return !slices.Contains(machine.DutyOf(file.Flag).Paths, path) })
}

// inUse returns a file of the layout or, if the directory lacks it, the one that a flag names in its place.
func (d *kubeadmDir) inUse(path, key string) *found {
	if data := d.read(path); data != nil {
		return finding(d.prefix+path, secretsmanager.Material{key: data})
	}
	for _, file := range d.filesFor(path) {
		if data := d.Content(file); data != nil {
			return finding(d.prefix+file.String(), secretsmanager.Material{key: data})
		}
	}
	return nil
}

func (d *kubeadmDir) staticTokens() *found {
	return d.inUse(machine.TokensFile, secretsmanager.DataStaticTokens)
}

func (d *kubeadmDir) encryptionConfig() *found {
	return d.inUse(machine.EncryptionFile, secretsmanager.DataEncryptionConfig)
}

// carryPublicKeys adds each key with which this API server verifies tokens.
func (d *kubeadmDir) carryPublicKeys(signingKey *found) {
	keys := machine.KeysIn(d.Peek(machine.SAPublicFile))
	for _, file := range d.filesFor(machine.SAPublicFile) {
		keys = append(keys, machine.KeysIn(d.Content(file))...)
	}
	own := signingKey.Data[secretsmanager.DataPublicKeys]
	accepted := machine.KeysIn(own)
	if own == nil {
		accepted = machine.KeysIn(signingKey.Data[secretsmanager.DataSigningKey])
	}
	// A damaged file is left as it is, so that it is reported.
	if accepted != nil && machine.Lacks(accepted, keys) {
		addTo(&accepted, keys...)
		signingKey.Data[secretsmanager.DataPublicKeys] = []byte(strings.Join(accepted, ""))
	}
}

// accountForFlags refuses a flag whose key, certificate, bundle or tokens the adoption would leave
// behind. A flag for which the set has nothing, such as --oidc-ca-file, keeps its file.
func (d *kubeadmDir) accountForFlags() {
	for _, file := range d.Files() {
		duty := machine.DutyOf(file.Flag)
		if duty.Secrets == nil {
			continue
		}
		i := slices.IndexFunc(duty.Secrets, func(role string) bool { return d.spec(d.secret(role)) != nil })
		switch {
		case i < 0:
			d.refuse("%s%s needs %q, which the set lacks: leave Config.ExternalEtcd unset", d.prefix, file, duty.Secrets[0])
		case duty.Leaf:
			d.accountForLeaf(file, duty.Secrets[i], duty.Paths[i])
		default:
			d.accountForRoot(file, duty.Secrets[i], duty.Paths[i])
		}
	}
}

func (d *kubeadmDir) accountForLeaf(file staticpod.File, role, path string) {
	if d.Which(file, path) != "" || d.taken[d.secret(role)] != nil {
		return
	}
	// A certificate from a CA outside the set is someone else's to renew, and so is its key.
	spec := d.spec(d.secret(role))
	for _, certificate := range d.filesFor(pathOf(spec)) {
		chain, ca := machine.ChainIn(d.Content(certificate)), d.taken[leafOf(spec).ca]
		if chain != nil && ca != nil && !machine.IssuedUnder(ca.Data[secretsmanager.DataCACert], chain) {
			return
		}
	}
	d.refuse("%s%s is not %s, where its successor will be: make %[3]s a symbolic link to that file, or move the file there and set --%s=%s",
		d.prefix, file, path, file.Name, d.HostPath(path))
}

func (d *kubeadmDir) accountForRoot(file staticpod.File, root, path string) {
	isOwn := d.Which(file, path) != ""
	content := d.Content(file)
	if root == declare.EncryptionKey && content == nil {
		d.accountForGivenEncryption(file)
		return
	}
	// The controller manager has signed with the CA's own file until now.
	if bundle, isSigner := strings.CutSuffix(path, "-signer.crt"); isSigner && !isOwn {
		path = bundle + ".crt"
	}
	own := d.Peek(path)
	switch isBundle := strings.HasSuffix(path, ".crt") && !strings.HasPrefix(file.Name, "cluster-signing-"); {
	case content == nil && own == nil:
		d.refuse("%s%s is not in the directory: copy that file to %s, or make %[3]s a symbolic link to it", d.prefix, file, path)
	case isOwn:
	case content == nil && path == machine.SAPublicFile && d.anyReads(path):
		d.refuse("%s%s is not in the directory: append its keys to %s, and remove the flag", d.prefix, file, path)
	case content == nil: // the layout's file is its copy
	case isBundle:
		cas := []string{root}
		if root == declare.JoinedClientCAs {
			cas = d.ClientCAs()
		}
		d.bundles = append(d.bundles, bundle{d.prefix + file.String(), content, cas, "append it to " + path})
	case path == machine.SAPublicFile || own == nil && !strings.HasPrefix(path, "pki/"): // it has been taken in
	case machine.Lacks(keysOrTokensIn(own), keysOrTokensIn(content)):
		remedy := "put what the cluster runs on there"
		if strings.HasPrefix(file.Name, "cluster-signing-") && root == declare.CA {
			remedy = "if it is a CA for clients alone, copy it and its key to pki/client-ca.crt and pki/client-ca.key"
		}
		d.refuse("%s%s has a key that %s lacks, so adoption would leave it behind: %s", d.prefix, file, path, remedy)
	}
}

func (d *kubeadmDir) anyReads(path string) bool {
	return slices.ContainsFunc(d.filesFor(path), func(file staticpod.File) bool { return d.Which(file, path) != "" })
}

// accountForGivenEncryption covers a configuration that is out of sight, so that only the caller can give it.
func (d *kubeadmDir) accountForGivenEncryption(file staticpod.File) {
	f := d.taken[declare.EncryptionKey]
	if f != nil && sameKeys(f.Data[secretsmanager.DataEncryptionConfig], secretsmanager.Unencrypted()[secretsmanager.DataEncryptionConfig]) {
		d.refuse("%s%s shows that the cluster is not unencrypted: pass Encrypted with that file", d.prefix, file)
	}
}
