package main

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/secretsmanager"
)

// request is the value of rotateAnnotation, such as {id: spring, to: trust, names: [ca]}.
type request struct {
	ID        string               `json:"id"`
	To        secretsmanager.Phase `json:"to"`
	Names     []string             `json:"names"`
	Immediate bool                 `json:"immediate"`
	Rewritten bool                 `json:"rewritten"`
}

// generate runs one pass, with the rotation that the control plane asks for, if any. A request that
// cannot be carried out never stops the pass. One that repeating will not help comes back as refusal.
func generate(ctx context.Context, cp *ControlPlane, manager *secretsmanager.Manager, specs []secretsmanager.Spec) (result *secretsmanager.Result, refusal, err error) {
	var rotateErr error
	if text, asked := cp.Annotations[rotateAnnotation]; asked {
		if result, rotateErr = rotate(ctx, text, manager, specs); result != nil {
			return result, nil, rotateErr
		}
		// After ErrLagging, what this pass catches up must be rolled out before anyone asks again.
		if errors.Is(rotateErr, secretsmanager.ErrRefused) || errors.Is(rotateErr, secretsmanager.ErrLagging) {
			refusal, rotateErr = rotateErr, nil
		}
	}
	result, err = manager.Generate(ctx, specs...)
	return result, refusal, errors.Join(rotateErr, err)
}

func rotate(ctx context.Context, text string, manager *secretsmanager.Manager, specs []secretsmanager.Spec) (*secretsmanager.Result, error) {
	var req request
	if err := yaml.UnmarshalStrict([]byte(text), &req); err != nil {
		return nil, fmt.Errorf("%w: annotation %s: %w", secretsmanager.ErrRefused, rotateAnnotation, err)
	}
	return manager.Rotate(ctx, secretsmanager.Rotation{ID: req.ID, To: req.To, Names: req.Names, Immediate: req.Immediate, Rewritten: req.Rewritten}, specs...)
}
