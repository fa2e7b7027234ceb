package pki_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/planekeys/planekeys/pki"
)

// hosts returns n different hosts, of which every fourth is an address.
func hosts(n int) []string {
	out := make([]string, n)
	for i := range out {
		out[i] = fmt.Sprintf("node-%d.default.svc.cluster.local", i)
		if i%4 == 3 {
			out[i] = fmt.Sprintf("10.96.%d.%d", i/256, i%256)
		}
	}
	return out
}

func loop(b *testing.B, name string, f func() error) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if err := f(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkNormalize(b *testing.B) {
	client := pki.Request{CommonName: "system:kube-controller-manager", Organizations: []string{"system:masters"}}
	loop(b, "client", func() error { return errOf(client.Normalize()) })
	ca := pki.CARequest{CommonName: "kubernetes", Key: pki.ECDSAP256}
	loop(b, "ca", func() error { return errOf(ca.Normalize()) })
	for _, n := range []int{10, 100, 1000} {
		req := pki.Request{CommonName: "kube-apiserver", Hosts: hosts(n)}
		loop(b, fmt.Sprintf("hosts=%d", n), func() error { return errOf(req.Normalize()) })
	}
}

func BenchmarkIssueAndCheck(b *testing.B) {
	ca := must(pki.NewCA(pki.CARequest{CommonName: "ca"}))
	for _, n := range []int{10, 100, 1000} {
		req := pki.Request{Hosts: hosts(n)}
		cert := must(ca.Issue(req))
		loop(b, fmt.Sprintf("Issue/hosts=%d", n), func() error { return errOf(ca.Issue(req)) })
		loop(b, fmt.Sprintf("Check/hosts=%d", n), func() error { return ca.Check(cert, req) })
	}
}

func BenchmarkCA(b *testing.B) {
	req := pki.CARequest{CommonName: "ca"}
	ca := must(pki.NewCA(req))
	certPEM, keyPEM := ca.CertPEM(), must(ca.KeyPEM())
	loop(b, "NewCA", func() error { return errOf(pki.NewCA(req)) })
	loop(b, "LoadCA", func() error { return errOf(pki.LoadCA(certPEM, keyPEM)) })
}

func BenchmarkPEM(b *testing.B) {
	one := must(pki.NewCA(pki.CARequest{CommonName: "ca"})).CertPEM()
	for name, n := range map[string]int{"2": 2, "20": 20, "1MiB": mib / len(one)} {
		data := bytes.Repeat(one, n)
		loop(b, "ParseCertificates/"+name, func() error { return errOf(pki.ParseCertificates(data)) })
		loop(b, "Bundle/"+name, func() error { return errOf(pki.Bundle(time.Time{}, data)) })
	}
}
