package dnszone

import (
	"fmt"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Index finds the zone of a name. It never changes, so goroutines may share it.
type Index struct {
	ranked   []Zone
	byDomain table
}

// NewIndex indexes the zones. It refuses a zone without a valid domain. Zones with the same
// domain, ID, provider and visibility count as one, the one of the highest priority.
func NewIndex(zones ...Zone) (*Index, error) {
	normal := make([]Zone, len(zones))
	for i, z := range zones {
		var err error
		if normal[i], err = z.normalize(); err != nil {
			return nil, fmt.Errorf("zone %d: %w", i, err)
		}
	}
	return newIndex(normal), nil
}

// newIndex takes over zones, which are in normal form.
func newIndex(zones []Zone) *Index {
	type identity struct {
		domain, id, provider string
		visibility           Visibility
	}
	slices.SortFunc(zones, byRank)
	seen := make(map[identity]bool, len(zones))
	zones = slices.DeleteFunc(zones, func(z Zone) bool {
		id := identity{z.Domain, idKey(z.ID), z.Provider, z.Visibility}
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
	return &Index{ranked: zones, byDomain: newTable(zones)}
}

// Zones returns the zones in normal form: by priority, then by the name of their Secret, then by domain.
func (x *Index) Zones() []Zone { return slices.Clone(x.ranked) }

// Match returns the zone with the longest domain that is, or is a parent of, domain. The name may
// be that of any record, such as "*.apps.example.com" or "_acme-challenge.example.com", also with
// Route 53's escapes, such as \052 for "*". A "*" in a zone's domain stands for itself.
//
// Options narrow the zones first, so a shorter zone matches when they exclude a longer one. The
// error is [ErrNoMatch], a [*TieError], or says why domain is not a name. For a lower-case ASCII
// name, neither a match nor a miss allocates.
func (x *Index) Match(domain string, opts ...MatchOption) (Zone, error) {
	zones, sure := x.byDomain.longest(domain)
	if len(zones) == 1 && len(opts) == 0 {
		return zones[0], nil
	}
	if !sure {
		name, err := hostname.Listed(domain)
		if err != nil {
			return Zone{}, err
		}
		zones = x.byDomain.enclosing(name)
	}
	for ; zones != nil; zones = x.byDomain.enclosing(parent(zones[0].Domain)) {
		var found *Zone
		for i := range zones {
			if !passes(&zones[i], opts) {
				continue
			}
			if found != nil {
				return Zone{}, tie(zones, opts)
			}
			found = &zones[i]
		}
		if found != nil {
			return *found, nil
		}
	}
	return Zone{}, ErrNoMatch
}

func tie(zones []Zone, opts []MatchOption) *TieError {
	return &TieError{Zones: slices.DeleteFunc(slices.Clone(zones), func(z Zone) bool { return !passes(&z, opts) })}
}

// MatchOption narrows the zones that [Index.Match] considers. A zone must pass every option.
type MatchOption struct {
	provider, id string
	visibility   Visibility
	byVisibility bool
}

// WithProvider keeps the zones of one provider. An empty name keeps all.
func WithProvider(name string) MatchOption { return MatchOption{provider: hostname.Trim(name)} }

// WithID keeps the zones with one ID. An empty ID keeps all.
func WithID(id string) MatchOption { return MatchOption{id: hostname.Trim(id)} }

// WithVisibility keeps the public or the private zones.
func WithVisibility(v Visibility) MatchOption { return MatchOption{visibility: v, byVisibility: true} }

func passes(z *Zone, opts []MatchOption) bool {
	for i := range opts {
		o := &opts[i]
		if (o.provider != "" && o.provider != z.Provider && !strings.EqualFold(o.provider, z.Provider)) ||
			(o.id != "" && !sameID(o.id, z.ID)) ||
			(o.byVisibility && o.visibility != z.Visibility) {
			return false
		}
	}
	return true
}

// NoMatchError says that no zone holds a name. It has no fields, so that a miss costs no allocation.
type NoMatchError struct{}

func (NoMatchError) Error() string { return "no hosted zone matches the domain" }

// ErrNoMatch is the [NoMatchError], for errors.Is.
var ErrNoMatch error = NoMatchError{}

// TieError says that several zones of the same domain match. An option can tell them apart.
type TieError struct {
	Zones []Zone
}

func (e *TieError) Error() string {
	names := make([]string, len(e.Zones))
	for i, z := range e.Zones {
		names[i] = fmt.Sprintf("%s (ID %q, provider %q)", z.Domain, z.ID, z.Provider)
	}
	return "several hosted zones match: " + strings.Join(names, ", ")
}
