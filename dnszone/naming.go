package dnszone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/hostname"
)

// assign names a cluster under the first default domain of its provider that has room for it.
func (a *Admitter) assign(ctx context.Context, c Cluster, provider Provider, defaults *Defaults) (DNS, *Error) {
	zones := defaults.byProvider[provider.Name]
	if len(zones) == 0 {
		if defaults.broken[provider.Name] || defaults.broken[""] {
			return DNS{}, unavailable(fieldDomain, fmt.Errorf("cannot be assigned for %s until the operator repairs a default-domain secret", provider.Name))
		}
		return DNS{}, refuse(http.StatusBadRequest, fieldDomain, fmt.Errorf("is required, since provider %s has no default domain", provider.Name))
	}
	label := c.Name
	if label == "" && c.GenerateName != "" {
		label = randomLabel(len(c.GenerateName) + 5)
	}
	if !isLabel(label) {
		return DNS{}, invalid("name", errors.New("must be a lower-case DNS label of at most 63 characters to become part of a domain"))
	}
	project, err := a.project(ctx, c.Namespace)
	if err != nil {
		return DNS{}, err
	}
	var first *Error
	for _, z := range zones {
		if c.DNS.ZoneID != "" && !sameID(c.DNS.ZoneID, z.ID) {
			continue
		}
		domain := label + "." + project + "." + z.Domain
		if err := checkRoom(domain, z.Domain, defaults); err != nil {
			first = cmp.Or(first, err)
			continue
		}
		c.DNS.Domain = domain
		return inZone(c.DNS, provider, z), nil
	}
	if first != nil {
		return DNS{}, first
	}
	return DNS{}, forbidden(fieldZoneID, fmt.Errorf("zone %q is that of no default domain of %s, so a domain is required", c.DNS.ZoneID, provider.Name))
}

// verify checks a domain that the user chose under a default domain, and finds its zone.
func (a *Admitter) verify(ctx context.Context, c Cluster, provider Provider, defaults *Defaults) (DNS, *Error) {
	domain := c.DNS.Domain
	base := defaults.enclosing(domain)
	if domain == base {
		return DNS{}, invalid(fieldDomain, fmt.Errorf("%q is itself a default domain", domain))
	}
	zone, err := pickZone(c.DNS, provider, base, defaults)
	if err != nil {
		return DNS{}, err
	}
	project, err := a.project(ctx, c.Namespace)
	if err != nil {
		return DNS{}, err
	}
	// A domain that was assigned before the API server generated the name cannot repeat that name.
	label, rest, _ := strings.Cut(domain, ".")
	if rest != project+"."+base || (label != c.Name && c.GenerateName == "") {
		want := cmp.Or(c.Name, "<name>") + "." + project + "." + base
		return DNS{}, invalid(fieldDomain, fmt.Errorf("%q is under the default domain %q, so it must be %.600q", domain, base, want))
	}
	if err := checkRoom(domain, base, defaults); err != nil {
		return DNS{}, err
	}
	return inZone(c.DNS, provider, zone), nil
}

// pickZone chooses among the zones of the default domain base.
func pickZone(dns DNS, provider Provider, base string, defaults *Defaults) (Zone, *Error) {
	all := defaults.index.byDomain.get(base)
	if all == nil {
		return Zone{}, unavailable(fieldDomain, fmt.Errorf("the default domain %q is closed until the operator repairs its secret", base))
	}
	zones := slices.DeleteFunc(slices.Clone(all), func(z Zone) bool { return z.Provider != dns.Provider })
	if len(zones) == 0 {
		return Zone{}, forbidden(fieldProvider, fmt.Errorf("the default domain %q is served by %s, not by %s", base, all[0].Provider, dns.Provider))
	}
	if dns.ZoneID != "" {
		i := slices.IndexFunc(zones, func(z Zone) bool { return sameID(z.ID, dns.ZoneID) })
		if i < 0 {
			return Zone{}, forbidden(fieldZoneID, fmt.Errorf("%q is not the zone of the default domain %q; leave it out", dns.ZoneID, base))
		}
		return zones[i], nil
	}
	top := zones[0]
	tied := slices.DeleteFunc(zones, func(z Zone) bool { return z.Priority != top.Priority || z.ID == "" })
	if top.ID != "" && len(tied) > 1 && !provider.NoZoneIDs {
		return Zone{}, forbidden(fieldZoneID, fmt.Errorf("is required, since %w", &TieError{Zones: tied}))
	}
	return top, nil
}

// checkRoom refuses a name under base that is too long, or that overlaps a default domain nested in
// base. With example.com and dev.example.com, a project called "dev" would otherwise hold the names
// of all other projects.
func checkRoom(domain, base string, defaults *Defaults) *Error {
	if _, err := hostname.Domain(domain); err != nil {
		return invalid(fieldDomain, err)
	}
	if defaults.enclosing(domain) != base || defaults.parents[domain] {
		return invalid(fieldDomain, fmt.Errorf("%q overlaps another default domain", domain))
	}
	return nil
}

func inZone(dns DNS, provider Provider, z Zone) DNS {
	if !provider.NoZoneIDs {
		dns.ZoneID = z.ID
	}
	return dns
}

func (a *Admitter) project(ctx context.Context, namespace string) (string, *Error) {
	name, err := a.lookups.Projects.Project(ctx, namespace)
	if err != nil {
		return "", lookupFailed(fieldDomain, fmt.Errorf("project of namespace %q: %w", namespace, err))
	}
	// A project "a.b" would lie inside project "b". Folding case would merge two projects.
	if !isLabel(name) {
		return "", forbidden(fieldDomain, fmt.Errorf("project %.300q has no place under a default domain: its name is not a lower-case DNS label of at most 63 characters", name))
	}
	return name, nil
}

func isLabel(s string) bool { return len(validation.IsDNS1123Label(s)) == 0 }

func randomLabel(length int) string {
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyz"
	label := make([]byte, min(length, validation.DNS1123LabelMaxLength))
	for i := range label {
		label[i] = alphabet[rand.IntN(len(alphabet))] //nolint:gosec // a name, not a secret
	}
	return string(label)
}
