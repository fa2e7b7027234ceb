package dnszone

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Provider describes a kind of DNS service to an [Admitter].
type Provider struct {
	Name string
	// Unmanaged means that someone else keeps the records, so no domain, zone or credentials are needed.
	Unmanaged bool
	// NoZoneIDs means that the service knows a zone by its domain alone.
	NoZoneIDs bool
	// KeySets are the ways to log in. A Secret must have a value for every key of one of them.
	// With no sets, any Secret will do.
	KeySets [][]Key
}

// Key is one entry of a credentials Secret, as the list of its accepted spellings.
type Key []string

const (
	providerAlicloud     = "alicloud-dns"
	providerAzurePrivate = "azure-private-dns"
)

// builtInProviders leaves out credential chains and workload identity on purpose: they would let a
// tenant borrow the identity of the operator's DNS controller.
func builtInProviders() []Provider {
	azure := [][]Key{{
		{"subscriptionID", "AZURE_SUBSCRIPTION_ID"}, {"tenantID", "AZURE_TENANT_ID"},
		{"clientID", "AZURE_CLIENT_ID"}, {"clientSecret", "AZURE_CLIENT_SECRET"},
	}}
	authURL, user := Key{"authURL", "OS_AUTH_URL"}, Key{"username", "OS_USERNAME"}
	appSecret := Key{"applicationCredentialSecret", "OS_APPLICATION_CREDENTIAL_SECRET"}
	return []Provider{
		{Name: "unmanaged", Unmanaged: true},
		{Name: "aws-route53", KeySets: [][]Key{{{"accessKeyID", "AWS_ACCESS_KEY_ID"}, {"secretAccessKey", "AWS_SECRET_ACCESS_KEY"}}}},
		{Name: "google-clouddns", KeySets: [][]Key{{{"serviceaccount.json"}}}},
		{Name: "openstack-designate", KeySets: [][]Key{
			{
				authURL, user, {"password", "OS_PASSWORD"},
				{"domainName", "OS_DOMAIN_NAME", "domainID", "OS_DOMAIN_ID"},
				{"tenantName", "OS_PROJECT_NAME", "tenantID", "OS_PROJECT_ID"},
				{"userDomainName", "OS_USER_DOMAIN_NAME", "userDomainID", "OS_USER_DOMAIN_ID"},
			},
			{authURL, appSecret, {"applicationCredentialID", "OS_APPLICATION_CREDENTIAL_ID"}},
			{authURL, appSecret, {"applicationCredentialName", "OS_APPLICATION_CREDENTIAL_NAME"}, user},
		}},
		{Name: providerAlicloud, NoZoneIDs: true, KeySets: [][]Key{{{"accessKeyID", "ACCESS_KEY_ID"}, {"accessKeySecret", "ACCESS_KEY_SECRET"}}}},
		{Name: "azure-dns", KeySets: azure},
		{Name: providerAzurePrivate, KeySets: azure},
		{Name: "cloudflare-dns", KeySets: [][]Key{{{"apiToken", "CLOUDFLARE_API_TOKEN"}}}},
	}
}

// normalize validates p and returns a copy that shares nothing with it.
func (p Provider) normalize() (Provider, error) {
	if p.Name = normalProvider(p.Name); p.Name == "" {
		return Provider{}, errors.New("provider: name is empty")
	}
	sets := make([][]Key, len(p.KeySets))
	for i, set := range p.KeySets {
		if len(set) == 0 {
			return Provider{}, fmt.Errorf("provider %q: key set %d is empty", p.Name, i)
		}
		for _, key := range set {
			if len(key) == 0 || slices.Contains(key, "") {
				return Provider{}, fmt.Errorf("provider %q: key set %d has a key without a name", p.Name, i)
			}
			sets[i] = append(sets[i], slices.Clone(key))
		}
	}
	p.KeySets = sets
	return p, nil
}

// checkKeys names keys and never values.
func (p Provider) checkKeys(data map[string][]byte) error {
	var nearest []Key
	for _, set := range p.KeySets {
		var missing []Key
		for _, key := range set {
			if !slices.ContainsFunc(key, func(name string) bool { return hostname.Trim(string(data[name])) != "" }) {
				missing = append(missing, key)
			}
		}
		if missing == nil {
			return nil
		}
		if nearest == nil || len(missing) < len(nearest) {
			nearest = missing
		}
	}
	if nearest == nil {
		return nil
	}
	sets := make([]string, len(p.KeySets))
	for i, set := range p.KeySets {
		sets[i] = listKeys(set)
	}
	return fmt.Errorf("has no value for %s (%s requires %s)", listKeys(nearest), p.Name, strings.Join(sets, "; or "))
}

func listKeys(keys []Key) string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = strings.Join(key, "/")
	}
	return strings.Join(names, ", ")
}
