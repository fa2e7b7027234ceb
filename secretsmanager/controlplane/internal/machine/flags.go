package machine

import (
	"cmp"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// CommandLines is controlplane.CommandLines.
type CommandLines struct {
	Etcd, APIServer, ControllerManager, Scheduler []string
}

// Flags returns the flags with which the components of a machine start on its files.
func Flags(config declare.Config, m declare.Machine) (CommandLines, error) {
	p, err := find(config, m)
	if err != nil {
		return CommandLines{}, err
	}
	return commandLines(p), nil
}

// find returns the plane of one machine.
func find(config declare.Config, m declare.Machine) (*declare.Plane, error) {
	p, err := config.Normalize()
	if err != nil {
		return nil, err
	}
	return p.Find(m)
}

func commandLines(p *declare.Plane) CommandLines {
	f := flagger{p}
	lines := CommandLines{APIServer: f.apiServer(), ControllerManager: f.controllerManager(), Scheduler: f.kubeconfigs(declare.Scheduler)}
	if !p.ExternalEtcd {
		lines.Etcd = f.etcd()
	}
	return lines
}

// flagger makes the flags for the plane of one machine.
type flagger struct{ *declare.Plane }

func (f flagger) file(flag, path string) string {
	return "--" + flag + "=" + filepath.Join(f.Machine.Dir, path)
}

func (f flagger) cert(flag, name string) string { return f.file(flag, BasePath(name)+".crt") }

func (f flagger) key(flag, name string) string { return f.file(flag, BasePath(name)+".key") }

func (f flagger) clientCAFile(flag string) string {
	if f.ClientCABundle() == declare.JoinedClientCAs {
		return f.file(flag, ClientCAsFile)
	}
	return f.cert(flag, f.Signer(declare.ClientCA))
}

func (f flagger) apiServer() []string {
	flags := []string{
		"--secure-port=" + strconv.Itoa(f.Machine.Port),
		f.cert("tls-cert-file", declare.APIServer),
		f.key("tls-private-key-file", declare.APIServer),
		f.clientCAFile("client-ca-file"),
		f.file("token-auth-file", TokensFile),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--enable-bootstrap-token-auth=true",
		"--allow-privileged=true",
		"--service-cluster-ip-range=" + f.serviceRanges(),

		"--etcd-servers=" + f.etcdServers(),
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
		"--requestheader-allowed-names=" + f.FrontProxyUser(),
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
	}
	// Without a CA of their own, kubelets sign their serving certificates themselves by default.
	if f.VerifyKubelets || f.Has(declare.KubeletCA) {
		flags = append(flags, f.cert("kubelet-certificate-authority", f.KubeletServingCA()))
	}
	// The default starts with a node's name, which often does not resolve.
	if f.VerifyKubelets || len(f.Machines) > 0 {
		flags = append(flags, "--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname")
	}
	return append(flags, f.apiServerAddress()...)
}

func (f flagger) apiServerAddress() []string {
	host := cmp.Or(f.Machine.Address, f.External.Host)
	if host == "localhost" {
		host = declare.Loopback
	}
	if ip, ok := hostname.IP(host); ok && ip.IsLoopback() {
		// The endpoints of the kubernetes Service may not be on loopback.
		return []string{"--bind-address=" + host, "--advertise-address=" + host, "--endpoint-reconciler-type=none"}
	}
	if f.Machine.Address != "" {
		return []string{"--advertise-address=" + host}
	}
	return nil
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
	if len(f.Machines) > 0 {
		// These two look after bootstrap tokens, and are off by default.
		flags = append(flags, "--controllers=*,bootstrapsigner,tokencleaner")
	}
	// It takes one certificate for a signer, and exits on a bundle.
	sign := func(signer, ca string) {
		flags = append(flags, f.file("cluster-signing-"+signer+"cert-file", BasePath(ca)+"-signer.crt"), f.key("cluster-signing-"+signer+"key-file", ca))
	}
	if signers := f.Signers(); signers.Client == signers.Serving {
		sign("", signers.Client)
	} else {
		sign("kube-apiserver-client-", signers.Client)
		sign("kubelet-client-", signers.Client)
		sign("kubelet-serving-", signers.Serving)
		sign("legacy-unknown-", declare.CA)
	}
	return flags
}
