package pki

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
)

func normalConstraint(s string) (string, error) {
	s = hostname.Trim(s)
	if strings.Contains(s, "/") {
		prefix, err := hostname.CIDR(s)
		return prefix.String(), err
	}
	if ip, ok := hostname.IP(s); ok {
		return netip.PrefixFrom(ip, ip.BitLen()).String(), nil
	}
	if below, ok := strings.CutPrefix(s, "."); ok {
		domain, err := hostname.Domain(below)
		return "." + domain, err
	}
	return hostname.Domain(s)
}

// splitConstraints sorts constraints in normal form by kind.
func splitConstraints(names []string) (domains []string, ranges []*net.IPNet) {
	for _, name := range names {
		if _, network, err := net.ParseCIDR(name); err == nil {
			ranges = append(ranges, network)
		} else {
			domains = append(domains, name)
		}
	}
	return domains, ranges
}

// checkConstraints refuses a leaf that verifiers would refuse because of what ca allows.
func checkConstraints(ca, leaf *x509.Certificate) error {
	if len(ca.ExtKeyUsage)+len(ca.UnknownExtKeyUsage) > 0 && !slices.Contains(ca.ExtKeyUsage, x509.ExtKeyUsageAny) {
		if want := usageOf(leaf); want&^usageOf(ca) != 0 {
			return fmt.Errorf("field Usage: the extended key usage of CA %q does not allow %s certificates", ca.Subject, want&^usageOf(ca))
		}
	}
	for _, name := range leaf.DNSNames {
		if !allowsName(ca, name) {
			return fmt.Errorf("field Hosts: %q is outside the name constraints of CA %q", name, ca.Subject)
		}
	}
	for _, ip := range leaf.IPAddresses {
		contains := func(network *net.IPNet) bool { return network.Contains(ip) }
		if slices.ContainsFunc(ca.ExcludedIPRanges, contains) ||
			len(ca.PermittedIPRanges) > 0 && !slices.ContainsFunc(ca.PermittedIPRanges, contains) {
			return fmt.Errorf("field Hosts: %s is outside the name constraints of CA %q", ip, ca.Subject)
		}
	}
	// Where there is no DNS name, OpenSSL holds a common name that looks like one to the constraints.
	name := leaf.Subject.CommonName
	if len(leaf.DNSNames) == 0 && strings.Contains(name, ".") && consistsOf(name, "-._") && !allowsName(ca, name) {
		return fmt.Errorf("field CommonName: %q reads as a host outside the name constraints of CA %q", name, ca.Subject)
	}
	return nil
}

func allowsName(ca *x509.Certificate, name string) bool {
	base, wildcard := strings.CutPrefix(name, "*.")
	for _, domain := range ca.ExcludedDNSDomains {
		// A wildcard is also excluded if it stands for an excluded name.
		_, parent, _ := strings.Cut(domain, ".")
		if within(name, domain) || wildcard && strings.EqualFold(base, parent) {
			return false
		}
	}
	return len(ca.PermittedDNSDomains) == 0 ||
		slices.ContainsFunc(ca.PermittedDNSDomains, func(domain string) bool { return within(name, domain) })
}

func within(name, domain string) bool {
	cut := len(name) - len(domain)
	if cut < 0 || !strings.EqualFold(name[cut:], domain) {
		return false
	}
	return domain == "" || domain[0] == '.' || cut == 0 || name[cut-1] == '.'
}

// checkPathLen refuses to put another CA below chain if one of its members forbids that.
func checkPathLen(chain []*x509.Certificate) error {
	if len(chain) >= maxChain {
		return fmt.Errorf("the chain would be over the limit of %d CAs", maxChain)
	}
	for below, ca := range chain {
		if ca.BasicConstraintsValid && ca.MaxPathLen >= 0 && below >= ca.MaxPathLen {
			return fmt.Errorf("the path length of CA %q allows only %d CAs below it", ca.Subject, ca.MaxPathLen)
		}
	}
	return nil
}
