package controlplane

// The roots. A role has the same name with all [Identities]. Consumers mount a CA's bundle, whose
// name [secretsmanager.BundleName] gives.
const (
	CA                = "ca" // signs the servers, and every client that has no other CA
	FrontProxyCA      = "front-proxy-ca"
	EtcdCA            = "etcd-ca"
	ServiceAccountKey = "service-account-key"
	EncryptionKey     = "encryption-key"
	SSHKeyPair        = "ssh-keypair"

	// These exist if [Config.ExtraCAs] or the identities ask for them.

	ClientCA        = "client-ca"         // signs the API server's clients, and approved CSRs
	ControlPlaneCA  = "control-plane-ca"  // signs the controller manager and the scheduler
	AdminCA         = "admin-ca"          // signs administrators
	KubeletCA       = "kubelet-ca"        // signs the kubelets' clients
	EtcdPeerCA      = "etcd-peer-ca"      // signs etcd's members for each other
	MetricsServerCA = "metrics-server-ca" // signs the certificate "metrics-server", which comes with it

	// These come with a [Tunnel].

	VPNCA          = "ca-vpn"
	KonnectivityCA = "konnectivity-ca"
)

// The secrets that most callers need by name. docs/controlplane.md lists all.
const (
	StaticTokens      = "static-tokens"
	APIServer         = "kube-apiserver"          // its serving certificate
	ControllerManager = "kube-controller-manager" // its kubeconfig
	Scheduler         = "kube-scheduler"          // its kubeconfig
	Admin             = "admin"                   // a kubeconfig, except with the Gardener identities
	UserKubeconfig    = "user-kubeconfig"         // see [Config.UserKubeconfig]
)

const (
	kubeletClient     = "kube-apiserver-kubelet-client"
	frontProxyClient  = "front-proxy-client"
	etcdClient        = "kube-apiserver-etcd-client"
	etcdServer        = "etcd-server"
	etcdPeer          = "etcd-peer"
	etcdHealthClient  = "etcd-healthcheck-client"
	superAdmin        = "super-admin"
	kubelet           = "kubelet"
	joinedClientCAs   = "client-cas"
	basicAuth         = "kube-apiserver-basic-auth"
	metricsServer     = "metrics-server"
	vpnTLSAuth        = "vpn-tlsauth"
	vpnSeedServer     = "vpn-seed-server"
	vpnShootClient    = "vpn-shoot-client"
	vpnShootServer    = "vpn-shoot-server"
	vpnSeed           = "vpn-seed"
	konnectivity      = "konnectivity-server"
	konnectivityLogin = "konnectivity-server-kubeconfig"
	konnectivityDial  = "konnectivity-server-client-tls"
	vpaWebhook        = "vpa-tls-certs"
	operatorsLogin    = "monitoring-ingress-credentials"
	usersLogin        = "monitoring-ingress-credentials-users"
)

// Users and groups that occur more than once.
const (
	healthCheckUser = "kube-apiserver-health-check"
	masters         = "system:masters"
	clusterAdmins   = "kubeadm:cluster-admins"
)
