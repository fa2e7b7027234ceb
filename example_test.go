package planekeys_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// reconcile keeps one control plane's secrets, and returns when to call it again.
func reconcile(ctx context.Context, store secretsmanager.Store) (time.Duration, error) {
	specs, err := controlplane.Specs(controlplane.Config{Endpoint: "api.example.com:6443"})
	if err != nil {
		return 0, err
	}
	specs = append(specs, secretsmanager.CertificateSpec{Name: "webhook", CA: "ca", Hosts: []string{"webhook.demo.svc"}})

	manager, err := secretsmanager.New(store) // kubestore, dirstore, or your own
	if err != nil {
		return 0, err
	}
	result, err := manager.Generate(ctx, specs...) // creates, renews and repairs
	if err != nil {
		return 0, err
	}
	deploy(result.Data("webhook"), result.Checksum("webhook")) // tls.crt, tls.key, ca.crt
	return result.RequeueAfter, nil
}

func deploy(data secretsmanager.Material, checksum string) { fmt.Println(data, len(checksum)) }

func Example() {
	after, err := reconcile(context.Background(), secretsmanager.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("again in", after.Round(24*time.Hour).Hours()/24, "days")
	// Output:
	// Material["ca.crt" "tls.crt" "tls.key"] 64
	// again in 292 days
}
