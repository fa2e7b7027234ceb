package kinds

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// CheckStandalone returns an error unless a secret of the spec can be kept without a store.
func (s *Spec) CheckStandalone() error {
	if t, _ := traitsOf(s.Kind); !t.standalone {
		return fmt.Errorf("a %s needs a manager and its store", s.Kind)
	}
	return nil
}

// CheckHoldsNoCA returns an error for a Secret in which a leaf would overwrite a CA.
func CheckHoldsNoCA(r *record.Record) error {
	certs, _ := pki.ParseCertificates(r.Get(dataLeafCert)) // An unreadable one is replaced.
	if r.Get(DataCAKey) != nil || (len(certs) > 0 && certs[0].IsCA) {
		return outcome.Refusal(r.Name(), "it holds a CA, which a leaf would overwrite")
	}
	return nil
}

// ReadInput reads a Secret that a standalone secret is made from. Only a CA may come from elsewhere
// than a manager, and needs CompleteInput before a decision.
func (n Need) ReadInput(secret *corev1.Secret) (*record.Record, error) {
	r := record.Read(secret, Catalog)
	switch {
	case r.Untouchable != nil:
		return nil, r.Untouchable
	case r.HasState():
		return r, errors.Join(n.checkKind(r.Kind), r.CheckData())
	case n.kind != KindCA:
		return nil, fmt.Errorf("%q was not written by a manager", n.Name)
	}
	r.DataSum = record.Sum(secret.Data, record.Data(secret.Data).Keys())
	return r, nil
}

// CompleteInput gives a CA that no manager keeps the data of one that is.
func CompleteInput(r *record.Record, now time.Time) (*record.Record, error) {
	if r.HasState() {
		return r, nil
	}
	in := &Situation{Spec: &Spec{}, Now: now}
	adoption, err := new(authority).logic().ReadOffer(Offer{Data: r.Secret.Data}, in)
	if err != nil {
		return nil, err
	}
	c, err := adoption.Content(in, nil)
	if err != nil {
		return nil, err
	}
	complete := r.As(&corev1.Secret{Data: c.Data})
	complete.Secret.Name, complete.Keys = r.Name(), c.Data.Keys()
	return complete, nil
}
