package controlplane_test

import (
	"context"
	"fmt"
	"io/fs"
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

	dir := os.DirFS("/etc/kubernetes")
	config, err := controlplane.ConfigFromKubeadm(dir)
	if err != nil {
		log.Fatal(err)
	}
	adoptions, err := controlplane.FromKubeadm(config, dir, secretsmanager.Unencrypted())
	if err != nil {
		log.Fatal(err) // names each file to fix
	}
	plan, err := manager.Adopt(ctx, adoptions...)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan)
}

func ExampleFromKubeadmMachines() {
	dirs := []fs.FS{os.DirFS("copies/cp1"), os.DirFS("copies/cp2"), os.DirFS("copies/cp3")}
	config, err := controlplane.ConfigFromKubeadm(dirs...)
	if err != nil {
		log.Fatal(err)
	}
	adoptions, err := controlplane.FromKubeadmMachines(config, dirs, secretsmanager.Unencrypted())
	fmt.Println(len(config.Machines), len(adoptions), err)
}

func ExampleFromGardener() {
	var secrets corev1.SecretList // all Secrets of the control plane's namespace

	config, err := controlplane.ConfigFromGardener(secrets.Items)
	if err != nil {
		log.Fatal(err)
	}
	adoptions, err := controlplane.FromGardener(config, secrets.Items, nil)
	fmt.Println(len(adoptions), err)
}

// Before 1.29, kubeadm put its administrator into system:masters.
func ExampleRole() {
	config := controlplane.Config{Endpoint: "api.example.com:6443", Roles: map[string]controlplane.Role{
		"admin":          {User: "kubernetes-admin", Groups: []string{"system:masters"}},
		"kube-scheduler": {Server: "192.0.2.10:6443"},
	}}
	specs, err := controlplane.Specs(config)
	if err != nil {
		log.Fatal(err)
	}
	for _, spec := range specs {
		if login, ok := spec.(secretsmanager.KubeconfigSpec); ok && config.Roles[login.Name].User != "" {
			fmt.Println(login.Name, login.Organizations)
		}
	}
	// Output: admin [system:masters]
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
