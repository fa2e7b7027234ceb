package kinds

import (
	"fmt"
	"slices"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Bundle has the fields of secretsmanager.BundleSpec.
type Bundle struct {
	Name   string
	CAs    []string
	Labels map[string]string
}

// Compile returns the spec in normal form.
func (s Bundle) Compile() (*Spec, error) {
	if len(s.CAs) == 0 {
		return nil, required("CAs")
	}
	if len(s.CAs) > maxNeeds {
		return nil, fmt.Errorf("field CAs: has %d entries, over the limit of %d", len(s.CAs), maxNeeds)
	}
	return s.spec().finish(record.NewFields())
}

func (s Bundle) spec() *Spec {
	spec := newSpec(s.Name, KindBundle, s.Labels, bundle{})
	spec.needAll("CAs", s.CAs, KindCA)
	return spec
}

// BundleName returns the name of the key-free Secret that comes with every CA.
func BundleName(ca string) string { return ca + "-bundle" }

// bundleOf returns the companion of a CA whose name and labels are validated elsewhere.
func bundleOf(ca string, labels map[string]string) *Spec {
	fields := Bundle{Name: BundleName(ca), CAs: []string{ca}, Labels: labels}
	spec := fields.spec()
	spec.Fields = fields
	spec.setHash(record.NewFields())
	return spec
}

type bundle struct{}

func (bundle) Decide(in *Situation) Decision {
	var all []byte
	for _, ca := range in.Inputs {
		all = append(all, ca.Get(DataBundle)...)
	}
	joined, err := joinCertificates(all)
	return stays(&record.Content{Data: record.Data{DataCACert: joined}}, err)
}

func (b bundle) forecast(in *Situation) Decision {
	if slices.ContainsFunc(in.Coming, (*Coming).changesTrust) {
		return Decision{}
	}
	return b.Decide(in)
}

func (bundle) CheckRequest(bool) error {
	return fmt.Errorf("%w; rotate what it is made from", errNoCredential)
}

func (bundle) ReadOffer(offer Offer, in *Situation) (Adoption, error) {
	return readOneValue(offer, in, nothingToAdopt)
}

// joinCertificates drops duplicates. What has expired leaves by a stored step of its CA, so the time
// plays no part here, and managers with different clocks agree.
func joinCertificates(pem []byte) ([]byte, error) { return pki.Bundle(time.Unix(1, 0), pem) }
