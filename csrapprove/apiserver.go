package csrapprove

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/planekeys/planekeys/internal/hostname"
)

// apiServerHosts are the hosts at which clients reach the API server, as far as the cluster tells.
// All are in normal form.
type apiServerHosts struct {
	// service holds the hosts of the Service default/kubernetes, which belong to no machine.
	service []string
	// published holds the hosts that joining nodes are told to use.
	published []string
	// machines holds the addresses that the API servers advertise.
	machines []string
	// certified holds the hosts of the serving certificate, with its wildcards.
	certified []string
}

func normalHosts(list ...string) (hosts []string) {
	for _, s := range list {
		if host, ok := normalHost(s); ok {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (f *Facts) apiServerHosts() (hosts apiServerHosts, err error) {
	if service := f.APIServer; service != nil {
		spec := &service.Spec
		hosts.service = normalHosts(slices.Concat(spec.ClusterIPs, spec.ExternalIPs, []string{spec.ClusterIP, spec.ExternalName, spec.LoadBalancerIP})...)
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			hosts.service = append(hosts.service, normalHosts(ingress.IP, ingress.Hostname)...)
		}
	}
	for _, slice := range f.APIServerEndpoints {
		for _, endpoint := range slice.Endpoints {
			hosts.machines = append(hosts.machines, normalHosts(endpoint.Addresses...)...)
		}
	}
	if cert := f.APIServerCertificate; cert != nil {
		hosts.certified = normalHosts(cert.DNSNames...)
		for _, ip := range cert.IPAddresses {
			hosts.certified = append(hosts.certified, normalHosts(ip.String())...)
		}
	}
	if f.ClusterInfo != nil {
		hosts.published, err = publishedHosts(f.ClusterInfo.Data["kubeconfig"])
	}
	return hosts, err
}

// claimant is the requester of a serving certificate.
type claimant struct {
	// node is the name of its Node, or "" if it is not a kubelet.
	node string
	// labelled and listed say that it runs an API server, by its Node's label and by the policy.
	labelled, listed bool
}

// isCalled reports whether name is the Node's name, with or without a domain.
func (c claimant) isCalled(name string) bool {
	return c.node != "" && (name == c.node || strings.HasPrefix(name, c.node+"."))
}

// check returns why the claimant may not have host, or nil if it may as far as the API server goes.
func (h *apiServerHosts) check(host string, by claimant) *finding {
	switch {
	case slices.Contains(h.service, host):
		return apiServersHost(host)
	case isLoopback(host), by.listed, !h.reachedAt(host, by):
		return nil
	case by.node == "" || !h.couldBeOwn(host, by):
		return apiServersHost(host)
	case !by.labelled:
		// kubeadm sets the label only after the kubelet has started.
		return found(Pending, HostUnverified, "%s is a host of the API server, and the Node %s lacks the label %s", host, by.node, controlPlaneLabel)
	}
	return nil
}

func (h *apiServerHosts) reachedAt(host string, by claimant) bool {
	if slices.Contains(h.published, host) || slices.Contains(h.machines, host) || slices.Contains(h.certified, host) {
		return true
	}
	// A wildcard often spans the domain of the nodes too, where a node's own name leads to that node.
	_, domain, _ := strings.Cut(host, ".")
	return slices.Contains(h.certified, "*."+domain) && !by.isCalled(host)
}

// couldBeOwn tells the host of one control-plane machine from one that all share, such as a load
// balancer's or a virtual IP address.
func (h *apiServerHosts) couldBeOwn(host string, by claimant) bool {
	if !isIP(host) {
		return by.isCalled(host)
	}
	shared := slices.Contains(h.published, host) && len(h.machines) > 0 && !slices.Contains(h.machines, host)
	return !shared
}

func apiServersHost(host string) *finding {
	return found(Deny, HostForbidden, "%s is a host of the API server", host)
}

func hasClusterIP(service *corev1.Service) bool {
	return service != nil && slices.ContainsFunc(append([]string{service.Spec.ClusterIP}, service.Spec.ClusterIPs...), isIP)
}

func isIP(host string) bool {
	_, ok := hostname.IP(host)
	return ok
}

// isLoopback reports whether every machine has this host to itself.
func isLoopback(host string) bool {
	ip, _ := hostname.IP(host)
	return ip.IsLoopback() || host == "localhost"
}

// publishedHosts returns the hosts of the servers in the kubeconfig of cluster-info.
func publishedHosts(kubeconfig string) (hosts []string, err error) {
	config, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil {
		return nil, errors.New("the kubeconfig in the ConfigMap kube-public/cluster-info is unreadable")
	}
	for _, cluster := range config.Clusters {
		address := cluster.Server
		if !strings.Contains(address, "://") {
			address = "https://" + address
		}
		server, err := url.Parse(address)
		if err != nil {
			return nil, errors.New("a server in the ConfigMap kube-public/cluster-info is not a URL")
		}
		hosts = append(hosts, normalHosts(server.Hostname(), cluster.TLSServerName)...)
	}
	return hosts, nil
}
