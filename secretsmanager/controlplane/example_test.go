package controlplane_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
)

func ExampleSpecs() {
	ctx := context.Background()
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	specs, err := controlplane.Specs(controlplane.Config{Endpoint: "api.example.com:6443"})
	if err != nil {
		log.Fatal(err)
	}
	result, err := manager.Generate(ctx, specs...)
	if err != nil {
		log.Fatal(err)
	}
	admin, err := kubeconfig.Inspect(result.Data(controlplane.Admin)[secretsmanager.DataKubeconfig])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(admin.User.Name, admin.Server)
	// Output: kubernetes-admin https://api.example.com:6443
}

func ExampleFilesOf() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "cp2")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	restart := func(component string, _ controlplane.CommandLines) { fmt.Println("start", component) }

	config := controlplane.Config{Endpoint: "api.example.com:6443", Machines: []controlplane.Machine{
		{Name: "cp1", Address: "10.0.0.1"},
		{Name: "cp2", Address: "10.0.0.2"},
		{Name: "cp3", Address: "10.0.0.3"},
	}}
	specs, err := controlplane.Specs(config)
	if err != nil {
		log.Fatal(err)
	}
	result, err := manager.Generate(ctx, specs...)
	if err != nil {
		log.Fatal(err)
	}

	files, err := controlplane.FilesOf(config, result, "cp2")
	if err != nil {
		log.Fatal(err)
	}
	rollout, err := files.Write(dir)
	if err != nil {
		log.Fatal(err)
	}
	for _, component := range rollout.Restart {
		restart(component, files.Flags)
	}
	if err := files.MarkRolledOut(dir); err != nil {
		log.Fatal(err)
	}
	// Output:
	// start etcd
	// start kube-apiserver
	// start kube-controller-manager
	// start kube-scheduler
	// start kubelet
}

func ExampleWriteKubeadm() {
	ctx := context.Background()
	home, err := os.MkdirTemp("", "controlplane")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(home) }()
	store, err := dirstore.New(filepath.Join(home, "state"))
	if err != nil {
		log.Fatal(err)
	}
	manager, err := secretsmanager.New(store)
	if err != nil {
		log.Fatal(err)
	}
	config, dir := controlplane.Config{Endpoint: "127.0.0.1:6443"}, filepath.Join(home, "kubernetes")
	specs, err := controlplane.Specs(config)
	if err != nil {
		log.Fatal(err)
	}

	if err := controlplane.CheckKubeadm(ctx, dir, store); err != nil {
		log.Fatal(err)
	}
	result, err := manager.Generate(ctx, specs...)
	if err != nil {
		log.Fatal(err)
	}
	if err := controlplane.WriteKubeadm(dir, result); err != nil {
		log.Fatal(err)
	}
	flags, err := controlplane.Flags(config, controlplane.Machine{Dir: dir})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(flags.APIServer[0])
	// Output: --secure-port=6443
}

func Example_hosted() {
	ctx := context.Background()
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	config := controlplane.Config{
		Endpoint:         "api.demo.example.com",
		InternalEndpoint: "api.demo.internal.example.com",
		Namespace:        "cluster-demo",
		Clients:          []controlplane.Client{{Name: "csi", ServiceAccount: "kube-system/csi"}},
	}
	for _, config.Tunnel = range []controlplane.Tunnel{controlplane.ReversedVPN, controlplane.Konnectivity} {
		specs, err := controlplane.Specs(config)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := manager.Generate(ctx, specs...); err != nil {
			log.Fatal(err)
		}
		// Once the pods use the new secrets:
		deleted, err := manager.Cleanup(ctx, specs, controlplane.ObsoleteRoots(specs)...)
		if err != nil {
			log.Fatal(err)
		}
		for _, step := range deleted.Steps {
			fmt.Println(step.Action, step.Name)
		}
	}
	// Unordered output:
	// delete ca-vpn
	// delete ca-vpn-bundle
	// delete kube-apiserver-http-proxy-client
	// delete vpn-seed-server
	// delete vpn-shoot-client
	// delete vpn-tlsauth
}

// A hosted control plane, and a rotation of all its CAs and its service-account key.
func ExampleCAs() {
	ctx := context.Background()
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		log.Fatal(err)
	}
	specs, err := controlplane.Specs(controlplane.Config{Endpoint: "api.example.com", Namespace: "demo", Tunnel: controlplane.ReversedVPN})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := manager.Generate(ctx, specs...); err != nil {
		log.Fatal(err)
	}
	rotation := secretsmanager.Rotation{ID: "spring", Names: append(controlplane.CAs(specs), controlplane.ServiceAccountKey)}
	for _, rotation.To = range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		result, err := manager.Rotate(ctx, rotation, specs...)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(rotation.To, controlplane.RolloutOf(result).Restart) // wait for these before the next phase
	}
	fmt.Println(rotation.Names)
	// Output:
	// trust [etcd kube-apiserver kube-controller-manager kube-scheduler kubelet vpn-seed vpn-shoot]
	// switch [etcd kube-apiserver kube-controller-manager kube-scheduler kubelet vpn-seed vpn-shoot]
	// done [etcd kube-apiserver kube-controller-manager kube-scheduler kubelet vpn-seed vpn-shoot]
	// [ca front-proxy-ca etcd-ca ca-vpn service-account-key]
}
