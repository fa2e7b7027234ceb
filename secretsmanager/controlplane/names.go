package controlplane

import "github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"

// The roots. A role has the same name with all [Identities]. Consumers mount a CA's bundle, whose
// name [secretsmanager.BundleName] gives.
const (
	CA                = declare.CA                // "ca": signs the servers, and every client that has no other CA
	FrontProxyCA      = declare.FrontProxyCA      // "front-proxy-ca"
	EtcdCA            = declare.EtcdCA            // "etcd-ca"
	ServiceAccountKey = declare.ServiceAccountKey // "service-account-key"
	EncryptionKey     = declare.EncryptionKey     // "encryption-key"
	SSHKeyPair        = declare.SSHKeyPair        // "ssh-keypair"

	// These exist if [Config.ExtraCAs] or the identities ask for them.

	ClientCA        = declare.ClientCA        // "client-ca": signs the API server's clients, and approved CSRs
	ControlPlaneCA  = declare.ControlPlaneCA  // "control-plane-ca": signs the controller manager and the scheduler
	AdminCA         = declare.AdminCA         // "admin-ca": signs administrators
	KubeletCA       = declare.KubeletCA       // "kubelet-ca": signs the kubelets' clients
	EtcdPeerCA      = declare.EtcdPeerCA      // "etcd-peer-ca": signs etcd's members for each other
	MetricsServerCA = declare.MetricsServerCA // "metrics-server-ca": signs the certificate "metrics-server", which comes with it

	// These come with a [Tunnel].

	VPNCA          = declare.VPNCA          // "ca-vpn"
	KonnectivityCA = declare.KonnectivityCA // "konnectivity-ca"
)

// The secrets that most callers need by name. docs/controlplane.md lists all.
const (
	StaticTokens      = declare.StaticTokens      // "static-tokens"
	APIServer         = declare.APIServer         // "kube-apiserver": its serving certificate
	ControllerManager = declare.ControllerManager // "kube-controller-manager": its kubeconfig
	Scheduler         = declare.Scheduler         // "kube-scheduler": its kubeconfig
	Admin             = declare.Admin             // "admin": a kubeconfig, except with the Gardener identities
	UserKubeconfig    = declare.UserKubeconfig    // "user-kubeconfig": see [Config.UserKubeconfig]
)
