package adopt

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

const (
	hyperShiftEtcdClient = "etcd-client-tls"
	hyperShiftEtcdSigner = "etcd-signer"
	hyperShiftClientCAs  = "client-ca"

	hyperShiftAdmin     = "admin-kubeconfig"
	hyperShiftBootstrap = "bootstrap-kubeconfig"
)

// HyperShift returns the source for the Secrets and ConfigMaps of a HyperShift control plane.
func HyperShift(secrets []corev1.Secret, configMaps []corev1.ConfigMap) (Source, error) {
	list, err := secretsOf(secrets, func(*corev1.Secret) bool { return true })
	if err != nil {
		return Source{}, err
	}
	h := hyperShiftSet{list, map[string][]byte{}}
	for _, c := range configMaps {
		if c.Namespace == list.namespace() {
			h.bundles[c.Name] = []byte(c.Data[secretsmanager.DataCACert])
		}
	}
	return Source{outline: h.outline(), read: h.read, configFunc: "ConfigFromHyperShift"}, nil
}

type hyperShiftSet struct {
	secretList
	// bundles has the ca.crt of each ConfigMap.
	bundles map[string][]byte
}

func (h hyperShiftSet) kubeconfig(name string) []byte {
	return h.data(name, secretsmanager.DataKubeconfig)
}

func (h hyperShiftSet) outline() declare.Config {
	config := declare.Config{Identities: declare.OpenShift, Namespace: h.namespace(), ScopeLabel: "hypershift.openshift.io/kubeconfig"}
	config.InternalEndpoint = endpointOf(h.kubeconfig(hyperShiftBootstrap))
	config.Endpoint = cmp.Or(endpointOf(h.kubeconfig(hyperShiftAdmin)), config.InternalEndpoint)
	if service, err := hostname.ParseEndpoint(endpointOf(h.kubeconfig("service-network-admin-kubeconfig"))); err == nil {
		config.ServicePort = service.Port
	}
	// An etcd that someone else runs has its own CA, which comes with the client.
	config.ExternalEtcd = h.data(hyperShiftEtcdClient, "etcd-client-ca.crt") != nil && !h.etcdSignerIssuedClient()

	for _, client := range [][2]string{
		{"hcco-client", "hcco-signer"}, {"kas-bootstrap-container-client", "kas-bootstrap-container-signer"},
		{"openshift-authenticator-cert", declare.ClientCA}, {"metrics-client", declare.ClientCA},
	} {
		name, ca := client[0], client[1]
		chain := machine.ChainIn(h.data(name, corev1.TLSCertKey))
		if chain == nil || ca != declare.ClientCA && !h.signsClients(h.data(ca, secretsmanager.DataCACert)) {
			continue
		}
		if ca != declare.ClientCA {
			addTo(&config.KeptClientCAs, ca)
		}
		who := chain[0].Subject
		config.Clients = append(config.Clients, declare.Client{Name: name, User: who.CommonName, Groups: who.Organization, CA: ca, Scope: declare.ScopeLocal})
	}
	return config
}

func (h hyperShiftSet) etcdSignerIssuedClient() bool {
	return machine.IssuedUnder(h.data(hyperShiftEtcdSigner, secretsmanager.DataCACert), machine.ChainIn(h.data(hyperShiftEtcdClient, "etcd-client.crt")))
}

// signsClients reports whether the API server trusts a CA for clients.
func (h hyperShiftSet) signsClients(ca []byte) bool {
	certs := certificatesIn(ca)
	return len(certs) > 0 && holds(h.bundles[hyperShiftClientCAs], certs[0])
}

func (h hyperShiftSet) read(a *adopter, encryption secretsmanager.Material) {
	h.takeCAs(a)
	const signingKey, encryptionConfig = "sa-signing-key", "kas-secret-encryption-config"
	a.require(declare.ServiceAccountKey, secretNamed(signingKey), h.pair(signingKey, "service-account.key", "service-account.pub", foundSigningKey))

	var ownEncryption *found
	if s := h.secretList[encryptionConfig]; s != nil {
		ownEncryption = finding(secretNamed(s.Name), Encrypted(s.Data["config.yaml"]))
	}
	a.place(declare.EncryptionKey, a.encryption(encryption, ownEncryption))
	h.noteBundles(a)
	h.noteLeaves(a)
}

func (h hyperShiftSet) takeCAs(a *adopter) {
	signers := hyperShiftSigners(h.secretList)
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
		a.require(declare.EtcdCA, secretNamed(hyperShiftEtcdClient), h.pair(hyperShiftEtcdClient, "etcd-client-ca.crt", "", foundCA))
		a.offer(declare.EtcdClient, h.pair(hyperShiftEtcdClient, "etcd-client.crt", "etcd-client.key", foundLeaf))
	} else {
		a.require(declare.EtcdCA, secretNamed(hyperShiftEtcdSigner)+" with a CA and its key", take(hyperShiftEtcdSigner))
	}
	a.place(declare.KonnectivityCA, take("konnectivity-signer"))

	if _, ok := h.bundles[hyperShiftClientCAs]; !ok {
		a.refuse("ConfigMap %q is missing, and only it says whose clients the API server accepts", hyperShiftClientCAs)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(signers)) {
		a.keep(name, signers[name], h.signsClients(signers[name].Data[secretsmanager.DataCACert]))
	}
	// As one more certificate of another CA, it would stay trusted after its own rotation.
	kubelets := a.taken[declare.KubeletCA]
	if kubelets != nil && h.signsClients(kubelets.Data[secretsmanager.DataCACert]) && !slices.Contains(a.KeptClientCAs, declare.KubeletCA) {
		a.refuseUntil(func(c *declare.Config) { addTo(&c.KeptClientCAs, declare.KubeletCA) },
			"ConfigMap %q trusts %s for clients: add %q to Config.KeptClientCAs", hyperShiftClientCAs, kubelets.origin, declare.KubeletCA)
	}
}

func (h hyperShiftSet) noteBundles(a *adopter) {
	note := func(name string, cas ...string) {
		if len(h.bundles[name]) > 0 {
			a.carry(`ConfigMap "`+name+`"`, h.bundles[name], cas...)
		}
	}
	note(hyperShiftClientCAs, a.ClientCAs()...)
	note("root-ca", declare.CA)
	note("kubelet-client-ca", declare.KubeletCA, declare.ClientCA)
	note("aggregator-client-ca", declare.FrontProxyCA)
	note("konnectivity-ca-bundle", declare.KonnectivityCA)
	if !a.ExternalEtcd {
		note("etcd-ca", declare.EtcdCA)
	}
}

func (h hyperShiftSet) noteLeaves(a *adopter) {
	const cert = corev1.TLSCertKey
	for _, leaf := range [][3]string{
		{declare.APIServer, "kas-server-crt", cert},
		{declare.APIServer, "kas-server-private-crt", cert},
		{declare.KubeletClient, "kas-kubelet-client-crt", cert},
		{declare.FrontProxyClient, "kas-aggregator-crt", cert},
		{declare.ControllerManager, "kube-controller-manager", cert},
		{declare.Scheduler, "kube-scheduler-client", cert},
		{declare.Admin, "system-admin-client", cert},
		{declare.EtcdClient, hyperShiftEtcdClient, "etcd-client.crt"},
		{declare.EtcdServer, "etcd-server-tls", "server.crt"},
		{declare.EtcdPeer, "etcd-peer-tls", "peer.crt"},
		{declare.KonnectivityServer, "konnectivity-server", cert},
		{declare.KonnectivityCluster, "konnectivity-cluster", cert},
		{declare.KonnectivityDial, "konnectivity-client", cert},
		{declare.KonnectivityAgent, "konnectivity-agent", cert},
		{"kas-bootstrap-client", "kas-bootstrap-client", cert},
	} {
		a.noteCertificate(leaf[0], secretNamed(leaf[1]), h.data(leaf[1], leaf[2]))
	}
	for _, client := range a.Clients {
		a.noteCertificate(client.Name, secretNamed(client.Name), h.data(client.Name, cert))
	}
	// The servers' CA signs no client here, so it may take in whatever else a kubeconfig trusts.
	for _, file := range [][2]string{
		{declare.Admin, hyperShiftAdmin}, {"kas-bootstrap-client", hyperShiftBootstrap},
		{"hcco-client", "hcco-kubeconfig"}, {"kas-bootstrap-container-client", "kas-bootstrap-container-kubeconfig"},
	} {
		a.noteKubeconfig(file[0], secretNamed(file[1]), h.kubeconfig(file[1]), "")
	}
	// The components' kubeconfigs have the address of the Service, as this one does.
	const service = "service-network-admin-kubeconfig"
	if endpoint := endpointOf(h.kubeconfig(service)); endpoint != "" {
		for _, component := range []string{declare.ControllerManager, declare.Scheduler} {
			a.noteAddress(component, secretNamed(service), endpoint)
		}
	}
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
