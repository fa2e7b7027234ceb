package machine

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
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// Machine is controlplane.Machine.
type Machine struct {
	Dir            string
	Etcd, EtcdPeer string
	Port           int
}

// CommandLines is controlplane.CommandLines.
type CommandLines struct {
	Etcd, APIServer, ControllerManager, Scheduler []string
}

// Flags returns the flags with which the components start on the files of WriteKubeadm.
func Flags(config declare.Config, machine Machine) (CommandLines, error) {
	p, err := config.Normalize()
	if err != nil {
		return CommandLines{}, err
	}
	f := flagger{Plane: p, dir: cmp.Or(machine.Dir, "/etc/kubernetes"), port: cmp.Or(machine.Port, p.External.Port, declare.HTTPSPort)}
	client, clientErr := f.etcdEndpoint(machine.Etcd, 2379)
	peer, peerErr := f.etcdEndpoint(machine.EtcdPeer, 2380)
	if err := errors.Join(declare.FieldError("Etcd", clientErr), declare.FieldError("EtcdPeer", peerErr), declare.CheckPort("Port", f.port)); err != nil {
		return CommandLines{}, err
	}
	lines := CommandLines{APIServer: f.apiServer(client), ControllerManager: f.controllerManager(), Scheduler: f.kubeconfigs(declare.Scheduler)}
	if !p.ExternalEtcd {
		lines.Etcd = f.etcd(client, peer)
	}
	return lines, nil
}

func (f flagger) etcdEndpoint(address string, port int) (hostname.Endpoint, error) {
	e, err := hostname.ParseEndpoint(cmp.Or(hostname.Trim(address), "127.0.0.1"))
	if err != nil {
		return e, err
	}
	hosts := f.EtcdNames()
	// A bare certificate serves to match a name against wildcards.
	if !f.ExternalEtcd && !slices.Contains(hosts, e.Host) && (&x509.Certificate{DNSNames: hosts}).VerifyHostname(e.Host) != nil {
		return e, fmt.Errorf("etcd's certificate does not cover %q: add it to EtcdHosts", e.Host)
	}
	e.Port = cmp.Or(e.Port, port)
	return e, nil
}

type flagger struct {
	*declare.Plane
	dir  string
	port int
}

func (f flagger) file(flag, path string) string {
	return "--" + flag + "=" + filepath.Join(f.dir, path)
}

func (f flagger) cert(flag, name string) string { return f.file(flag, BasePath(name)+".crt") }

func (f flagger) key(flag, name string) string { return f.file(flag, BasePath(name)+".key") }

func (f flagger) clientCAFile(flag string) string {
	if f.ClientCABundle() == declare.JoinedClientCAs {
		return f.file(flag, ClientCAsFile)
	}
	return f.cert(flag, f.Signer(declare.ClientCA))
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
		f.cert("cert-file", declare.EtcdServer),
		f.key("key-file", declare.EtcdServer),
		f.cert("trusted-ca-file", declare.EtcdCA),
		"--listen-peer-urls=" + listenURL(peer),
		"--initial-advertise-peer-urls=" + peer.URL(),
		"--initial-cluster=" + f.NodeName + "=" + peer.URL(),
		"--peer-client-cert-auth=true",
		f.cert("peer-cert-file", declare.EtcdPeer),
		f.key("peer-key-file", declare.EtcdPeer),
		f.cert("peer-trusted-ca-file", f.Signer(declare.EtcdPeerCA)),
	}
}

func (f flagger) apiServer(etcd hostname.Endpoint) []string {
	flags := []string{
		"--secure-port=" + strconv.Itoa(f.port),
		f.cert("tls-cert-file", declare.APIServer),
		f.key("tls-private-key-file", declare.APIServer),
		f.clientCAFile("client-ca-file"),
		f.file("token-auth-file", TokensFile),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--service-cluster-ip-range=" + f.serviceRanges(),

		"--etcd-servers=" + etcd.URL(),
		f.cert("etcd-cafile", declare.EtcdCA),
		f.cert("etcd-certfile", declare.EtcdClient),
		f.key("etcd-keyfile", declare.EtcdClient),
		f.file("encryption-provider-config", EncryptionFile),
		"--encryption-provider-config-automatic-reload=true",

		"--service-account-issuer=https://kubernetes.default.svc." + f.ClusterDomain,
		f.file("service-account-key-file", SAPublicFile),
		f.file("service-account-signing-key-file", SAKeyFile),

		f.cert("kubelet-client-certificate", declare.KubeletClient),
		f.key("kubelet-client-key", declare.KubeletClient),

		f.cert("proxy-client-cert-file", declare.FrontProxyClient),
		f.key("proxy-client-key-file", declare.FrontProxyClient),
		f.cert("requestheader-client-ca-file", declare.FrontProxyCA),
		"--requestheader-allowed-names=" + f.Set.FrontProxyClient.Name,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
	}
	// Without a CA of their own, kubelets sign their serving certificates themselves.
	if f.Has(declare.KubeletCA) {
		flags = append(flags, f.cert("kubelet-certificate-authority", f.kubeletServingCA()))
	}
	host := f.External.Host
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if ip, ok := hostname.IP(host); ok && ip.IsLoopback() {
		// The endpoints of the kubernetes Service may not be on loopback.
		flags = append(flags, "--bind-address="+host, "--advertise-address="+host, "--endpoint-reconciler-type=none")
	}
	return flags
}

func (f flagger) kubeletServingCA() string {
	if f.Identities == declare.OpenShift {
		return declare.ClientCA
	}
	return f.Signer(declare.KubeletCA)
}

// serviceRanges returns the first range of each family. The flag takes no more, and further ranges
// are ServiceCIDR objects.
func (f flagger) serviceRanges() string {
	ranges := []string{f.Services[0].String()}
	if i := slices.IndexFunc(f.Services, func(r netip.Prefix) bool { return r.Addr().Is4() != f.Services[0].Addr().Is4() }); i > 0 {
		ranges = append(ranges, f.Services[i].String())
	}
	return strings.Join(ranges, ",")
}

func (f flagger) kubeconfigs(component string) []string {
	conf := ConfPath(component)
	return []string{f.file("kubeconfig", conf), f.file("authentication-kubeconfig", conf), f.file("authorization-kubeconfig", conf)}
}

func (f flagger) controllerManager() []string {
	flags := append(f.kubeconfigs(declare.ControllerManager),
		f.clientCAFile("client-ca-file"),
		f.cert("requestheader-client-ca-file", declare.FrontProxyCA),
		f.cert("root-ca-file", declare.CA),
		f.file("service-account-private-key-file", SAKeyFile),
		"--use-service-account-credentials=true",
	)
	// It takes one certificate for a signer, and exits on a bundle.
	sign := func(signer, ca string) {
		flags = append(flags, f.file("cluster-signing-"+signer+"cert-file", BasePath(ca)+"-signer.crt"), f.key("cluster-signing-"+signer+"key-file", ca))
	}
	if clients := f.Signer(declare.ClientCA); clients == f.kubeletServingCA() {
		sign("", clients)
	} else {
		sign("kube-apiserver-client-", clients)
		sign("kubelet-client-", clients)
		sign("kubelet-serving-", f.kubeletServingCA())
		sign("legacy-unknown-", declare.CA)
	}
	return flags
}
