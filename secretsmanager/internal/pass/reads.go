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

// mustReadAll reports whether a request calls for anything. It then takes nothing from the list.
func (p *pass) mustReadAll() bool {
	return !p.allRead && slices.ContainsFunc(p.order, func(t *task) bool {
		return t.request != nil && (t.decision.Action != outcome.Keep || t.decision.Advances)
	})
}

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
		if p.isNotable(input) && !p.isNew {
			// Nothing is made from a root that only a stale list shows to be sound.
			reads.InOrder(p.set.Roots, input.Entry)
		}
	}
}
