// Command vpnshoot prints the manifests of the tunnel's end in a workload cluster, with fresh
// credentials. The image, the networks and the proxy are placeholders.
//
//	go run ./examples/vpnshoot -contract reversed -kubernetes-version 1.24
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/vpnshoot"
)

func main() {
	contract := flag.String("contract", "vpn2", "what the image expects: legacy, reversed or vpn2")
	version := flag.String("kubernetes-version", "1.34", "the workload cluster's version")
	image := flag.String("image", "registry.example.com/vpn:placeholder", "the image, which must fit the contract")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "vpnshoot: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	text, err := manifests(*contract, *version, *image)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "vpnshoot:", err)
		os.Exit(1)
	}
}

func manifests(contract, version, image string) ([]byte, error) {
	values := vpnshoot.Values{
		Contract:          vpnshoot.Contract(strings.ToLower(strings.TrimSpace(contract))),
		Image:             image,
		KubernetesVersion: version,
		Networks: vpnshoot.Networks{
			Pods:     []string{"100.96.0.0/11"},
			Services: []string{"100.64.0.0/13"},
			Nodes:    []string{"10.250.0.0/16"},
			SeedPods: "10.1.0.0/16",
		},
	}
	request := pki.Request{CommonName: "vpn-shoot-client", Usage: pki.ClientAuth}
	if values.Contract == vpnshoot.Legacy {
		values.AllowedSources = []string{"203.0.113.0/24"}
		request = pki.Request{CommonName: "vpn-shoot-server", Usage: pki.ServerAuth, Hosts: []string{"vpn-shoot-server"}}
	} else {
		values.Proxy = vpnshoot.Proxy{Endpoint: "api.demo.example.com.", Header: vpnshoot.GardenerHeader("shoot--demo")}
	}
	credentials, err := freshCredentials(request)
	if err != nil {
		return nil, err
	}
	rendered, err := vpnshoot.Render(values, credentials)
	if err != nil {
		return nil, err
	}
	return rendered.YAML()
}

// freshCredentials throws its CA away. For a real tunnel, both ends get theirs from a secrets
// manager, and vpnshoot.LoadCredentials reads ours.
func freshCredentials(request pki.Request) (vpnshoot.Credentials, error) {
	ca, err := pki.NewCA(pki.CARequest{CommonName: "vpn"})
	if err != nil {
		return vpnshoot.Credentials{}, err
	}
	leaf, err := ca.Issue(request)
	if err != nil {
		return vpnshoot.Credentials{}, err
	}
	key, err := leaf.KeyPEM()
	return vpnshoot.Credentials{
		CABundle: ca.CertPEM(),
		TLSAuth:  pki.NewTLSAuthKey(),
		Leaves:   []vpnshoot.KeyPair{{Cert: leaf.CertPEM(), Key: key}},
	}, err
}
