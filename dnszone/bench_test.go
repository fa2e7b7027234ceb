package dnszone_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/dnszone"
)

func manyZones(n int) []dnszone.Zone {
	zones := make([]dnszone.Zone, n)
	for i := range zones {
		zones[i] = dnszone.Zone{Domain: fmt.Sprintf("zone-%d.example.com", i), ID: fmt.Sprint("Z", i), Provider: aws}
	}
	return zones
}

// namesIn returns n names, each in a random zone.
func namesIn(zones []dnszone.Zone, n int) []string {
	random := rand.New(rand.NewPCG(1, 2))
	names := make([]string, n)
	for i := range names {
		names[i] = "api.web.shop." + zones[random.IntN(len(zones))].Domain
	}
	return names
}

func benchmarkMatch(b *testing.B, zones []dnszone.Zone, names []string, want error, opts ...dnszone.MatchOption) {
	index := newIndex(b, zones...)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if _, err := index.Match(names[i&(len(names)-1)], opts...); err != want { //nolint:errorlint // errors.Is would be timed
			b.Fatal(err)
		}
	}
}

// The "cold" runs ask for so many names that a large index does not stay in the CPU's cache.
func BenchmarkMatch(b *testing.B) {
	for _, n := range []int{10, 100, 1_000, 10_000, 100_000} {
		zones := manyZones(n)
		b.Run(fmt.Sprint("zones=", n), func(b *testing.B) { benchmarkMatch(b, zones, namesIn(zones, 1<<10), nil) })
		b.Run(fmt.Sprint("cold/zones=", n), func(b *testing.B) { benchmarkMatch(b, zones, namesIn(zones, 1<<17), nil) })
	}
	zones := manyZones(1_000)
	b.Run("miss", func(b *testing.B) { benchmarkMatch(b, zones, []string{"api.web.shop.example.org"}, dnszone.ErrNoMatch) })
	b.Run("upper case", func(b *testing.B) { benchmarkMatch(b, zones, []string{"API.Zone-7.example.com"}, nil) })
	b.Run("longest name", func(b *testing.B) {
		benchmarkMatch(b, zones, []string{strings.Repeat("a.", 117) + "zone-77.example.com"}, nil)
	})
	b.Run("filtered", func(b *testing.B) { benchmarkMatch(b, zones, namesIn(zones, 1<<10), nil, dnszone.WithProvider(aws)) })
}

// "naive" is the scan that the property test compares with. "tuned" builds no strings.
func BenchmarkScan(b *testing.B) {
	zones := manyZones(1_000)
	names := namesIn(zones, 1<<10)
	b.Run("naive/zones=1000", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			scan(zones, names[i%len(names)])
		}
	})
	b.Run("tuned/zones=1000", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			name, best := names[i%len(names)], ""
			for j := range zones {
				domain := zones[j].Domain
				if rest, ok := strings.CutSuffix(name, domain); ok && len(domain) > len(best) && (rest == "" || rest[len(rest)-1] == '.') {
					best = domain
				}
			}
			if best == "" {
				b.Fatal("no match")
			}
		}
	})
}

func BenchmarkNewIndex(b *testing.B) {
	for _, n := range []int{1_000, 10_000, 100_000} {
		zones := manyZones(n)
		b.Run(fmt.Sprint("zones=", n), func(b *testing.B) {
			for b.Loop() {
				newIndex(b, zones...)
			}
		})
	}
}

func BenchmarkAdmit(b *testing.B) {
	for _, n := range []int{10, 100, 100_000} {
		b.Run(fmt.Sprint("defaults=", n), func(b *testing.B) {
			admitter := newWorld(b, manyZones(n)...).admitter()
			c := web(dnszone.DNS{Provider: aws})
			var err error
			for b.Loop() {
				_, err = admitter.Admit(b.Context(), c, nil)
			}
			require.NoError(b, err)
		})
	}
}
