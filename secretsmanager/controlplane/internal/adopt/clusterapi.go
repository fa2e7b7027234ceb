package adopt

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// clusterAPIKubeconfig is the data key of a kubeconfig that Cluster API reads.
const clusterAPIKubeconfig = "value"

// ClusterAPI returns the source for the Secrets of a Cluster API cluster.
func ClusterAPI(cluster string, secrets []corev1.Secret) (Source, error) {
	cluster = strings.ToLower(hostname.Trim(cluster))
	if cluster == "" {
		return Source{}, errors.New("the cluster has no name")
	}
	list, err := secretsOf(secrets, func(s *corev1.Secret) bool { return strings.HasPrefix(s.Name, cluster+"-") })
	if err != nil {
		return Source{}, err
	}
	c := clusterAPISet{list, cluster}
	return Source{outline: c.outline(), read: c.read, configFunc: "ConfigFromClusterAPI"}, nil
}

type clusterAPISet struct {
	secretList
	cluster string
}

func (c clusterAPISet) name(purpose string) string { return c.cluster + "-" + purpose }

func (c clusterAPISet) outline() declare.Config {
	file := c.data(c.name("kubeconfig"), clusterAPIKubeconfig)
	config := declare.Config{Endpoint: endpointOf(file), ClusterName: c.cluster}
	if chain := machine.ChainIn(file); chain != nil {
		who := chain[0].Subject
		config.Clients = []declare.Client{{Name: c.name("kubeconfig"), User: who.CommonName, Groups: who.Organization, DataKey: clusterAPIKubeconfig}}
	}
	config.ExternalEtcd = c.secretList[c.name("apiserver-etcd-client")] != nil
	return config
}

// endpointOf returns the server of a kubeconfig as Config.Endpoint spells it, or "" if it has none.
func endpointOf(file []byte) string {
	endpoint, err := hostname.ParseEndpoint(inspect(file).Server)
	switch {
	case err != nil:
		return ""
	case endpoint.Path != "":
		return endpoint.URL()
	}
	return strings.TrimPrefix(endpoint.URL(), "https://")
}

func (c clusterAPISet) read(a *adopter, encryption secretsmanager.Material) {
	const cert, key = corev1.TLSCertKey, corev1.TLSPrivateKeyKey
	for _, ca := range [][2]string{{declare.CA, "ca"}, {declare.FrontProxyCA, "proxy"}, {declare.EtcdCA, "etcd"}} {
		a.require(ca[0], secretNamed(c.name(ca[1])), c.pair(c.name(ca[1]), cert, key, foundCA))
	}
	// Here tls.crt is a public key.
	a.require(declare.ServiceAccountKey, secretNamed(c.name("sa")), c.pair(c.name("sa"), key, cert, foundSigningKey))
	a.place(declare.EncryptionKey, a.encryption(encryption, nil))

	// All machines share this client.
	etcdClient := c.name("apiserver-etcd-client")
	a.leaves(func(spec secretsmanager.Spec) *found {
		if declare.RoleOf(spec.SecretName()) != declare.EtcdClient {
			return nil
		}
		return c.pair(etcdClient, cert, key, foundLeaf)
	})
	for _, spec := range a.specs {
		if declare.RoleOf(spec.SecretName()) == declare.EtcdClient {
			a.noteCertificate(spec.SecretName(), secretNamed(etcdClient), c.data(etcdClient, cert))
		}
	}

	own := c.name("kubeconfig")
	file := c.data(own, clusterAPIKubeconfig)
	a.noteKubeconfig(own, secretNamed(own), file, "append it to tls.crt of "+secretNamed(c.name("ca"))+", if it may also sign clients")
	// Whether or not the set replaces that kubeconfig, it is the one place that has the endpoint.
	if endpoint := endpointOf(file); endpoint != "" && !sameAddress(endpoint, a.Endpoint) {
		a.refuse("%s dials %s, and the set's kubeconfigs would not: correct Config.Endpoint", secretNamed(own), endpoint)
	}
}
