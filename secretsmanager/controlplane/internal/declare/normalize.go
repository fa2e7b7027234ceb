package declare

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
)

const (
	defaultDomain = "cluster.local"
	maxVPNClients = 100
	// HTTPSPort is the port of a URL that has none.
	HTTPSPort = 443
)

// Plane is a Config in normal form, with its defaults filled in.
type Plane struct {
	Config
	Set                identitySet
	External, internal hostname.Endpoint
	Services           []netip.Prefix
	// Machine is set in the plane of one machine, which On and Find return.
	Machine Machine
	// signers is set by At.
	signers Signers
}

// Normalize checks what the manager cannot, or could not name by its field in Config.
func (c Config) Normalize() (*Plane, error) {
	p := &Plane{Config: c}
	if err := errors.Join(p.readChoices(), p.readKeys(), p.readAddresses(), p.readHosting()); err != nil {
		return nil, err
	}
	if err := p.readMachines(); err != nil {
		return nil, err
	}
	if p.Identities == OpenShift && p.NodeInternalIP == "" {
		if p.NodeInternalIP = "172.20.0.1"; p.Services[0].Addr().Is6() {
			p.NodeInternalIP = "fd00::1"
		}
	}
	return p, nil
}

// FieldError puts the name of a field before an error, which may be nil.
func FieldError(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("field %s: %w", field, err)
}

// choose brings a choice into normal form. The empty one is always allowed.
func choose[T ~string](field string, value *T, allowed ...T) error {
	typed := *value
	if *value = T(strings.ToLower(hostname.Trim(string(typed)))); *value == "" || slices.Contains(allowed, *value) {
		return nil
	}
	return fmt.Errorf("field %s: %.100q is not one of %q", field, typed, slices.Clone(allowed))
}

// read brings text into normal form, or gives it its default if it is empty.
func read(field string, value *string, fallback string, normal func(string) (string, error)) (err error) {
	if hostname.Trim(*value) == "" {
		*value = fallback
		return nil
	}
	*value, err = normal(*value)
	return FieldError(field, err)
}

// maxEntries is as many hosts as a certificate can have. No other list needs more.
const maxEntries = 1000

// ReadList replaces a list with a new one that has the entries that are not empty, in normal form.
func ReadList(field string, list *[]string, normal func(string) (string, error)) error {
	if len(*list) > maxEntries {
		return fmt.Errorf("field %s: has %d entries, over the limit of %d", field, len(*list), maxEntries)
	}
	var out []string
	for _, entry := range *list {
		if err := read(field, &entry, "", normal); err != nil {
			return err
		}
		if entry != "" {
			out = append(out, entry)
		}
	}
	*list = out
	return nil
}

// Trimmed is the normal form of free text.
func Trimmed(s string) (string, error) { return hostname.Trim(s), nil }

func dnsLabel(s string) (string, error) {
	label := strings.ToLower(hostname.Trim(s))
	if len(validation.IsDNS1123Label(label)) > 0 {
		return "", fmt.Errorf("%.100q is not a DNS label: up to 63 letters, digits and hyphens", s)
	}
	return label, nil
}

func ipAddress(s string) (string, error) {
	ip, ok := hostname.IP(s)
	if !ok {
		return "", fmt.Errorf("%.100q is not an IP address", s)
	}
	return ip.String(), nil
}

// ExtraCAs returns the names that Config.ExtraCAs may have.
func ExtraCAs() []string {
	return []string{ClientCA, ControlPlaneCA, AdminCA, KubeletCA, EtcdPeerCA, MetricsServerCA}
}

func (p *Plane) readChoices() error {
	errs := []error{
		choose("Identities", &p.Identities, Kubeadm, Gardener, OpenShift),
		choose("Tunnel", &p.Tunnel, "none", ReversedVPN, LegacyVPN, Konnectivity),
		ReadList("KeptCAs", &p.KeptCAs, dnsLabel),
		ReadList("KeptClientCAs", &p.KeptClientCAs, dnsLabel),
	}
	p.Identities = cmp.Or(p.Identities, Kubeadm)
	p.Set = identitiesOf(p.Identities)
	p.ExtraCAs = slices.Concat(p.ExtraCAs, p.Set.cas)
	for i := range p.ExtraCAs {
		errs = append(errs, choose("ExtraCAs", &p.ExtraCAs[i], ExtraCAs()...))
	}
	if p.VPNClients < 0 || p.VPNClients > maxVPNClients {
		errs = append(errs, fmt.Errorf("field VPNClients: %d is not between 0 and %d", p.VPNClients, maxVPNClients))
	}
	return errors.Join(errs...)
}

func (p *Plane) readKeys() error {
	parse := func(field string, key *pki.KeyAlgorithm) (err error) {
		*key, err = pki.ParseKeyAlgorithm(string(*key))
		return FieldError(field, err)
	}
	errs := []error{parse("Key", &p.Key), parse("ServiceAccountKey", &p.ServiceAccountKey), parse("SSHKey", &p.SSHKey)}
	if p.ServiceAccountKey == pki.Ed25519 {
		errs = append(errs, errors.New("field ServiceAccountKey: the API server cannot sign tokens with Ed25519"))
	}
	if p.SSHKey = cmp.Or(p.SSHKey, p.Key); p.Key != pki.Ed25519 {
		p.ServiceAccountKey = cmp.Or(p.ServiceAccountKey, p.Key)
	}
	if p.Validity < 0 || p.CAValidity < 0 {
		errs = append(errs, errors.New("fields Validity and CAValidity: may not be negative"))
	}
	return errors.Join(errs...)
}

func (p *Plane) readAddresses() (err error) {
	if hostname.Trim(p.Endpoint) == "" {
		return errors.New("field Endpoint: is required")
	}
	if p.External, err = hostname.ParseEndpoint(p.Endpoint); err != nil {
		return FieldError("Endpoint", err)
	}
	if p.internal = p.External; hostname.Trim(p.InternalEndpoint) != "" {
		if p.internal, err = hostname.ParseEndpoint(p.InternalEndpoint); err != nil {
			return FieldError("InternalEndpoint", err)
		}
	}
	err = errors.Join(
		ReadList("ServiceCIDRs", &p.ServiceCIDRs, p.addServiceRange),
		ReadList("Hosts", &p.Hosts, hostname.Pattern),
		ReadList("EtcdHosts", &p.EtcdHosts, hostname.Pattern),
		ReadList("EncryptedResources", &p.EncryptedResources, Trimmed),
		read("ClusterDomain", &p.ClusterDomain, defaultDomain, hostname.Domain),
		read("NodeName", &p.NodeName, "control-plane", hostname.Node),
		read("NodeInternalIP", &p.NodeInternalIP, "", ipAddress),
	)
	if len(p.Services) == 0 {
		p.Services = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}
	}
	return err
}

func (p *Plane) addServiceRange(cidr string) (string, error) {
	if _, err := pki.FirstAddress(cidr); err != nil {
		return "", err
	}
	prefix, err := hostname.CIDR(cidr)
	p.Services = append(p.Services, prefix)
	return cidr, err
}

// CheckPort allows zero, which stands for the default.
func CheckPort(field string, port int) error {
	if port < 0 || port > 65535 {
		return fmt.Errorf("field %s: %d is not a port", field, port)
	}
	return nil
}

func (p *Plane) readHosting() error {
	p.ServicePort = cmp.Or(p.ServicePort, p.Set.servicePort)
	p.ClusterName, p.ScopeLabel = hostname.Trim(p.ClusterName), hostname.Trim(p.ScopeLabel)
	return errors.Join(
		read("Namespace", &p.Namespace, "", dnsLabel),
		read("HostingDomain", &p.HostingDomain, defaultDomain, hostname.Domain),
		read("ServiceName", &p.ServiceName, APIServer, dnsLabel),
		CheckPort("ServicePort", p.ServicePort),
	)
}

// Has reports whether an extra CA is part of the set.
func (p *Plane) Has(ca string) bool { return slices.Contains(p.ExtraCAs, ca) }

// KubeletServingCA returns the CA that signs the kubelets' serving certificates.
func (p *Plane) KubeletServingCA() string {
	if p.Identities == OpenShift {
		return ClientCA
	}
	return p.Signer(KubeletCA)
}

// ClientCAs returns the CAs that the API server trusts for clients.
func (p *Plane) ClientCAs() []string {
	cas := []string{p.Signer(ClientCA)}
	for _, ca := range []string{ControlPlaneCA, AdminCA} {
		if p.Has(ca) {
			cas = append(cas, ca)
		}
	}
	return append(cas, p.KeptClientCAs...)
}
