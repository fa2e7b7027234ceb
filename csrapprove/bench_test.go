package csrapprove_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/pki"
)

func manyNodes(n int) []*corev1.Node {
	all := make([]*corev1.Node, n)
	for i := range all {
		name := fmt.Sprint("worker-", i)
		all[i] = node(name, name, name+".example.com", fmt.Sprintf("10.2.%d.%d", i/256, i%256))
	}
	return all
}

// benchmarkEvaluate alternates between an approval and the floor, which is to parse the request and
// check its signature, so that noise hits both. ns/op is their sum, and x-floor the ratio of their medians.
func benchmarkEvaluate(b *testing.B, csr *csrObject, facts csrapprove.Facts) {
	set := ruleSet(b)
	var evaluation, floor []time.Duration
	for b.Loop() {
		start := time.Now()
		decision := set.Evaluate(b.Context(), csr, facts)
		middle := time.Now()
		block, _ := pem.Decode(csr.Spec.Request)
		req, err := x509.ParseCertificateRequest(block.Bytes)
		if err != nil || req.CheckSignature() != nil || decision.Verdict != csrapprove.Approve {
			b.Fatal(err, decision)
		}
		evaluation, floor = append(evaluation, middle.Sub(start)), append(floor, time.Since(middle))
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2])
	}
	b.ReportMetric(median(evaluation), "evaluate-ns/op")
	b.ReportMetric(median(evaluation)/median(floor), "x-floor")
}

func BenchmarkEvaluate(b *testing.B) {
	for _, algorithm := range []pki.KeyAlgorithm{pki.ECDSAP256, pki.RSA2048} {
		key := generate(b, algorithm)
		for i, d := range honest() {
			d.key = key
			b.Run(fmt.Sprintf("%s/%s", allRules()[i].Name, algorithm), func(b *testing.B) { benchmarkEvaluate(b, d.build(b), allFacts()) })
		}
	}
	for _, n := range []int{3, 30, 1000} {
		b.Run(fmt.Sprintf("hosts=%d/nodes=5000", n), func(b *testing.B) {
			hosts := manyHosts(n)
			benchmarkEvaluate(b, serving(hosts...).build(b), factsOf(append(manyNodes(5000), node("a", hosts...))...))
		})
	}
}

func BenchmarkIndexNodes(b *testing.B) {
	for _, n := range []int{50, 500, 5000} {
		all := manyNodes(n)
		b.Run(fmt.Sprint("nodes=", n), func(b *testing.B) {
			for b.Loop() {
				csrapprove.IndexNodes(all...)
			}
		})
	}
}
