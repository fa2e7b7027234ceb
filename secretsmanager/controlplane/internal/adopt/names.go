package adopt

import (
	"bytes"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// checkNames refuses a Config whose new certificates would lack a name by which the cluster is known.
// A leaf that is missing or damaged says nothing, since nobody can rely on it.
func (d kubeadmDir) checkNames() {
	// The files that are written anew dial the endpoint, so an address that only they use can go.
	own := d.kubeconfigAt(declare.Scheduler).Server
	d.checkHosts(declare.APIServer, "Hosts, or correct Endpoint, ServiceCIDRs or ClusterDomain", d.APIServerNames(), func(host string) bool {
		server, _ := hostname.ParseEndpoint(own)
		return host != server.Host || own == d.kubeconfigAt(declare.Admin).Server
	})
	if !d.ExternalEtcd {
		pod := d.peek("manifests/etcd.yaml")
		for _, name := range []string{declare.EtcdServer, declare.EtcdPeer} {
			d.checkHosts(name, "EtcdHosts", d.EtcdNames(), func(host string) bool { return bytes.Contains(pod, []byte(host)) })
		}
	}
	node, named := strings.CutPrefix(d.kubeconfigAt(declare.Kubelet).User.Name, "system:node:")
	if named && node != d.NodeName && d.spec(declare.Kubelet) != nil {
		d.refuse("%s is that of the node %.300q: set Config.NodeName", machine.ConfPath(declare.Kubelet), node)
	}
}

func (d kubeadmDir) checkHosts(name, field string, wanted []string, used func(host string) bool) {
	path := machine.BasePath(name) + ".crt"
	certs, err := pki.ParseCertificates(d.peek(path))
	if err != nil {
		return
	}
	hosts := certs[0].DNSNames
	for _, ip := range certs[0].IPAddresses {
		hosts = append(hosts, ip.String())
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool {
		host, err := hostname.Pattern(host)
		return err != nil || slices.Contains(wanted, host) || !used(host)
	})
	if len(hosts) > 0 {
		d.refuse("%s is for %q, and its successor would not be: add that to Config.%s", path, hosts, field)
	}
}

func (d kubeadmDir) kubeconfigAt(name string) *kubeconfig.Info {
	if info, err := kubeconfig.Inspect(d.peek(machine.ConfPath(name))); err == nil {
		return info
	}
	return &kubeconfig.Info{}
}

// peek is read for a file that is not adopted, and whose faults are therefore not refused.
func (d kubeadmDir) peek(path string) []byte { return kubeadmDir{&adopter{}, d.FS}.read(path) }
