package secretsmanager

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/checksum"
)

// Result is what a pass did, and the secrets as it left them. Printing it shows no secret.
type Result struct {
	Plan
	// NextDue is when the next pass has work to do, and RequeueAfter the time until then.
	// Both are zero if nothing expires.
	NextDue      time.Time
	RequeueAfter time.Duration

	lookup func(name string) *record // behind a func, which fmt cannot look into
}

// Secret returns a copy of a Secret as stored, or nil if it was not among the specs or has failed.
// Beside the keys that consumers read, it holds keys that start with "planekeys.". For a root those
// can be private keys too, so hand on [Result.Data] or use package publish.
func (r *Result) Secret(name string) *corev1.Secret {
	if rec := r.record(name); rec != nil {
		return rec.secret.DeepCopy()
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
	data := rec.visible()
	for key, value := range data {
		data[key] = slices.Clone(value)
	}
	return data
}

// Checksum returns a hash of Data for a pod annotation, or "" where Secret returns nil. It changes
// only when consumers must load something new, and is computed as Gardener's is.
func (r *Result) Checksum(name string) string {
	if rec := r.record(name); rec != nil {
		return checksum.Data(rec.visible())
	}
	return ""
}

// Changed returns the names of the secrets whose Data this call changed. Another replica may have
// changed others, so let checksums drive a rollout.
func (r *Result) Changed() []string {
	var names []string
	for _, step := range r.Steps {
		if len(step.ChangedKeys) > 0 {
			names = append(names, step.Name)
		}
	}
	return names
}

func (r *Result) record(name string) *record {
	if r == nil || r.lookup == nil {
		return nil
	}
	return r.lookup(name)
}

// result sums up a pass that has run, with the errors of its secrets.
func (p *pass) result() (*Result, error) {
	res := &Result{Plan: Plan{Steps: make([]Step, 0, len(p.order))}}
	res.lookup = func(name string) *record {
		if s := p.slots[name]; s != nil && s.verdict != nil && s.verdict.err == nil {
			return s.rec
		}
		return nil
	}
	errs := []error{p.unusable(p.ledger)}
	for _, s := range p.order {
		if s.verdict.err != nil && !s.verdict.blocked {
			errs = append(errs, s.verdict.err)
		}
		if s.node == nil {
			continue
		}
		step := s.step()
		due := step.Due
		if !due.After(p.now) {
			due = step.NotAfter // we cannot renew it, and must report its expiry
		}
		if due.After(p.now) && (res.NextDue.IsZero() || due.Before(res.NextDue)) {
			res.NextDue = due
		}
		res.Steps = append(res.Steps, step)
	}
	if !res.NextDue.IsZero() {
		// Zero would tell a controller never to come back.
		res.RequeueAfter = max(res.NextDue.Sub(p.m.clock.Now()), time.Millisecond)
	}
	return res, errors.Join(errs...)
}

func (s *slot) step() Step {
	v := s.verdict
	if s.done != nil && v.err == nil {
		v = s.done
	}
	step := v.step(s.name, s.node.kind, s.rec)
	if s.done != nil {
		step.ChangedKeys = changedKeys(s.before, s.rec)
	} else if v.next != nil {
		step.Pending = v.next.Pending
	}
	return step
}
