package adopt

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// FromHyperShift reads the Secrets and ConfigMaps of a HyperShift control plane.
func FromHyperShift(config declare.Config, secrets []corev1.Secret, configMaps []corev1.ConfigMap, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	a, err := newAdopter(config)
	if err != nil {
		return nil, err
	}
	list, err := secretsOf(secrets, func(*corev1.Secret) bool { return true })
	if err != nil {
		return nil, err
	}
	const signingKey, encryptionConfig, etcdTLS, clientTrust = "sa-signing-key", "kas-secret-encryption-config", "etcd-client-tls", "client-ca"
	signers := hyperShiftSigners(list)
	take := func(name string) *found {
		defer delete(signers, name)
		return signers[name]
	}
	for _, ca := range [][2]string{
		{declare.CA, "root-ca"}, {declare.FrontProxyCA, "kas-aggregator-client-signer"}, {declare.ClientCA, "cluster-signer-ca"},
		{declare.ControlPlaneCA, "kube-control-plane-signer"}, {declare.AdminCA, "system-admin-signer"}, {declare.KubeletCA, "kube-apiserver-to-kubelet-signer"},
	} {
		a.require(ca[0], secretNamed(ca[1])+" with a CA and its key", take(ca[1]))
	}
	if a.ExternalEtcd {
		a.require(declare.EtcdCA, secretNamed(etcdTLS), list.pair(etcdTLS, "etcd-client-ca.crt", "", foundCA))
		a.offer(declare.EtcdClient, list.pair(etcdTLS, "etcd-client.crt", "etcd-client.key", foundLeaf))
	} else {
		a.require(declare.EtcdCA, secretNamed("etcd-signer")+" with a CA and its key", take("etcd-signer"))
	}
	a.place(declare.KonnectivityCA, take("konnectivity-signer"))
	a.require(declare.ServiceAccountKey, secretNamed(signingKey), list.pair(signingKey, "service-account.key", "service-account.pub", foundSigningKey))

	var ownEncryption *found
	if s := list[encryptionConfig]; s != nil {
		ownEncryption = finding(secretNamed(s.Name), Encrypted(s.Data["config.yaml"]))
	}
	a.place(declare.EncryptionKey, a.encryption(encryption, ownEncryption))

	i := slices.IndexFunc(configMaps, func(c corev1.ConfigMap) bool {
		return c.Name == clientTrust && (list[signingKey] == nil || c.Namespace == list[signingKey].Namespace)
	})
	if i < 0 {
		a.refuse("ConfigMap %q is missing, and only it says whose clients the API server accepts", clientTrust)
		return a.finish()
	}
	trusted := []byte(configMaps[i].Data[secretsmanager.DataCACert])
	for _, name := range slices.Sorted(maps.Keys(signers)) {
		certs, _ := pki.ParseCertificates(signers[name].Data[secretsmanager.DataCACert]) // damage is reported once it has a place
		a.keep(name, signers[name], len(certs) > 0 && holds(trusted, certs[0]))
	}
	a.clientTrust(`ConfigMap "`+clientTrust+`"`, trusted)
	return a.finish()
}

// hyperShiftSigners returns each Secret that has a CA's key. They are found by content, since new
// releases bring new ones.
func hyperShiftSigners(list secretList) map[string]*found {
	signers := map[string]*found{}
	for name, s := range list {
		if len(s.Data[secretsmanager.DataCAKey]) > 0 {
			signers[name] = list.pair(name, secretsmanager.DataCACert, secretsmanager.DataCAKey, foundCA)
		} else if certs, err := pki.ParseCertificates(s.Data[corev1.TLSCertKey]); err == nil && certs[0].IsCA && len(s.Data[corev1.TLSPrivateKeyKey]) > 0 {
			signers[name] = list.pair(name, corev1.TLSCertKey, corev1.TLSPrivateKeyKey, foundCA)
		}
	}
	return signers
}
