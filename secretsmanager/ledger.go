package secretsmanager

import (
	"context"
	"fmt"
	"maps"
)

// The ledger is the record whose inputs are all the roots of a set. It tells a root that was lost
// from one that was never made.
const ledgerPrefix = "planekeys-roots."

// noted returns the version at which the ledger knows a root.
func (v *view) noted(name string) (Version, bool) {
	version, ok := v.claims(v.ledger)[name]
	return version, ok
}

func (v *view) isRoot(s *slot) bool {
	_, noted := v.noted(s.name)
	return noted || s.rec != nil && s.rec.Root
}

// amendLedger writes the ledger with some roots noted and others struck out. It lowers no version.
// It reports whether the write was stored.
func (v *view) amendLedger(ctx context.Context, st *stamper, note map[string]Version, strike ...string) (stored bool) {
	roots := map[string]Version{}
	maps.Copy(roots, v.claims(v.ledger))
	for name, version := range note {
		if !roots[name].After(version) {
			roots[name] = version
		}
	}
	for _, name := range strike {
		delete(roots, name)
	}
	if last := v.ledgerStamper(); last.revision > st.revision {
		st = last
	}
	secret := cleared(v.ledger.name, v.ledger.rec)
	next := withState(secret, state{
		Format: storedFormat, Identity: v.identity, Kind: kindLedger, Version: Version{Lineage: string(kindLedger)},
		Revision: st.revision, Inputs: roots, Labels: st.mark(secret, &node{kind: kindLedger}), Sum: sumOf(nil, nil),
	})
	v.each([]*slot{v.ledger}, func(s *slot) { stored = v.put(ctx, s, next) })
	return stored
}

// ledgerStamper returns the revision and the labels with which the ledger was last written. Every
// revision must note its roots there, but a lower one leaves these as they are.
func (v *view) ledgerStamper() *stamper {
	st := &stamper{identity: v.identity, labels: map[string]string{}}
	if r := v.ledger.rec; r != nil {
		st.revision = r.Revision
		for _, key := range r.Labels {
			if value, ok := r.secret.Labels[key]; ok {
				st.labels[key] = value
			}
		}
	}
	return st
}

// mustAmendLedger is amendLedger for operations that start over after a lost race.
func (v *view) mustAmendLedger(ctx context.Context, st *stamper, note map[string]Version, strike ...string) error {
	if err := v.unusable(v.ledger); err != nil {
		return err
	}
	switch stored := v.amendLedger(ctx, st, note, strike...); {
	case v.ledger.failed != nil:
		return v.ledger.failed
	case !stored:
		return fmt.Errorf("%q: %w", v.ledger.name, ErrConflict)
	}
	return nil
}

// unnoted returns the roots that are in order, and that the ledger does not know as they are.
func (p *pass) unnoted() (roots []*slot) {
	if p.unusable(p.ledger) != nil {
		return nil
	}
	r := p.ledger.rec
	restamp := r != nil && (r.Revision < p.m.revision || r.Revision == p.m.revision && !p.m.marked(r.secret, &node{kind: kindLedger}))
	for _, s := range p.order {
		if v := s.verdict; v.err == nil && !v.writes() && s.rec.Root {
			if version, _ := p.noted(s.name); restamp || version != s.rec.Version {
				roots = append(roots, s)
			}
		}
	}
	return roots
}

// note puts roots into the ledger.
func (p *pass) note(ctx context.Context, roots []*slot) {
	versions := make(map[string]Version, len(roots))
	for _, s := range roots {
		versions[s.name] = s.rec.Version
	}
	p.amendLedger(ctx, &p.m.stamper, versions)
}
