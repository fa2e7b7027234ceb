package dnszone

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// table maps a domain to its zones. It is open-addressed and flat, because in a large index the
// time goes into cache misses: a slot leads to the key and to the zones at once, where a map of
// slices would fetch one after the other.
type table struct {
	seed  maphash.Seed
	slots []slot // a power of two, at most two thirds full
	keys  string // all domains, joined
	zones []Zone // by domain, then by rank
	// lengths marks the lengths that the domains have, which spares most suffixes their look-up.
	lengths [256]bool
}

type slot struct {
	tag          uint32 // the key's length in the low byte, its hash above; 0 in a free slot
	key          uint32 // offset in keys
	first, limit uint32 // range of zones
}

// newTable takes zones in normal form and in rank order.
func newTable(ranked []Zone) table {
	t := table{seed: maphash.MakeSeed(), slots: make([]slot, 1<<bits.Len(uint(len(ranked)*3/2)))}
	groups := make(map[string][]int, len(ranked))
	for i, z := range ranked {
		groups[z.Domain] = append(groups[z.Domain], i)
	}
	t.zones = make([]Zone, 0, len(ranked))
	var keys strings.Builder
	for i, z := range ranked {
		group := groups[z.Domain]
		if group[0] != i {
			continue
		}
		at, tag := t.hash(z.Domain)
		for t.slots[at].tag != 0 {
			at = (at + 1) & (len(t.slots) - 1)
		}
		t.slots[at] = slot{tag, uint32(keys.Len()), uint32(len(t.zones)), uint32(len(t.zones) + len(group))} //nolint:gosec // 4 GiB of domains would not fit in memory as zones
		keys.WriteString(z.Domain)
		t.lengths[len(z.Domain)] = true
		for _, member := range group {
			t.zones = append(t.zones, ranked[member])
		}
	}
	t.keys = keys.String()
	return t
}

func (t *table) hash(domain string) (at int, tag uint32) {
	h := maphash.String(t.seed, domain)
	return int(h>>33) & (len(t.slots) - 1), uint32(h)<<8 | uint32(len(domain)) //nolint:gosec // cut short on purpose
}

// get returns the zones of exactly this domain, or nil.
func (t *table) get(domain string) []Zone {
	for at, tag := t.hash(domain); t.slots[at].tag != 0; at = (at + 1) & (len(t.slots) - 1) {
		if s := &t.slots[at]; s.tag == tag && t.keys[s.key:][:len(domain)] == domain {
			return slices.Clip(t.zones[s.first:s.limit])
		}
	}
	return nil
}

// enclosing returns the zones of the longest domain that holds name, which is in normal form.
func (t *table) enclosing(name string) []Zone {
	for ; name != ""; name = parent(name) {
		if zones := t.get(name); zones != nil {
			return zones
		}
	}
	return nil
}

// longest is the quick way to enclosing for a name as it was typed. It reads only the labels in front
// of the domain, since the rest equals a name in normal form. If those labels may not be in normal
// form themselves, it returns no zones and is not sure.
func (t *table) longest(name string) (zones []Zone, sure bool) {
	name = strings.TrimSuffix(name, ".")
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return nil, false
	}
	if below, isWildcard := strings.CutPrefix(name, "*."); isWildcard {
		if zones := t.get(name); zones != nil {
			return zones, true
		}
		name = below
	}
	for {
		if t.lengths[byte(len(name))] {
			if zones := t.get(name); zones != nil {
				return zones, true
			}
		}
		n := 0
		for n < len(name) && labelBytes[name[n]] == 'y' {
			n++
		}
		switch {
		case n == 0 || n > validation.DNS1123LabelMaxLength || name[0] == '-' || name[n-1] == '-':
			return nil, false
		case n == len(name):
			return nil, name[0] > '9' // digits alone would be an IP address
		case name[n] != '.':
			return nil, false
		}
		name = name[n+1:]
	}
}

// labelBytes has a 'y' for the hyphen, the digits, the underscore and the lower-case letters.
const labelBytes = "" +
	"................................" +
	".............y..yyyyyyyyyy......" +
	"...............................y" +
	".yyyyyyyyyyyyyyyyyyyyyyyyyy....." +
	"................................" +
	"................................" +
	"................................" +
	"................................"
