package secretsmanager

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"time"
)

// maxRounds ends a pass that other writers keep from settling.
const maxRounds = 200

// pass is one call of Generate, Plan, Rotate or Adopt. It goes in rounds. Each round decides, and
// then does one thing: read live what a decision must not take from the list, note roots in the
// ledger, or write all that has its inputs in place.
type pass struct {
	*view
	m     *Manager
	now   time.Time
	order []*slot // specs and what they name, each after its inputs

	dry  bool // stop before the first write
	live bool // take nothing from the list, and write nothing unless all that was asked for can be done

	rounds     int
	ledgerSeen int
	wrote      bool
	keys       keyPool
}

func (m *Manager) newPass(ctx context.Context, nodes []*node) (*pass, error) {
	v, err := load(ctx, m.store, m.identity)
	if err != nil {
		return nil, err
	}
	p := &pass{view: v, m: m, now: m.now(), order: make([]*slot, 0, len(nodes)), keys: keyPool{source: m.keySource}}
	for _, n := range nodes {
		s := v.slot(n.name)
		s.node, s.inputs = n, make([]*slot, len(n.needs))
		for i, ref := range n.needs {
			input := v.slot(ref.name)
			if input.node == nil && len(input.neededBy) == 0 {
				p.order = append(p.order, input)
			}
			s.inputs[i], input.neededBy = input, append(input.neededBy, s)
		}
		p.order = append(p.order, s)
	}
	return p, nil
}

// run returns an error only if the call fails as a whole. Those of single secrets are in the verdicts.
func (p *pass) run(ctx context.Context) error {
	defer p.keys.close()
	defer p.m.seen.remember(p.view)
	if p.live {
		if err := p.readAll(ctx); err != nil {
			return err
		}
	} else if stale := p.m.seen.stale(p.view); len(stale) > 0 {
		p.read(ctx, stale...)
	}
	for ; p.rounds < maxRounds; p.rounds++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		p.decide()
		unnoted := p.unnoted()
		if reads := p.reads(unnoted); len(reads) > 0 {
			p.read(ctx, reads...)
			continue
		}
		if err := p.objection(); err != nil || p.dry {
			return err
		}
		ready := p.ready()
		switch {
		case len(unnoted) > 0 && (len(ready) == 0 || slices.ContainsFunc(unnoted, usedBySome)):
			p.wrote = true
			p.note(ctx, unnoted)
		case len(ready) > 0:
			p.wrote = true
			p.keys.prefetch(p.order)
			p.each(ready, func(s *slot) { p.write(ctx, s) })
		default:
			return nil
		}
	}
	return fmt.Errorf("the set did not settle in %d rounds: %w", maxRounds, ErrConflict)
}

func (s *slot) ready() bool { return s.verdict.writes() && !s.verdict.waits }

func usedBySome(root *slot) bool { return slices.ContainsFunc(root.neededBy, (*slot).ready) }

func (p *pass) ready() (ready []*slot) {
	for _, s := range p.order {
		if s.ready() {
			ready = append(ready, s)
		}
	}
	return ready
}

// reads returns the next slots to read live. Whatever is not simply kept must have been read live,
// and a secret must have been read after any that may name a version of it. Then a dependant that is
// ahead of its input proves a loss, and never a race.
func (p *pass) reads(unnoted []*slot) []*slot {
	var wanted []*slot
	var listed, later map[*slot]bool
	want := func(s *slot) {
		if s.failed == nil && !listed[s] {
			if listed == nil {
				listed, later = map[*slot]bool{}, map[*slot]bool{}
			}
			wanted, listed[s] = append(wanted, s), true
		}
	}
	inOrder := func(first, second *slot) {
		switch {
		case first.failed != nil:
		case first.readAt == 0:
			want(first)
			later[second] = true
		case second.readAt <= first.readAt:
			want(second)
		}
	}
	p.empty = p.empty && (p.wrote || p.ledger.absent())
	for _, s := range unnoted {
		inOrder(p.ledger, s)
	}
	for _, s := range p.order {
		v := s.verdict
		if v.action == ActionKeep || v.action == ActionSkip || v.blocked || s.failed != nil {
			continue
		}
		if v.action == ActionCreate && s.readAt == 0 && p.empty && !p.dry {
			// In a new set there is nothing to lose, and Create itself finds a name that is taken.
			if p.ledger.readAt == 0 {
				want(p.ledger)
			}
			continue
		}
		if s.readAt == 0 {
			want(s)
		}
		if s.rec == nil && (s.node == nil || s.node.root) || v.err != nil && s.isRoot() {
			inOrder(p.ledger, s)
		}
		for _, witness := range s.witnesses {
			inOrder(witness, s)
		}
		for _, input := range s.inputs {
			inOrder(s, input)
		}
	}
	if now := slices.DeleteFunc(slices.Clone(wanted), func(s *slot) bool { return later[s] }); len(now) > 0 {
		return now
	}
	return wanted
}

// objection returns the error that fails the call before its first write. One that comes up later
// fails only its own secret.
func (p *pass) objection() error {
	if !p.wrote && slices.ContainsFunc(p.order, (*slot).ready) {
		if err := rehearse(p.order, p.now); err != nil {
			return err
		}
	}
	var errs []error
	var dependants map[string][]*slot
	for _, s := range p.order {
		err := s.verdict.err
		if s.verdict.advance {
			if dependants == nil {
				dependants = p.dependants()
			}
			if err = p.lagging(s, dependants); err != nil && p.wrote {
				s.failed, s.verdict = err, new(fail(err))
			}
		}
		if err == nil || p.wrote {
			continue
		}
		if _, badSpec := errors.AsType[*SpecError](err); badSpec && !s.verdict.blocked || s.request != nil || s.adoption != nil {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (p *pass) write(ctx context.Context, s *slot) {
	v, old := s.verdict, s.rec
	mk := &maker{ctx: ctx, key: func() (crypto.Signer, error) { return p.keys.take(s.node) }}
	next, err := p.m.carryOut(v, s.situation, old, mk)
	if err != nil {
		s.fail(err)
		return
	}
	if !p.put(ctx, s, next) {
		return
	}
	p.m.log.Info("Wrote secret", "name", s.name, "kind", s.node.kind, "action", v.action, "reason", v.reason, "detail", v.detail)
	if s.done == nil {
		s.done, s.before = v, old
	}
}
