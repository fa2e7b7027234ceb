package pki

import (
	"fmt"
	"net/netip"

	"github.com/planekeys/planekeys/internal/hostname"
)

// FirstAddress returns the address that Kubernetes gives the "kubernetes" Service in a service
// range: the one after the network's own. Host bits in cidr are ignored.
func FirstAddress(cidr string) (netip.Addr, error) {
	prefix, err := hostname.CIDR(cidr)
	if err != nil {
		return netip.Addr{}, err
	}
	first := prefix.Addr().Next()
	if !prefix.Contains(first) {
		return netip.Addr{}, fmt.Errorf("CIDR %q has no room for a service address", cidr)
	}
	return first, nil
}
