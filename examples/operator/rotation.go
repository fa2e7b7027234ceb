package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/driver"
)

// request is the value of rotateAnnotation, such as {id: spring, names: [ca]}.
type request struct {
	ID        string               `json:"id"`
	Names     []string             `json:"names"`
	To        secretsmanager.Phase `json:"to"`
	Immediate bool                 `json:"immediate"`
	Rewritten bool                 `json:"rewritten"`
}

// requestOf returns the zero request if there is none.
func requestOf(cp *ControlPlane) (req request, err error) {
	text, asked := cp.Annotations[rotateAnnotation]
	if err = yaml.UnmarshalStrict([]byte(text), &req); err == nil && asked && req.ID == "" {
		err = errors.New("it needs an id")
	}
	if err != nil {
		return request{}, fmt.Errorf("%w: annotation %s: %w", secretsmanager.ErrRefused, rotateAnnotation, err)
	}
	return req, nil
}

// rewrittenByHand takes the request's word for the rewriting, since this example runs no API server.
// An operator that does would use probe.Cluster.Rewrite.
func rewrittenByHand(cp *ControlPlane) func(context.Context, *secretsmanager.Result, string) error {
	return func(_ context.Context, present *secretsmanager.Result, key string) error {
		req, err := requestOf(cp)
		if err != nil || !req.Rewritten || req.ID != secretsmanager.Inspect(present.Secret(key), time.Time{}).RotationID {
			return errors.New("run package reencrypt, and then add rewritten: true to the request")
		}
		return nil
	}
}

// step runs one pass, with the rotation that the control plane asks for, if any. A request that cannot
// be carried out never stops the pass. One that repeating will not help comes back as refusal.
func (r *reconciler) step(ctx context.Context, cp *ControlPlane, s set, specs []secretsmanager.Spec) (outcome *driver.Outcome, refusal, err error) {
	req, requestErr := r.accept(ctx, cp, s)
	if requestErr == nil {
		outcome, err = s.driver.Step(ctx, driver.Request{ID: req.ID, Names: req.Names, Until: req.To, Immediate: req.Immediate}, specs...)
		if outcome == nil {
			return nil, nil, err
		}
		return outcome, cmp.Or(outcome.Refused, req.checkRewritten(outcome.Requested)), err
	}
	outcome, err = s.driver.Step(ctx, driver.Request{}, specs...)
	if errors.Is(requestErr, secretsmanager.ErrRefused) {
		return outcome, requestErr, err
	}
	return outcome, nil, errors.Join(requestErr, err)
}

// accept checks a request against the store, and notes a new one in the status before anything is
// rotated. That is how a rotation that has just ended is told from last year's.
func (r *reconciler) accept(ctx context.Context, cp *ControlPlane, s set) (request, error) {
	req, err := requestOf(cp)
	if err != nil || req.ID == "" {
		cp.Status.Request = ""
		return req, err
	}
	stored, err := s.store.List(ctx, secretsmanager.DefaultIdentity)
	if err != nil {
		return req, err
	}
	isNew := req.ID != cp.Status.Request
	for _, secret := range stored {
		if err := req.check(secret, isNew); err != nil {
			return req, fmt.Errorf("%w: %w", secretsmanager.ErrRefused, err)
		}
	}
	if !isNew {
		return req, nil
	}
	accepted := cp.deepCopy()
	accepted.Status.Request = req.ID
	setCondition(accepted, rotation, fmt.Errorf("rotation %q has not started", req.ID))
	if err := r.client.Status().Update(ctx, accepted); err != nil {
		return req, err
	}
	*cp = *accepted
	return req, nil
}

func (req request) check(secret *corev1.Secret, isNew bool) error {
	if len(req.Names) > 0 && !slices.Contains(req.Names, secret.Name) {
		return nil
	}
	phase, at, ended := secretsmanager.Ended(secret, req.ID)
	if ended && isNew {
		return fmt.Errorf("%s, so nothing was rotated; choose a new ID", driver.Progress{ID: req.ID, Phase: phase, Since: at})
	}
	if req.Rewritten && secret.Name == controlplane.EncryptionKey && !ended {
		if status := secretsmanager.Inspect(secret, time.Time{}); status.RotationID != req.ID || status.Phase != secretsmanager.PhaseSwitch {
			return errors.New("the new key does not encrypt yet, so no data can have been rewritten; ask again without rewritten")
		}
	}
	return nil
}

// checkRewritten refuses the word that the data was rewritten while switch is still rolling out. An old
// pod may be writing with the old key, and the word would end that key once the pod is gone.
func (req request) checkRewritten(p driver.Progress) error {
	if req.Rewritten && p.Phase == secretsmanager.PhaseSwitch && errors.Is(p.Waiting, errNotRolledOut) {
		return fmt.Errorf("%w: rewrite the data once switch is rolled out, and then ask again: %w", secretsmanager.ErrRefused, p.Waiting)
	}
	return nil
}

// answer shows the rotations in the status, and removes a request that is done or refused. Both writes
// fail if the object was changed since it was read, so a newer request is never lost.
func (r *reconciler) answer(ctx context.Context, cp *ControlPlane, outcome *driver.Outcome, refusal error) error {
	cp.Status.Rotations = nil
	for _, p := range append([]driver.Progress{outcome.Requested}, outcome.Automatic...) {
		if p.Waiting != nil {
			cp.Status.Rotations = append(cp.Status.Rotations, RotationStatus{ID: p.ID, Phase: p.Phase, Since: metav1.NewTime(p.Since), Waiting: brief(p.Waiting)})
		}
	}
	switch {
	case refusal != nil:
		r.events.Eventf(cp, nil, corev1.EventTypeWarning, "RotationRefused", "rotate", "%s", brief(refusal))
	case outcome.Requested.Waiting != nil:
		setCondition(cp, rotation, errors.New(outcome.Requested.String()))
		return nil
	case !outcome.Requested.Done:
		return nil
	}
	setCondition(cp, rotation, refusal)
	if err := r.client.Status().Update(ctx, cp); err != nil {
		return err
	}
	delete(cp.Annotations, rotateAnnotation)
	if err := r.update(ctx, cp); err != nil {
		return err
	}
	cp.Status.Request = ""
	return nil
}
