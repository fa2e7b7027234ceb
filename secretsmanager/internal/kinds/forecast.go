package kinds

import (
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
)

// Coming is what can be said of an input that is about to get content which is not known yet.
type Coming struct {
	// NewSigner and SameTrust are those of the input's decision.
	NewSigner, SameTrust bool
}

// forecaster is implemented by the logic of every kind that has inputs.
type forecaster interface {
	// forecast is Decide while some inputs are Coming. Those are in Inputs as they are now, or nil if
	// they start from nothing. The decision is never carried out. It has content only if that does not
	// depend on what is coming, and it is empty if the credential stays but its data will change.
	forecast(in *Situation) Decision
}

// Forecast says what Decide will say once the coming inputs have their new content.
func (s *Spec) Forecast(in *Situation) Decision {
	if logic, ok := s.Logic.(forecaster); ok {
		return logic.forecast(in)
	}
	return Decision{}
}

// coming returns the change that is coming to the input that a field of the spec names, or nil.
func (in *Situation) coming(field string) *Coming {
	i := slices.IndexFunc(in.Spec.Needs, func(need Need) bool { return need.Field == field })
	if i < 0 || in.Coming == nil {
		return nil
	}
	return in.Coming[i]
}

func (c *Coming) changesSigner() bool { return c != nil && c.NewSigner }
func (c *Coming) changesTrust() bool  { return c != nil && !c.SameTrust }

func signerIsChanging() outcome.Verdict {
	return outcome.Because(outcome.Renew, outcome.WrongIssuer, "its CA is about to change")
}
