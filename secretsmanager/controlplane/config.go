package controlplane

import (
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// Config describes one control plane. Only Endpoint is required. Text may have spaces around it,
// hosts and choices may be in any letter case, and empty entries of a list are passed over.
type Config struct {
	// Endpoint is where clients reach the API server: a host, host:port or https URL. With no port
	// it means 443, as in any URL. kubeadm assumes 6443 there, so write that port out.
	Endpoint string
	// ServiceCIDRs are the cluster's service ranges, and default to 10.96.0.0/12.
	ServiceCIDRs []string
	// ClusterDomain defaults to cluster.local.
	ClusterDomain string
	// ClusterName names the cluster in kubeconfigs. Its default depends on Identities.
	ClusterName string
	// NodeName is the node of the kubeconfig "kubelet" and the name of the etcd member. It defaults
	// to control-plane, and has no effect with Machines.
	NodeName string
	// Machines are the machines of the control plane, up to 100. They share the roots, and each has
	// credentials of its own for its API server, etcd member, controller manager, scheduler and kubelet.
	// See [FilesOf]. Without Machines the set has one of each, for [WriteKubeadm].
	Machines []Machine
	// VerifyKubelets has [Flags] make the API server verify the kubelets' serving certificates. Set it
	// if the cluster signs those, as with serverTLSBootstrap: by default a kubelet signs its own.
	VerifyKubelets bool
	// Hosts are further names and addresses of the API server, and EtcdHosts those of etcd, on every machine.
	Hosts, EtcdHosts []string
	// ExternalEtcd leaves out the certificates of etcd itself, and keeps that of its client.
	ExternalEtcd bool

	// Key is the algorithm of every key. Left empty, it is ECDSA P-256 for certificates, RSA-2048
	// for the service-account key and Ed25519 for SSH. The API server cannot sign tokens with
	// Ed25519, so that choice leaves the service-account key at its default.
	Key pki.KeyAlgorithm
	// ServiceAccountKey and SSHKey take the place of Key for those two.
	ServiceAccountKey, SSHKey pki.KeyAlgorithm
	// Validity is that of the leaves and defaults to one year. CAValidity defaults to ten.
	Validity, CAValidity time.Duration
	// EncryptionProvider and EncryptedResources are as in [secretsmanager.EncryptionKeySpec].
	EncryptionProvider string
	EncryptedResources []string

	// Identities chooses the users and groups of the components.
	Identities Identities
	// ExtraCAs splits duties off [CA] and [EtcdCA]: any of [ClientCA], [ControlPlaneCA], [AdminCA],
	// [KubeletCA], [EtcdPeerCA] and [MetricsServerCA]. On a running cluster, a change here or in
	// Identities starts a rotation: see [Moving].
	ExtraCAs []string
	// KeptCAs and KeptClientCAs name further CAs, such as those that an adopted cluster brings. They
	// sign nothing here. The API server trusts KeptClientCAs for clients, and that list may also name
	// a [KubeletCA] that the set has.
	KeptCAs, KeptClientCAs []string
	// Clients are further users of the API server.
	Clients []Client
	// Roles changes single certificates, kubeconfigs and CAs of the set, by the name of their Secret.
	// With Machines, a name such as "kubelet" means that of every machine, and "kubelet.cp1" that of one.
	Roles map[string]Role

	// Namespace makes the control plane a hosted one, which runs in that namespace of another
	// cluster. Servers then get the names of their Services, and their neighbours use them.
	Namespace string
	// HostingDomain is the cluster domain of the hosting cluster, and defaults to cluster.local.
	HostingDomain string
	// ServiceName is the API server's Service in Namespace, and defaults to kube-apiserver.
	ServiceName string
	// ServicePort is the port of that Service: 2040 on IBM Cloud. It defaults to 6443, and to 443
	// with the Gardener identities.
	ServicePort int
	// InternalEndpoint is where the cluster's nodes reach the API server. It defaults to Endpoint.
	InternalEndpoint string
	// NodeInternalIP is the address at which a proxy on each node offers the API server. With the
	// OpenShift identities it defaults to 172.20.0.1, or to fd00::1 if the first service range is IPv6.
	NodeInternalIP string
	// ScopeLabel, if set, is the key of a label that gives each kubeconfig's [Scope].
	ScopeLabel string

	// Tunnel connects the API server to the cluster's networks.
	Tunnel Tunnel
	// VPNClients is the number of highly available clients of [ReversedVPN], up to 100. They are
	// vpn-shoot-client-0 and so on. Zero gives the single vpn-shoot-client.
	VPNClients int
	// UserKubeconfig adds a kubeconfig for the cluster's owner, with a static token in
	// system:masters. It never expires, and only [Revoke] ends it. Prefer [AdminKubeconfig].
	UserKubeconfig bool
	// BasicAuth adds a password in system:masters for API servers before 1.19, and puts it in the
	// user's kubeconfig.
	BasicAuth bool
	// VPA adds the vertical pod autoscaler's three token Secrets and its webhook's certificate.
	VPA bool
	// Monitoring has the ingress hosts of each monitoring service, such as "grafana". Each gets a
	// certificate NAME-tls, and together they get one password for operators and one for users.
	Monitoring map[string][]string
}

// Identities names a set of users and groups for the components. The empty value means [Kubeadm].
type Identities = declare.Identities

// The sets of identities.
const (
	Kubeadm   Identities = declare.Kubeadm
	Gardener  Identities = declare.Gardener  // brings KubeletCA and MetricsServerCA
	OpenShift Identities = declare.OpenShift // brings ClientCA, ControlPlaneCA, AdminCA and KubeletCA
)

// Tunnel names a way from a hosted API server to its cluster. The empty value, or "none", means none.
type Tunnel = declare.Tunnel

// The tunnels.
const (
	ReversedVPN  Tunnel = declare.ReversedVPN // the cluster dials the control plane
	LegacyVPN    Tunnel = declare.LegacyVPN   // the control plane dials the cluster
	Konnectivity Tunnel = declare.Konnectivity
)

// Scope says where a client runs, and so which address its kubeconfig has. Without a
// [Config.Namespace], ScopeService and ScopeLocal get the Endpoint.
type Scope = declare.Scope

// The scopes.
const (
	ScopeExternal Scope = declare.ScopeExternal // anywhere: Endpoint
	ScopeInternal Scope = declare.ScopeInternal // on the cluster's nodes: InternalEndpoint
	ScopeService  Scope = declare.ScopeService  // in the hosting cluster: SERVICE.NAMESPACE.svc
	ScopeLocal    Scope = declare.ScopeLocal    // in the hosting namespace: SERVICE
)

// Client is one more user of the API server. Its Secret has a kubeconfig, and beside it the
// certificate and key or the token, and the bundle that verifies the server.
type Client = struct {
	// Name is the name of the Secret.
	Name string
	// User defaults to Name.
	User   string
	Groups []string
	// ServiceAccount, as namespace/name, takes the place of User and adds the account's groups.
	ServiceAccount string
	// Token gives the client a static token instead of a certificate. With no Scope, its Secret then
	// has only token and ca.crt.
	Token bool
	// CA signs the certificate. It must be one that the API server trusts for clients.
	CA string
	// Scope defaults to ScopeLocal for a service account, and otherwise to ScopeExternal.
	Scope Scope
	// DataKey holds the kubeconfig, and defaults to "kubeconfig". Cluster API reads "value".
	DataKey string
	// Labels go on the Secret, and win over [Config.ScopeLabel].
	Labels map[string]string
}

// Role is how one certificate, kubeconfig or CA differs from what the other fields of [Config] make
// of it. An empty field changes nothing.
type Role = struct {
	// User and Groups replace the common name and the organizations of a certificate, together.
	User   string
	Groups []string
	// Hosts are further names and addresses of a server.
	Hosts []string
	// Server replaces the address in a kubeconfig. TLSServerName is the name that the client expects
	// in the server's certificate, if that is not the host which it dials.
	Server        string
	TLSServerName string
	// Validity takes the place of [Config.Validity] or [Config.CAValidity].
	Validity time.Duration
	// Omit leaves a certificate or a kubeconfig out of the set, because someone else keeps it.
	Omit bool
}
