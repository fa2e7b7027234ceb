package controlplane

import (
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Specs returns the specs of every secret of the control plane, for [secretsmanager.Manager.Generate].
// It makes no key and is cheap enough to call on every pass. Append specs of your own as you like.
func Specs(config Config) ([]secretsmanager.Spec, error) {
	p, err := config.normalize()
	if err != nil {
		return nil, err
	}
	b := &builder{plane: p, specs: make([]secretsmanager.Spec, 0, 32)}
	b.addRoots()
	b.addAPIServer()
	b.addEtcd()
	b.addComponents()
	b.addTunnel()
	b.addOwner()
	b.addVPA()
	if err := b.addMonitoring(); err != nil {
		return nil, err
	}
	if err := b.addClients(); err != nil {
		return nil, err
	}
	b.add(secretsmanager.StaticTokensSpec{Name: StaticTokens, Users: append(b.tokenUsers, secretsmanager.TokenUser{Name: healthCheckUser})})
	return b.specs, nil
}

// ClientCABundle returns the name of the Secret whose ca.crt the API server must trust for clients.
// It never holds the front proxy's or etcd's CA.
func ClientCABundle(config Config) (string, error) {
	p, err := config.normalize()
	if err != nil {
		return "", err
	}
	return p.clientCABundle(), nil
}

func (p *plane) clientCABundle() string {
	if cas := p.clientCAs(); len(cas) == 1 {
		return secretsmanager.BundleName(cas[0])
	}
	return joinedClientCAs
}

// ObsoleteRoots returns the roots that a control plane may once have had and the specs no longer
// want, such as [VPNCA] after a change of tunnel. Pass them to [secretsmanager.Manager.Cleanup] once
// the change is rolled out. Those that are not stored do no harm there.
//
// It names only the CAs of tunnels and of the metrics server. Any other CA may have signed
// credentials outside the store, so deleting it is left to you.
func ObsoleteRoots(specs []secretsmanager.Spec) []string {
	return slices.DeleteFunc([]string{VPNCA, KonnectivityCA, MetricsServerCA}, func(root string) bool { return among(specs, root) })
}

// CAs returns the names of the CAs among the specs, for the Names of a [secretsmanager.Rotation].
// Which ones a control plane has depends on its identities, tunnel and further CAs.
func CAs(specs []secretsmanager.Spec) []string {
	var names []string
	for _, spec := range specs {
		switch spec.(type) {
		case secretsmanager.CASpec, *secretsmanager.CASpec:
			names = append(names, spec.SecretName())
		}
	}
	return names
}

func among(specs []secretsmanager.Spec, name string) bool {
	return slices.ContainsFunc(specs, func(spec secretsmanager.Spec) bool { return spec != nil && spec.SecretName() == name })
}

// builder collects the specs of a plane.
type builder struct {
	*plane
	specs      []secretsmanager.Spec
	tokenUsers []secretsmanager.TokenUser
}

func (b *builder) add(spec secretsmanager.Spec) { b.specs = append(b.specs, spec) }

func (b *builder) authority(name string) {
	b.add(secretsmanager.CASpec{Name: name, CommonName: b.set.caNames[name], Validity: b.CAValidity, Key: b.Key})
}

func (b *builder) certificate(name, duty string, who subject, usage pki.Usage, hosts []string) secretsmanager.CertificateSpec {
	return secretsmanager.CertificateSpec{
		Name: name, CA: b.signer(duty), CommonName: who.name, Organizations: who.groups,
		Hosts: hosts, Usage: usage, Validity: b.Validity, Key: b.Key,
	}
}

func (b *builder) server(name, duty string, who subject, hosts []string) {
	b.add(b.certificate(name, duty, who, pki.ServerAuth, hosts))
}

func (b *builder) client(name, duty string, who subject) {
	b.add(b.certificate(name, duty, who, pki.ClientAuth, nil))
}

func (b *builder) peer(name, duty string, who subject, hosts []string) {
	b.add(b.certificate(name, duty, who, pki.ServerAuth|pki.ClientAuth, hosts))
}

func (b *builder) addRoots() {
	b.authority(CA)
	b.authority(FrontProxyCA)
	b.authority(EtcdCA)
	for _, ca := range extraCAs() {
		if b.has(ca) {
			b.authority(ca)
		}
	}
	for _, ca := range slices.Concat(b.KeptCAs, b.KeptClientCAs) {
		b.authority(ca)
	}
	if b.clientCABundle() == joinedClientCAs {
		b.add(secretsmanager.BundleSpec{Name: joinedClientCAs, CAs: b.clientCAs()})
	}
	b.add(secretsmanager.SigningKeySpec{Name: ServiceAccountKey, Key: b.ServiceAccountKey})
	b.add(secretsmanager.EncryptionKeySpec{Name: EncryptionKey, Provider: b.EncryptionProvider, Resources: b.EncryptedResources})
	b.add(secretsmanager.SSHKeySpec{Name: SSHKeyPair, Key: b.SSHKey})
}

func (b *builder) addAPIServer() {
	b.server(APIServer, CA, b.set.apiServer, b.apiServerHosts())
	b.client(kubeletClient, KubeletCA, b.set.kubeletClient)
	b.client(frontProxyClient, FrontProxyCA, b.set.frontProxyClient)
	b.client(etcdClient, EtcdCA, b.set.etcdClient)
}

func (b *builder) addEtcd() {
	if b.ExternalEtcd {
		return
	}
	server, peer := as(etcdServer), as(etcdPeer)
	if b.Identities == Kubeadm {
		server, peer = as(b.NodeName), as(b.NodeName)
	}
	// etcd dials itself with its serving certificate, so that one is a client's too.
	b.peer(etcdServer, EtcdCA, server, b.etcdHosts())
	b.peer(etcdPeer, EtcdPeerCA, peer, b.etcdHosts())
	b.client(etcdHealthClient, EtcdCA, as("kube-etcd-healthcheck-client"))
}

func (b *builder) addComponents() {
	for _, component := range []string{ControllerManager, Scheduler} {
		b.login(component, ControlPlaneCA, ScopeLocal, as("system:"+component, b.set.componentGroups...))
	}
	switch b.Identities {
	case Kubeadm:
		b.addKubeadmClients()
	case Gardener:
		b.addGardenerClients()
	case OpenShift:
		b.addOpenShiftClients()
	}
	if b.has(MetricsServerCA) {
		b.peer(metricsServer, MetricsServerCA, as(metricsServer), serviceNames(metricsServer, "kube-system", b.ClusterDomain))
	}
}
