package secretsmanager

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/checksum"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Result is what a pass did, and the secrets as it left them. Printing it shows no secret.
type Result struct {
	Plan
	// SetID names the set for as long as it exists, in any store. Keep it elsewhere, for [WithSetID].
	SetID string
	// NextDue is when the next pass has work to do, and RequeueAfter the time until then.
	// Both are zero if nothing expires.
	NextDue      time.Time
	RequeueAfter time.Duration

	lookup func(name string) *record.Record // behind a func, which fmt cannot look into
}

// Secret returns a copy of a Secret as stored, or nil if it was not among the specs or cannot be used.
// One that could not be renewed, or whose CA is lost, is returned for as long as it is valid.
// Beside the keys that consumers read, it holds keys that start with "planekeys.". For a root those
// can be private keys too, so hand on [Result.Data] or use package publish.
func (r *Result) Secret(name string) *corev1.Secret {
	if rec := r.record(name); rec != nil {
		return rec.Secret.DeepCopy()
	}
	return nil
}

// Data returns a copy of the keys that consumers read, or nil where Secret does. A CA's are for a
// signer, and include its private key. Verifiers, such as a webhook's caBundle, need only the ca.crt
// of [BundleName].
func (r *Result) Data(name string) Material {
	rec := r.record(name)
	if rec == nil {
		return nil
	}
	data := Material(rec.Visible())
	for key, value := range data {
		data[key] = slices.Clone(value)
	}
	return data
}

// Checksum returns a hash of Data for a pod annotation, or "" where Secret returns nil. It changes
// only when consumers must load something new, and is computed as Gardener's is.
func (r *Result) Checksum(name string) string {
	if rec := r.record(name); rec != nil {
		return checksum.Data(rec.Visible())
	}
	return ""
}

// Changed returns the names of the secrets whose Data this call changed. Another replica may have
// changed others, so let checksums drive a rollout.
func (r *Result) Changed() []string {
	if r == nil {
		return nil
	}
	var names []string
	for _, step := range r.Steps {
		if len(step.ChangedKeys) > 0 {
			names = append(names, step.Name)
		}
	}
	return names
}

// Step returns the step for a name, or the zero Step.
func (r *Result) Step(name string) Step {
	if r == nil {
		return Step{}
	}
	return r.Plan.Step(name)
}

func (r *Result) record(name string) *record.Record {
	if r == nil || r.lookup == nil {
		return nil
	}
	return r.lookup(name)
}

func (m *Manager) resultOf(report *pass.Report) *Result {
	res := &Result{Plan: *publicPlan(report.Steps), SetID: report.SetID, NextDue: report.NextDue, lookup: report.Usable}
	if !res.NextDue.IsZero() {
		// Zero would tell a controller never to come back.
		res.RequeueAfter = max(res.NextDue.Sub(m.clock.Now()), time.Millisecond)
	}
	return res
}
