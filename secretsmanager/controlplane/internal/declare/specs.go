package declare

import (
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Specs returns the specs of every secret of the control plane.
func Specs(config Config) ([]secretsmanager.Spec, error) {
	p, err := config.Normalize()
	if err != nil {
		return nil, err
	}
	b := &builder{Plane: p, specs: make([]secretsmanager.Spec, 0, 32+10*len(p.Machines))}
	b.addRoots()
	b.onEachMachine(b.addMachine)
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
	b.add(secretsmanager.StaticTokensSpec{Name: StaticTokens, Users: append(b.tokenUsers, secretsmanager.TokenUser{Name: HealthCheckUser})})
	if err := b.applyRoles(); err != nil {
		return nil, err
	}
	return b.specs, nil
}

// ClientCABundle returns the name of the Secret whose ca.crt the API server trusts for clients.
func (p *Plane) ClientCABundle() string {
	if cas := p.ClientCAs(); len(cas) == 1 {
		return secretsmanager.BundleName(cas[0])
	}
	return JoinedClientCAs
}

// Among reports whether one of the specs has this name.
func Among(specs []secretsmanager.Spec, name string) bool {
	return slices.ContainsFunc(specs, func(spec secretsmanager.Spec) bool { return spec != nil && spec.SecretName() == name })
}

// builder collects the specs of a plane.
type builder struct {
	*Plane
	specs      []secretsmanager.Spec
	tokenUsers []secretsmanager.TokenUser
}

func (b *builder) add(spec secretsmanager.Spec) { b.specs = append(b.specs, spec) }

func (b *builder) authority(name string) {
	b.add(secretsmanager.CASpec{
		Name: name, CommonName: b.Set.caNames[name], Validity: b.CAValidity, Key: b.Key,
		SplitFrom: b.splitFrom(name), Absorbs: b.absorbs(name),
	})
}

func (b *builder) certificate(name, duty string, who subject, usage pki.Usage, hosts []string) secretsmanager.CertificateSpec {
	return secretsmanager.CertificateSpec{
		Name: b.SecretName(name), CA: b.Signer(duty), CommonName: who.Name, Organizations: who.groups,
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
	for _, ca := range ExtraCAs() {
		if b.Has(ca) {
			b.authority(ca)
		}
	}
	for _, ca := range slices.Concat(b.KeptCAs, b.KeptClientCAs) {
		if ca != KubeletCA || !b.Has(KubeletCA) {
			b.authority(ca)
		}
	}
	if b.ClientCABundle() == JoinedClientCAs {
		b.add(secretsmanager.BundleSpec{Name: JoinedClientCAs, CAs: b.ClientCAs()})
	}
	b.add(secretsmanager.SigningKeySpec{Name: ServiceAccountKey, Key: b.ServiceAccountKey})
	b.add(secretsmanager.EncryptionKeySpec{Name: EncryptionKey, Provider: b.EncryptionProvider, Resources: b.EncryptedResources})
	b.add(secretsmanager.SSHKeySpec{Name: SSHKeyPair, Key: b.SSHKey})
}

// onEachMachine calls add with the plane of each machine, or once if there are no Machines.
func (b *builder) onEachMachine(add func()) {
	whole := b.Plane
	if len(whole.Machines) == 0 {
		add()
	}
	for _, m := range whole.Machines {
		b.Plane = whole.On(m)
		add()
	}
	b.Plane = whole
}

func (b *builder) addMachine() {
	b.addAPIServer()
	b.addEtcd()
	for _, component := range []string{ControllerManager, Scheduler} {
		b.login(component, ControlPlaneCA, ScopeLocal, as("system:"+component, b.Set.componentGroups...))
	}
}

func (b *builder) addAPIServer() {
	b.server(APIServer, CA, b.Set.apiServer, b.APIServerNames())
	b.client(KubeletClient, KubeletCA, b.Set.kubeletClient)
	b.client(FrontProxyClient, FrontProxyCA, b.Set.FrontProxyClient)
	b.client(EtcdClient, EtcdCA, b.Set.etcdClient)
}

func (b *builder) addEtcd() {
	if b.ExternalEtcd {
		return
	}
	server, peer := as(EtcdServer), as(EtcdPeer)
	if b.Identities == Kubeadm {
		server, peer = as(b.NodeName), as(b.NodeName)
	}
	// etcd dials itself with its serving certificate, so that one is a client's too.
	b.peer(EtcdServer, EtcdCA, server, b.EtcdNames())
	b.peer(EtcdPeer, EtcdPeerCA, peer, b.EtcdNames())
	b.client(EtcdHealthClient, EtcdCA, as("kube-etcd-healthcheck-client"))
}

func (b *builder) addComponents() {
	switch b.Identities {
	case Kubeadm:
		b.addKubeadmClients()
	case Gardener:
		b.addGardenerClients()
	case OpenShift:
		b.addOpenShiftClients()
	}
	if b.Has(MetricsServerCA) {
		b.peer(MetricsServer, MetricsServerCA, as(MetricsServer), serviceNames(MetricsServer, "kube-system", b.ClusterDomain))
	}
}
