package vpnshoot

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Contract names the paths, variables and privileges that an image expects.
type Contract string

const (
	// Legacy is an OpenVPN server behind a load balancer: the vpn-shoot image of gardener/vpn.
	Legacy Contract = "legacy"
	// Reversed is a client that dials the control plane through an HTTP proxy: the
	// vpn-shoot-client image of gardener/vpn2, up to 0.11.1.
	Reversed Contract = "reversed"
	// VPN2 is today's client, which can be highly available and dual-stack: the vpn-client image
	// of gardener/vpn2, from 0.50.0. It needs Kubernetes 1.25 or later.
	VPN2 Contract = "vpn2"
)

// Values describes the tunnel's end. A field that the contract's image has no use for is an error.
type Values struct {
	// Contract and Image are required.
	Contract Contract
	Image    string
	// KubernetesVersion is the workload cluster's, such as "1.34" or "v1.24.3". Empty means a
	// current one. Below 1.25 the manifests include a PodSecurityPolicy.
	KubernetesVersion string
	Networks          Networks

	// Proxy is where a Reversed or VPN2 client connects.
	Proxy Proxy
	// AllowedSources are the CIDRs from which the Legacy load balancer takes connections: those of
	// the control plane. Legacy requires them; "0.0.0.0/0" opens it to everyone.
	AllowedSources []string

	// HighAvailability, if set, runs several VPN2 clients, each connected to several servers.
	HighAvailability *HighAvailability
	// IPFamilies, for VPN2, defaults to the families of the cluster's networks. With one family
	// the client also reaches the proxy over that family alone; add the other to lift that.
	IPFamilies []corev1.IPFamily
	// AutoMTU makes a VPN2 client derive the tunnel's MTU from its pod's.
	AutoMTU bool

	// VPA, if set, adds a VerticalPodAutoscaler.
	VPA *VPA
	// PodAnnotations go on the pod. Keys that start with "reference.resources.gardener.cloud/"
	// are left out, since those say which Secrets the pod uses.
	PodAnnotations map[string]string
	// NodeSelector is empty by default.
	NodeSelector map[string]string
	// Tolerations, if nil, are CriticalAddonsOnly for Legacy and Reversed, and none for VPN2.
	Tolerations []corev1.Toleration
	// Resources replaces those of each OpenVPN container. The default requests 100m and 100Mi, and
	// limits memory to 120Mi for Legacy and Reversed unless a VPA must be able to raise it.
	Resources *corev1.ResourceRequirements

	Monitoring Monitoring

	// Now is the time at which the certificates must be valid, and defaults to time.Now(). It has
	// no effect on the output.
	Now time.Time
}

// Networks holds CIDRs, up to 64 in a list. An entry may itself be a comma-separated list.
// Legacy and Reversed take one IPv4 range of each kind. For VPN2, give both ends of the tunnel
// the ranges in the same order.
type Networks struct {
	// Pods and Services are required. Nodes may be empty while it is not known.
	Pods, Services, Nodes []string
	// SeedPods is the pod range of the hosting cluster. VPN2 requires it, and translates IPv4
	// addresses so that it may overlap the ranges above. The other contracts only check that it
	// does not.
	SeedPods string
	// Tunnel is the range inside a VPN2 tunnel: an IPv6 /96 that the other end uses too. It
	// defaults to fd8f:6d53:b97a:1::/96. Legacy and Reversed always use 192.168.123.0/24.
	Tunnel string
}

// Proxy is the HTTP proxy in front of the control plane's OpenVPN server.
type Proxy struct {
	// Endpoint is a host, host:port or an https URL. A final dot is kept, since it stops the
	// resolver from trying search domains.
	Endpoint string
	// Port and HeaderName default to a pair that Gardener's proxy serves: 8132 with "Reversed-VPN",
	// the only name that a Reversed client sends, and otherwise 8443 with "X-Gardener-Destination".
	Port       int
	HeaderName string
	// Header tells the proxy which server to connect to. See [GardenerHeader].
	Header string
}

// GardenerHeader returns the [Proxy] header for the control plane in a namespace of the hosting cluster.
func GardenerHeader(namespace string) string {
	return "outbound|1194||" + seedServer + "." + namespace + ".svc.cluster.local"
}

// HighAvailability must agree with the control plane's end.
type HighAvailability struct {
	// Servers and Clients default to 2, and may be up to 20. Each client is a pod.
	Servers, Clients int
	// BondingMode is "active-backup", the image's default, or "balance-rr".
	BondingMode string
}

// VPA describes a VerticalPodAutoscaler, which changes requests only.
type VPA struct {
	// UpdateMode is "Off", "Initial", "Recreate" or "InPlaceOrRecreate". The default is the last
	// for VPN2, and otherwise "Recreate".
	UpdateMode string
}

// leafNames returns the name, which is also the common name, of each certificate of our end.
func (v *Values) leafNames() []string {
	switch {
	case v.Contract == Legacy:
		return []string{"vpn-shoot-server"}
	case v.HighAvailability == nil:
		return []string{"vpn-shoot-client"}
	}
	names := make([]string, v.HighAvailability.Clients)
	for i := range names {
		names[i] = "vpn-shoot-client-" + strconv.Itoa(i)
	}
	return names
}
