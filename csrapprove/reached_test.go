package csrapprove_test

import (
	"crypto/x509"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/csrapprove"
)

func clusterInfo(server string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public", Name: "cluster-info"},
		Data:       map[string]string{"kubeconfig": `{apiVersion: v1, kind: Config, clusters: [{name: "", cluster: {server: "` + server + `"}}]}`},
	}
}

func endpoints(addresses ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4}
	slice.Namespace, slice.Name, slice.Labels = "default", "kubernetes", map[string]string{discoveryv1.LabelServiceName: "kubernetes"}
	for _, address := range addresses {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}})
	}
	return slice
}

func controlPlane(n *corev1.Node) *corev1.Node {
	n.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	return n
}

func servingFor(name string, hosts ...string) *draft {
	d := serving(hosts...).by("system:node:"+name, nodes)
	d.Subject.CommonName = d.spec.Username
	return d
}

// reachedFacts describe a control plane on the machines 10.0.1.1 and 10.0.1.2 behind 192.0.2.1.
func reachedFacts(all ...*corev1.Node) csrapprove.Facts {
	facts := factsOf(all...)
	facts.ClusterInfo = clusterInfo("https://192.0.2.1:6443")
	facts.APIServerEndpoints = []discoveryv1.EndpointSlice{*endpoints("10.0.1.1", "10.0.1.2")}
	facts.APIServer.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: "LB.example.net"}}
	facts.APIServerCertificate = &x509.Certificate{
		DNSNames:    []string{"API.example.com", "cp1", "cp1.example.com", "localhost", "*.k8s.example.com"},
		IPAddresses: []net.IP{net.ParseIP("10.0.1.1"), net.ParseIP("203.0.113.1"), net.ParseIP("127.0.0.1")},
	}
	return facts
}

func TestNoNodeGetsAHostAtWhichClientsReachTheAPIServer(t *testing.T) {
	for _, c := range []struct{ node, host, asWorker, asControlPlane string }{
		{"w1", "api.example.com", forbidden, forbidden},
		{"w1", "lb.example.net", forbidden, forbidden},
		{"w1", "192.0.2.1", forbidden, forbidden},
		{"w1", "api.k8s.example.com", forbidden, forbidden},
		{"w1", "cp1", forbidden, forbidden},
		{"lb.example.net", "lb.example.net", forbidden, forbidden},
		{"api.example.com", "api.example.com", unverified, approved},
		{"cp1", "cp1", unverified, approved},
		{"cp1", "cp1.example.com", unverified, approved},
		{"cp1", "10.0.1.1", unverified, approved},
		{"cp1", "203.0.113.1", unverified, approved},
		{"cp2", "10.0.1.2", unverified, approved},
		{"w1", "w1.k8s.example.com", approved, approved},
		{"w1", "w1.example.com", approved, approved},
		{"w1", "10.0.0.1", approved, approved},
		{"w1", "127.0.0.1", approved, approved},
	} {
		t.Run(c.node+" asks for "+c.host, func(t *testing.T) {
			csr := servingFor(c.node, c.host).build(t)
			for _, p := range []policy{{}, {AllowSharedHosts: true}} {
				expect(t, c.asWorker, csr, reachedFacts(node(c.node, c.host)), csrapprove.KubeletServing(p))
				expect(t, c.asControlPlane, csr, reachedFacts(controlPlane(node(c.node, c.host))), csrapprove.KubeletServing(p))
			}
		})
	}
}

func TestSingleMachineIsPublishedByItsOwnHosts(t *testing.T) {
	facts := reachedFacts(controlPlane(node("a", "10.0.1.1", "api.example.com", "10.96.0.1")))
	facts.ClusterInfo = clusterInfo("10.0.1.1:6443")
	expect(t, approved, serving("10.0.1.1").build(t), facts)

	listed := csrapprove.KubeletServing(policy{ControlPlaneNodes: []string{" A "}})
	expect(t, forbidden, serving("api.example.com").build(t), facts)
	expect(t, approved, serving("api.example.com").build(t), facts, listed)
	expect(t, forbidden, serving("10.96.0.1").build(t), facts, listed)
}

func TestNodeNamedAfterAControlPlaneMachineDoesNotGetItsName(t *testing.T) {
	const name = "cp2.example.com"
	expect(t, unverified, servingFor(name, name).build(t), reachedFacts(node(name, name), controlPlane(node("cp2", name))))
}

func TestApproverReadsWhereTheAPIServerIsReached(t *testing.T) {
	for server, want := range map[string]string{"https://A:6443/path": unverified, "https://b": approved, `"`: unverified} {
		_ = newFake(t, serving("a").build(t), clusterInfo(server)).reconcile("csr", want)
	}
	require.ErrorContains(t, newFake(t, serving("10.0.0.1").build(t), endpoints("10.0.0.1")).reconcile("csr", unverified), "lacks the label")
}

func TestNodeWithANumericNameGetsItsCertificate(t *testing.T) {
	for _, name := range []string{"666", "rack1.07", "1.2.3"} {
		expect(t, approved, servingFor(name, name).build(t), factsOf(node(name, name)))
	}
}
