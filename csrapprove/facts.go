package csrapprove

import (
	"context"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Facts is what [RuleSet.Evaluate] knows of the cluster. A request that needs a fact which is
// missing stays pending.
type Facts struct {
	// Allowed lists the subresources of certificatesigningrequests that the requester may create.
	Allowed []string
	// APIServer is the Service default/kubernetes. A request for an IP address needs it.
	APIServer *corev1.Service
	// Nodes holds all Nodes of the cluster. [KubeletServing] needs it.
	Nodes *NodeIndex
}

func (f *Facts) review(_ context.Context, _ *certificatesv1.CertificateSigningRequest, subresource string) (bool, string, error) {
	return slices.Contains(f.Allowed, subresource), "", nil
}
func (f *Facts) apiServer(context.Context) (*corev1.Service, error) { return f.APIServer, nil }
func (f *Facts) node(context.Context, string) (*NodeIndex, error)   { return f.Nodes, nil }
func (f *Facts) allNodes(context.Context) (*NodeIndex, error)       { return f.Nodes, nil }

// NodeIndex tells which Nodes list a host. It never changes, so goroutines may share it.
type NodeIndex struct {
	nodes    map[string]bool
	listedBy map[string][]string // by host
}

// IndexNodes indexes the addresses in the Nodes' status. It passes over those that are no host.
func IndexNodes(nodes ...*corev1.Node) *NodeIndex {
	x := &NodeIndex{nodes: make(map[string]bool, len(nodes)), listedBy: make(map[string][]string, 3*len(nodes))}
	for _, node := range nodes {
		if node == nil {
			continue
		}
		x.nodes[node.Name] = true
		for _, address := range node.Status.Addresses {
			if host, ok := normalHost(address.Address); ok {
				x.listedBy[host] = append(x.listedBy[host], node.Name)
			}
		}
	}
	return x
}

func normalHost(s string) (string, bool) {
	if ip, ok := hostname.IP(s); ok {
		return ip.String(), true
	}
	name, err := hostname.Record(s)
	return name, err == nil
}

// rival returns another Node with a claim to host, or "". A Node's name is authenticated, so it
// outweighs what any Node says of itself.
func (x *NodeIndex) rival(node, host string) string {
	if host == node {
		if _, isIP := hostname.IP(host); !isIP {
			return ""
		}
	} else if x.nodes[host] {
		return host
	}
	for _, other := range x.listedBy[host] {
		if other != node {
			return other
		}
	}
	return ""
}
