package controlplane

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager"
)

// FromClusterAPI is [FromKubeadm] for the Secrets in the namespace of a Cluster API cluster. It takes
// CLUSTER-ca, -proxy, -etcd and -sa. If etcd's CA has no key, it also takes
// CLUSTER-apiserver-etcd-client. Cluster API does not know whether a cluster is encrypted, so
// encryption may not be nil.
func FromClusterAPI(config Config, cluster string, secrets []corev1.Secret, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	a, err := newAdopter(config)
	if err != nil {
		return nil, err
	}
	prefix := strings.ToLower(hostname.Trim(cluster)) + "-"
	if prefix == "-" {
		return nil, errors.New("the cluster has no name")
	}
	list, err := secretsOf(secrets, func(s *corev1.Secret) bool { return strings.HasPrefix(s.Name, prefix) })
	if err != nil {
		return nil, err
	}
	const cert, key = corev1.TLSCertKey, corev1.TLSPrivateKeyKey
	for _, ca := range [][2]string{{CA, "ca"}, {FrontProxyCA, "proxy"}, {EtcdCA, "etcd"}} {
		a.require(ca[0], secretNamed(prefix+ca[1]), list.pair(prefix+ca[1], cert, key, foundCA))
	}
	// Here tls.crt is a public key.
	a.require(ServiceAccountKey, secretNamed(prefix+"sa"), list.pair(prefix+"sa", key, cert, foundSigningKey))
	a.place(EncryptionKey, a.encryption(encryption, nil))
	a.leaves(func(spec secretsmanager.Spec) *found {
		if spec.SecretName() != etcdClient {
			return nil
		}
		return list.pair(prefix+"apiserver-etcd-client", cert, key, foundLeaf)
	})
	return a.finish()
}
