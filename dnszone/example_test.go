package dnszone_test

import (
	"fmt"
	"log"

	"github.com/planekeys/planekeys/dnszone"
)

func ExampleIndex_Match() {
	index, err := dnszone.NewIndex(
		dnszone.Zone{Domain: "example.com", ID: "Z1"},
		dnszone.Zone{Domain: "dev.example.com", ID: "Z2"},
		dnszone.Zone{Domain: "dev.example.com", ID: "Z3", Visibility: dnszone.Private},
	)
	if err != nil {
		log.Fatal(err)
	}
	zone, _ := index.Match("my-dev.example.com")
	fmt.Println(zone.ID) // Z1
	zone, _ = index.Match("API.dev.example.com.", dnszone.WithVisibility(dnszone.Private))
	fmt.Println(zone.ID) // Z3

	_, err = index.Match("api.dev.example.com")
	fmt.Println(err)
	// Output:
	// Z1
	// Z3
	// several hosted zones match: dev.example.com (ID "Z2", provider ""), dev.example.com (ID "Z3", provider "")
}
