package dnszone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Cluster is what admission needs to know of your resource.
type Cluster struct {
	Namespace string
	Name      string
	// GenerateName is metadata.generateName. A mutating webhook sees it before there is a name.
	GenerateName string
	// Deleting is true if metadata.deletionTimestamp is set.
	Deleting bool
	DNS      DNS
}

// DNS is a cluster's DNS settings. Only Provider is required.
type DNS struct {
	Provider string
	// Domain, if empty, is assigned under a default domain.
	Domain string
	// ZoneID is filled in under a default domain, and required for a custom one.
	ZoneID string
	// SecretName is the Secret, in the cluster's namespace, with a custom zone's credentials.
	SecretName string
	// BindingName is a binding, in the cluster's namespace, that points to such a Secret. It
	// counts only without SecretName.
	BindingName string
}

// Admitter decides on the DNS settings of clusters. It holds no state, and goroutines may share it.
type Admitter struct {
	lookups   Lookups
	providers map[string]Provider
}

// Option configures an [Admitter].
type Option func(*options)

type options struct{ providers []Provider }

// WithProviders adds providers, or replaces built-in ones of the same name. Built in are
// unmanaged, aws-route53, google-clouddns, openstack-designate, alicloud-dns, azure-dns,
// azure-private-dns and cloudflare-dns. Any other provider is refused.
func WithProviders(providers ...Provider) Option {
	return func(o *options) { o.providers = append(o.providers, providers...) }
}

// New returns an Admitter. It fails if a look-up is missing.
func New(lookups Lookups, opts ...Option) (*Admitter, error) {
	switch {
	case lookups.Defaults == nil:
		return nil, errors.New("lookups: Defaults is required")
	case lookups.Projects == nil:
		return nil, errors.New("lookups: Projects is required")
	case lookups.Secrets == nil:
		return nil, errors.New("lookups: Secrets is required")
	case lookups.Bindings == nil:
		return nil, errors.New("lookups: Bindings is required")
	}
	o := options{providers: builtInProviders()}
	for _, opt := range opts {
		opt(&o)
	}
	a := &Admitter{lookups: lookups, providers: map[string]Provider{}}
	for _, p := range o.providers {
		p, err := p.normalize()
		if err != nil {
			return nil, err
		}
		a.providers[p.Name] = p
	}
	return a, nil
}

// Admit returns the settings to store for a cluster, completed and in normal form, or an [*Error].
// old is the stored cluster on an update, and nil on a create. Admitting the result changes
// nothing, so a webhook may be invoked again.
//
// An update that leaves the settings alone passes without a look-up, and so does any update of a
// cluster that is being deleted, with one limit: provider, domain and zone ID never change once
// set. Otherwise a dying cluster could point its clean-up at another's records.
func (a *Admitter) Admit(ctx context.Context, cluster Cluster, old *Cluster) (DNS, error) {
	var dns DNS
	var err *Error
	if old == nil {
		dns, err = a.claim(ctx, cluster)
	} else {
		dns, err = a.update(ctx, cluster, *old)
	}
	if err != nil {
		return DNS{}, err.of(cluster)
	}
	return dns, nil
}

// Validate is [Admitter.Admit] for a validating webhook, which cannot change the object: it also
// refuses a cluster that lacks a setting which Admit would have filled in or put back.
func (a *Admitter) Validate(ctx context.Context, cluster Cluster, old *Cluster) error {
	dns, err := a.Admit(ctx, cluster, old)
	if err != nil {
		return err
	}
	for _, f := range fixedFields(&cluster.DNS, dns) {
		if hostname.Trim(*f.value) == "" && hostname.Trim(f.other) != "" {
			return invalid(f.name, fmt.Errorf("is required, such as %.300q", f.other)).of(cluster)
		}
	}
	return nil
}

// fixedField is a setting that never changes once it is set, in two versions of a cluster.
type fixedField struct {
	name  string
	value *string
	other string
	same  func(a, b string) bool
}

func fixedFields(dns *DNS, other DNS) []fixedField {
	return []fixedField{
		{fieldProvider, &dns.Provider, other.Provider, sameProvider},
		{fieldDomain, &dns.Domain, other.Domain, sameDomain},
		{fieldZoneID, &dns.ZoneID, other.ZoneID, sameID},
	}
}

func (a *Admitter) update(ctx context.Context, c, old Cluster) (DNS, *Error) {
	if c.DNS == old.DNS {
		return c.DNS, nil
	}
	added := false
	for _, f := range fixedFields(&c.DNS, old.DNS) {
		switch value, was := hostname.Trim(*f.value), hostname.Trim(f.other); {
		case value == "" || (was != "" && f.same(value, was)):
			// A manifest that is applied again lacks what was assigned the first time.
			*f.value = f.other
		case was == "":
			added = true
		default:
			return DNS{}, invalid(f.name, fmt.Errorf("is immutable, and must stay %.300q", f.other))
		}
	}
	if added {
		return a.claim(ctx, c)
	}
	c.DNS.SecretName, c.DNS.BindingName = hostname.Trim(c.DNS.SecretName), hostname.Trim(c.DNS.BindingName)
	sameCredentials := c.DNS.SecretName == old.DNS.SecretName && (c.DNS.SecretName != "" || c.DNS.BindingName == old.DNS.BindingName)
	if sameCredentials || c.Deleting || old.Deleting {
		return c.DNS, nil
	}
	return c.DNS, a.changeCredentials(ctx, c)
}

// changeCredentials leaves the name alone: it was settled when the cluster got it.
func (a *Admitter) changeCredentials(ctx context.Context, c Cluster) *Error {
	if c.DNS.Domain == "" {
		return nil
	}
	c, provider, err := a.normalize(c)
	if err != nil || provider.Unmanaged {
		return err
	}
	defaults, err := a.defaults(ctx)
	if err != nil {
		return err
	}
	if base := defaults.enclosing(c.DNS.Domain); base != "" && (c.DNS.ZoneID == "" || defaults.ids[idKey(c.DNS.ZoneID)]) {
		return nil
	}
	return a.checkCredentials(ctx, c, provider, defaults)
}

// claim decides on a name that the cluster did not have before.
func (a *Admitter) claim(ctx context.Context, c Cluster) (DNS, *Error) {
	c, provider, err := a.normalize(c)
	if err != nil {
		return DNS{}, err
	}
	if provider.Unmanaged && c.DNS.Domain == "" && c.DNS.ZoneID == "" {
		return c.DNS, nil
	}
	defaults, err := a.defaults(ctx)
	if err != nil {
		return DNS{}, err
	}
	switch {
	case c.DNS.Domain == "" && !provider.Unmanaged:
		return a.assign(ctx, c, provider, defaults)
	case defaults.enclosing(c.DNS.Domain) != "":
		return a.verify(ctx, c, provider, defaults)
	case defaults.ids[idKey(c.DNS.ZoneID)]:
		return DNS{}, forbidden(fieldZoneID, fmt.Errorf("zone %q belongs to a default domain, and %q is not in it", c.DNS.ZoneID, c.DNS.Domain))
	case provider.Unmanaged:
		return c.DNS, nil
	case c.DNS.ZoneID != "" || provider.NoZoneIDs:
		return c.DNS, a.checkCredentials(ctx, c, provider, defaults)
	case len(defaults.index.ranked) == 0:
		return DNS{}, forbidden(fieldZoneID, errors.New("is required, since there are no default domains"))
	}
	return DNS{}, forbidden(fieldZoneID, fmt.Errorf("is required, since %q is under no default domain", c.DNS.Domain))
}

func (a *Admitter) normalize(c Cluster) (Cluster, Provider, *Error) {
	dns := &c.DNS
	provider, ok := a.providers[normalProvider(dns.Provider)]
	if !ok {
		known := strings.Join(slices.Sorted(maps.Keys(a.providers)), ", ")
		return c, provider, invalid(fieldProvider, fmt.Errorf("%.100q is not one of %s", dns.Provider, known))
	}
	dns.Provider = provider.Name
	if len(validation.IsDNS1123Label(c.Namespace)) > 0 {
		return c, provider, invalid("namespace", errors.New("is not the name of a namespace"))
	}
	var err error
	if dns.Domain = hostname.Trim(dns.Domain); dns.Domain != "" {
		if dns.Domain, err = hostname.Domain(dns.Domain); err != nil {
			return c, provider, invalid(fieldDomain, err)
		}
	}
	if dns.ZoneID, err = normalID(dns.ZoneID); err != nil {
		return c, provider, invalid(fieldZoneID, err)
	}
	if dns.ZoneID != "" && provider.NoZoneIDs {
		return c, provider, invalid(fieldZoneID, fmt.Errorf("must be empty, since %s has no zone IDs", provider.Name))
	}
	dns.SecretName, dns.BindingName = hostname.Trim(dns.SecretName), hostname.Trim(dns.BindingName)
	return c, provider, nil
}

func (a *Admitter) defaults(ctx context.Context) (*Defaults, *Error) {
	defaults, err := a.lookups.Defaults.Defaults(ctx)
	if err == nil && (defaults == nil || defaults.index == nil) {
		err = errors.New("the look-up returned nothing")
	}
	if err != nil {
		return nil, unavailable(fieldDomain, fmt.Errorf("default domains: %w", err))
	}
	return defaults, nil
}

func (a *Admitter) checkCredentials(ctx context.Context, c Cluster, provider Provider, defaults *Defaults) *Error {
	field, ref := fieldSecret, types.NamespacedName{Namespace: c.Namespace, Name: c.DNS.SecretName}
	if ref.Name == "" {
		field, ref.Name = fieldBinding, c.DNS.BindingName
	}
	if ref.Name == "" {
		return forbidden(fieldSecret, fmt.Errorf("the custom domain %q needs credentials, from a secret or a binding", c.DNS.Domain))
	}
	if !validRef(ref) {
		return invalid(field, fmt.Errorf("%.300q is not the name of an object in the cluster's namespace", ref.Name))
	}
	if field == fieldBinding {
		target, err := a.lookups.Bindings.Binding(ctx, ref)
		if err != nil {
			return lookupFailed(field, fmt.Errorf("binding %s: %w", ref, err))
		}
		target.Namespace = cmp.Or(target.Namespace, c.Namespace)
		if !validRef(target) {
			return forbidden(field, fmt.Errorf("binding %s points to no secret", ref))
		}
		ref = target
	}
	if defaults.secrets[ref] {
		return forbidden(field, fmt.Errorf("secret %s holds the credentials of a default domain, which serve no other domain", ref))
	}
	secret, err := a.lookups.Secrets.Secret(ctx, ref)
	if err == nil && secret == nil {
		err = ErrNotFound
	}
	if err != nil {
		return lookupFailed(field, fmt.Errorf("secret %s: %w", ref, err))
	}
	if err := provider.checkKeys(secret.Data); err != nil {
		return forbidden(field, fmt.Errorf("secret %s %w", ref, err))
	}
	return nil
}

// validRef keeps a name with a slash from reaching into another namespace of a cache.
func validRef(ref types.NamespacedName) bool {
	return len(ref.Name) <= validation.DNS1123SubdomainMaxLength &&
		len(validation.IsDNS1123Label(ref.Namespace))+len(validation.IsDNS1123Subdomain(ref.Name)) == 0
}
