package main

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// expiry has the time at which each certificate ends.
type expiry struct{ *prometheus.GaugeVec }

func newExpiry() expiry {
	return expiry{prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "planekeys_secret_expiry_timestamp_seconds",
		Help: "The Unix time at which a secret expires.",
	}, []string{"namespace", "secret"})}
}

func (e expiry) forget(namespace string) {
	e.DeletePartialMatch(prometheus.Labels{"namespace": namespace})
}

// report turns a plan into metrics and events. Steps hold nothing secret.
func (r *reconciler) report(cp *ControlPlane, plan *secretsmanager.Plan) {
	if plan == nil {
		return
	}
	for _, step := range plan.Steps {
		switch {
		case step.Action == secretsmanager.ActionDelete:
			r.expiry.DeleteLabelValues(cp.Namespace, step.Name)
		case !step.NotAfter.IsZero(): // a secret that failed keeps its last value, so that alerts still fire
			r.expiry.WithLabelValues(cp.Namespace, step.Name).Set(float64(step.NotAfter.Unix()))
		}
		// The recorder merges events that differ only in their text, so each names its Secret.
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cp.Namespace, Name: step.Name}}
		switch {
		case step.Err != nil:
			r.events.Eventf(cp, secret, corev1.EventTypeWarning, string(step.Reason), string(step.Action), "%s", brief(step.Err))
		case step.Action != secretsmanager.ActionKeep && step.Action != secretsmanager.ActionSkip:
			r.events.Eventf(cp, secret, corev1.EventTypeNormal, string(step.Reason), string(step.Action), "%s %s", step.Action, step.Name)
		}
	}
}

// setCondition makes a condition true, or false with the text of err.
func setCondition(cp *ControlPlane, conditionType string, err error) {
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: "Succeeded", ObservedGeneration: cp.Generation}
	if err != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "NotDone", brief(err)
	}
	meta.SetStatusCondition(&cp.Status.Conditions, condition)
}

// brief fits an error into an event.
func brief(err error) string { return fmt.Sprintf("%.500v", err) }
