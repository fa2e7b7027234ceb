package dnszone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Defaults is the set of the operator's default domains. It never changes, so goroutines may share
// it, and it is its own [DefaultsLookup].
type Defaults struct {
	index      *Index
	byProvider map[string][]Zone // in rank order

	// What no cluster may take for its own. These include what could be read from bad Secrets: a slip
	// in one annotation must not open the operator's domain to everyone.
	domains map[string]bool
	parents map[string]bool
	ids     map[string]bool
	secrets map[types.NamespacedName]bool

	// broken holds the providers that bad Secrets name, and "" for one that names none.
	broken map[string]bool
}

// NewDefaults makes default domains of zones, each of which needs a provider.
func NewDefaults(zones ...Zone) (*Defaults, error) {
	index, err := NewIndex(zones...)
	if err != nil {
		return nil, err
	}
	for _, z := range index.ranked {
		if strings.ContainsAny(z.Domain, `*/\`) {
			return nil, fmt.Errorf("default domain %q: cannot be a wildcard, or hold a slash or an escape", z.Domain)
		}
		if z.Provider == "" {
			return nil, fmt.Errorf("default domain %q: provider: is empty", z.Domain)
		}
	}
	return newDefaults(index, zones), nil
}

// newDefaults serves the zones of index and protects every readable part of claims.
func newDefaults(index *Index, claims []Zone) *Defaults {
	d := &Defaults{
		index:      index,
		byProvider: map[string][]Zone{},
		domains:    map[string]bool{},
		parents:    map[string]bool{},
		ids:        map[string]bool{},
		secrets:    map[types.NamespacedName]bool{},
	}
	for _, z := range index.ranked {
		d.byProvider[z.Provider] = append(d.byProvider[z.Provider], z)
	}
	for _, z := range claims {
		// "*.example.com" and ".example.com" are no zones, but it is plain what they stand for.
		if domain, err := hostname.Record(strings.TrimLeft(hostname.Trim(z.Domain), "*.")); err == nil {
			d.domains[domain] = true
			for p := parent(domain); p != ""; p = parent(p) {
				d.parents[p] = true
			}
		}
		if id := idKey(hostname.Trim(z.ID)); id != "" {
			d.ids[id] = true
		}
		d.secrets[z.Secret] = true
	}
	return d
}

// Index returns the usable default domains, for listing and matching.
func (d *Defaults) Index() *Index { return d.index }

// Defaults returns d.
func (d *Defaults) Defaults(context.Context) (*Defaults, error) { return d, nil }

// enclosing returns the longest protected domain that holds name, or "".
func (d *Defaults) enclosing(name string) string {
	for name != "" && !d.domains[name] {
		name = parent(name)
	}
	return name
}

const (
	roleDefaultDomain = "default-domain"
	labelRole         = "gardener.cloud/role"
	oldLabelRole      = "garden.sapcloud.io/role"

	annotationProvider    = "dns.gardener.cloud/provider"
	annotationDomain      = "dns.gardener.cloud/domain"
	annotationZone        = "dns.gardener.cloud/zone"
	annotationPriority    = "dns.gardener.cloud/domain-default-priority"
	oldAnnotationProvider = "dns.garden.sapcloud.io/provider"
	oldAnnotationDomain   = "dns.garden.sapcloud.io/domain"
	oldAnnotationZone     = "dns.garden.sapcloud.io/hostedZoneID"
)

// FromSecrets reads default domains from the Secrets whose label gardener.cloud/role, or the older
// garden.sapcloud.io/role, is "default-domain". It skips other Secrets and never reads Data. Pass
// only Secrets that the operator alone can write.
//
// The result is always usable. Each problem names one Secret. A bad Secret's domain is not lent out,
// but stays closed to every cluster. A priority that is no integer is reported and counts as 0.
func FromSecrets(secrets ...*corev1.Secret) (defaults *Defaults, problems []error) {
	var zones, claims []Zone
	broken := map[string]bool{}
	for _, s := range secrets {
		if !declaresDefault(s) {
			continue
		}
		ref, a := types.NamespacedName{Namespace: s.Namespace, Name: s.Name}, s.Annotations
		claims = append(claims,
			Zone{Domain: a[annotationDomain], ID: a[annotationZone], Secret: ref},
			Zone{Domain: a[oldAnnotationDomain], ID: a[oldAnnotationZone], Secret: ref})

		z, err := readZone(s)
		if err == nil {
			z.Secret = ref
			z.Priority, err = readPriority(a[annotationPriority])
			zones = append(zones, z)
		} else {
			broken[normalProvider(cmp.Or(a[annotationProvider], a[oldAnnotationProvider]))] = true
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("default-domain secret %s: %w", ref, err))
		}
	}
	slices.SortFunc(problems, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	defaults = newDefaults(newIndex(zones), claims)
	defaults.broken = broken
	return defaults, problems
}

func declaresDefault(s *corev1.Secret) bool {
	return s != nil && (strings.EqualFold(s.Labels[labelRole], roleDefaultDomain) ||
		strings.EqualFold(s.Labels[oldLabelRole], roleDefaultDomain))
}

func readZone(s *corev1.Secret) (Zone, error) {
	var conflict error
	// read takes either generation of an annotation. A Secret in the middle of a migration has both.
	read := func(key, oldKey string, same func(a, b string) bool) string {
		v, old := hostname.Trim(s.Annotations[key]), hostname.Trim(s.Annotations[oldKey])
		if v == "" {
			return old
		}
		if old != "" && !same(v, old) {
			conflict = fmt.Errorf("annotations %s and %s differ", key, oldKey)
		}
		return v
	}
	z := Zone{
		Provider: normalProvider(read(annotationProvider, oldAnnotationProvider, sameProvider)),
		Domain:   read(annotationDomain, oldAnnotationDomain, sameDomain),
		ID:       read(annotationZone, oldAnnotationZone, sameID),
	}
	switch {
	case conflict != nil:
		return Zone{}, conflict
	case z.Provider == "":
		return Zone{}, fmt.Errorf("annotation %s (or %s) is missing or empty", annotationProvider, oldAnnotationProvider)
	case z.Domain == "":
		return Zone{}, fmt.Errorf("annotation %s (or %s) is missing or empty", annotationDomain, oldAnnotationDomain)
	case z.ID == "" && z.Provider != providerAlicloud && !strings.EqualFold(s.Labels[labelRole], roleDefaultDomain):
		return Zone{}, errors.New("annotation " + oldAnnotationZone + " is missing or empty")
	}
	if _, err := hostname.Domain(z.Domain); err != nil {
		return Zone{}, fmt.Errorf("domain: %w", err)
	}
	if z.Provider == providerAzurePrivate {
		z.Visibility = Private
	}
	return z.normalize()
}

func readPriority(s string) (int, error) {
	if s = hostname.Trim(s); s == "" {
		return 0, nil
	}
	n, err := strconv.Atoi(s)
	if err != nil {
		return 0, fmt.Errorf("annotation %s: %.40q is not an integer and counts as 0", annotationPriority, s)
	}
	return n, nil
}

func sameProvider(a, b string) bool { return normalProvider(a) == normalProvider(b) }

func sameDomain(a, b string) bool {
	x, errX := hostname.Domain(a)
	y, errY := hostname.Domain(b)
	return a == b || (errX == nil && errY == nil && x == y)
}
