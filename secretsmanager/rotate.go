package secretsmanager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
)

const maxID = 128

// Rotation asks for one phase of the rotation of some secrets.
//
// CAs, signing keys, SSH keys, encryption keys and static tokens go through the phases. Any other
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
	// Successors are new keys of your own, by name and in the form of [Adoption.Data]. They are read
	// when the rotation starts. A CA that someone else issued, or whose key is external, needs one.
	Successors map[string]Material
}

// Rotate is Generate with one more step: it takes the named secrets to a phase, and their dependants
// with them. Pass the whole set of specs.
//
// If the request cannot be carried out for one of the names, nothing is written, and the error
// wraps [ErrRefused], or [ErrLagging] if a dependant has not caught up with the last phase.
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
	return m.reconcile(ctx, specs, &req, dry)
}

func (req *Rotation) normalize() error {
	if err := cleanText("ID", &req.ID, ""); err != nil {
		return err
	}
	req.To = Phase(strings.ToLower(hostname.Trim(string(req.To))))
	switch {
	case req.ID == "" || len(req.ID) > maxID:
		return fmt.Errorf("field ID: needs 1 to %d bytes", maxID)
	case len(req.Names) == 0:
		return required("Names")
	case req.Immediate && req.To != "" && req.To != PhaseDone:
		return fmt.Errorf("field To: an immediate rotation does not stop at %.50q", req.To)
	case !req.Immediate && !slices.Contains([]Phase{PhaseTrust, PhaseSwitch, PhaseDone, PhaseAborted}, req.To):
		return fmt.Errorf("field To: %.50q is not trust, switch, done or aborted", req.To)
	}
	return nil
}

// ask hands a request to the slots that it names.
func (p *pass) ask(req *Rotation) error {
	p.live = true
	for _, name := range req.Names {
		s := p.slots[hostname.Trim(name)]
		switch {
		case s == nil || s.node == nil:
			return refusal(name, "it is not among the specs")
		case s.node.kind == KindBundle || s.node.kind != KindCustom && s.node.key == "" && len(s.inputs) > 0:
			return refusal(name, "it has no credential of its own; rotate what it is made from")
		}
		s.request = req
	}
	for name := range req.Successors {
		s := p.slots[name]
		if s == nil || s.request == nil {
			return refusal(name, "it has a successor, but is not among the names")
		}
		if _, rotates := s.node.judge.(ringJudge); !rotates {
			return refusal(name, "a %s takes no successor", s.node.kind)
		}
	}
	return nil
}

// dependants returns, for each name, the stored secrets that were made from it.
func (p *pass) dependants() map[string][]*slot {
	dependants := map[string][]*slot{}
	for _, s := range p.all {
		if s != p.ledger {
			for name := range p.claims(s) {
				dependants[name] = append(dependants[name], s)
			}
		}
	}
	return dependants
}

// lagging returns an error if anything stored that is made from a secret, directly or not, was made
// from an earlier version of it.
func (p *pass) lagging(root *slot, dependants map[string][]*slot) error {
	var behind []string
	visited := map[*slot]bool{root: true}
	for queue := []*slot{root}; len(queue) > 0; queue = queue[1:] {
		input := queue[0]
		for _, s := range slices.Concat(dependants[input.name], input.neededBy) {
			if s.absent() {
				continue
			}
			if input.rec == nil || p.claims(s)[input.name] != input.rec.Version {
				behind = append(behind, s.name)
			}
			if !visited[s] {
				visited[s], queue = true, append(queue, s)
			}
		}
	}
	if len(behind) == 0 {
		return nil
	}
	slices.Sort(behind)
	behind = slices.Compact(behind)
	return fmt.Errorf("%q cannot enter %s: %w: %d dependants are behind it, such as %q; run Generate with their specs, or Cleanup",
		root.name, root.request.To, ErrLagging, len(behind), behind[:min(len(behind), 5)])
}

// Retired returns the keys that a root no longer accepts but still keeps, oldest first: encryption
// keys, for reading old backups, and keys that the clock or Adopt has displaced. Each is in the form
// of [Adoption.Data].
func Retired(root *corev1.Secret) ([]Material, error) {
	rec := readRecord(root)
	if err := rec.sound(); err != nil || len(rec.Generations) == 0 {
		return nil, err
	}
	r, err := unpack(rec, nil)
	if err != nil {
		return nil, damagedRoot(root.Name, err)
	}
	var all []Material
	for _, g := range r.with(retired) {
		all = append(all, g.data)
	}
	return all, nil
}

// Purge destroys the keys that [Retired] returns. Backups that were encrypted with them can never
// be read again.
func (m *Manager) Purge(ctx context.Context, name string) error {
	return retry(func() error {
		ledger := &slot{name: ledgerPrefix + m.identity}
		if ledger.set(m.store.Get(ctx, ledger.name)); ledger.failed != nil {
			return ledger.failed
		}
		rec, err := m.get(ctx, name)
		if err != nil {
			return err
		}
		if ledger.rec != nil && ledger.rec.Inputs[name].After(rec.Version) {
			// A new version would hide the rollback.
			return rootError(name, ReasonRolledBack, "is older than the version that was noted; "+restoreHint)
		}
		if rec.Revision > m.revision {
			return refusal(name, "it was written at revision %d, and this manager has %d", rec.Revision, m.revision)
		}
		secret, s := rec.secret.DeepCopy(), rec.state
		s.Generations = slices.DeleteFunc(s.Generations, func(g generation) bool {
			s.Keys = slices.DeleteFunc(s.Keys, func(key string) bool {
				purged := g.Role == retired && strings.HasPrefix(key, g.prefix())
				if purged {
					delete(secret.Data, key)
				}
				return purged
			})
			return g.Role == retired
		})
		if len(s.Generations) == len(rec.Generations) {
			return nil
		}
		s.Sum = sumOf(secret.Data, s.Keys)
		s.Version.Counter++
		_, err = m.store.Update(ctx, withState(secret, s).secret)
		return err
	})
}

// retry starts an operation over while it loses races.
func retry(operation func() error) (err error) {
	for range 20 {
		if err = operation(); !errors.Is(err, ErrConflict) {
			break
		}
	}
	return err
}
