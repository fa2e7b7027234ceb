package kubeconfig_test

import (
	"fmt"
	"log"
	"time"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
)

func Example() {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	ca, err := pki.NewCA(pki.CARequest{CommonName: "kubernetes", Now: now})
	if err != nil {
		log.Fatal(err)
	}
	cert, err := ca.Issue(pki.Request{CommonName: "jane", Now: now})
	if err != nil {
		log.Fatal(err)
	}
	keyPEM, err := cert.KeyPEM()
	if err != nil {
		log.Fatal(err)
	}

	data, err := kubeconfig.Build(kubeconfig.Config{
		Servers: []kubeconfig.Server{{Address: "api.example.com:6443"}},
		CA:      ca.CertPEM(),
		User:    kubeconfig.User{CertPEM: cert.CertPEM(), KeyPEM: keyPEM},
	})
	if err != nil {
		log.Fatal(err)
	}

	info, err := kubeconfig.Inspect(data)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(info.ContextName, info.Server, info.NotAfter.Format(time.DateOnly))
	// Output: jane@kubernetes https://api.example.com:6443 2031-01-01
}

func ExampleServerURL() {
	for _, address := range []string{"API.example.com.", "2001:db8::1", "[2001:db8::1]:6443"} {
		fmt.Println(kubeconfig.ServerURL(address))
	}
	// Output:
	// https://api.example.com <nil>
	// https://[2001:db8::1] <nil>
	// https://[2001:db8::1]:6443 <nil>
}

func ExampleVet() {
	untrusted := []byte(`
clusters:
- {name: main, cluster: {server: "https://api.example.com"}}
users:
- {name: ci, user: {tokenFile: token.txt}}
`)
	_, err := kubeconfig.Vet(untrusted)
	fmt.Println(err)

	config, err := kubeconfig.Vet(untrusted, kubeconfig.AllowFiles)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.AuthInfos["ci"].TokenFile)
	// Output:
	// kubeconfig: user "ci": tokenFile is not allowed without AllowFiles
	// token.txt
}
