package pass

import (
	"context"
	"crypto"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Apply is a pass over one Secret with no store. The step has the record as it should be.
func Apply(secret *corev1.Secret, spec *kinds.Spec, now time.Time, inputs []*corev1.Secret) (step record.Step, err error) {
	old := record.Read(secret, kinds.Catalog)
	in := &kinds.Situation{Spec: spec, Now: now, Own: old}
	if in.Inputs, err = readInputs(spec, old, inputs); err != nil {
		return step, err
	}
	w := &record.Writer{}
	if w.UpToDate(&spec.Header, old, in.Inputs, now.Unix()) {
		return record.StepOf(spec.Name, outcome.Unchanged(), old), nil
	}
	if err := checkReplaceable(old); err != nil {
		return step, err
	}
	for i, need := range spec.Needs {
		if in.Inputs[i], err = kinds.CompleteInput(in.Inputs[i], now); err != nil {
			return step, spec.BadNeed(need, err)
		}
	}

	d := decision{Decision: spec.Decide(in)}
	if len(secret.Data) == 0 && d.Err == nil {
		d.Verdict = outcome.New()
	}
	d = conclude(w, d, in, old, record.Version{})
	if !d.Writes() {
		return record.StepOf(spec.Name, d.Verdict, old), d.Err
	}
	tools := &kinds.Tools{Context: context.Background(), NewKey: func() (crypto.Signer, error) { return pki.GenerateKey(spec.Key) }}
	next, err := d.carryOut(w, in, old, record.Version{}, tools)
	if err != nil {
		return step, err
	}
	step = record.StepOf(spec.Name, d.Verdict, next)
	step.ChangedKeys = record.ChangedKeys(old, next)
	return step, nil
}

func readInputs(spec *kinds.Spec, old *record.Record, given []*corev1.Secret) ([]*record.Record, error) {
	inputs := make([]*record.Record, 0, len(spec.Needs))
	for _, need := range spec.Needs {
		i := slices.IndexFunc(given, func(s *corev1.Secret) bool { return s != nil && s.Name == need.Name })
		if i < 0 {
			return nil, spec.BadNeed(need, fmt.Errorf("%q is not among the inputs", need.Name))
		}
		input, err := need.ReadInput(given[i])
		if err != nil {
			return nil, spec.BadNeed(need, err)
		}
		if old.Inputs[need.Name].After(input.Version) {
			return nil, fmt.Errorf("%q was made from a later version of %q than the one given: %w", spec.Name, need.Name, outcome.ErrConflict)
		}
		inputs = append(inputs, input)
	}
	return inputs, nil
}

// checkReplaceable returns an error for a Secret that Apply must not write into.
func checkReplaceable(r *record.Record) error {
	switch {
	case r.Untouchable != nil:
		return r.Untouchable
	case !r.Ownerless():
		return fmt.Errorf("secret %q %w: a manager keeps it", r.Name(), outcome.ErrNotOwned)
	}
	return kinds.CheckHoldsNoCA(r)
}
