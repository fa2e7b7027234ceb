package machine

import (
	"net"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

func (f flagger) etcd() []string {
	clientURLs := listenURL(f.Machine.Etcd)
	if local := f.localEtcd(); local != f.Machine.Etcd {
		clientURLs = etcdURL(local) + "," + clientURLs
	}
	flags := []string{
		"--name=" + f.NodeName,
		"--listen-client-urls=" + clientURLs,
		"--advertise-client-urls=" + etcdURL(f.Machine.Etcd),
		"--client-cert-auth=true",
		f.cert("cert-file", declare.EtcdServer),
		f.key("key-file", declare.EtcdServer),
		f.cert("trusted-ca-file", declare.EtcdCA),
		"--listen-peer-urls=" + listenURL(f.Machine.EtcdPeer),
		"--initial-advertise-peer-urls=" + etcdURL(f.Machine.EtcdPeer),
		"--initial-cluster=" + f.initialCluster(),
		"--peer-client-cert-auth=true",
		f.cert("peer-cert-file", declare.EtcdPeer),
		f.key("peer-key-file", declare.EtcdPeer),
		f.cert("peer-trusted-ca-file", f.Signer(declare.EtcdPeerCA)),
	}
	if f.Machine.Joins {
		flags = append(flags, "--initial-cluster-state=existing")
	}
	return flags
}

// initialCluster lists the members that there are when this one first starts: etcd wants exactly those.
func (f flagger) initialCluster() string {
	if len(f.Machines) == 0 {
		return f.NodeName + "=" + etcdURL(f.Machine.EtcdPeer)
	}
	var members []string
	joinedEarlier := f.Machine.Joins
	for _, m := range f.Machines {
		if !m.Joins || joinedEarlier {
			members = append(members, m.Name+"="+etcdURL(m.EtcdPeer))
		}
		if m.Name == f.Machine.Name {
			joinedEarlier = false
		}
	}
	return strings.Join(members, ",")
}

// etcdServers returns the members that the API server dials. Of our own that is only the one on its
// machine, so that a machine which is taken out of service affects no other.
func (f flagger) etcdServers() string {
	return etcdURL(strings.ReplaceAll(f.localEtcd(), ",", ",https://"))
}

// localEtcd returns where the machine's own clients reach etcd. For one of several machines that is
// loopback, as it was when the machine was alone.
func (f flagger) localEtcd() string {
	host, port, _ := net.SplitHostPort(f.Machine.Etcd)
	ip, isIP := hostname.IP(host)
	if f.ExternalEtcd || len(f.Machines) == 0 || !isIP || ip.IsLoopback() {
		return f.Machine.Etcd
	}
	return net.JoinHostPort(declare.Loopback, port)
}

// listenURL returns where to bind for an address, since etcd binds to no name but localhost.
func listenURL(address string) string {
	host, port, _ := net.SplitHostPort(address) // it is in normal form
	if _, isIP := hostname.IP(host); !isIP && host != "localhost" {
		address = net.JoinHostPort(net.IPv4zero.String(), port)
	}
	return etcdURL(address)
}

func etcdURL(address string) string { return "https://" + address }
