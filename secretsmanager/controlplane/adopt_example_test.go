package controlplane_test

import (
	"context"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
)

func ExampleFromKubeadm() {
	ctx := context.Background()
	store, err := dirstore.New("/var/lib/planekeys")
	if err != nil {
		log.Fatal(err)
	}
	manager, err := secretsmanager.New(store)
	if err != nil {
		log.Fatal(err)
	}

	config := controlplane.Config{
		Endpoint:  "api.example.com:6443",
		NodeName:  "node-1",
		Hosts:     []string{"192.0.2.10"}, // the advertise address and certSANs
		EtcdHosts: []string{"192.0.2.10"},
	}
	adoptions, err := controlplane.FromKubeadm(config, os.DirFS("/etc/kubernetes"), secretsmanager.Unencrypted())
	if err != nil {
		log.Fatal(err) // names each file and each field of Config to fix
	}
	plan, err := manager.Adopt(ctx, adoptions...)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan)
}

func ExampleFromGardener() {
	var secrets corev1.SecretList // all Secrets of the control plane's namespace

	config := controlplane.Config{
		Endpoint:   "api.demo.example.com",
		Namespace:  "shoot--dev--demo",
		Identities: controlplane.Gardener,
		Tunnel:     controlplane.ReversedVPN,
		ExtraCAs:   []string{controlplane.ClientCA, controlplane.EtcdPeerCA},
		KeptCAs:    []string{"ca-istio-basic-auth-server"},
		Clients:    []controlplane.Client{{Name: "health-check", Token: true}},
	}
	adoptions, err := controlplane.FromGardener(config, secrets.Items, nil)
	fmt.Println(len(adoptions), err)
}

// An intermediate from your organisation's root becomes the cluster's CA. A self-signed CA is
// adopted in the same way.
func Example_yourOwnCA() {
	ctx := context.Background()
	root, _ := pki.NewCA(pki.CARequest{CommonName: "Example Root"})
	intermediate, _ := root.NewIntermediate(pki.CARequest{CommonName: "Example Cluster"})
	chainPEM := intermediate.ChainPEM()
	keyPEM, _ := intermediate.KeyPEM()
	specs, _ := controlplane.Specs(controlplane.Config{Endpoint: "api.example.com"})
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())

	_, err := manager.Adopt(ctx, secretsmanager.Adoption{
		Spec: secretsmanager.CASpec{Name: controlplane.CA},
		Data: secretsmanager.Material{"ca.crt": chainPEM, "ca.key": keyPEM},
	})
	if err != nil {
		log.Fatal(err)
	}
	result, err := manager.Generate(ctx, specs...)
	if err != nil {
		log.Fatal(err)
	}

	chain, _ := pki.ParseCertificates(result.Data(controlplane.APIServer)["tls.crt"])
	for _, cert := range chain {
		fmt.Println(cert.Subject.CommonName, "from", cert.Issuer.CommonName)
	}
	// Output:
	// kube-apiserver from Example Cluster
	// Example Cluster from Example Root
}

// The CA's key stays in a KMS or an HSM, behind a crypto.Signer.
func Example_externalSigner() {
	ctx, store := context.Background(), secretsmanager.NewMemoryStore()
	signer, _ := pki.GenerateKey(pki.ECDSAP256) // stands for the KMS
	ca, _ := pki.NewCA(pki.CARequest{CommonName: "Example Cluster", Signer: signer})
	certPEM := ca.CertPEM()
	specs, _ := controlplane.Specs(controlplane.Config{Endpoint: "api.example.com"})

	manager, err := secretsmanager.New(store, secretsmanager.WithSigners(signer))
	if err != nil {
		log.Fatal(err)
	}
	_, err = manager.Adopt(ctx, secretsmanager.Adoption{
		Spec: secretsmanager.CASpec{Name: controlplane.CA},
		Data: secretsmanager.Material{"ca.crt": certPEM},
	})
	if err != nil {
		log.Fatal(err)
	}
	result, err := manager.Generate(ctx, specs...)
	if err != nil {
		log.Fatal(err)
	}

	chain, _ := pki.ParseCertificates(result.Data(controlplane.APIServer)["tls.crt"])
	fmt.Println("issuer:", chain[0].Issuer.CommonName)
	fmt.Println("key in the store:", result.Data(controlplane.CA)["ca.key"] != nil)
	// Output:
	// issuer: Example Cluster
	// key in the store: false
}
