package csrapprove

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
)

// ServingPolicy limits the hosts of a serving certificate. Each field switches only its own check.
// With the zero policy, wildcards are still refused, and so are the hosts at which clients reach the
// API server: its standard names, and those in [Facts]. A control-plane node gets its own.
type ServingPolicy struct {
	// AllowedRanges, if any, hold every IP address. An entry is a CIDR or one address.
	AllowedRanges []string
	// AllowedDomains, if any, hold every DNS name. "example.com" is that name and all below it;
	// ".example.com" and "*.example.com" are only what is below it. A Node's own name passes if it
	// has no dot.
	AllowedDomains []string
	// APIServerHosts are further names and addresses of the API server, which no node gets.
	// An entry is a host, host:port, a URL, a CIDR, or "*.example.com" for all below that domain.
	APIServerHosts []string
	// ControlPlaneNodes names Nodes that run an API server, and may have any of its hosts but those of
	// its Service and APIServerHosts. It is for a Node that lacks the label
	// node-role.kubernetes.io/control-plane, or whose own host is also the cluster's endpoint.
	ControlPlaneNodes []string
	// AllowSharedHosts lets a kubelet have a host that another Node lists too, as behind one NAT
	// address. The Nodes are then not listed, and one kubelet can pose as another.
	AllowSharedHosts bool
}

type hostPolicy struct {
	allowed, apiServer hostSet
	controlPlane       []string
}

type hostSet struct {
	ranges []netip.Prefix
	names  []string
	below  []string // each with its leading dot
}

func (p ServingPolicy) compile() (hostPolicy, error) {
	var c hostPolicy
	for _, s := range p.AllowedRanges {
		if !c.allowed.addRange(s) {
			return c, fmt.Errorf("field AllowedRanges: %.100q is not an IP address or a CIDR such as 10.0.0.0/16", s)
		}
	}
	for _, s := range p.AllowedDomains {
		domain, below := cutWildcard(s)
		domain, err := hostname.Domain(domain)
		if err != nil {
			return c, fmt.Errorf("field AllowedDomains: %w", err)
		}
		c.allowed.below = append(c.allowed.below, "."+domain)
		if !below {
			c.allowed.names = append(c.allowed.names, domain)
		}
	}
	for _, s := range p.ControlPlaneNodes {
		name, err := hostname.Node(s)
		if err != nil {
			return c, fmt.Errorf("field ControlPlaneNodes: %w", err)
		}
		c.controlPlane = append(c.controlPlane, name)
	}
	c.apiServer.names = []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc"}
	for _, s := range p.APIServerHosts {
		if err := c.apiServer.addEndpoint(s); err != nil {
			return c, fmt.Errorf("field APIServerHosts: %w", err)
		}
	}
	return c, nil
}

func cutWildcard(s string) (domain string, below bool) {
	s = hostname.Trim(s)
	if domain, below = strings.CutPrefix(s, "*."); below {
		return domain, true
	}
	return strings.CutPrefix(s, ".")
}

func (h *hostSet) addRange(s string) bool {
	prefix, err := netip.ParsePrefix(hostname.Trim(s))
	if ip, ok := hostname.IP(s); ok {
		prefix, err = ip.Prefix(ip.BitLen())
	}
	if prefix.Addr().Is4In6() {
		prefix, err = prefix.Addr().Unmap().Prefix(prefix.Bits() - 96)
	}
	if err == nil {
		h.ranges = append(h.ranges, prefix)
	}
	return err == nil
}

func (h *hostSet) addEndpoint(s string) error {
	if h.addRange(s) {
		return nil
	}
	s, below := cutWildcard(s)
	endpoint, err := hostname.ParseEndpoint(s)
	switch {
	case err != nil:
		return err
	case endpoint.Path != "" && !strings.Contains(s, "://"):
		return fmt.Errorf("%.100q is not a CIDR such as 10.0.0.0/16", s)
	case below:
		h.below = append(h.below, "."+endpoint.Host)
	case !h.addRange(endpoint.Host):
		h.names = append(h.names, endpoint.Host)
	}
	return nil
}

func (h *hostSet) hasName(name string) bool {
	return slices.Contains(h.names, name) || slices.ContainsFunc(h.below, func(s string) bool { return strings.HasSuffix(name, s) })
}

func (h *hostSet) hasIP(ip netip.Addr) bool {
	return slices.ContainsFunc(h.ranges, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// admitHosts returns the hosts in normal form, unless the policy alone rules one out.
func (r *rule) admitHosts(req *Request) ([]string, *finding) {
	count := len(req.X509.DNSNames) + len(req.X509.IPAddresses)
	if count > maxHosts {
		return nil, found(Deny, Malformed, "the request has %d hosts, over the limit of %d", count, maxHosts)
	}
	hosts, allowed := make([]string, 0, count), &r.hosts.allowed
	for _, raw := range req.X509.DNSNames {
		name, err := hostname.Claimed(raw)
		ownLabel := r.node && name == req.Name && !strings.Contains(name, ".")
		switch {
		case err != nil || name[0] == '*' || isIP(name) || raw != hostname.Trim(raw):
			return nil, found(Deny, HostForbidden, "%.300q is not the DNS name of one host", raw)
		// The prefix stands for every cluster domain.
		case r.hosts.apiServer.hasName(name) || strings.HasPrefix(name, "kubernetes.default.svc."):
			return nil, apiServersHost(name)
		case len(allowed.below) > 0 && !allowed.hasName(name) && !ownLabel:
			return nil, found(Deny, HostForbidden, "%s is outside the allowed domains", name)
		}
		hosts = append(hosts, name)
	}
	for _, raw := range req.X509.IPAddresses {
		ip, _ := netip.AddrFromSlice(raw)
		switch ip = ip.Unmap(); {
		case r.hosts.apiServer.hasIP(ip):
			return nil, apiServersHost(ip.String())
		case len(allowed.ranges) > 0 && !allowed.hasIP(ip):
			return nil, found(Deny, HostForbidden, "%s is outside the allowed ranges", ip)
		}
		hosts = append(hosts, ip.String())
	}
	return hosts, nil
}

// verifyHosts holds the hosts against the cluster.
func (r *rule) verifyHosts(ctx context.Context, req *Request, from source) *finding {
	facts, err := from.apiServer(ctx)
	if err != nil {
		return apiFailed("find the API server's hosts", err)
	}
	if !r.node {
		return checkAPIServer(req, facts, claimant{})
	}
	nodes, err := from.node(ctx, req.Name)
	if err != nil {
		return apiFailed("get the Node", err)
	}
	if nodes == nil {
		nodes = IndexNodes()
	}
	by := claimant{node: req.Name, labelled: nodes.controlPlane[req.Name], listed: slices.Contains(r.hosts.controlPlane, req.Name)}
	if f := checkAPIServer(req, facts, by); f != nil {
		return f
	}
	return r.checkNodes(ctx, req, nodes, from)
}

// checkAPIServer prefers a denial to waiting, whatever the order of the hosts.
func checkAPIServer(req *Request, facts *Facts, by claimant) (waiting *finding) {
	apiServer, err := facts.apiServerHosts()
	if err != nil {
		return found(Pending, HostUnverified, "%v", err)
	}
	if len(req.X509.IPAddresses) > 0 && !hasClusterIP(facts.APIServer) {
		waiting = found(Pending, HostUnverified, "the address of the Service default/kubernetes is unknown")
	}
	for _, host := range req.Hosts {
		f := apiServer.check(host, by)
		if f != nil && f.Verdict == Deny {
			return f
		}
		waiting = cmp.Or(waiting, f)
	}
	return waiting
}

// checkNodes requires each host to be of the requester's Node, which own holds, and of no other.
func (r *rule) checkNodes(ctx context.Context, req *Request, own *NodeIndex, from source) *finding {
	if !own.nodes[req.Name] {
		return found(Pending, HostUnverified, "the Node %s does not exist", req.Name)
	}
	for _, host := range req.Hosts {
		if !slices.Contains(own.listedBy[host], req.Name) {
			return found(Pending, HostUnverified, "%s is not an address of the Node %s", host, req.Name)
		}
	}
	if r.Serving.AllowSharedHosts {
		return nil
	}
	all, err := from.allNodes(ctx)
	if err != nil {
		return apiFailed("list the Nodes", err)
	}
	for _, host := range req.Hosts {
		if rival := all.rival(req.Name, host); rival != "" && !isLoopback(host) {
			return found(Pending, HostUnverified, "%s is also a host of the Node %s", host, rival)
		}
	}
	return nil
}
