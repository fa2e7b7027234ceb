package declare

// subject is the common name and organizations of a certificate, or the user and groups of a client.
type subject struct {
	Name   string
	groups []string
}

func as(name string, groups ...string) subject { return subject{name, groups} }

// identitySet is all that differs between [Identities], but for the clients that only one has.
type identitySet struct {
	cas         []string // the extra CAs that it brings
	servicePort int
	// caNames are the common names of the CAs whose name is not that of their Secret.
	caNames map[string]string

	apiServer, kubeletClient, FrontProxyClient, etcdClient subject

	componentGroups []string // of the controller manager and the scheduler
	ingressGroups   []string
	vpaPrefix       string
}

func identitiesOf(identities Identities) identitySet {
	switch identities {
	case Gardener:
		return identitySet{
			cas:         []string{KubeletCA, MetricsServerCA},
			servicePort: HTTPSPort,
			caNames: map[string]string{
				CA: "kubernetes", EtcdCA: "etcd", FrontProxyCA: "front-proxy", KubeletCA: "kubelet",
				MetricsServerCA: "metrics-server", KonnectivityCA: "konnectivity-server",
			},
			apiServer:        as("system:apiserver"),
			kubeletClient:    as("system:kube-apiserver:kubelet"),
			FrontProxyClient: as("system:kube-aggregator"),
			etcdClient:       as("etcd-client"),
			ingressGroups:    []string{"gardener.cloud:monitoring:ingress"},
			vpaPrefix:        "gardener.cloud:vpa:",
		}
	case OpenShift:
		return identitySet{
			cas:         []string{ClientCA, ControlPlaneCA, AdminCA, KubeletCA},
			servicePort: 6443,
			caNames: map[string]string{
				CA: "root-ca", EtcdCA: "etcd-signer", FrontProxyCA: "aggregator-signer", ClientCA: "kube-csr-signer",
				KubeletCA: "kube-apiserver-to-kubelet-signer", ControlPlaneCA: "kube-control-plane-signer",
				AdminCA: "admin-kubeconfig-signer", KonnectivityCA: "konnectivity-signer",
			},
			apiServer:        as("kubernetes", "kubernetes"),
			kubeletClient:    as("system:kube-apiserver", "kubernetes"),
			FrontProxyClient: as("system:openshift-aggregator", "kubernetes"),
			etcdClient:       as("etcd-client", "kubernetes"),
			componentGroups:  []string{"kubernetes"},
			vpaPrefix:        "system:vpa:",
		}
	default:
		return identitySet{
			servicePort:      6443,
			caNames:          map[string]string{CA: "kubernetes"},
			apiServer:        as("kube-apiserver"),
			kubeletClient:    as("kube-apiserver-kubelet-client", ClusterAdmins),
			FrontProxyClient: as("front-proxy-client"),
			etcdClient:       as("kube-apiserver-etcd-client"),
			vpaPrefix:        "system:vpa:",
		}
	}
}

func (b *builder) addKubeadmClients() {
	b.login(Admin, AdminCA, ScopeExternal, as("kubernetes-admin", ClusterAdmins))
	b.login(SuperAdmin, AdminCA, ScopeExternal, as("kubernetes-super-admin", Masters))
	b.onEachMachine(func() {
		b.login(Kubelet, ClientCA, ScopeInternal, as("system:node:"+b.NodeName, "system:nodes"))
	})
}

func (b *builder) addGardenerClients() {
	const monitoring, watchdog = "gardener.cloud:monitoring", "gardener.cloud:system:dependency-watchdog"
	b.login("gardener", AdminCA, ScopeInternal, as("gardener", Masters))
	b.login("gardener-internal", AdminCA, ScopeService, as("gardener", Masters))
	b.login("gardener-resource-manager", AdminCA, ScopeLocal, as("gardener.cloud:system:gardener-resource-manager", Masters))
	b.login("cluster-autoscaler", ClientCA, ScopeLocal, as("system:cluster-autoscaler"))
	b.login("kube-proxy", ClientCA, ScopeInternal, as("system:kube-proxy"))
	b.login("cloud-config-downloader", ClientCA, ScopeInternal, as("cloud-config-downloader"))
	b.login("kube-state-metrics", ClientCA, ScopeLocal, as(monitoring+":kube-state-metrics", monitoring))
	b.login("prometheus", ClientCA, ScopeLocal, as(monitoring+":prometheus", monitoring))
	b.login("dependency-watchdog-internal-probe", ClientCA, ScopeService, as(watchdog))
	b.login("dependency-watchdog-external-probe", ClientCA, ScopeInternal, as(watchdog))
	b.client("prometheus-kubelet", KubeletCA, as(monitoring+":prometheus", monitoring))
	for _, component := range []string{ControllerManager, Scheduler} {
		b.server(component+"-server", CA, as(component), b.hostedNames(component))
	}
}

// BootstrapClient is a kubeconfig that only OpenShift's identities have.
const BootstrapClient = "kas-bootstrap-client"

func (b *builder) addOpenShiftClients() {
	b.login(Admin, AdminCA, ScopeExternal, as("system:admin", Masters))
	bootstrap := b.certified(BootstrapClient, ClientCA, ScopeInternal, serviceAccount("openshift-machine-config-operator", "node-bootstrapper"))
	bootstrap.Labels = b.scopeLabel("bootstrap")
	b.add(bootstrap)
}

func serviceAccount(namespace, name string) subject {
	return as("system:serviceaccount:"+namespace+":"+name, "system:serviceaccounts", "system:serviceaccounts:"+namespace)
}
