package main

import (
	"fmt"

	"github.com/gardener/gardener/pkg/client/kubernetes"
	"github.com/gardener/gardener/pkg/utils/managedresources"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

func serialiseVPN(b *bench, runs int) outcome {
	ca := pkitest.NewCA(b)
	cert, key := ca.Client("vpn-shoot-client").PEM()
	manifests, err := vpnshoot.Render(vpnshoot.Values{
		Contract: vpnshoot.VPN2,
		Image:    "registry.example.com/vpn-client:0.50.0",
		Networks: vpnshoot.Networks{
			Pods: []string{"100.96.0.0/11"}, Services: []string{"100.64.0.0/13"}, Nodes: []string{"10.250.0.0/16"}, SeedPods: "10.1.0.0/16",
		},
		Proxy: vpnshoot.Proxy{Endpoint: "api.internal.example.com", Header: vpnshoot.GardenerHeader("shoot--demo")},
		VPA:   &vpnshoot.VPA{},
	}, vpnshoot.Credentials{CABundle: ca.CertPEM(), TLSAuth: pki.NewTLSAuthKey(), Leaves: []vpnshoot.KeyPair{{Cert: cert, Key: key}}})
	require.NoError(b, err)
	var objects []client.Object
	for _, object := range manifests.Objects() {
		objects = append(objects, object)
	}

	var peer, ours map[string][]byte
	sides := b.measure(runs,
		side{label: "Gardener", work: func() (err error) {
			registry := managedresources.NewRegistry(kubernetes.ShootScheme, kubernetes.ShootCodec, kubernetes.ShootSerializer)
			peer, err = registry.AddAllAndSerialize(objects...)
			return err
		}},
		side{label: "planekeys", work: func() (err error) {
			ours, err = manifests.Payload()
			return err
		}},
		side{label: "planekeys as YAML", work: func() error {
			_, err := manifests.YAML()
			return err
		}},
	)
	size := func(data map[string][]byte) (n int) {
		for _, value := range data {
			n += len(value)
		}
		return n
	}
	return outcome{
		sides: sides, time: wall, cause: "JSON against compressed YAML",
		note: fmt.Sprintf("The same %d objects become a ManagedResource's payload: %d bytes of Brotli from Gardener's registry, and %d bytes "+
			"of JSON from planekeys. As YAML, planekeys takes %s (%s).",
			len(objects), size(peer), size(ours), seconds(sides[2].mean(wall)), times(sides[0].mean(wall)/sides[2].mean(wall))),
	}
}
