package secretsmanager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"
)

// CustomSpec declares a secret of a kind of your own. The manager stores, heals, renews, copies and
// cleans it up like any other, and calls Generate when it needs new data.
type CustomSpec struct {
	Name string
	// Params are all that Generate depends on. If they change, it is called again.
	Params map[string]string
	// Needs names the secrets that Generate reads.
	Needs []string
	// Validity, if set, has the secret made again at 80% of that time.
	Validity time.Duration
	// Root makes the secret a root: it is made once, and again only by Rotate. Damage or loss is an
	// error, and changed Params are pending. A root has no Validity.
	Root bool
	// Generate returns the data. It may be called concurrently for several specs, and its result may
	// be thrown away if another manager was faster.
	Generate func(ctx context.Context, in CustomInput) (Material, error)
	// Verify is asked whether data is still good after it, or one of Needs, has changed. If it is nil,
	// the answer is no.
	Verify func(data Material, in CustomInput) error
	Labels map[string]string
}

// CustomInput is what the functions of a [CustomSpec] work from. They must not change it.
type CustomInput struct {
	Now    time.Time
	Params map[string]string
	// Needs has the data of each secret that the spec needs, by name.
	Needs map[string]Material
}

// SecretName returns Name.
func (s CustomSpec) SecretName() string { return s.Name }

func (s CustomSpec) compile() (*node, error) {
	switch {
	case s.Generate == nil:
		return nil, required("Generate")
	case len(s.Needs) > maxNeeds:
		return nil, fmt.Errorf("field Needs: has %d entries, over the limit of %d", len(s.Needs), maxNeeds)
	case s.Validity != 0 && (s.Root || s.Validity < time.Second):
		return nil, errors.New("field Validity: must be at least a second, and zero for a root")
	}
	n := &node{name: s.Name, kind: KindCustom, root: s.Root, labels: s.Labels, needs: needsOf("Needs", s.Needs, "")}
	params := newFingerprint().pairs(s.Params)
	for _, ref := range n.needs {
		params = params.text(ref.name)
	}
	n.judge = custom{CustomSpec: s, params: markOf(params)}
	return n.finish(params.number(int64(s.Validity / time.Second)).flag(s.Root))
}

type custom struct {
	CustomSpec
	params string
}

func (k custom) judge(in *situation) verdict {
	input := CustomInput{Now: in.now, Params: k.Params, Needs: map[string]Material{}}
	// The mark covers what consumers read, so that an input's own bookkeeping renews nothing.
	var needs fingerprint
	for _, r := range in.inputs {
		data := r.visible()
		input.Needs[r.secret.Name], needs = data, needs.text(sumOf(data, data.keys()))
	}
	made := facts{Params: k.params, Needs: markOf(needs)}

	why, err := in.replacement()
	if why == nil && err == nil {
		why, err = k.examine(in, input, made)
	}
	if err != nil {
		return fail(err)
	}
	if why == nil {
		kept := &content{data: in.own.visible(), facts: in.own.facts, history: in.history}
		if kept.Needs, kept.Pending = made.Needs, ""; kept.Params == "" { // it was adopted
			kept.facts = k.dated(made, in)
		} else if kept.Params != k.params {
			kept.Pending = "Params"
		}
		return confirmed(kept, nil)
	}
	return why.making(false, func(mk *maker) (*content, error) {
		data, err := k.Generate(mk.ctx, input)
		if err == nil {
			err = checkMaterial(data)
		}
		return &content{data: maps.Clone(data), facts: k.dated(made, in), history: in.history}, err
	})
}

func (k custom) dated(f facts, in *situation) facts {
	if k.Validity != 0 {
		life := lifetime(in.now.Unix(), in.now.Add(k.Validity).Unix())
		f.NotAfter, f.RenewAt, f.Due, f.Issued = life.NotAfter, life.RenewAt, life.Due, in.now.Unix()
	}
	return f
}

func checkMaterial(data Material) error {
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

func (k custom) examine(in *situation, input CustomInput, made facts) (*verdict, error) {
	own := in.own
	if own == nil {
		return new(missing()), nil
	}
	verify := func() error {
		if k.Verify == nil || !own.stated() {
			return errors.New("its data or state was changed by someone else")
		}
		return k.Verify(own.visible(), input)
	}
	if !own.intact() {
		if err := verify(); err != nil && k.Root {
			return nil, damagedRoot(k.Name, err)
		} else if err != nil {
			return new(decision(ActionRenew, ReasonDamaged, "%v", err)), nil
		}
	}
	switch {
	case k.Root || own.Params == "":
	case own.Params != k.params || k.Validity != 0 && own.NotAfter-own.Issued != int64(k.Validity/time.Second):
		return &verdict{action: ActionRenew, reason: ReasonSpecChanged}, nil
	case own.Due != 0 && in.now.Unix() >= own.Due:
		return new(decision(ActionRenew, ReasonDue, "it was due at %s", stamp(own.Due))), nil
	case own.Needs != made.Needs && verify() != nil:
		return &verdict{action: ActionRenew, reason: ReasonInputChanged}, nil
	}
	return nil, nil
}
