package secretsmanager

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Copy copies a whole set from one store to another, rotation state and all: for a backup, a restore,
// or moving a control plane. An empty identity means [DefaultIdentity]. Owner references are left
// behind. Nothing is deleted, and nothing in dst goes back to an earlier version.
//
// It checks everything before it writes anything. It refuses a source with a lost or damaged root,
// and a destination that has a different root ([ErrRefused]) or someone else's Secret ([ErrNotOwned])
// under one of the names. If it is interrupted, call it again. Until then a manager on dst reports the
// missing roots as lost, and does not make new ones.
func Copy(ctx context.Context, dst, src Store, identity string) (*Plan, error) {
	identity = cmp.Or(identity, DefaultIdentity)
	var plan *Plan
	err := retry(func() error {
		from, err := snapshot(ctx, src, identity, nil)
		if err != nil {
			return fmt.Errorf("source: %w", err)
		}
		to, err := snapshot(ctx, dst, identity, from.all)
		if err != nil {
			return fmt.Errorf("destination: %w", err)
		}
		plan, err = copySet(ctx, to, from)
		return err
	})
	return plan, err
}

// snapshot reads a set live, together with some further names.
func snapshot(ctx context.Context, store Store, identity string, also []*slot) (*view, error) {
	v, err := load(ctx, store, identity)
	if err != nil {
		return nil, err
	}
	for _, s := range also {
		v.slot(s.name)
	}
	return v, v.readAll(ctx)
}

func copySet(ctx context.Context, to, from *view) (*Plan, error) {
	plan := &Plan{}
	roots := map[string]Version{}
	var targets []*slot
	errs := []error{from.unusable(from.ledger), to.unusable(to.ledger)}
	for _, source := range from.sorted() {
		if source.absent() && !from.isRoot(source) {
			continue
		}
		target := to.slot(source.name)
		v, err := judgeCopy(to, from, target, source)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		plan.Steps = append(plan.Steps, v.step(source.name, source.kind(), source.rec))
		if source.rec.Root {
			roots[source.name] = source.rec.Version
		}
		if v.writes() {
			targets = append(targets, target)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if len(plan.Steps) == 0 {
		return nil, fmt.Errorf("source: the set %q has no secrets: %w", from.identity, ErrNotFound)
	}

	// Roots that are yet to come are noted first, so that a manager does not take a half-copied set
	// for a new one. The others are noted last, so that an earlier copy stays usable throughout.
	coming := maps.Clone(roots)
	maps.DeleteFunc(coming, func(name string, _ Version) bool { return !to.slots[name].absent() })
	err := noteCopied(ctx, to, from, coming)
	for err == nil && len(targets) > 0 {
		targets, err = copyInnermost(ctx, to, from, targets)
	}
	if err == nil {
		err = noteCopied(ctx, to, from, roots)
	}
	if err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	return plan, nil
}

// noteCopied brings the destination's ledger up to the given versions, if it is behind.
func noteCopied(ctx context.Context, to, from *view, roots map[string]Version) error {
	for name, version := range roots {
		if noted, _ := to.noted(name); noted != version && !noted.After(version) {
			return to.mustAmendLedger(ctx, from.ledgerStamper(), roots)
		}
	}
	return nil
}

// copyInnermost writes those of the targets that are made from none of the others, and returns the
// rest. So a crash never leaves a secret ahead of its input, which would read as a rollback.
func copyInnermost(ctx context.Context, to, from *view, targets []*slot) (rest []*slot, err error) {
	pending := map[string]bool{}
	for _, target := range targets {
		pending[target.name] = true
	}
	now, rest := nextLayer(targets, func(target *slot) bool {
		inputs := slices.Collect(maps.Keys(from.claims(from.slots[target.name])))
		return slices.ContainsFunc(inputs, func(name string) bool { return pending[name] })
	})
	to.each(now, func(target *slot) {
		if !to.put(ctx, target, copyOf(from.slots[target.name].rec, target.rec)) && target.failed == nil {
			target.fail(fmt.Errorf("%q: %w", target.name, ErrConflict))
		}
	})
	var errs []error
	for _, target := range now {
		errs = append(errs, target.failed)
	}
	return rest, errors.Join(errs...)
}

func judgeCopy(to, from *view, target, source *slot) (verdict, error) {
	r, held := source.rec, target.rec
	err := from.unusable(source)
	noted, _ := from.noted(source.name)
	switch {
	case err != nil:
	case source.damaged != nil:
		err = source.damaged
	case r == nil:
		err = lostRoot(source.name, from.ledger.name)
	case noted.After(r.Version):
		err = rootError(source.name, ReasonRolledBack, "is older than the version that was noted")
	case from.isRoot(source):
		err = r.sound()
	}
	if err != nil {
		return verdict{}, fmt.Errorf("source: %w", err)
	}
	if err := to.unusable(target); err != nil {
		return verdict{}, fmt.Errorf("destination: %w", err)
	}
	if r.Root || to.isRoot(target) {
		if noted, ok := to.noted(target.name); ok && noted.Lineage != r.Version.Lineage {
			return verdict{}, refusal(source.name, "the destination has, or has lost, a different root")
		}
		if held != nil && target.damaged == nil {
			if err := sameRoot(r, held); err != nil {
				return verdict{}, refusal(source.name, "%w", err)
			}
		}
	}
	switch {
	case held == nil:
		return missing(), nil
	case held.aheadOf(r) && (held.intact() || r.Root):
		return decision(ActionSkip, ReasonNewer, "the destination has a later version"), nil
	case held.intact() && held.Version == r.Version && held.Revision > r.Revision:
		return decision(ActionSkip, ReasonNewer, "the destination has it at revision %d", held.Revision), nil
	case held.intact() && held.Version == r.Version && bytes.Equal(held.get(stateKey), r.get(stateKey)):
		return keep(), nil
	}
	return verdict{action: ActionUpdate, reason: ReasonRequested}, nil
}

// sameRoot returns an error unless one record is an earlier or equal state of the other.
func sameRoot(source, held *record) error {
	if !held.stated() || held.Version.Lineage != source.Version.Lineage {
		return errors.New("the destination has a different root, or one too damaged to tell")
	}
	earlier, later := held, source
	if held.Version.After(source.Version) {
		earlier, later = source, held
	}
	// Two stores that rotate on their own count alike, with different keys.
	if !later.history().holds(earlier.history().Keys) || held.Version == source.Version && held.Sum != source.Sum {
		return errors.New("the two stores have rotated this root separately")
	}
	if !held.intact() {
		for key, value := range held.visible() {
			if marks, err := fileMarks(held.Kind, value); err == nil && !later.history().holds(marks) {
				return fmt.Errorf("the destination has a different key in %q", key)
			}
		}
	}
	return nil
}

// aheadOf reports whether r is a later version than other, or was made from one.
func (r *record) aheadOf(other *record) bool {
	for name, version := range r.Inputs {
		if version.After(other.Inputs[name]) && !other.Version.After(r.Version) {
			return true
		}
	}
	return r.Version.After(other.Version)
}

// copyOf returns the record to write over held, which may be nil.
func copyOf(r, held *record) *record {
	secret := cleared(r.secret.Name, held)
	maps.Copy(secret.Data, r.secret.Data)
	for key, value := range r.secret.Labels {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, key, value)
	}
	for key, value := range r.secret.Annotations {
		if key != corev1.LastAppliedConfigAnnotation { // it repeats the data, outside any sealing
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
		}
	}
	if r.Identity != "" {
		metav1.SetMetaDataLabel(&secret.ObjectMeta, IdentityLabel, r.Identity)
	}
	return &record{secret: secret, state: r.state, sum: r.sum}
}
