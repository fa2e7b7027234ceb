package kubeconfig_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
)

func BenchmarkServerURL(b *testing.B) {
	for name, address := range map[string]string{
		"name": "api.example.com:6443", "url": "https://api.example.com:6443", "ipv4": "127.0.0.1:6443", "ipv6": "[2001:db8::1]:6443",
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(kubeconfig.ServerURL(address))
			}
		})
	}
}

// BenchmarkKubeconfig ends near the limit: 900 servers are about 900 KiB.
func BenchmarkKubeconfig(b *testing.B) {
	for _, n := range []int{1, 10, 900} {
		config := certConfig(b)
		config.Servers = servers(n)
		data := must(kubeconfig.Build(config))
		for name, f := range map[string]func(){
			"Build":   func() { must(kubeconfig.Build(config)) },
			"Inspect": func() { must(kubeconfig.Inspect(data)) },
			"Vet":     func() { must(kubeconfig.Vet(data)) },
		} {
			b.Run(fmt.Sprintf("%s/servers=%d", name, n), func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(data)))
				for b.Loop() {
					f()
				}
			})
		}
	}
}

// BenchmarkWholeSet makes 5 CAs with their bundles, 20 leaves and, for 5 of those, kubeconfigs, on one core.
func BenchmarkWholeSet(b *testing.B) {
	hosts := []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "api.example.com", "10.96.0.1", "::1"}
	b.ReportAllocs()
	for b.Loop() {
		for range 5 {
			made := must(pki.NewCA(pki.CARequest{CommonName: "ca"}))
			ca := must(pki.LoadCA(made.CertPEM(), must(made.KeyPEM())))
			bundle := must(pki.Bundle(time.Time{}, ca.CertPEM()))
			var user kubeconfig.User
			for _, req := range []pki.Request{{Hosts: hosts}, {Hosts: hosts[:2]}, {CommonName: "a"}, {CommonName: "b", Organizations: []string{"c"}}} {
				cert := must(ca.Issue(req))
				user = kubeconfig.User{CertPEM: cert.CertPEM(), KeyPEM: must(cert.KeyPEM())}
			}
			must(kubeconfig.Build(kubeconfig.Config{Servers: servers(1), CA: bundle, User: user}))
		}
	}
}
