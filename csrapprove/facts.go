package csrapprove

import (
	"context"
	"crypto/x509"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Facts is what [RuleSet.Evaluate] knows of the cluster. A request that needs a fact which is
// missing stays pending.
type Facts struct {
	// Allowed lists the subresources of certificatesigningrequests that the requester may create.
	Allowed []string
	// APIServer is the Service default/kubernetes. A request for an IP address needs it.
	APIServer *corev1.Service
	// APIServerEndpoints are that Service's EndpointSlices, APIServerCertificate is the API server's
	// serving certificate, and ClusterInfo is the ConfigMap kube-public/cluster-info. They tell where
	// else clients reach the API server, so give each one that the cluster has.
	APIServerEndpoints   []discoveryv1.EndpointSlice
	APIServerCertificate *x509.Certificate
	ClusterInfo          *corev1.ConfigMap
	// Nodes holds all Nodes of the cluster. [KubeletServing] needs it.
	Nodes *NodeIndex
}

func (f *Facts) review(_ context.Context, _ *certificatesv1.CertificateSigningRequest, subresource string) (bool, string, error) {
	return slices.Contains(f.Allowed, subresource), "", nil
}
func (f *Facts) apiServer(context.Context) (*Facts, error)        { return f, nil }
func (f *Facts) node(context.Context, string) (*NodeIndex, error) { return f.Nodes, nil }
func (f *Facts) allNodes(context.Context) (*NodeIndex, error)     { return f.Nodes, nil }

// The NodeRestriction admission plugin keeps a kubelet from giving its Node these labels. kubeadm
// set only the second before 1.20.
const (
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	masterLabel       = "node-role.kubernetes.io/master"
)

// NodeIndex tells which Nodes list a host. It never changes, so goroutines may share it.
type NodeIndex struct {
	nodes        map[string]bool
	controlPlane map[string]bool
	listedBy     map[string][]string // by host
}

// IndexNodes indexes the addresses in the Nodes' status. It passes over those that are no host.
func IndexNodes(nodes ...*corev1.Node) *NodeIndex {
	x := &NodeIndex{nodes: make(map[string]bool, len(nodes)), controlPlane: map[string]bool{}, listedBy: make(map[string][]string, 3*len(nodes))}
	for _, node := range nodes {
		if node == nil {
			continue
		}
		x.nodes[node.Name] = true
		if metav1.HasLabel(node.ObjectMeta, controlPlaneLabel) || metav1.HasLabel(node.ObjectMeta, masterLabel) {
			x.controlPlane[node.Name] = true
		}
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
	name, err := hostname.Claimed(s)
	return name, err == nil
}

// rival returns another Node with a claim to host, or "". A Node's name is authenticated, so it
// outweighs what a Node outside the control plane says of itself.
func (x *NodeIndex) rival(node, host string) string {
	if host != node && x.nodes[host] {
		return host
	}
	ownName := host == node && !isIP(host)
	for _, other := range x.listedBy[host] {
		if other != node && (!ownName || x.controlPlane[other]) {
			return other
		}
	}
	return ""
}
