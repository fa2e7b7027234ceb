package secretsmanager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

const maxID = 128

// Phase is a stage of a rotation. Any two neighbouring phases work together, so consumers can be
// rolled from one to the next in any order.
type Phase string

// The phases, in order.
const (
	// PhaseTrust: the old key signs, and both are accepted.
	PhaseTrust Phase = Phase(record.Trust)
	// PhaseSwitch: the new key signs, and both are accepted.
	PhaseSwitch Phase = Phase(record.Switch)
	// PhaseDone: only the new key is accepted.
	PhaseDone Phase = Phase(record.Done)
	// PhaseAborted: from PhaseTrust, the new key is withdrawn.
	PhaseAborted Phase = Phase(record.Aborted)
)

// Rotation asks for one phase of the rotation of some secrets.
//
// CAs, signing keys, SSH keys, encryption keys, static tokens and certificates that are moving to
// another CA go through the phases. Any other
// secret has no overlap: it is replaced in one step, at PhaseSwitch, at PhaseDone or if Immediate,
// once for each ID. That is also how to force the reissue of a leaf.
type Rotation struct {
	// ID names the rotation, in up to 128 bytes. A request can be repeated safely, and an ID that a
	// secret has seen never starts a second rotation.
	ID string
	// Names are the secrets. Each must be among the specs.
	Names []string
	// To is the phase to enter. Ask for it once the last phase is rolled out everywhere. PhaseDone is
	// your word that credentials outside the store, such as kubelets' certificates and
	// service-account tokens, have been issued again.
	To Phase
	// Immediate is for a leak, and takes the place of To. From any phase, it replaces the keys and
	// stops accepting the old ones, so requests fail until everything is rolled out. An encryption key
	// goes to PhaseSwitch instead.
	Immediate bool
	// Rewritten is your word that all data was rewritten under the new encryption key, as package
	// reencrypt does. An encryption key does not enter PhaseDone without it.
	Rewritten bool
	// Exclusive, with PhaseDone, also ends the trust in the further keys that came with an adopted
	// ca.crt, signing.pub or authorized_keys. Otherwise only an immediate rotation or their expiry does.
	Exclusive bool
	// Successors are new keys of your own, by name and in the form of [Adoption.Data]. They are read
	// when the rotation starts. A CA that someone else issued, or whose key is external, needs one.
	Successors map[string]Material
}

// Rotate is Generate with one more step: it takes the named secrets to a phase, and their dependants
// with them. Pass the whole set of specs.
//
// If the request cannot be carried out for one of the names, nothing is written, and the error
// wraps [ErrRefused], or [ErrLagging] if a dependant has not caught up with the last phase.
// If a [Gate] holds it, the rest of the pass is done, and the error wraps [ErrHeld].
// After any other error or a crash, repeat the call.
func (m *Manager) Rotate(ctx context.Context, rotation Rotation, specs ...Spec) (*Result, error) {
	return m.rotate(ctx, rotation, specs, false)
}

// PlanRotation returns what Rotate would do, and writes nothing.
func (m *Manager) PlanRotation(ctx context.Context, rotation Rotation, specs ...Spec) (*Plan, error) {
	return planOf(m.rotate(ctx, rotation, specs, true))
}

func (m *Manager) rotate(ctx context.Context, req Rotation, specs []Spec, dry bool) (*Result, error) {
	if err := req.normalize(); err != nil {
		return nil, fmt.Errorf("rotation: %w: %w", ErrRefused, err)
	}
	job := pass.Job{Dry: dry, Request: &generations.Request{
		ID: req.ID, To: record.Phase(req.To), Immediate: req.Immediate, Rewritten: req.Rewritten, Exclusive: req.Exclusive,
		Successors: map[string]record.Data{},
	}}
	for _, name := range req.Names {
		job.Rotate = append(job.Rotate, hostname.Trim(name))
	}
	for name, data := range req.Successors {
		job.Request.Successors[name] = record.Data(data)
	}
	return m.reconcile(ctx, specs, job)
}

func (req *Rotation) normalize() error {
	if err := kinds.CleanText("ID", &req.ID, ""); err != nil {
		return err
	}
	req.To = Phase(strings.ToLower(hostname.Trim(string(req.To))))
	switch {
	case req.ID == "" || len(req.ID) > maxID:
		return fmt.Errorf("field ID: needs 1 to %d bytes", maxID)
	case len(req.Names) == 0:
		return errors.New("field Names: is required")
	case req.Immediate && req.To != "" && req.To != PhaseDone:
		return fmt.Errorf("field To: an immediate rotation does not stop at %.50q", req.To)
	case !req.Immediate && !slices.Contains([]Phase{PhaseTrust, PhaseSwitch, PhaseDone, PhaseAborted}, req.To):
		return fmt.Errorf("field To: %.50q is not trust, switch, done or aborted", req.To)
	}
	return nil
}
