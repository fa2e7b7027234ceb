package secretsmanager

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Apply makes Generate's decision for one certificate or kubeconfig, and carries it out in secret.
// It is for operators with a create-or-update loop of their own: call it in the mutate function,
// and come back at the step's Due. It uses no store and never makes a root, and a certificate whose
// spec names another CA is issued by that one at once. A zero now means
// time.Now().
//
// Inputs are the Secrets that the spec names. A CA may be a manager's, or any Secret with ca.crt and
// ca.key or with a TLS pair. The secret is unchanged if the action is ActionKeep, and after an error.
func Apply(secret *corev1.Secret, spec Spec, now time.Time, inputs ...*corev1.Secret) (Step, error) {
	if secret == nil || isNil(spec) {
		return Step{}, errors.New("the Secret and the spec may not be nil")
	}
	if now.IsZero() {
		now = time.Now()
	}
	step, err := apply(secret, spec, now.UTC().Truncate(time.Second), inputs)
	if err != nil {
		step = record.StepOf(spec.SecretName(), outcome.Failure(err), nil)
	}
	if step.Writes() {
		secret.Labels, secret.Data = step.Record.Secret.Labels, step.Record.Secret.Data
	}
	return publicStep(step), publicError(err)
}

func apply(secret *corev1.Secret, spec Spec, now time.Time, inputs []*corev1.Secret) (record.Step, error) {
	compiled, err := spec.compile()
	if err == nil {
		err = compiled.CheckStandalone()
	}
	if err != nil {
		return record.Step{}, &SpecError{Name: spec.SecretName(), Err: err}
	}
	return pass.Apply(secret, compiled, now, inputs)
}
