package declare

import (
	"slices"

	"github.com/planekeys/planekeys/internal/hostname"
)

// serviceNames returns the names by which the pods of a cluster reach a Service.
func serviceNames(service, namespace, domain string) []string {
	if namespace == "" {
		return []string{service}
	}
	full := service + "." + namespace + ".svc." + domain
	short := len(service) + 1 + len(namespace)
	return []string{service, full[:short], full[:short+len(".svc")], full}
}

// hostedNames returns the names of a Service in the control plane's own namespace.
func (p *Plane) hostedNames(service string) []string {
	return serviceNames(service, p.Namespace, p.HostingDomain)
}

// localHosts returns the names of the machine that a server runs on.
func (p *Plane) localHosts() []string {
	hosts := []string{"localhost", Loopback, "::1"}
	// A node may have a name that no host can have, such as one with a label of over 63 characters.
	if _, err := hostname.Host(p.NodeName); err == nil && (p.Identities == Kubeadm || p.Machine.Name != "") {
		hosts = append(hosts, p.NodeName)
	}
	if p.Machine.Name != "" {
		hosts = slices.Concat(hosts, []string{p.Machine.Address}, p.Machine.Hosts)
	}
	return hosts
}

// APIServerNames returns the hosts of the API server's certificate.
func (p *Plane) APIServerNames() []string {
	hosts := slices.Concat(p.localHosts(), serviceNames("kubernetes", "default", p.ClusterDomain), []string{p.External.Host, p.internal.Host}, p.Hosts)
	for _, prefix := range p.Services {
		hosts = append(hosts, prefix.Addr().Next().String())
	}
	if p.Namespace != "" {
		hosts = append(hosts, p.hostedNames(p.ServiceName)...)
	}
	if p.NodeInternalIP != "" {
		hosts = append(hosts, p.NodeInternalIP)
	}
	if p.Identities == OpenShift {
		hosts = append(hosts, serviceNames("openshift", "default", p.ClusterDomain)...)
	}
	return hosts
}

// EtcdNames returns the hosts of etcd's certificates.
func (p *Plane) EtcdNames() []string {
	hosts := append(p.localHosts(), p.EtcdHosts...)
	switch {
	case p.Identities == Gardener:
		return slices.Concat(hosts, []string{"etcd-main-local", "etcd-events-local"}, p.hostedNames("etcd-main-client"), p.hostedNames("etcd-events-client"))
	case p.Namespace != "":
		return append(hosts, p.hostedNames("etcd-client")...)
	}
	return hosts
}

// NodeServer returns the API server's address for the cluster's nodes.
func (p *Plane) NodeServer() string { return p.serverURL(ScopeInternal) }

// serverURL returns the API server's address for the clients of a scope.
func (p *Plane) serverURL(scope Scope) string {
	switch scope {
	case ScopeInternal:
		return p.internal.URL()
	case ScopeService:
		return p.serviceURL(p.ServiceName + "." + p.Namespace + ".svc")
	case ScopeLocal:
		return p.serviceURL(p.ServiceName)
	default:
		return p.External.URL()
	}
}

func (p *Plane) serviceURL(host string) string {
	switch {
	case p.Machine.Name != "":
		// As with kubeadm, a machine's components use its own API server, whose version they match.
		return hostname.Endpoint{Host: p.Machine.Address, Port: p.Machine.Port}.URL()
	case p.Namespace == "":
		return p.External.URL()
	case p.ServicePort == HTTPSPort:
		return hostname.Endpoint{Host: host}.URL()
	}
	return hostname.Endpoint{Host: host, Port: p.ServicePort}.URL()
}
