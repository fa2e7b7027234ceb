package dnszone_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/dnszone"
)

func TestDefaultDomainIsAssignedFoundOrVerified(t *testing.T) {
	want := dnszone.DNS{Provider: aws, Domain: "web.shop.example.com", ZoneID: "Z1"}
	for _, dns := range []dnszone.DNS{
		{Provider: aws}, {Provider: aws, ZoneID: "Z1"}, {Provider: aws, Domain: want.Domain}, want,
		{Provider: " AWS-Route53\n", Domain: "\ufeffWeb.Shop.EXAMPLE.com. ", ZoneID: "/hostedzone/z1"},
	} {
		assert.Equal(t, want, exampleWorld(t).admits(web(dns)))
	}
}

func TestUnmanagedPassesWithoutALookup(t *testing.T) {
	w := exampleWorld(t)
	dns := dnszone.DNS{Provider: "unmanaged", Domain: "web.example.org"}
	assert.Equal(t, dns, w.admits(web(dns)))
	w.failing["defaults"] = dnszone.ErrNotReady
	assert.Empty(t, w.admits(web(dnszone.DNS{Provider: "unmanaged"})).Domain)
}

func TestIncompleteOrMalformedSettingsAreRefused(t *testing.T) {
	w := exampleWorld(t)
	w.refuses(web(dnszone.DNS{Provider: google}), 400, "dns.domain: is required")
	w.refuses(web(dnszone.DNS{Provider: aws, Domain: "web.example.org"}), 403, "under no default domain")
	newWorld(t).refuses(web(dnszone.DNS{Provider: aws, Domain: "web.example.org"}), 403, "there are no default domains")
	w.refuses(web(dnszone.DNS{Provider: aws, Domain: "*.shop.example.com"}), 422, "dns.domain")
	w.refuses(web(dnszone.DNS{Provider: aws, ZoneID: "Z\u200b1"}), 422, "dns.zoneID")
	w.refuses(dnszone.Cluster{Name: "web", DNS: custom()}, 422, "namespace")
}

func TestLookalikeDomainIsNotADefault(t *testing.T) {
	exampleWorld(t).refuses(web(dnszone.DNS{Provider: aws, Domain: "web.shop.badexample.com"}), 403, "under no default domain")
}

func TestNoProjectClaimsAnothersNameOrTheApex(t *testing.T) {
	w := exampleWorld(t)
	for _, domain := range []string{"web.bank.example.com", "WEB.bank.example.com.", "db.shop.example.com", "shop.example.com", "a.web.shop.example.com"} {
		w.refuses(web(dnszone.DNS{Provider: aws, Domain: domain}), 422, `must be "web.shop.example.com"`)
	}
	w.refuses(web(dnszone.DNS{Provider: aws, Domain: "Example.com.", ZoneID: "Z1"}), 422, "is itself a default domain")
	w.projects[shop] = "a.bank"
	w.refuses(web(dnszone.DNS{Provider: aws}), 403, "DNS label")
}

func TestNestedDefaultsMatchByLengthInAnyOrder(t *testing.T) {
	top := dnszone.Zone{Domain: "example.com", ID: "Z1", Provider: aws, Priority: 9}
	dev := dnszone.Zone{Domain: "dev.example.com", ID: "Z2", Provider: aws}
	for _, w := range []*world{newWorld(t, top, dev), newWorld(t, dev, top)} {
		assert.Equal(t, "Z2", w.admits(web(dnszone.DNS{Provider: aws, Domain: "web.shop.dev.example.com"})).ZoneID)
		assert.Equal(t, "web.shop.example.com", w.admits(web(dnszone.DNS{Provider: aws})).Domain)
		// web.dev.example.com would hold all names of a project "web".
		w.projects[shop] = "dev"
		w.refuses(web(dnszone.DNS{Provider: aws, Domain: "web.dev.example.com"}), 422, "must be")
		assert.Equal(t, "web.dev.dev.example.com", w.admits(web(dnszone.DNS{Provider: aws})).Domain)
	}
}

func TestAssignmentGoesByPriorityThenNameAndPassesOverUnusableDefaults(t *testing.T) {
	w := newWorld(t)
	tooLong := strings.Repeat("abcd.", 49) + "com"
	w.defaults, _ = dnszone.FromSecrets(
		defaultSecret("a", aws, "low.example", "Z1", "-1"), defaultSecret("c", aws, "c.example", "Z2", "5"),
		defaultSecret("b", aws, "z.example", "Z3", "5"), defaultSecret("empty", aws, "", "Z4", "9"),
		defaultSecret("long", aws, tooLong, "Z5", "9"), defaultSecret("other", google, "g.example", "Z6", "9"),
	)
	assert.Equal(t, "web.shop.z.example", w.admits(web(dnszone.DNS{Provider: aws})).Domain)
	assert.Equal(t, "web.shop.low.example", w.admits(web(dnszone.DNS{Provider: aws, ZoneID: "Z1"})).Domain)
}

func TestGivenZoneIsNeverOverwritten(t *testing.T) {
	w := exampleWorld(t)
	w.refuses(web(dnszone.DNS{Provider: aws, ZoneID: "Z9"}), 403, "a domain is required")
	w.refuses(web(dnszone.DNS{Provider: aws, Domain: "web.shop.example.com", ZoneID: "Z9", SecretName: "own"}), 403, "is not the zone of")
}

func TestSameNamedDefaultsNeedAZoneID(t *testing.T) {
	w := newWorld(t,
		dnszone.Zone{Domain: "example.com", ID: "Z1", Provider: aws}, dnszone.Zone{Domain: "example.com", ID: "Z2", Provider: aws},
		dnszone.Zone{Domain: "example.cn", ID: "A1", Provider: alicloud}, dnszone.Zone{Domain: "example.cn", ID: "A2", Provider: alicloud})
	err := w.refusal(web(dnszone.DNS{Provider: aws, Domain: "web.shop.example.com"}), 403, `"Z2"`)
	require.ErrorAs(t, err, new(*dnszone.TieError))
	assert.Equal(t, "Z2", w.admits(web(dnszone.DNS{Provider: aws, Domain: "web.shop.example.com", ZoneID: "Z2"})).ZoneID)
	assert.Empty(t, w.admits(web(dnszone.DNS{Provider: alicloud})).ZoneID)
}

func TestGenerateNameGivesAValidDomain(t *testing.T) {
	w := exampleWorld(t)
	c := dnszone.Cluster{Namespace: shop, GenerateName: "web-", DNS: dnszone.DNS{Provider: aws}}
	c.DNS = w.admits(c)
	assert.Regexp(t, `^[0-9a-z]{9}\.shop\.example\.com$`, c.DNS.Domain)
	c.Name = "web-x7k2p"
	assert.Equal(t, c.DNS, w.admits(c))
	c.DNS.Domain = "web.bank.example.com"
	w.refuses(c, 422, "must be")
	w.admits(dnszone.Cluster{Namespace: shop, GenerateName: strings.Repeat("a", 70), DNS: dnszone.DNS{Provider: aws}})
}

func TestLengthLimitsOfAnAssignedDomain(t *testing.T) {
	named := func(n int) dnszone.Cluster {
		return dnszone.Cluster{Namespace: shop, Name: strings.Repeat("a", n), DNS: dnszone.DNS{Provider: aws}}
	}
	exampleWorld(t).admits(named(63))
	exampleWorld(t).refuses(named(64), 422, "63 characters")
	w := newWorld(t, dnszone.Zone{Domain: strings.Repeat("abcd.", 47) + "com", Provider: aws})
	assert.Len(t, w.admits(named(9)).Domain, 253)
	w.refuses(named(10), 422, "253 characters")
}

func TestDefaultsAreProtectedWhateverTheProvider(t *testing.T) {
	w := exampleWorld(t)
	for _, provider := range []string{google, alicloud, "unmanaged"} {
		w.refuses(web(dnszone.DNS{Provider: provider, Domain: "web.shop.example.com", SecretName: "own"}), 403, "is served by aws-route53")
	}
	for _, provider := range []string{aws, google, "unmanaged"} {
		w.refuses(web(dnszone.DNS{Provider: provider, Domain: "example.org", ZoneID: "/hostedzone/z1", SecretName: "own"}), 403, "belongs to a default domain")
	}
}

func TestProviderWithoutZoneIDsGetsADefaultDomain(t *testing.T) {
	w := newWorld(t, dnszone.Zone{Domain: "example.cn", Provider: alicloud})
	assert.Equal(t, dnszone.DNS{Provider: alicloud, Domain: "web.shop.example.cn"}, w.admits(web(dnszone.DNS{Provider: alicloud})))
	w.refuses(web(dnszone.DNS{Provider: alicloud, ZoneID: "Z1"}), 422, "has no zone IDs")
	w.refuses(web(dnszone.DNS{Provider: alicloud, Domain: "example.org"}), 403, "needs credentials")
}

func TestTwoProjectsNeverGetOverlappingDomains(t *testing.T) {
	label := rapid.SampledFrom([]string{"a", "b", "c"})
	domain := rapid.Map(rapid.SliceOfN(label, 0, 3), func(l []string) string { return strings.Join(append(l, "com"), ".") })
	rapid.Check(t, func(r *rapid.T) {
		var zones []dnszone.Zone
		for _, d := range rapid.SliceOfN(domain, 1, 4).Draw(r, "defaults") {
			zones = append(zones, dnszone.Zone{Domain: d, ID: d, Provider: aws})
		}
		w := newWorld(t, zones...)
		w.projects = map[string]string{"a": "a", "b": "b", "c": "c"}
		owners := map[string]string{}
		for range 30 {
			c := dnszone.Cluster{
				Namespace: label.Draw(r, "project"), Name: label.Draw(r, "name"), GenerateName: rapid.SampledFrom([]string{"", "x"}).Draw(r, "prefix"),
				DNS: dnszone.DNS{Provider: aws, Domain: rapid.OneOf(rapid.Just(""), domain).Draw(r, "domain")},
			}
			if dns, err := w.admitter().Admit(t.Context(), c, nil); err == nil {
				for other, owner := range owners {
					if strings.HasSuffix("."+other, "."+dns.Domain) || strings.HasSuffix("."+dns.Domain, "."+other) {
						require.Equal(r, owner, c.Namespace, "%s and %s", other, dns.Domain)
					}
				}
				owners[dns.Domain] = c.Namespace
			}
		}
	})
}
