package secretsmanager

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Gate says whether the cluster is ready for the next phase of a rotation. It returns nil if all
// consumers of the named secrets run on the present result, and otherwise an error that says which do
// not. That text is stored with the secrets, so it must hold no key. Package probe makes a gate from
// what the running servers show.
type Gate func(ctx context.Context, present *Result, names []string) error

// WithGate keeps every rotation from entering [PhaseSwitch] or [PhaseDone] until the gate passes,
// whether a caller or the clock asks. Only the expiry of a CA overrides it. Entering [PhaseTrust], an
// abort and an immediate rotation do not ask it.
//
// A held Rotate returns its result with an error that wraps [ErrHeld] and the gate's own. A step of the
// clock that is held is no error. Either way, Held and HeldUntil in [Step] and [Status] show it.
func WithGate(gate Gate) Option {
	return func(m *Manager) {
		m.config.Gate = nil
		if gate == nil {
			return
		}
		m.config.Gate = func(report *pass.Report) func(context.Context, []string) error {
			present := m.resultOf(report)
			return func(ctx context.Context, names []string) error { return gate(ctx, present, names) }
		}
	}
}

// Ended reports whether the rotation of an ID has ended for a stored secret: in [PhaseDone] or
// [PhaseAborted], and when. The time is zero if the first version of this library ended it.
func Ended(secret *corev1.Secret, id string) (phase Phase, at time.Time, ok bool) {
	ended, ok := record.Read(secret, kinds.Catalog).History().Ended(hostname.Trim(id))
	return Phase(ended.Phase), record.Time(ended.Since), ok
}
