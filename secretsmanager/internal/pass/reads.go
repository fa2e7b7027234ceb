package pass

import (
	"context"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// readFirst does the live reads that come before any decision.
func (p *pass) readFirst(ctx context.Context) error {
	if p.job.Adoptions != nil {
		return p.readAll(ctx)
	}
	stale := p.Memory.Stale(p.set)
	if p.job.Request != nil && !slices.Contains(stale, p.set.Roots) {
		// This one read shows whether the list has the roots as they are.
		stale = append(stale, p.set.Roots)
	}
	if len(stale) > 0 {
		p.set.Read(ctx, stale...)
	}
	return nil
}

func (p *pass) readAll(ctx context.Context) error {
	p.allRead = true
	_, err := p.set.ReadAll(ctx)
	return err
}

// mustReadAll reports whether the list shows a dependant behind a rotation that would advance, or
// lacks a declared secret, which may be behind as well. Only live reads can tell whether it really is.
func (p *pass) mustReadAll() bool {
	var dependants map[string][]*set.Entry
	for _, t := range p.order {
		if p.allRead || (!t.decision.Advances && t.decision.Awaits == "") {
			continue
		}
		if dependants == nil {
			if slices.ContainsFunc(p.order, (*task).onlyListedAbsent) {
				return true
			}
			dependants = p.dependants()
		}
		if len(p.lagging(t.Entry, dependants)) > 0 {
			return true
		}
	}
	return false
}

func (t *task) onlyListedAbsent() bool { return t.Absent() && t.ReadAt == 0 }

// nextReads returns the next entries to read live. Whatever is not simply kept must have been read
// live, with all that its decision rests on, in the order that set.Survey.Prove explains.
func (p *pass) nextReads(unnoted []*task) []*set.Entry {
	var reads set.Reads
	p.isNew = p.isNew && (p.wrote || p.survey.Empty())
	if len(p.order) > 0 && !p.survey.Established() {
		p.survey.ProveRoots(&reads)
	}
	for _, t := range unnoted {
		reads.InOrder(p.set.Roots, t.Entry)
	}
	for _, t := range p.order {
		switch {
		case t.Err != nil || t.decision.leavesAlone():
		case p.createsInNewSet(t):
			reads.Once(p.set.Roots)
			if p.isNotable(t) {
				// An empty list may be stale, and the record of roots may be lost.
				reads.Once(t.Entry)
			}
		case p.onlyFollows(t):
			p.confirmInputs(t, &reads)
		default:
			p.confirm(t, &reads)
		}
	}
	return reads.Next()
}

// createsInNewSet reports whether a task can do without reads in order. In a new set there is
// nothing to lose, and Create itself finds a name that is taken.
func (p *pass) createsInNewSet(t *task) bool {
	return p.isNew && !p.job.Dry && t.decision.Reason == outcome.Missing
}

// confirm asks for all the reads that a task's decision rests on.
func (p *pass) confirm(t *task, reads *set.Reads) {
	p.survey.Prove(t.Entry, t.spec == nil || p.isNotable(t), reads)
	for _, input := range t.inputs {
		reads.InOrder(t.Entry, input.Entry)
	}
	p.confirmInputs(t, reads)
}

// confirmInputs sees to it that nothing is made from an input that only a stale list shows to be sound.
func (p *pass) confirmInputs(t *task, reads *set.Reads) {
	for _, input := range t.inputs {
		if p.isNotable(input) && !p.isNew {
			reads.InOrder(p.set.Roots, input.Entry)
		} else if input.decision.leavesAlone() {
			reads.Once(input.Entry)
		}
	}
}

// onlyFollows reports whether a task is written only because this pass changes one of its inputs, and
// the list has it made from that input's last version. It then needs no read of its own, since the
// compare-and-swap finds out if the list was stale. That halves the store calls of a rotation.
func (p *pass) onlyFollows(t *task) bool {
	if p.job.Dry || t.spec == nil || t.Record == nil || t.request != nil || t.decision.Err != nil {
		return false
	}
	if p.isNotable(t) || len(t.witnesses) > 0 || !t.Record.Intact() {
		return false
	}
	return slices.ContainsFunc(t.inputs, func(input *task) bool {
		last := input.before
		if input.done == nil && input.decision.Writes() {
			last = input.Record
		}
		return last != nil && t.Record.Inputs[input.Name] == last.Version
	})
}
