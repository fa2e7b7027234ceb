package controlplane

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Machine says where the components of one machine find their files and each other.
type Machine struct {
	// Dir is the directory of [WriteKubeadm] as the components see it, and defaults to /etc/kubernetes.
	Dir string
	// Etcd and EtcdPeer are where etcd serves its clients and its peers, and default to
	// 127.0.0.1:2379 and 127.0.0.1:2380. Another host must be among [Config.EtcdHosts].
	Etcd, EtcdPeer string
	// Port is the one on which the API server listens. It defaults to that of [Config.Endpoint].
	Port int
}

// CommandLines are the flags of each component. Etcd is empty with [Config.ExternalEtcd].
type CommandLines struct {
	Etcd, APIServer, ControllerManager, Scheduler []string
}

// Flags returns the flags with which the components start on the files of [WriteKubeadm]: one etcd
// member with mutual TLS, and an API server of Kubernetes 1.26 or later with the Node and RBAC
// authorizers. If the endpoint is on loopback, the API server listens only there.
//
// Append flags of your own, such as etcd's --data-dir. A later flag wins, unless it takes a list.
func Flags(config Config, machine Machine) (CommandLines, error) {
	p, err := config.normalize()
	if err != nil {
		return CommandLines{}, err
	}
	f := flagger{plane: p, dir: cmp.Or(machine.Dir, "/etc/kubernetes"), port: cmp.Or(machine.Port, p.external.Port, httpsPort)}
	client, clientErr := p.etcdEndpoint(machine.Etcd, 2379)
	peer, peerErr := p.etcdEndpoint(machine.EtcdPeer, 2380)
	if err := errors.Join(fieldError("Etcd", clientErr), fieldError("EtcdPeer", peerErr), checkPort("Port", f.port)); err != nil {
		return CommandLines{}, err
	}
	lines := CommandLines{APIServer: f.apiServer(client), ControllerManager: f.controllerManager(), Scheduler: f.kubeconfigs(Scheduler)}
	if !p.ExternalEtcd {
		lines.Etcd = f.etcd(client, peer)
	}
	return lines, nil
}

func (p *plane) etcdEndpoint(address string, port int) (hostname.Endpoint, error) {
	e, err := hostname.ParseEndpoint(cmp.Or(hostname.Trim(address), "127.0.0.1"))
	if err != nil {
		return e, err
	}
	hosts := p.etcdHosts()
	// A bare certificate serves to match a name against wildcards.
	if !p.ExternalEtcd && !slices.Contains(hosts, e.Host) && (&x509.Certificate{DNSNames: hosts}).VerifyHostname(e.Host) != nil {
		return e, fmt.Errorf("etcd's certificate does not cover %q: add it to EtcdHosts", e.Host)
	}
	e.Port = cmp.Or(e.Port, port)
	return e, nil
}

type flagger struct {
	*plane
	dir  string
	port int
}

func (f flagger) file(flag, path string) string {
	return "--" + flag + "=" + filepath.Join(f.dir, path)
}

func (f flagger) cert(flag, name string) string { return f.file(flag, basePath(name)+".crt") }

func (f flagger) key(flag, name string) string { return f.file(flag, basePath(name)+".key") }

func (f flagger) clientCAFile(flag string) string {
	if f.clientCABundle() == joinedClientCAs {
		return f.file(flag, clientCAsFile)
	}
	return f.cert(flag, f.signer(ClientCA))
}

// listenURL returns where to bind for an endpoint, since etcd binds to no name but localhost.
func listenURL(e hostname.Endpoint) string {
	if _, isIP := hostname.IP(e.Host); !isIP && e.Host != "localhost" {
		e.Host = net.IPv4zero.String()
	}
	return e.URL()
}

func (f flagger) etcd(client, peer hostname.Endpoint) []string {
	return []string{
		"--name=" + f.NodeName,
		"--listen-client-urls=" + listenURL(client),
		"--advertise-client-urls=" + client.URL(),
		"--client-cert-auth=true",
		f.cert("cert-file", etcdServer),
		f.key("key-file", etcdServer),
		f.cert("trusted-ca-file", EtcdCA),
		"--listen-peer-urls=" + listenURL(peer),
		"--initial-advertise-peer-urls=" + peer.URL(),
		"--initial-cluster=" + f.NodeName + "=" + peer.URL(),
		"--peer-client-cert-auth=true",
		f.cert("peer-cert-file", etcdPeer),
		f.key("peer-key-file", etcdPeer),
		f.cert("peer-trusted-ca-file", f.signer(EtcdPeerCA)),
	}
}

func (f flagger) apiServer(etcd hostname.Endpoint) []string {
	flags := []string{
		"--secure-port=" + strconv.Itoa(f.port),
		f.cert("tls-cert-file", APIServer),
		f.key("tls-private-key-file", APIServer),
		f.clientCAFile("client-ca-file"),
		f.file("token-auth-file", tokensFile),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--service-cluster-ip-range=" + f.serviceRanges(),

		"--etcd-servers=" + etcd.URL(),
		f.cert("etcd-cafile", EtcdCA),
		f.cert("etcd-certfile", etcdClient),
		f.key("etcd-keyfile", etcdClient),
		f.file("encryption-provider-config", encryptionFile),
		"--encryption-provider-config-automatic-reload=true",

		"--service-account-issuer=https://kubernetes.default.svc." + f.ClusterDomain,
		f.file("service-account-key-file", saPublicFile),
		f.file("service-account-signing-key-file", saKeyFile),

		f.cert("kubelet-client-certificate", kubeletClient),
		f.key("kubelet-client-key", kubeletClient),

		f.cert("proxy-client-cert-file", frontProxyClient),
		f.key("proxy-client-key-file", frontProxyClient),
		f.cert("requestheader-client-ca-file", FrontProxyCA),
		"--requestheader-allowed-names=" + f.set.frontProxyClient.name,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
	}
	// Without a CA of their own, kubelets sign their serving certificates themselves.
	if f.has(KubeletCA) {
		flags = append(flags, f.cert("kubelet-certificate-authority", f.kubeletServingCA()))
	}
	host := f.external.Host
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if ip, ok := hostname.IP(host); ok && ip.IsLoopback() {
		// The endpoints of the kubernetes Service may not be on loopback.
		flags = append(flags, "--bind-address="+host, "--advertise-address="+host, "--endpoint-reconciler-type=none")
	}
	return flags
}

func (p *plane) kubeletServingCA() string {
	if p.Identities == OpenShift {
		return ClientCA
	}
	return p.signer(KubeletCA)
}

// serviceRanges returns the first range of each family. The flag takes no more, and further ranges
// are ServiceCIDR objects.
func (p *plane) serviceRanges() string {
	ranges := []string{p.services[0].String()}
	if i := slices.IndexFunc(p.services, func(r netip.Prefix) bool { return r.Addr().Is4() != p.services[0].Addr().Is4() }); i > 0 {
		ranges = append(ranges, p.services[i].String())
	}
	return strings.Join(ranges, ",")
}

func (f flagger) kubeconfigs(component string) []string {
	conf := confPath(component)
	return []string{f.file("kubeconfig", conf), f.file("authentication-kubeconfig", conf), f.file("authorization-kubeconfig", conf)}
}

func (f flagger) controllerManager() []string {
	flags := append(f.kubeconfigs(ControllerManager),
		f.clientCAFile("client-ca-file"),
		f.cert("requestheader-client-ca-file", FrontProxyCA),
		f.cert("root-ca-file", CA),
		f.file("service-account-private-key-file", saKeyFile),
		"--use-service-account-credentials=true",
	)
	// It takes one certificate for a signer, and exits on a bundle.
	sign := func(signer, ca string) {
		flags = append(flags, f.file("cluster-signing-"+signer+"cert-file", basePath(ca)+"-signer.crt"), f.key("cluster-signing-"+signer+"key-file", ca))
	}
	if clients := f.signer(ClientCA); clients == f.kubeletServingCA() {
		sign("", clients)
	} else {
		sign("kube-apiserver-client-", clients)
		sign("kubelet-client-", clients)
		sign("kubelet-serving-", f.kubeletServingCA())
		sign("legacy-unknown-", CA)
	}
	return flags
}
