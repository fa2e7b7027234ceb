package controlplane

import (
	"io/fs"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/adopt"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// Encrypted returns the encryption argument of the From functions for a cluster that runs with this
// EncryptionConfiguration. For a cluster with none, pass [secretsmanager.Unencrypted].
func Encrypted(config []byte) secretsmanager.Material {
	return adopt.Encrypted(config)
}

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
	return adopt.FromKubeadm(declare.Config(config), dir, encryption)
}

// FromClusterAPI is [FromKubeadm] for the Secrets in the namespace of a Cluster API cluster. It takes
// CLUSTER-ca, -proxy, -etcd and -sa. If etcd's CA has no key, it also takes
// CLUSTER-apiserver-etcd-client. Cluster API does not know whether a cluster is encrypted, so
// encryption may not be nil.
func FromClusterAPI(config Config, cluster string, secrets []corev1.Secret, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	return adopt.FromClusterAPI(declare.Config(config), cluster, secrets, encryption)
}

// FromGardener is [FromKubeadm] for the Secrets in the namespace of a Gardener control plane. It
// takes every root of the gardenlet's secrets manager, the static tokens, the users' monitoring
// password and the VPN's TLS-auth key. Extensions keep their own. A CA that has no role here must be
// named in [Config.KeptCAs], and the error lists what config lacks.
//
// A rotation that is under way goes on: each root is in the phase in which Gardener's components
// have it. If encryption is nil, it comes from the newest Secret with the API server's configuration.
func FromGardener(config Config, secrets []corev1.Secret, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	return adopt.FromGardener(declare.Config(config), secrets, encryption)
}

// FromHyperShift is [FromKubeadm] for all Secrets and ConfigMaps in the namespace of a HyperShift
// control plane. Use the [OpenShift] identities. A signer that has no role here must be named in
// [Config.KeptClientCAs] if the ConfigMap client-ca trusts it, and otherwise in [Config.KeptCAs].
// The error lists them.
//
// With [Config.ExternalEtcd], etcd's CA and its client come from the Secret etcd-client-tls. If
// encryption is nil, it comes from the Secret kas-secret-encryption-config.
func FromHyperShift(config Config, secrets []corev1.Secret, configMaps []corev1.ConfigMap, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	return adopt.FromHyperShift(declare.Config(config), secrets, configMaps, encryption)
}
