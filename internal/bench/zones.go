package main

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/gardener/gardener/extensions/pkg/controller/dnsrecord"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/dnszone"
)

// maxGrowth is how much slower a match may be among a hundred times the zones, and still be flat.
const maxGrowth = 2

func zonesOf(n int) []dnszone.Zone {
	zones := make([]dnszone.Zone, n)
	for i := range zones {
		zones[i] = dnszone.Zone{Domain: fmt.Sprintf("zone-%d.example.com", i), ID: fmt.Sprint("Z", i)}
	}
	return zones
}

// matching asks for 1,024 names in random zones, and checks each answer.
func matching(label string, zones []dnszone.Zone, find func(name string) (id string)) side {
	random := rand.New(rand.NewPCG(1, 2))
	questions := make([]struct{ name, id string }, 1024)
	for i := range questions {
		zone := zones[random.IntN(len(zones))]
		questions[i].name, questions[i].id = "api.web.shop."+zone.Domain, zone.ID
	}
	return side{label: label, batch: len(questions), work: func() error {
		for _, q := range questions {
			if id := find(q.name); id != q.id {
				return fmt.Errorf("%s is in zone %s, not %q", q.name, q.id, id)
			}
		}
		return nil
	}}
}

func zoneMatch(b *bench, runs int) outcome {
	indexed := func(label string, zones []dnszone.Zone) side {
		index, err := dnszone.NewIndex(zones...)
		require.NoError(b, err)
		return matching(label, zones, func(name string) string {
			zone, _ := index.Match(name) // no match is a wrong answer
			return zone.ID
		})
	}
	zones, ids := zonesOf(1000), map[string]string{}
	for _, zone := range zones {
		ids[zone.Domain] = zone.ID
	}
	sides := b.measure(runs,
		matching("Gardener", zones, func(name string) string { return dnsrecord.FindZoneForName(ids, name) }),
		indexed("planekeys", zones),
		indexed("planekeys among 100,000 zones", zonesOf(100_000)),
		matching("tuned scan", zones, func(name string) (id string) {
			longest := 0
			for i := range zones {
				domain := zones[i].Domain
				if rest, ok := strings.CutSuffix(name, domain); ok && len(domain) > longest && (rest == "" || rest[len(rest)-1] == '.') {
					id, longest = zones[i].ID, len(domain)
				}
			}
			return id
		}),
	)
	ours, large, tuned := sides[1].mean(wall), sides[2].mean(wall), sides[3].mean(wall)
	return outcome{
		sides: sides, time: wall, cause: "index against scan",
		also: "flat to 100,000 zones", alsoHolds: large <= maxGrowth*ours,
		note: fmt.Sprintf("The peer is Gardener's FindZoneForName; a scan tuned to build no strings takes %s (%s). Building the index is not "+
			"counted. With as many names asked, a match among 100,000 zones takes %s; flat means within %dx.",
			seconds(tuned), times(tuned/ours), seconds(large), maxGrowth),
	}
}
