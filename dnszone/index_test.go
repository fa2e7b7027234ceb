package dnszone_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/dnszone"
	"github.com/planekeys/planekeys/internal/hostname"
)

func newIndex(t require.TestingT, zones ...dnszone.Zone) *dnszone.Index {
	index, err := dnszone.NewIndex(zones...)
	require.NoError(t, err)
	return index
}

// scan returns the zones of the longest domain that holds name. All input is in normal form.
func scan(zones []dnszone.Zone, name string) (best []dnszone.Zone) {
	for _, z := range zones {
		switch {
		case name != z.Domain && !strings.HasSuffix(name, "."+z.Domain):
		case best == nil || len(z.Domain) > len(best[0].Domain):
			best = []dnszone.Zone{z}
		case len(z.Domain) == len(best[0].Domain):
			best = append(best, z)
		}
	}
	return best
}

func requireOutcome(t require.TestingT, want []dnszone.Zone, got dnszone.Zone, err error) {
	switch len(want) {
	case 0:
		require.ErrorIs(t, err, dnszone.ErrNoMatch)
	case 1:
		require.NoError(t, err)
		require.Equal(t, want[0], got)
	default:
		var tie *dnszone.TieError
		require.ErrorAs(t, err, &tie)
		require.ElementsMatch(t, want, tie.Zones)
	}
}

func requireMatches(t *testing.T, index *dnszone.Index, idByName map[string]string) {
	t.Helper()
	for name, id := range idByName {
		z, err := index.Match(name)
		if id == "" {
			require.ErrorAs(t, err, new(dnszone.NoMatchError), name)
		} else {
			require.NoError(t, err, name)
		}
		require.Equal(t, id, z.ID, name)
	}
}

func TestMatchTakesTheLongestSuffixOfWholeLabels(t *testing.T) {
	index := newIndex(t, dnszone.Zone{Domain: "dev.example.com", ID: "dev"}, dnszone.Zone{Domain: "example.com", ID: "top"})
	requireMatches(t, index, map[string]string{
		"my-dev.example.com": "top", "example.com": "top", "dev.example.com": "dev", "a.b.dev.example.com": "dev",
		"*.dev.example.com": "dev", "_acme-challenge.example.com": "top", "10.example.com": "top",
		"badexample.com": "", "com": "", "example.com.evil.org": "",
	})
}

func TestNamesMatchAsProvidersListThem(t *testing.T) {
	index := newIndex(t,
		dnszone.Zone{Domain: "example.com.", ID: "top"}, dnszone.Zone{Domain: `\052.star.example.com.`, ID: "star"},
		dnszone.Zone{Domain: "2.0.192.in-addr.arpa.", ID: "whole"}, dnszone.Zone{Domain: "128/26.2.0.192.in-addr.arpa.", ID: "part"},
		dnszone.Zone{Domain: `a\100b.example.com.`, ID: "at"})
	requireMatches(t, index, map[string]string{
		`\052.apps.example.com.`: "top", `my\040printer._ipp._tcp.example.com.`: "top", `x.A\100B.example.com`: "at",
		`\052.star.example.com.`: "star", "*.star.example.com": "star", `a.\052.star.example.com.`: "star", "a.star.example.com": "top",
		`129.128\05726.2.0.192.in-addr.arpa.`: "part", "129.128/26.2.0.192.IN-ADDR.ARPA": "part", "129.2.0.192.in-addr.arpa": "whole",
	})
	_, err := index.Match(`a\056example.com.`)
	require.ErrorIs(t, err, dnszone.ErrNoMatch, "an escaped dot parts no labels")
	_, err = dnszone.NewDefaults(dnszone.Zone{Domain: `\052.example.com`, Provider: "aws-route53"})
	require.ErrorContains(t, err, "wildcard")
}

func TestMatchIgnoresCaseAndTheFinalDot(t *testing.T) {
	index := newIndex(t, dnszone.Zone{Domain: "api.example.com.", ID: "api"},
		dnszone.Zone{Domain: " Example.COM\r\n", ID: "top"}, dnszone.Zone{Domain: "bücher.example.com", ID: "idn"})
	requireMatches(t, index, map[string]string{
		"API.example.com": "api", "api.example.com.": "api", "x.api.EXAMPLE.com": "api", "\ufeff api.example.com\n": "api",
		"a.BÜCHER.example.com": "idn", "a.xn--bcher-kva.example.com": "idn", "www.example.com": "top",
	})
}

func TestMatchFiltersSameNamedZonesAndReportsTies(t *testing.T) {
	z1 := dnszone.Zone{Domain: "example.com", ID: "Z1", Provider: aws}
	z2 := dnszone.Zone{Domain: "example.com", ID: "Z2", Provider: aws, Visibility: dnszone.Private}
	z3 := dnszone.Zone{Domain: "example.com", ID: "Z3", Provider: aws, Visibility: dnszone.Private}
	com := dnszone.Zone{Domain: "com", ID: "G", Provider: google}
	index := newIndex(t, z3, z1, com, z2, z1)
	check := func(opt dnszone.MatchOption, want ...dnszone.Zone) error {
		z, err := index.Match("a.example.com", opt)
		requireOutcome(t, want, z, err)
		return err
	}
	require.NoError(t, check(dnszone.WithVisibility(dnszone.Public), z1))
	require.NoError(t, check(dnszone.WithID("/hostedzone/z3"), z3))
	require.NoError(t, check(dnszone.WithProvider("Google-CloudDNS"), com))
	require.Error(t, check(dnszone.WithID("Z4")))
	require.Error(t, check(dnszone.WithID(""), z1, z2, z3))
	assert.Regexp(t, `"Z2".*"Z3"`, check(dnszone.WithVisibility(dnszone.Private), z2, z3).Error())
}

func TestBadNamesAreRefused(t *testing.T) {
	index := newIndex(t, dnszone.Zone{Domain: "example.com"})
	for _, name := range []string{
		"", ".", "*", "*..", ".example.com", "a..example.com", "example.com..", "-a.example.com", "a-.example.com",
		"a.*.example.com", "a b.example.com", "10.0.0.1", "https://example.com", strings.Repeat("a", 64) + ".example.com",
		strings.Repeat("a.", 122) + "example.com", strings.Repeat("a", 1<<20),
	} {
		_, err := index.Match(name)
		require.ErrorContains(t, err, "host ", "%.80q", name)
		_, err = dnszone.NewIndex(dnszone.Zone{Domain: "example.org"}, dnszone.Zone{Domain: name})
		require.ErrorContains(t, err, "zone 1: domain", "%.80q", name)
	}
	for want, z := range map[string]dnszone.Zone{
		"octal":      {Domain: `\9.example.com`},
		"zone ID":    {Domain: "example.com", ID: "Z 1"},
		"visibility": {Domain: "example.com", Visibility: 7},
	} {
		_, err := dnszone.NewIndex(z)
		require.ErrorContains(t, err, want)
	}
}

func TestMatchDoesNotAllocate(t *testing.T) {
	index := newIndex(t, manyZones(100)...)
	for _, name := range []string{"a.zone-7.example.com", "zone-7.example.com.", "*.1.zone-7.example.com", "example.org", "a.1b"} {
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			_, _ = index.Match(name)
			_, _ = index.Match(name, dnszone.WithProvider(aws), dnszone.WithID("z7"), dnszone.WithVisibility(dnszone.Public))
		}), name)
	}
}

func TestIndexIsImmutableAndSafeToShare(t *testing.T) {
	zones := manyZones(5_000)
	index := newIndex(t, zones...)
	clear(zones)
	clear(index.Zones())
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for _, want := range manyZones(5_000) {
				got, _ := index.Match("a." + want.Domain)
				assert.Equal(t, want, got)
			}
		})
	}
	wg.Wait()
}

func TestEmptyIndexMatchesNothing(t *testing.T) {
	requireMatches(t, newIndex(t), map[string]string{"example.com": ""})
	requireMatches(t, new(dnszone.Index), map[string]string{"example.com": ""})
}

func TestMatchAgreesWithANaiveScan(t *testing.T) {
	domain := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab", "a-b", "1a"}), 1, 4),
		func(labels []string) string { return strings.Join(labels, ".") })
	provider, id := rapid.SampledFrom([]string{"", aws, google}), rapid.SampledFrom([]string{"", "Z1", "Z2"})
	visibility := rapid.SampledFrom([]dnszone.Visibility{dnszone.Public, dnszone.Private})
	zone := rapid.Custom(func(t *rapid.T) dnszone.Zone {
		return dnszone.Zone{Domain: domain.Draw(t, "domain"), Provider: provider.Draw(t, "provider"), ID: id.Draw(t, "id"), Visibility: visibility.Draw(t, "visibility")}
	})
	rapid.Check(t, func(t *rapid.T) {
		zones := rapid.SliceOfNDistinct(zone, 0, 60, rapid.ID).Draw(t, "zones")
		index := newIndex(t, zones...)
		for range 20 {
			q := zone.Draw(t, "query")
			typed := rapid.SampledFrom([]string{q.Domain, q.Domain + ".", strings.ToUpper(q.Domain), "*." + q.Domain}).Draw(t, "typed")
			got, err := index.Match(typed)
			requireOutcome(t, scan(zones, q.Domain), got, err)

			kept := slices.DeleteFunc(slices.Clone(zones), func(z dnszone.Zone) bool {
				return (q.Provider != "" && z.Provider != q.Provider) || (q.ID != "" && z.ID != q.ID) || z.Visibility != q.Visibility
			})
			got, err = index.Match(typed, dnszone.WithProvider(q.Provider), dnszone.WithID(q.ID), dnszone.WithVisibility(q.Visibility))
			requireOutcome(t, scan(kept, q.Domain), got, err)
		}
	})
}

// requireNormalForm holds Match's short cut to the one definition of a name.
func requireNormalForm(t *testing.T, domain, name string) {
	zones := []dnszone.Zone{{Domain: "example.com", ID: "1"}, {Domain: "dev.example.com", ID: "2"}}
	if normal, err := hostname.Domain(domain); err == nil {
		zones = append(zones, dnszone.Zone{Domain: normal, ID: "3"})
	}
	got, err := newIndex(t, zones...).Match(name)
	if normal, bad := hostname.Listed(name); bad != nil {
		require.EqualError(t, err, bad.Error())
	} else {
		requireOutcome(t, scan(zones, normal), got, err)
	}
}

func TestMatchJudgesEveryByteAsTheNormalFormDoes(t *testing.T) {
	for c := range 256 {
		for _, form := range []string{"?", "?.example.com", "a?a.example.com", "?ev.example.com", "a.?", "example.com?"} {
			requireNormalForm(t, "", strings.Replace(form, "?", string([]byte{byte(c)}), 1))
		}
	}
}

func FuzzMatch(f *testing.F) {
	for _, name := range []string{"a.dev.example.com", "*.Example.com.", "a。example.com", "_a.b-.org", "1.2", "a.example.org.."} {
		f.Add("example.org", name)
	}
	f.Fuzz(requireNormalForm)
}
