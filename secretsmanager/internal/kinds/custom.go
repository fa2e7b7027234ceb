package kinds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Custom has the fields of secretsmanager.CustomSpec.
type Custom struct {
	Name     string
	Params   map[string]string
	Needs    []string
	Validity time.Duration
	Root     bool
	Generate func(ctx context.Context, in CustomInput) (record.Data, error)
	Verify   func(data record.Data, in CustomInput) error
	Labels   map[string]string
}

// CustomInput is what the functions of a custom secret work from.
type CustomInput struct {
	Now    time.Time
	Params map[string]string
	Needs  map[string]record.Data
}

// Compile returns the spec in normal form.
func (s Custom) Compile() (*Spec, error) {
	switch {
	case s.Generate == nil:
		return nil, required("Generate")
	case len(s.Needs) > maxNeeds:
		return nil, fmt.Errorf("field Needs: has %d entries, over the limit of %d", len(s.Needs), maxNeeds)
	case s.Validity != 0 && (s.Root || s.Validity < time.Second):
		return nil, errors.New("field Validity: must be at least a second, and zero for a root")
	}
	spec := newSpec(s.Name, KindCustom, s.Labels, nil)
	spec.Root = s.Root
	spec.needAll("Needs", s.Needs, "")
	params := record.NewFields().Pairs(s.Params)
	for _, need := range spec.Needs {
		params = params.Text(need.Name)
	}
	spec.Logic = custom{Custom: s, params: record.ShortHash(params)}
	return spec.finish(params.Number(int64(s.Validity / time.Second)).Flag(s.Root))
}

type custom struct {
	Custom
	params string
}

func (k custom) Decide(in *Situation) Decision {
	input := CustomInput{Now: in.Now, Params: k.Params, Needs: map[string]record.Data{}}
	// The hash covers what consumers read, so that an input's own bookkeeping renews nothing.
	var needs record.Fields
	for _, r := range in.Inputs {
		if r == nil {
			continue // In a forecast, it is yet to be made.
		}
		data := r.Visible()
		input.Needs[r.Name()], needs = data, needs.Text(record.Sum(data, data.Keys()))
	}
	made := record.Facts{Params: k.params, Needs: record.ShortHash(needs)}

	why, err := in.replacement()
	if why == nil && err == nil {
		why, err = k.examine(in, input, made)
	}
	if err != nil {
		return fail(err)
	}
	if why == nil {
		kept := &record.Content{Data: in.Own.Visible(), Facts: in.Own.Facts, History: in.History}
		kept.Needs, kept.Pending = made.Needs, ""
		if adopted := kept.Params == ""; adopted {
			kept.Facts = k.dated(made, in)
		} else if kept.Params != k.params {
			kept.Pending = "Params"
		}
		return stays(kept, nil)
	}
	return Decision{Verdict: *why, Make: func(tools *Tools) (*record.Content, error) {
		data, err := k.Generate(tools.Context, input)
		if err == nil {
			err = checkMaterial(data)
		}
		return &record.Content{Data: maps.Clone(data), Facts: k.dated(made, in), History: in.History}, err
	}}
}

// forecast cannot ask Verify about inputs that do not exist yet, so it expects a renewal.
func (k custom) forecast(in *Situation) Decision { return k.Decide(in) }

func (k custom) dated(f record.Facts, in *Situation) record.Facts {
	if k.Validity != 0 {
		life := lifetime(in.Now.Unix(), in.Now.Add(k.Validity).Unix())
		f.NotAfter, f.RenewAt, f.Due, f.Issued = life.NotAfter, life.RenewAt, life.Due, in.Now.Unix()
	}
	return f
}

func checkMaterial(data record.Data) error {
	if len(data) == 0 {
		return errors.New("there is no data")
	}
	for key := range data {
		if err := checkDataKey(key); err != nil {
			return err
		}
	}
	return nil
}

func (k custom) examine(in *Situation, input CustomInput, made record.Facts) (*outcome.Verdict, error) {
	own := in.Own
	if own == nil {
		return new(outcome.New()), nil
	}
	verify := func() error {
		if k.Verify == nil || !own.HasState() || slices.Contains(in.Inputs, nil) {
			return errors.New("its data or state was changed by someone else")
		}
		return k.Verify(own.Visible(), input)
	}
	if !own.Intact() {
		if err := verify(); err != nil && k.Root {
			return nil, outcome.DamagedRoot(k.Name, err)
		} else if err != nil {
			return new(outcome.Because(outcome.Renew, outcome.Damaged, "%v", err)), nil
		}
	}
	otherValidity := k.Validity != 0 && own.NotAfter-own.Issued != int64(k.Validity/time.Second)
	switch {
	case k.Root || own.Params == "":
	case own.Params != k.params || otherValidity:
		return &outcome.Verdict{Action: outcome.Renew, Reason: outcome.SpecChanged}, nil
	case own.Due != 0 && in.Now.Unix() >= own.Due:
		return new(outcome.Because(outcome.Renew, outcome.Due, "it was due at %s", record.Timestamp(own.Due))), nil
	case in.Coming != nil, own.Needs != made.Needs && verify() != nil:
		return &outcome.Verdict{Action: outcome.Renew, Reason: outcome.InputChanged}, nil
	}
	return nil, nil
}

func (custom) CheckRequest(successor bool) error { return checkOneStepRequest(KindCustom, successor) }

func (custom) ReadOffer(offer Offer, in *Situation) (Adoption, error) {
	return readOneValue(offer, in, func(data record.Data) (oneValue, error) {
		return oneValue{data: maps.Clone(data)}, checkMaterial(data)
	})
}
