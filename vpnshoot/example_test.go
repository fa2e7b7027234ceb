package vpnshoot_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/dynamic"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/vpnshoot"
)

func Example() {
	ctx := context.Background()
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	specs, err := controlplane.Specs(controlplane.Config{
		Endpoint:  "api.demo.example.com",
		Namespace: "shoot--demo",
		Tunnel:    controlplane.ReversedVPN,
	})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := manager.Generate(ctx, specs...); err != nil {
		log.Fatal(err)
	}

	values := vpnshoot.Values{
		Contract: vpnshoot.VPN2,
		Image:    "registry.example.com/vpn-client:0.51.0",
		Networks: vpnshoot.Networks{
			Pods:     []string{"100.96.0.0/11"},
			Services: []string{"100.64.0.0/13"},
			SeedPods: "10.1.0.0/16",
		},
		Proxy: vpnshoot.Proxy{Endpoint: "api.demo.example.com.", Header: vpnshoot.GardenerHeader("shoot--demo")},
	}
	credentials, err := vpnshoot.LoadCredentials(ctx, manager.Get, values)
	if err != nil {
		log.Fatal(err)
	}
	manifests, err := vpnshoot.Render(values, credentials)
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range manifests.Objects() {
		fmt.Printf("%T\n", object)
	}
	// Output:
	// *v1.Secret
	// *v1.Secret
	// *v1.Secret
	// *v1.ServiceAccount
	// *v1.NetworkPolicy
	// *v1.NetworkPolicy
	// *v1.Deployment
}

func ExampleValues_Validate() {
	values := vpnshoot.Values{
		Contract: vpnshoot.Reversed,
		Image:    "registry.example.com/vpn-shoot-client:0.11.1",
		Networks: vpnshoot.Networks{
			Pods:     []string{"100.96.0.0/11"},
			Services: []string{"100.64.0.0/13"},
			Nodes:    []string{"192.168.0.0/16"},
		},
		Proxy: vpnshoot.Proxy{Endpoint: "api.demo.example.com", Port: 81320, Header: vpnshoot.GardenerHeader("shoot--demo")},
	}
	fmt.Println(values.Validate())
	// Output:
	// networks.nodes[0]: Invalid value: "192.168.0.0/16": overlaps 192.168.123.0/24 (the tunnel's range)
	// proxy.port: Invalid value: 81320: must be from 1 to 65535
}

func ExampleDirect() {
	var (
		ctx            = context.Background()
		workloadClient dynamic.Interface   // from dynamic.NewForConfig
		manifests      *vpnshoot.Manifests // from vpnshoot.Render
	)
	deployer := vpnshoot.Direct{Client: workloadClient, Manifests: manifests}
	if err := deployer.Deploy(ctx); err != nil {
		log.Fatal(err)
	}
	if err := deployer.Wait(ctx); err != nil {
		log.Fatal(err) // says what is unhealthy
	}
}

func ExampleManagedResource() {
	var (
		ctx           = context.Background()
		hostingClient dynamic.Interface // from dynamic.NewForConfig
	)
	// Removing needs no manifests.
	deployer := vpnshoot.ManagedResource{Client: hostingClient, Namespace: "shoot--demo"}
	if err := deployer.Destroy(ctx); err != nil {
		log.Fatal(err)
	}
	if err := deployer.WaitCleanup(ctx); err != nil {
		log.Fatal(err) // says what is left
	}
}
