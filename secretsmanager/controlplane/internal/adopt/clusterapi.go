package adopt

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// FromClusterAPI reads the Secrets of a Cluster API cluster.
func FromClusterAPI(config declare.Config, cluster string, secrets []corev1.Secret, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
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
	for _, ca := range [][2]string{{declare.CA, "ca"}, {declare.FrontProxyCA, "proxy"}, {declare.EtcdCA, "etcd"}} {
		a.require(ca[0], secretNamed(prefix+ca[1]), list.pair(prefix+ca[1], cert, key, foundCA))
	}
	// Here tls.crt is a public key.
	a.require(declare.ServiceAccountKey, secretNamed(prefix+"sa"), list.pair(prefix+"sa", key, cert, foundSigningKey))
	a.place(declare.EncryptionKey, a.encryption(encryption, nil))
	a.leaves(func(spec secretsmanager.Spec) *found {
		if spec.SecretName() != declare.EtcdClient {
			return nil
		}
		return list.pair(prefix+"apiserver-etcd-client", cert, key, foundLeaf)
	})
	return a.finish()
}
