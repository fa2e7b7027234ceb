package pki

import (
	"fmt"
	"net/netip"

	"github.com/planekeys/planekeys/internal/hostname"
)

// FirstAddress returns the address that Kubernetes gives the "kubernetes" Service in a service
// range: the one after the network's own. Host bits in cidr are ignored.
func FirstAddress(cidr string) (netip.Addr, error) {
	prefix, err := parseCIDR(cidr)
	if err != nil {
		return netip.Addr{}, err
	}
	first := prefix.Addr().Next()
	if !prefix.Contains(first) {
		return netip.Addr{}, fmt.Errorf("CIDR %q has no room for a service address", cidr)
	}
	return first, nil
}

func parseCIDR(cidr string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(hostname.Trim(cidr))
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%.100q is not a CIDR such as 10.96.0.0/12 or fd00::/108", cidr)
	}
	if prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("CIDR %q is IPv4 written as IPv6: write it as IPv4", cidr)
	}
	return prefix.Masked(), nil
}
