package kinds

import (
	"bytes"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// DataTLSAuth is the data key of OpenVPN's static key.
const DataTLSAuth = "vpn.tlsauth"

// TLSAuth has the fields of secretsmanager.TLSAuthSpec.
type TLSAuth struct {
	Name   string
	Labels map[string]string
}

// Compile returns the spec in normal form.
func (s TLSAuth) Compile() (*Spec, error) {
	return newSpec(s.Name, KindTLSAuth, s.Labels, tlsAuth{}).finish(nil)
}

type tlsAuth struct{}

func (tlsAuth) Decide(in *Situation) Decision {
	holding := func(key []byte) (*record.Content, error) {
		return &record.Content{Data: record.Data{DataTLSAuth: key}, History: in.History}, nil
	}
	stored, damage := pki.NormalizeTLSAuthKey(in.Own.Get(DataTLSAuth))
	why, err := in.renewal(damage)
	switch {
	case err != nil:
		return fail(err)
	case why == nil:
		return stays(holding(stored))
	}
	return Decision{Verdict: *why, Make: func(*Tools) (*record.Content, error) { return holding(pki.NewTLSAuthKey()) }}
}

func (tlsAuth) CheckRequest(successor bool) error { return checkOneStepRequest(KindTLSAuth, successor) }

func (tlsAuth) ReadOffer(offer Offer, in *Situation) (Adoption, error) {
	return readOneValue(offer, in, func(data record.Data) (oneValue, error) {
		// The line ends are evened out even where OpenVPN would not mind, so that equal keys compare equal.
		key, err := pki.NormalizeTLSAuthKey(data[DataTLSAuth])
		return oneValue{data: record.Data{DataTLSAuth: bytes.ReplaceAll(key, []byte("\r\n"), []byte("\n"))}}, err
	})
}
