package driver_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/driver"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

// The gate here is a single consumer that says what it has loaded.
func Example() {
	ctx := context.Background()
	specs := []secretsmanager.Spec{
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.CertificateSpec{Name: "webhook", CA: "ca", Hosts: []string{"webhook.demo.svc"}},
	}
	var loaded string
	gate := func(_ context.Context, present *secretsmanager.Result, _ []string) error {
		if loaded != present.Checksum("webhook") {
			return errors.New("the webhook has older files")
		}
		return nil
	}
	d, err := driver.New(secretsmanager.NewMemoryStore(), driver.Options{Gate: gate})
	if err != nil {
		log.Fatal(err)
	}

	for _, rollsOut := range []bool{false, true, true, true, true} {
		outcome, err := d.Step(ctx, driver.Request{ID: "spring"}, specs...)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(outcome.Requested.Phase, outcome.Requested.Done, outcome.Requested.Waiting)
		if rollsOut {
			loaded = outcome.Result.Checksum("webhook")
		}
	}
	// Output:
	// trust false the present phase must be rolled out
	// trust false the webhook has older files
	// switch false the present phase must be rolled out
	// done false the present phase must be rolled out
	// done true <nil>
}

// An installer rotates every root of a cluster, with evidence from package probe.
func ExampleDriver_Step() {
	var (
		ctx     = context.Background()
		store   secretsmanager.Store
		specs   []secretsmanager.Spec
		cluster probe.Cluster
		rollOut func(*secretsmanager.Result)
	)
	d, err := driver.New(store, driver.Options{Gate: cluster.Gate, Rewrite: cluster.Rewrite})
	if err != nil {
		log.Fatal(err)
	}
	for {
		outcome, err := d.Step(ctx, driver.Request{ID: "spring"}, specs...)
		if err != nil {
			log.Fatal(err)
		}
		log.Print(outcome.Requested) // the phase, and what it waits for
		if outcome.Requested.Done {
			break
		}
		rollOut(outcome.Result)
		time.Sleep(outcome.RequeueAfter)
	}
}
