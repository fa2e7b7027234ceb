package adopt

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// gardenerRole returns the secret of the set that stands for a label "name". Most have the same name.
func gardenerRole(name string) string {
	switch {
	case strings.HasPrefix(name, "etcd-server-"): // one each for main and events
		return declare.EtcdServer
	case strings.HasPrefix(name, "etcd-peer-server-"):
		return declare.EtcdPeer
	case name == "etcd-client":
		return declare.EtcdClient
	case name == "kube-apiserver-kubelet":
		return declare.KubeletClient
	case name == "kube-aggregator":
		return declare.FrontProxyClient
	case name == "vpa-admission-controller-server":
		return declare.VPAWebhook
	}
	return name
}

// leavesOf returns the newest Secret of each name that a secret of the set stands for.
func (g gardenerSet) leavesOf(role string) (leaves []*corev1.Secret) {
	for _, name := range slices.Sorted(maps.Keys(g.byName)) {
		if gardenerRole(name) == role {
			leaves = append(leaves, slices.MaxFunc(g.byName[name], func(a, b *corev1.Secret) int {
				return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), issued(a).Compare(issued(b)))
			}))
		}
	}
	return leaves
}

func issued(s *corev1.Secret) time.Time {
	if chain := machine.ChainIn(s.Data[corev1.TLSCertKey]); chain != nil {
		return chain[0].NotBefore
	}
	return time.Time{}
}

func (g gardenerSet) noteLeaves() {
	for _, spec := range g.specs {
		if leafOf(spec).usage == 0 {
			continue
		}
		for _, s := range g.leavesOf(spec.SecretName()) {
			g.noteCertificate(spec.SecretName(), secretNamed(s.Name), s.Data[corev1.TLSCertKey])
			g.noteKubeconfig(spec.SecretName(), secretNamed(s.Name), s.Data[secretsmanager.DataKubeconfig], "adopt once Gardener has finished reconciling")
		}
	}
	if clients := g.vpnClients(); clients > g.VPNClients && g.Tunnel == declare.ReversedVPN {
		g.refuseUntil(func(c *declare.Config) { c.VPNClients = clients },
			"the VPN has %d highly available clients, and the set would lack some: set Config.VPNClients", clients)
	}
}

func (g gardenerSet) vpnClients() (clients int) {
	for name := range g.byName {
		if strings.HasPrefix(name, declare.VPNShootClient+"-") {
			clients++
		}
	}
	return clients
}

func (g gardenerSet) outline(namespace string) declare.Config {
	config := declare.Config{Identities: declare.Gardener, Namespace: namespace}
	// Only the API server's certificate has its domains: the internal one, and then the external one if there is one.
	for _, s := range g.leavesOf(declare.APIServer) {
		chain := machine.ChainIn(s.Data[corev1.TLSCertKey])
		if chain == nil {
			continue
		}
		hosts, _ := hostsOf(chain[0])
		domains := slices.DeleteFunc(hosts, func(host string) bool { return !strings.HasPrefix(host, "api.") })
		if len(domains) > 0 {
			config.InternalEndpoint, config.Endpoint = domains[0], domains[len(domains)-1]
		}
	}
	config.UserKubeconfig = g.byName[declare.UserKubeconfig] != nil
	config.VPA = len(g.leavesOf(declare.VPAWebhook)) > 0
	return config
}
