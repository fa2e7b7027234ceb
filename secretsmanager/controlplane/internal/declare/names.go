package declare

// The roots. Package controlplane says what each is for.
const (
	CA                = "ca"
	FrontProxyCA      = "front-proxy-ca"
	EtcdCA            = "etcd-ca"
	ServiceAccountKey = "service-account-key"
	EncryptionKey     = "encryption-key"
	SSHKeyPair        = "ssh-keypair"

	// These exist if Config.ExtraCAs or the identities ask for them.

	ClientCA        = "client-ca"
	ControlPlaneCA  = "control-plane-ca"
	AdminCA         = "admin-ca"
	KubeletCA       = "kubelet-ca"
	EtcdPeerCA      = "etcd-peer-ca"
	MetricsServerCA = "metrics-server-ca"

	// These come with a [Tunnel].

	VPNCA          = "ca-vpn"
	KonnectivityCA = "konnectivity-ca"
)

// The secrets that most callers need by name.
const (
	StaticTokens      = "static-tokens"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Admin             = "admin"
	UserKubeconfig    = "user-kubeconfig"
)

// The other secrets.
const (
	KubeletClient       = "kube-apiserver-kubelet-client"
	FrontProxyClient    = "front-proxy-client"
	EtcdClient          = "kube-apiserver-etcd-client"
	EtcdServer          = "etcd-server"
	EtcdPeer            = "etcd-peer"
	EtcdHealthClient    = "etcd-healthcheck-client"
	SuperAdmin          = "super-admin"
	Kubelet             = "kubelet"
	JoinedClientCAs     = "client-cas"
	BasicAuth           = "kube-apiserver-basic-auth"
	MetricsServer       = "metrics-server"
	VPNTLSAuth          = "vpn-tlsauth"
	VPNSeedServer       = "vpn-seed-server"
	VPNShootClient      = "vpn-shoot-client"
	VPNShootServer      = "vpn-shoot-server"
	VPNSeed             = "vpn-seed"
	VPNSeedClient       = "vpn-seed-client"
	HTTPProxy           = "kube-apiserver-http-proxy"
	HTTPProxyClient     = "kube-apiserver-http-proxy-client"
	KonnectivityCluster = "konnectivity-cluster"
	KonnectivityAgent   = "konnectivity-agent"
	KonnectivityServer  = "konnectivity-server"
	KonnectivityLogin   = "konnectivity-server-kubeconfig"
	KonnectivityDial    = "konnectivity-server-client-tls"
	VPAWebhook          = "vpa-tls-certs"
	OperatorsLogin      = "monitoring-ingress-credentials"
	UsersLogin          = "monitoring-ingress-credentials-users"
)

// Users and groups that occur more than once.
const (
	HealthCheckUser = "kube-apiserver-health-check"
	Masters         = "system:masters"
	ClusterAdmins   = "kubeadm:cluster-admins"
)
