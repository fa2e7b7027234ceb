package kinds

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Offer is outside material for one secret.
type Offer struct {
	Data, Next record.Data
	Previous   []record.Data
}

// Adoption is an offer that its kind has read.
type Adoption interface {
	// Content returns what to store. Replaced is the record of ours that it restores, or nil.
	Content(in *Situation, replaced *record.Record) (*record.Content, error)
	// Meet decides about the offer where in.Own is stored, and the set finds no fault with that.
	// If it returns replace, the offer takes the record's place.
	Meet(in *Situation) (d Decision, replace bool)
}

func unchanged() Decision { return Decision{Verdict: outcome.Unchanged()} }

func anotherKey(name string) Decision {
	return fail(outcome.Refusal(name, "the store holds another key; rotate to the new one as a successor"))
}

var errNoCredential = errors.New("it has no credential of its own")

// checkOneStepRequest is CheckRequest for a kind whose old and new value cannot overlap.
func checkOneStepRequest(kind record.Kind, successor bool) error {
	if successor {
		return fmt.Errorf("a %s takes no successor", kind)
	}
	return nil
}

// oneValue is the adoption of a secret that has no generations.
type oneValue struct {
	data    record.Data
	pending string
}

// readOneValue is ReadOffer for such a secret. Pick checks the material, and returns what we keep of it.
func readOneValue(offer Offer, in *Situation, pick func(record.Data) (oneValue, error)) (Adoption, error) {
	if offer.Next != nil || len(offer.Previous) > 0 {
		return nil, fmt.Errorf("fields Next and Previous: a %s has only one generation", in.Spec.Kind)
	}
	value, err := pick(offer.Data)
	if err != nil {
		return nil, fmt.Errorf("field Data: %w", err)
	}
	return value, nil
}

func nothingToAdopt(record.Data) (oneValue, error) {
	return oneValue{}, fmt.Errorf("%w; adopt what it is made from", errNoCredential)
}

func (v oneValue) Content(*Situation, *record.Record) (*record.Content, error) {
	return &record.Content{Data: v.data, Facts: record.Facts{Pending: v.pending}}, nil
}

func (v oneValue) Meet(in *Situation) (Decision, bool) {
	stored := in.Own
	switch {
	case !in.Spec.Root:
		return unchanged(), !stored.HasState() || issuedLater(v.data[dataLeafCert], stored.Get(dataLeafCert))
	case maps.EqualFunc(stored.Visible(), v.data, bytes.Equal):
		return unchanged(), !stored.Intact()
	}
	return anotherKey(in.Spec.Name), !stored.Intact()
}

// issuedLater reports whether an offered certificate is a renewal of the stored one.
func issuedLater(offered, stored []byte) bool {
	a, errA := pki.ParseCertificates(offered)
	b, errB := pki.ParseCertificates(stored)
	if errA != nil || errB != nil {
		return false
	}
	return cmp.Or(a[0].NotBefore.Compare(b[0].NotBefore), a[0].NotAfter.Compare(b[0].NotAfter)) > 0
}

// firstOf returns the first of the keys that data has, for reading the layouts of other tools.
func firstOf(data record.Data, keys ...string) ([]byte, error) {
	for _, key := range keys {
		if len(data[key]) > corev1.MaxSecretSize {
			return nil, fmt.Errorf("%s has %d bytes, over the limit of 1 MiB", key, len(data[key]))
		}
		if len(data[key]) > 0 {
			return data[key], nil
		}
	}
	return nil, fmt.Errorf("needs one of the data keys %q, and has %q", keys, data.Keys())
}
