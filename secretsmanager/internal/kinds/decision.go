package kinds

import (
	"context"
	"crypto"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Situation is all that a decision about one secret depends on.
type Situation struct {
	Spec *Spec
	Now  time.Time
	// Own is the stored record, or nil if there is none whose content may be used.
	Own *record.Record
	// History outlasts content that is thrown away.
	History record.History
	// Inputs match Spec.Needs.
	Inputs []*record.Record
	// Coming matches Spec.Needs in a forecast, and has nil for each input that is known.
	Coming  []*Coming
	Request *generations.Request
	Signers []crypto.Signer
	// Gate is nil if the manager has none.
	Gate *Gate
}

// input returns the record that a field of the spec names, or nil.
func (in *Situation) input(field string) *record.Record {
	for i, need := range in.Spec.Needs {
		if need.Field == field {
			return in.Inputs[i]
		}
	}
	return nil
}

// Decision is a kind's answer about one secret. It has an error, or content, or a way to make content.
type Decision struct {
	// Verdict is empty for content whose credential stays. The pass then works out whether anything
	// around it must be written.
	outcome.Verdict
	Content *record.Content
	Make    func(tools *Tools) (*record.Content, error)

	// TakesKey means that Make asks for a new key.
	TakesKey bool
	// NewSigner means that another key signs, or another credential is presented, afterwards.
	NewSigner bool
	// SameTrust means that what verifiers trust stays as it is.
	SameTrust bool
	// Warning is an error that does not keep the secret or its dependants from being used.
	Warning error
	// SignsLike is set for a CA that starts from nothing and yet signs with the key of that record.
	SignsLike *record.Record
	// Advances means that a request moves a rotation on, which needs all dependants to be up to date.
	Advances bool
	// Awaits is the phase that the secret would enter if the gate were open.
	Awaits record.Phase
}

// Tools is what a decision's Make may use.
type Tools struct {
	Context context.Context
	NewKey  func() (crypto.Signer, error)
}

func fail(err error) Decision { return Decision{Verdict: outcome.Failure(err)} }

// stays is the decision on a credential that is right.
func stays(c *record.Content, err error) Decision {
	if err != nil {
		return fail(err)
	}
	return Decision{Content: c}
}

// replacement is the verdict on a request for a secret whose old and new value cannot overlap. It
// is nil if the request calls for nothing now. It notes the ID in the situation's history.
func (in *Situation) replacement() (*outcome.Verdict, error) {
	if in.Request == nil {
		return nil, nil
	}
	replace, err := generations.ReplaceOnce(in.Request, &in.History, in.Now.Unix())
	if err != nil {
		return nil, outcome.Refusal(in.Spec.Name, "%w", err)
	}
	if !replace {
		return nil, nil
	}
	return new(outcome.Because(outcome.Rotate, outcome.Requested, "is replaced in one step")), nil
}

// renewal returns why a secret that is replaced in one step needs a new value, or nil. Damage says
// what is wrong with the stored one.
func (in *Situation) renewal(damage error) (*outcome.Verdict, error) {
	why, err := in.replacement()
	if why == nil && err == nil && damage != nil {
		why = new(outcome.Because(outcome.Renew, outcome.Damaged, "%v", damage))
	}
	return why, err
}

// lifetime returns the facts of something that is renewed at 80% of the time from issue to expiry.
func lifetime(issued, notAfter int64) record.Facts {
	renewAt := between(min(issued, notAfter), notAfter, 80)
	return record.Facts{NotAfter: notAfter, RenewAt: renewAt, Due: renewAt}
}

// validity is lifetime for a certificate.
func validity(notBefore, notAfter time.Time) record.Facts {
	f := lifetime(notBefore.Add(pki.Backdate).Unix(), notAfter.Unix())
	f.NotBefore = notBefore.Unix()
	return f
}

// between rounds up, so that no deadline falls on the second in which it was set.
func between(from, to, percent int64) int64 { return from + ((to-from)*percent+99)/100 }
