package declare

import (
	"time"

	"github.com/planekeys/planekeys/pki"
)

// Config is controlplane.Config, which documents the fields. The two convert into each other, so
// the compiler keeps them alike.
type Config struct {
	Endpoint                  string
	ServiceCIDRs              []string
	ClusterDomain             string
	ClusterName               string
	NodeName                  string
	Machines                  []Machine
	VerifyKubelets            bool
	Hosts, EtcdHosts          []string
	ExternalEtcd              bool
	Key                       pki.KeyAlgorithm
	ServiceAccountKey, SSHKey pki.KeyAlgorithm
	Validity, CAValidity      time.Duration
	EncryptionProvider        string
	EncryptedResources        []string
	Identities                Identities
	ExtraCAs                  []string
	KeptCAs, KeptClientCAs    []string
	Clients                   []Client
	Roles                     map[string]Role
	Namespace                 string
	HostingDomain             string
	ServiceName               string
	ServicePort               int
	InternalEndpoint          string
	NodeInternalIP            string
	ScopeLabel                string
	Tunnel                    Tunnel
	VPNClients                int
	UserKubeconfig            bool
	BasicAuth                 bool
	VPA                       bool
	Monitoring                map[string][]string
}

// Identities names a set of users and groups for the components. The empty value means [Kubeadm].
type Identities string

// The sets of identities.
const (
	Kubeadm   Identities = "kubeadm"
	Gardener  Identities = "gardener"  // brings KubeletCA and MetricsServerCA
	OpenShift Identities = "openshift" // brings ClientCA, ControlPlaneCA, AdminCA and KubeletCA
)

// Tunnel names a way from a hosted API server to its cluster. The empty value, or "none", means none.
type Tunnel string

// The tunnels.
const (
	ReversedVPN  Tunnel = "reversed-vpn" // the cluster dials the control plane
	LegacyVPN    Tunnel = "legacy-vpn"   // the control plane dials the cluster
	Konnectivity Tunnel = "konnectivity"
)

// Scope says where a client runs, and so which address its kubeconfig has. Without a
// [Config.Namespace], ScopeService and ScopeLocal get the Endpoint.
type Scope string

// The scopes.
const (
	ScopeExternal Scope = "external" // anywhere: Endpoint
	ScopeInternal Scope = "internal" // on the cluster's nodes: InternalEndpoint
	ScopeService  Scope = "service"  // in the hosting cluster: SERVICE.NAMESPACE.svc
	ScopeLocal    Scope = "local"    // in the hosting namespace: SERVICE
)

// Client is controlplane.Client. Both name the same unnamed struct, so that the Configs convert.
type Client = struct {
	Name           string
	User           string
	Groups         []string
	ServiceAccount string
	Token          bool
	CA             string
	Scope          Scope
	DataKey        string
	Labels         map[string]string
}
