package controlplane

import (
	"context"
	"errors"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// WriteKubeadm writes a result into dir in the layout of kubeadm's /etc/kubernetes, and adds
// static-tokens.csv, encryption-config.yaml, ssh/ and pki/ca-signer.crt. That last is the one
// certificate that signs, while each ca.crt is a bundle that starts with it. A CA whose key the
// store does not hold gets no key file. [Flags] tells the components where everything is.
//
// It writes nothing if a secret of the layout has failed, if the directory has a root that the store
// has never held ([UnknownRootError]), or if the directory is another machine's or was written from a
// later state of a root ([secretsmanager.ErrRefused]). A certificate that is due and cannot be renewed
// holds nothing back: the rest is written, and the error says when that one expires.
//
// A secret on which the static pods in dir/manifests would fail is held back, with all that cannot
// work without it. The rest is written, so that renewals go on, and the error wraps
// [secretsmanager.ErrRefused] and names the flag to change. See [CheckManifests].
//
// For a set with [Config.Machines], use [FilesOf] and [WriteAdmin].
//
// Each file is replaced atomically, and what verifiers trust comes before what relies on it. A file
// that is already right is not touched, and none is deleted. After a crash, call it again.
func WriteKubeadm(dir string, result *secretsmanager.Result) error {
	return publicError(machine.WriteKubeadm(dir, result))
}

// WriteAdmin is [WriteKubeadm] for the files that belong to no one machine: every root with its keys,
// the static tokens, admin.conf and super-admin.conf. They are for whoever runs the cluster, so the
// directory of one of [Config.Machines] is refused.
func WriteAdmin(dir string, result *secretsmanager.Result) error {
	return publicError(machine.WriteAdmin(dir, result))
}

// CheckKubeadm makes the checks of [WriteKubeadm] against a store as it is, and writes nothing. Call
// it before Generate: with a lost store, Generate would make new roots, and those would stand in the
// way of adopting the directory's.
func CheckKubeadm(ctx context.Context, dir string, store secretsmanager.Store) error {
	return publicError(machine.CheckKubeadm(ctx, dir, store))
}

// UnknownRootError means that a directory has keys that the store has never held, so writing there
// could destroy their only copy. It wraps [secretsmanager.ErrRefused].
type UnknownRootError struct {
	Name string // of the root
	Path string // of the file
}

func (e *UnknownRootError) Error() string {
	return (*machine.UnknownRootError)(e).Error()
}

// Unwrap returns [secretsmanager.ErrRefused].
func (*UnknownRootError) Unwrap() error { return secretsmanager.ErrRefused }

// publicError gives an error of package machine the type that callers can name.
func publicError(err error) error {
	if unknown, ok := errors.AsType[*machine.UnknownRootError](err); ok {
		return (*UnknownRootError)(unknown)
	}
	return err
}
