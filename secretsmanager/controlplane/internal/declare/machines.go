package declare

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
)

const (
	maxMachines = 100
	// maxMachineName leaves room for a role in the 253 characters of a Secret's name.
	maxMachineName = 200

	// DefaultDir is where components find their files unless Machine.Dir says otherwise.
	DefaultDir = "/etc/kubernetes"
	// Loopback is where the components of one machine reach each other.
	Loopback = "127.0.0.1"
)

// Machine is controlplane.Machine. Both name the same unnamed struct, so that the Configs convert.
type Machine = struct {
	Name           string
	Address        string
	Hosts          []string
	Joins          bool
	Dir            string
	Etcd, EtcdPeer string
	Port           int
}

// PerMachine reports whether each machine has a secret of its own for a role.
func PerMachine(role string) bool {
	switch role {
	case APIServer, KubeletClient, FrontProxyClient, EtcdClient, EtcdServer, EtcdPeer, EtcdHealthClient, ControllerManager, Scheduler, Kubelet:
		return true
	}
	return false
}

// SecretName returns the name of a role's Secret for a machine, whose name is empty in a Config
// without Machines. No role has a dot, so no machine's name can make that of another secret.
func SecretName(role, machine string) string {
	if machine == "" || !PerMachine(role) {
		return role
	}
	return role + "." + machine
}

// RoleOf returns a Secret's name without its machine.
func RoleOf(secret string) string {
	if role, _, _ := strings.Cut(secret, "."); PerMachine(role) {
		return role
	}
	return secret
}

// SecretName returns the name of a role's Secret for the plane's machine.
func (p *Plane) SecretName(role string) string { return SecretName(role, p.Machine.Name) }

// On returns the plane as one of its Machines has it.
func (p *Plane) On(m Machine) *Plane {
	on := *p
	on.Machine, on.NodeName = m, m.Name
	return &on
}

// Find returns the plane of the machine that m names, with the defaults of its Machine filled in.
// Without Machines, m describes the one machine.
func (p *Plane) Find(m Machine) (*Plane, error) {
	name := m.Name
	if err := read("Name", &name, "", hostname.Node); err != nil {
		return nil, err
	}
	if len(p.Machines) == 0 {
		return p.only(name, m)
	}
	i := slices.IndexFunc(p.Machines, func(declared Machine) bool { return declared.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("the machine %.300q is not among Config.Machines, which has %q", m.Name, p.machineNames())
	}
	declared := p.Machines[i]
	// Certificates and kubeconfigs were made for the declared addresses.
	given := Machine{
		Name: name, Address: cmp.Or(m.Address, declared.Address), Hosts: slices.Concat(declared.Hosts, []string{declared.Address}),
		Etcd: cmp.Or(m.Etcd, declared.Etcd), EtcdPeer: cmp.Or(m.EtcdPeer, declared.EtcdPeer), Port: cmp.Or(m.Port, declared.Port),
	}
	if err := p.readMachine(&given); err != nil {
		return nil, fmt.Errorf("machine %q: %w", name, err)
	}
	if given.Address != declared.Address || given.Etcd != declared.Etcd || given.EtcdPeer != declared.EtcdPeer || given.Port != declared.Port {
		return nil, fmt.Errorf("machine %q has other addresses or ports in Config.Machines: set them there", name)
	}
	declared.Dir, declared.Joins = cmp.Or(m.Dir, declared.Dir), m.Joins || declared.Joins
	return p.On(declared), nil
}

func (p *Plane) only(name string, m Machine) (*Plane, error) {
	if name != "" && name != p.NodeName {
		return nil, fmt.Errorf("the machine %.300q is not among Config.Machines, which is empty", m.Name)
	}
	if m.Address != "" || len(m.Hosts) > 0 || m.Joins {
		return nil, errors.New("fields Address, Hosts and Joins: are for the machines of Config.Machines, which is empty")
	}
	one := *p
	one.Machine, one.Machine.Name = m, ""
	return &one, one.readListeners(&one.Machine)
}

func (p *Plane) machineNames() []string {
	names := make([]string, len(p.Machines))
	for i, m := range p.Machines {
		names[i] = m.Name
	}
	return names
}

func (p *Plane) readMachines() error {
	switch {
	case len(p.Machines) == 0:
		return nil
	case len(p.Machines) > maxMachines:
		return fmt.Errorf("field Machines: has %d entries, over the limit of %d", len(p.Machines), maxMachines)
	case p.Namespace != "":
		return errors.New("fields Machines and Namespace: a hosted control plane runs as pods, so only one may be set")
	}
	p.Machines = slices.Clone(p.Machines)
	var errs []error
	for i := range p.Machines {
		typed := p.Machines[i].Name
		err := p.readMachine(&p.Machines[i])
		if err == nil {
			err = p.checkUnique(i)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("field Machines[%d] (%.300q): %w", i, typed, err))
		}
	}
	return errors.Join(errs...)
}

// checkUnique compares a machine with those before it.
func (p *Plane) checkUnique(i int) error {
	m := p.Machines[i]
	for j, other := range p.Machines[:i] {
		switch {
		case m.Name == other.Name:
			return fmt.Errorf("field Name: %q is also the name of Machines[%d]", m.Name, j)
		case m.Address == other.Address:
			return fmt.Errorf("field Address: %s is also the address of %q", m.Address, other.Name)
		case m.EtcdPeer == other.EtcdPeer && !p.ExternalEtcd:
			return fmt.Errorf("field EtcdPeer: %s is also where the member %q listens", m.EtcdPeer, other.Name)
		}
	}
	return nil
}

func (p *Plane) readMachine(m *Machine) error {
	if err := errors.Join(
		readRequired("Name", &m.Name, machineName),
		readRequired("Address", &m.Address, machineAddress),
		ReadList("Hosts", &m.Hosts, hostname.Pattern),
	); err != nil {
		return err
	}
	return p.On(*m).readListeners(m)
}

func readRequired(field string, value *string, normal func(string) (string, error)) error {
	if hostname.Trim(*value) == "" {
		return fmt.Errorf("field %s: is required", field)
	}
	return read(field, value, "", normal)
}

func machineName(s string) (string, error) {
	name, err := hostname.Node(s)
	if len(name) > maxMachineName {
		return "", fmt.Errorf("has %d characters, over the limit of %d", len(name), maxMachineName)
	}
	return name, err
}

func machineAddress(s string) (string, error) {
	address, err := ipAddress(s)
	if err != nil {
		return "", err
	}
	if ip := netip.MustParseAddr(address); !ip.IsGlobalUnicast() && !ip.IsLoopback() {
		return "", fmt.Errorf("%s is not an address at which others can reach one machine", address)
	}
	return address, nil
}

// readListeners brings the fields that say where the components listen into normal form.
func (p *Plane) readListeners(m *Machine) error {
	m.Dir, m.Port = cmp.Or(m.Dir, DefaultDir), cmp.Or(m.Port, p.External.Port, HTTPSPort)
	servers := []string{m.Etcd}
	if p.ExternalEtcd {
		servers = strings.Split(strings.Trim(m.Etcd, ", "), ",")
	}
	var errs []error
	for i := range servers {
		errs = append(errs, FieldError("Etcd", p.readEtcdAddress(&servers[i], 2379)))
	}
	m.Etcd = strings.Join(servers, ",")
	return errors.Join(errors.Join(errs...), FieldError("EtcdPeer", p.readEtcdAddress(&m.EtcdPeer, 2380)), CheckPort("Port", m.Port))
}

// readEtcdAddress turns an address into host:port.
func (p *Plane) readEtcdAddress(address *string, port int) error {
	e := hostname.Endpoint{Host: cmp.Or(p.Machine.Address, Loopback)}
	if hostname.Trim(*address) != "" {
		var err error
		if e, err = hostname.ParseEndpoint(*address); err != nil {
			return err
		}
		// A bare certificate serves to match a name against wildcards.
		hosts := p.EtcdNames()
		covered := slices.Contains(hosts, e.Host) || (&x509.Certificate{DNSNames: hosts}).VerifyHostname(e.Host) == nil
		if !covered && !p.ExternalEtcd {
			return fmt.Errorf("etcd's certificate does not cover %q: add it to EtcdHosts", e.Host)
		}
	}
	*address = strings.TrimPrefix(hostname.Endpoint{Host: e.Host, Port: cmp.Or(e.Port, port)}.URL(), "https://")
	return nil
}
