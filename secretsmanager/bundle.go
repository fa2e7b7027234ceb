package secretsmanager

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/planekeys/planekeys/pki"
)

// BundleName returns the name of the key-free Secret that comes with every CA.
func BundleName(ca string) string { return ca + "-bundle" }

// BundleSpec declares one trust bundle for several CAs, such as all that may sign an API server's
// clients. Its Secret has ca.crt. A single CA needs none: see [BundleName].
type BundleSpec struct {
	Name   string
	CAs    []string
	Labels map[string]string
}

// SecretName returns Name.
func (s BundleSpec) SecretName() string { return s.Name }

func (s BundleSpec) compile() (*node, error) {
	if len(s.CAs) == 0 {
		return nil, required("CAs")
	}
	if len(s.CAs) > maxNeeds {
		return nil, fmt.Errorf("field CAs: has %d entries, over the limit of %d", len(s.CAs), maxNeeds)
	}
	return s.node().finish(newFingerprint())
}

func (s BundleSpec) node() *node {
	return &node{name: s.Name, kind: KindBundle, labels: s.Labels, judge: bundle{}, needs: needsOf("CAs", s.CAs, KindCA)}
}

// needsOf returns references to a set of names.
func needsOf(field string, names []string, kind Kind) []need {
	names = slices.Clone(names)
	slices.Sort(names)
	needs := make([]need, 0, len(names))
	for i, name := range slices.Compact(names) {
		needs = append(needs, need{field: field + "[" + strconv.Itoa(i) + "]", name: name, kind: kind})
	}
	return needs
}

func bundleOf(ca *node) *node {
	n := BundleSpec{Name: BundleName(ca.name), CAs: []string{ca.name}, Labels: ca.labels}.node()
	n.setPrint(newFingerprint())
	return n
}

type bundle struct{}

func (bundle) judge(in *situation) verdict {
	var all []byte
	for _, ca := range in.inputs {
		all = append(all, ca.get(DataBundle)...)
	}
	joined, err := joinCertificates(all)
	return confirmed(&content{data: Material{DataCACert: joined}}, err)
}

// joinCertificates drops duplicates. What has expired leaves by a stored step of its CA, so the time
// plays no part here, and managers with different clocks agree.
func joinCertificates(pem []byte) ([]byte, error) { return pki.Bundle(time.Unix(1, 0), pem) }
