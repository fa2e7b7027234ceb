package vpnshoot

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/planekeys/planekeys/internal/hostname"
)

const (
	maxRanges = 64

	classicTunnel = "192.168.123.0/24"
	vpn2Tunnel    = "fd8f:6d53:b97a:1::/96"
)

// network is a range and where it comes from: a field of the input, or the image.
type network struct {
	netip.Prefix
	path  *field.Path
	fixed string // what the range is for, if the image fixes it
}

func familyOf(addr netip.Addr) corev1.IPFamily {
	if addr.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

func parseNetwork(p *problems, path *field.Path, text string) (network, bool) {
	prefix, err := hostname.CIDR(text)
	if err != nil {
		p.invalid(path, text, "must be a CIDR such as 10.96.0.0/12 or fd00::/108")
		return network{}, false
	}
	return network{Prefix: prefix, path: path}, true
}

// parseNetworks leaves out blanks and repeats. It keeps the order, by which both ends of a VPN2
// tunnel translate ranges of equal size.
func parseNetworks(p *problems, path *field.Path, entries []string, required string) []network {
	var networks []network
	count, seen := 0, map[netip.Prefix]bool{}
	for i, entry := range entries {
		for text := range strings.SplitSeq(entry, ",") {
			if hostname.Trim(text) == "" {
				continue
			}
			if count++; count > maxRanges {
				p.add(field.TooMany(path, -1, maxRanges))
				return nil
			}
			if n, ok := parseNetwork(p, path.Index(i), text); ok && !seen[n.Prefix] {
				seen[n.Prefix] = true
				networks = append(networks, n)
			}
		}
	}
	if count == 0 && required != "" {
		p.add(field.Required(path, required))
	}
	return networks
}

func cidrs(networks []network) []string {
	texts := make([]string, len(networks))
	for i, n := range networks {
		texts[i] = n.String()
	}
	return texts
}

func (c *config) checkAllowedSources(p *problems) {
	c.AllowedSources = cidrs(parseNetworks(p, field.NewPath("allowedSources"), c.AllowedSources,
		"the ranges from which the control plane connects, or 0.0.0.0/0 to open the load balancer to everyone"))
}

func (c *config) checkNetworks(p *problems) {
	root := field.NewPath("networks")
	var cluster []network
	kind := func(name string, entries []string, required string) []string {
		networks := parseNetworks(p, root.Child(name), entries, required)
		c.checkCapacity(p, root.Child(name), networks)
		cluster = append(cluster, networks...)
		return cidrs(networks)
	}
	c.Networks.Pods = kind("pods", c.Networks.Pods, "the workload cluster's pod range")
	c.Networks.Services = kind("services", c.Networks.Services, "the workload cluster's service range")
	c.Networks.Nodes = kind("nodes", c.Networks.Nodes, "")

	taken := c.takenRanges(p, root.Child("tunnel"))
	all := slices.Concat(taken, cluster)
	if path := root.Child("seedPods"); hostname.Trim(c.Networks.SeedPods) == "" {
		if c.Contract == VPN2 {
			p.add(field.Required(path, "the hosting cluster's pod range, to which the client routes its answers"))
		}
	} else if seed, ok := parseNetwork(p, path, c.Networks.SeedPods); ok {
		c.Networks.SeedPods = seed.String()
		c.checkCapacity(p, path, []network{seed})
		if c.Contract == VPN2 && seed.Addr().Is4() {
			checkOverlaps(p, slices.Concat(taken, []network{seed}))
		} else {
			all = append(all, seed)
		}
	}
	checkOverlaps(p, all)
	c.checkFamilies(p, cluster)
}

// takenRanges returns the ranges that the image itself uses.
func (c *config) takenRanges(p *problems, path *field.Path) []network {
	if c.Contract != VPN2 {
		return []network{{Prefix: netip.MustParsePrefix(classicTunnel), fixed: "the tunnel's range"}}
	}
	var taken []network
	for first := byte(240); first <= 244; first++ {
		taken = append(taken, network{
			Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{first}), 8),
			fixed:  "reserved for the image's address translation",
		})
	}
	if c.Networks.Tunnel = hostname.Trim(c.Networks.Tunnel); c.Networks.Tunnel == "" {
		return append(taken, network{Prefix: netip.MustParsePrefix(vpn2Tunnel), fixed: "the tunnel's range; networks.tunnel can move it"})
	}
	tunnel, ok := parseNetwork(p, path, c.Networks.Tunnel)
	if !ok {
		return taken
	}
	if tunnel.Bits() != 96 {
		p.invalid(path, c.Networks.Tunnel, "must be an IPv6 /96: the tunnel is IPv6 inside, also for an IPv4 cluster")
		return taken
	}
	c.Networks.Tunnel = tunnel.String()
	return append(taken, tunnel)
}

// checkCapacity refuses ranges of one kind that the image cannot route.
func (c *config) checkCapacity(p *problems, path *field.Path, networks []network) {
	var addresses uint64
	for _, n := range networks {
		if n.Addr().Is4() {
			addresses += 1 << (32 - n.Bits())
		} else if c.Contract != VPN2 {
			p.invalid(n.path, n.String(), "the %s contract is IPv4 only; vpn2 has IPv6", c.Contract)
			return
		}
	}
	switch {
	case c.Contract != VPN2 && len(networks) > 1:
		p.invalid(path, strings.Join(cidrs(networks), ","), "the %s contract takes one range of each kind; vpn2 takes several", c.Contract)
	case c.Contract == VPN2 && addresses > 1<<24:
		p.invalid(path, strings.Join(cidrs(networks), ","), "holds more IPv4 addresses than the /8 into which the image translates them")
	}
}

// checkOverlaps relies on two ranges being either disjoint or nested: once sorted, a range can
// only lie inside the last one that was not itself inside another.
func checkOverlaps(p *problems, networks []network) {
	networks = slices.SortedStableFunc(slices.Values(networks), func(a, b network) int { return a.Compare(b.Prefix) })
	var outer network
	for _, n := range networks {
		if !outer.Overlaps(n.Prefix) {
			outer = n
			continue
		}
		blamed, other := n, outer
		if blamed.path == nil {
			blamed, other = other, blamed
		}
		p.invalid(blamed.path, blamed.String(), "overlaps %s (%s)", other.Prefix, cmp.Or(other.fixed, other.path.String()))
	}
}

func (c *config) checkFamilies(p *problems, cluster []network) {
	if c.Contract != VPN2 {
		c.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
		return
	}
	path := field.NewPath("ipFamilies")
	var families []corev1.IPFamily
	for i, family := range c.IPFamilies {
		families = append(families, oneOf(p, path.Index(i), family, corev1.IPv4Protocol, corev1.IPv6Protocol))
	}
	for _, n := range cluster {
		if family := familyOf(n.Addr()); !slices.Contains(families, family) {
			if len(c.IPFamilies) > 0 {
				p.invalid(n.path, n.String(), "is %s, which ipFamilies leaves out", family)
			}
			families = append(families, family)
		}
	}
	slices.Sort(families)
	c.IPFamilies = slices.Compact(families)
}
