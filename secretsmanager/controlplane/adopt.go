package controlplane

import (
	"errors"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/adopt"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// Encrypted returns the encryption argument of the From functions for a cluster that runs with this
// EncryptionConfiguration. For a cluster with none, pass [secretsmanager.Unencrypted].
func Encrypted(config []byte) secretsmanager.Material {
	return adopt.Encrypted(config)
}

// ConfigFromKubeadm returns the Config that describes a cluster, from a directory in the layout of
// /etc/kubernetes, such as os.DirFS("/etc/kubernetes"). With the directories of several machines, it
// has [Config.Machines].
//
// Like all ConfigFrom functions, it returns a Config under which no identity, host or address
// changes, and which holds no secret. Keep it: every later call of [Specs] needs it. What the source
// does not show stays empty, and faults of the source are left to its From function.
func ConfigFromKubeadm(dirs ...fs.FS) (Config, error) { return configOf(adopt.Kubeadm(dirs)) }

// FromKubeadm reads a directory in the layout of /etc/kubernetes, for [secretsmanager.Manager.Adopt].
// config comes from [ConfigFromKubeadm]. It takes the CAs, the service-account key, the static
// tokens and the SSH key. Of a CA that has no key file, it also takes the certificates and
// kubeconfigs, which cannot be issued again. The others are issued anew.
//
// encryption is [Encrypted] or [secretsmanager.Unencrypted]. It may be nil if the directory has the
// configuration, as encryption-config.yaml or where the API server's manifest names it.
//
// Like all From functions it writes nothing, and refuses to lose anything: a root, a trusted
// certificate, a user or group, a host or a kubeconfig's address. The error wraps
// [secretsmanager.ErrRefused], and names each such file with the remedy.
func FromKubeadm(config Config, dir fs.FS, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	return FromKubeadmMachines(config, []fs.FS{dir}, encryption)
}

// FromKubeadmMachines is [FromKubeadm] for the directories of all machines of a control plane, in
// any order. They must have the same roots, and a root's key may be in only one of them.
func FromKubeadmMachines(config Config, dirs []fs.FS, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	source, err := adopt.Kubeadm(dirs)
	if err != nil {
		return nil, err
	}
	return source.Adoptions(declare.Config(config), encryption)
}

// CheckManifests returns an error if the static pods in dir/manifests could not follow a rotation of
// the named roots, or of all roots if none is named. The error wraps [secretsmanager.ErrRefused] and
// names each flag to change. kubeadm's own manifests need two such changes.
//
// Every write to the directory makes this check for its own files, and holds back those that fail it.
// Call CheckManifests to learn of it sooner: after an adoption, and before asking for a rotation.
func CheckManifests(dir string, roots ...string) error {
	if dir == "" {
		return errors.New("the directory has no name")
	}
	return machine.CheckManifests(os.DirFS(dir), roots)
}

// ConfigFromClusterAPI is [ConfigFromKubeadm] for the Secrets in the namespace of a Cluster API
// cluster. They show the endpoint, and nothing of the machines or the service ranges.
func ConfigFromClusterAPI(cluster string, secrets []corev1.Secret) (Config, error) {
	return configOf(adopt.ClusterAPI(cluster, secrets))
}

// FromClusterAPI is [FromKubeadm] for the Secrets in the namespace of a Cluster API cluster. It takes
// CLUSTER-ca, -proxy, -etcd and -sa. If etcd's CA has no key, it also takes
// CLUSTER-apiserver-etcd-client. Cluster API does not know whether a cluster is encrypted, so
// encryption may not be nil.
func FromClusterAPI(config Config, cluster string, secrets []corev1.Secret, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	source, err := adopt.ClusterAPI(cluster, secrets)
	if err != nil {
		return nil, err
	}
	return source.Adoptions(declare.Config(config), encryption)
}

// ConfigFromGardener is [ConfigFromKubeadm] for the Secrets in the namespace of a Gardener control plane.
func ConfigFromGardener(secrets []corev1.Secret) (Config, error) {
	return configOf(adopt.Gardener(secrets))
}

// FromGardener is [FromKubeadm] for the Secrets in the namespace of a Gardener control plane. It
// takes every root of the gardenlet's secrets manager, the static tokens, the users' monitoring
// password and the VPN's TLS-auth key. Extensions keep their own.
//
// A rotation that is under way goes on: each root is in the phase in which Gardener's components
// have it. If encryption is nil, it comes from the newest Secret with the API server's configuration.
func FromGardener(config Config, secrets []corev1.Secret, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	source, err := adopt.Gardener(secrets)
	if err != nil {
		return nil, err
	}
	return source.Adoptions(declare.Config(config), encryption)
}

// ConfigFromHyperShift is [ConfigFromKubeadm] for all Secrets and ConfigMaps in the namespace of a
// HyperShift control plane.
func ConfigFromHyperShift(secrets []corev1.Secret, configMaps []corev1.ConfigMap) (Config, error) {
	return configOf(adopt.HyperShift(secrets, configMaps))
}

// FromHyperShift is [FromKubeadm] for all Secrets and ConfigMaps in the namespace of a HyperShift
// control plane. It takes every signer, and keeps one that has no role here under its own name.
//
// With [Config.ExternalEtcd], etcd's CA and its client come from the Secret etcd-client-tls. If
// encryption is nil, it comes from the Secret kas-secret-encryption-config.
func FromHyperShift(config Config, secrets []corev1.Secret, configMaps []corev1.ConfigMap, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	source, err := adopt.HyperShift(secrets, configMaps)
	if err != nil {
		return nil, err
	}
	return source.Adoptions(declare.Config(config), encryption)
}

func configOf(source adopt.Source, err error) (Config, error) {
	if err != nil {
		return Config{}, err
	}
	config, err := source.Config()
	return Config(config), err
}
