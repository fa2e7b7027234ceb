package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// machines returns the directories on which an API server runs. Any other has only roots and
// administrators' kubeconfigs.
func (k kubeadmCluster) machines() []*kubeadmDir {
	if len(k.dirs) == 1 {
		return k.dirs
	}
	return slices.DeleteFunc(slices.Clone(k.dirs), func(d *kubeadmDir) bool {
		return !d.Has(staticpod.APIServer) && d.hostsOf(declare.APIServer) == nil
	})
}

func (k kubeadmCluster) outline() declare.Config {
	var config declare.Config
	for _, role := range []string{declare.Admin, declare.SuperAdmin, declare.Kubelet, declare.Scheduler, declare.ControllerManager} {
		for _, d := range k.dirs {
			if file := d.Peek(machine.ConfPath(role)); config.Endpoint == "" {
				config.Endpoint, config.ClusterName = endpointOf(file), inspect(file).ClusterName
			}
		}
	}
	machines := k.machines()
	if len(machines) == 0 {
		return config
	}
	first := machines[0]
	config.ServiceCIDRs = first.List(staticpod.APIServer, "service-cluster-ip-range")
	config.ExternalEtcd = !slices.ContainsFunc(machines, (*kubeadmDir).mayRunEtcd)

	// Even names that other fields imply are listed, so that a change of those fields drops none.
	config.Hosts = sharedHosts(machines)
	for _, host := range config.Hosts {
		if domain, ok := strings.CutPrefix(host, "kubernetes.default.svc."); ok {
			config.ClusterDomain = cmp.Or(config.ClusterDomain, domain)
		}
	}
	if domain, ok := strings.CutPrefix(first.Flag(staticpod.APIServer, "service-account-issuer").Value, "https://kubernetes.default.svc."); ok {
		config.ClusterDomain = domain
	}
	config.VerifyKubelets = first.Flag(staticpod.APIServer, "kubelet-certificate-authority").Value != ""

	if len(machines) == 1 {
		config.NodeName = first.nodeName()
		return config
	}
	for _, d := range machines {
		config.Machines = append(config.Machines, d.describe(config.ExternalEtcd))
	}
	return config
}

// sharedHosts returns the hosts that the API servers of all machines have.
func sharedHosts(machines []*kubeadmDir) []string {
	hosts := machines[0].hostsOf(declare.APIServer)
	for _, d := range machines[1:] {
		own := d.hostsOf(declare.APIServer)
		hosts = slices.DeleteFunc(hosts, func(host string) bool { return !slices.Contains(own, host) })
	}
	return hosts
}

// checkNamesAreKnown returns an error for each of several machines whose files lack its name or its address.
func (k kubeadmCluster) checkNamesAreKnown() error {
	machines := k.machines()
	var errs []error
	for _, d := range machines {
		if len(machines) > 1 && d.nodeName() == "" {
			errs = append(errs, fmt.Errorf("%sno file names its node: in kubelet.conf, rename the user to system:node:NAME, also in its context", d.prefix))
		}
		if _, isIP := hostname.IP(d.describe(false).Address); len(machines) > 1 && !isIP {
			errs = append(errs, fmt.Errorf("%sneither a manifest nor scheduler.conf shows its IP address: put that into scheduler.conf, "+
				"or delete pki/apiserver.crt there if no API server runs on it any more", d.prefix))
		}
	}
	return errors.Join(errs...)
}

// hostsOf returns the hosts of a role's certificate.
func (d *kubeadmDir) hostsOf(role string) []string {
	chain := machine.ChainIn(d.Peek(machine.BasePath(role) + ".crt"))
	if chain == nil {
		return nil
	}
	hosts, _ := hostsOf(chain[0])
	return hosts
}

// mayRunEtcd is false only where the API server is set up and etcd is not.
func (d *kubeadmDir) mayRunEtcd() bool {
	hasEtcd := d.Has(staticpod.Etcd) || d.hostsOf(declare.EtcdServer) != nil || d.hostsOf(declare.EtcdPeer) != nil
	return hasEtcd || d.hostsOf(declare.APIServer) == nil
}

// nodeName returns "" if nothing in the directory tells. On a machine that has joined, kubelet.conf does not.
func (d *kubeadmDir) nodeName() string {
	file := d.Peek(machine.ConfPath(declare.Kubelet))
	user := inspect(file).User.Name
	if chain := machine.ChainIn(file); chain != nil {
		user = chain[0].Subject.CommonName
	}
	if name, ok := strings.CutPrefix(user, "system:node:"); ok {
		return name
	}
	// kubeadm puts the name into the API server's certificate, and names etcd's after it.
	hosts := d.hostsOf(declare.APIServer)
	if chain := machine.ChainIn(d.Peek(machine.BasePath(declare.EtcdServer) + ".crt")); chain != nil && slices.Contains(hosts, chain[0].Subject.CommonName) {
		return chain[0].Subject.CommonName
	}
	endpoint, _ := hostname.ParseEndpoint(endpointOf(d.Peek(machine.ConfPath(declare.Admin)))) // no host is then left out
	hosts = slices.DeleteFunc(hosts, func(host string) bool {
		_, isIP := hostname.IP(host)
		isService := host == "kubernetes" || strings.HasPrefix(host, "kubernetes.default")
		return isIP || isService || host == "localhost" || host == endpoint.Host || slices.Contains(d.sharedHosts, host)
	})
	if len(hosts) == 1 {
		return hosts[0]
	}
	return ""
}

// describe goes by the manifests, and without them by the scheduler, which dials its own machine.
func (d *kubeadmDir) describe(externalEtcd bool) declare.Machine {
	own, _ := hostname.ParseEndpoint(endpointOf(d.Peek(machine.ConfPath(declare.Scheduler)))) // what is unknown is reported as a field of the Config
	port, _ := strconv.Atoi(d.Flag(staticpod.APIServer, "secure-port").Value)
	m := declare.Machine{
		Name:    d.nodeName(),
		Address: cmp.Or(d.Flag(staticpod.APIServer, "advertise-address").Value, own.Host),
		Port:    cmp.Or(port, own.Port),
	}
	if externalEtcd {
		m.Etcd = strings.Join(d.List(staticpod.APIServer, "etcd-servers"), ",")
		return m
	}
	listener := func(flag string) string {
		urls := d.List(staticpod.Etcd, flag)
		if len(urls) == 0 {
			return ""
		}
		if endpoint, err := hostname.ParseEndpoint(urls[0]); err == nil && endpoint.Host != m.Address {
			addTo(&m.Hosts, endpoint.Host)
		}
		return strings.TrimPrefix(urls[0], "https://")
	}
	m.Etcd, m.EtcdPeer = listener("advertise-client-urls"), listener("initial-advertise-peer-urls")
	return m
}

// matchMachines finds each directory's machine in the Config, and returns the directories that have one.
func (k kubeadmCluster) matchMachines() []*kubeadmDir {
	dirs := k.machines()
	if len(k.Machines) == 0 {
		if len(dirs) > 1 {
			k.refuse("the directories are of %d machines, which would share one identity: list them in Config.Machines", len(dirs))
			return nil
		}
		for _, d := range dirs {
			d.checkNodeName()
		}
		return dirs
	}
	var matched []*kubeadmDir
	isMatched := func(name string) bool {
		return slices.ContainsFunc(matched, func(d *kubeadmDir) bool { return d.machine == name })
	}
	for _, d := range dirs {
		own := d.describe(k.ExternalEtcd)
		i := slices.IndexFunc(k.Machines, func(m declare.Machine) bool { return m.Name == own.Name || own.Name == "" && m.Address == own.Address })
		switch {
		case i < 0:
			k.refuse("%sthe machine %.300q at %.100q would lose its credentials: add it to Config.Machines", d.prefix, own.Name, own.Address)
		case isMatched(k.Machines[i].Name):
			k.refuse("%sthe machine %q has another directory too: pass each once", d.prefix, k.Machines[i].Name)
		default:
			d.machine = k.Machines[i].Name
			matched = append(matched, d)
		}
	}
	for _, m := range k.Machines {
		if !isMatched(m.Name) && !m.Joins {
			k.refuse("no directory shows what the machine %q runs on: pass its directory too, or set Joins if it is new", m.Name)
		}
	}
	return matched
}

func (d *kubeadmDir) checkNodeName() {
	path := machine.ConfPath(declare.Kubelet)
	if d.spec(declare.Kubelet) == nil || d.Peek(path) == nil {
		return
	}
	switch name, hosts := d.nodeName(), d.hostsOf(declare.APIServer); {
	case name != "" && name != d.NodeName:
		d.refuse("%s is that of the node %.300q: set Config.NodeName", d.prefix+path, name)
	case name == "" && hosts != nil && !slices.Contains(hosts, d.NodeName):
		d.refuse("%s does not name its node, which is one of %q: set Config.NodeName", d.prefix+path, hosts)
	}
}
