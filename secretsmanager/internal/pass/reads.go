package pass

import (
	"context"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// readFirst does the live reads that come before any decision. A rotation or an adoption takes
// nothing from the list.
func (p *pass) readFirst(ctx context.Context) error {
	if p.job.Request != nil || p.job.Adoptions != nil {
		return p.set.ReadAll(ctx)
	}
	if stale := p.Memory.Stale(p.set); len(stale) > 0 {
		p.set.Read(ctx, stale...)
	}
	return nil
}

// nextReads returns the next entries to read live. Whatever is not simply kept must have been read
// live, and a secret must have been read after any that may name a version of it. Then a dependant
// that is ahead of its input proves a loss, and never a race.
func (p *pass) nextReads(unnoted []*task) []*set.Entry {
	var reads readOrder
	p.isNew = p.isNew && (p.wrote || p.set.Roots.Absent())
	for _, t := range unnoted {
		reads.inOrder(p.set.Roots, t.Entry)
	}
	for _, t := range p.order {
		switch {
		case t.Err != nil || t.decision.leavesAlone():
		case p.createsInNewSet(t):
			reads.once(p.set.Roots)
		default:
			p.confirm(t, &reads)
		}
	}
	return reads.next()
}

// createsInNewSet reports whether a task can do without reads of its own. In a new set there is
// nothing to lose, and Create itself finds a name that is taken.
func (p *pass) createsInNewSet(t *task) bool {
	return p.isNew && !p.job.Dry && t.decision.Action == outcome.Create && t.ReadAt == 0
}

// confirm asks for all the reads that a task's decision rests on.
func (p *pass) confirm(t *task, reads *readOrder) {
	reads.once(t.Entry)
	mayBeLostRoot := t.Record == nil && (t.spec == nil || t.spec.Root)
	isFailedRoot := t.decision.Err != nil && t.isRoot()
	if mayBeLostRoot || isFailedRoot {
		reads.inOrder(p.set.Roots, t.Entry)
	}
	for _, witness := range t.witnesses {
		reads.inOrder(witness, t.Entry)
	}
	for _, input := range t.inputs {
		reads.inOrder(t.Entry, input.Entry)
	}
}

// readOrder collects the reads that are still missing.
type readOrder struct {
	wanted []*set.Entry
	// isWanted has the entries of wanted, and mustWait those that have to be read after another.
	isWanted, mustWait map[*set.Entry]bool
}

// once asks for an entry to have been read.
func (o *readOrder) once(e *set.Entry) {
	if e.ReadAt == 0 {
		o.want(e)
	}
}

// inOrder asks for the second entry to have been read after the first.
func (o *readOrder) inOrder(first, second *set.Entry) {
	switch {
	case first.Err != nil:
	case first.ReadAt == 0:
		o.want(first)
		o.mustWait[second] = true
	case second.ReadAt <= first.ReadAt:
		o.want(second)
	}
}

func (o *readOrder) want(e *set.Entry) {
	if e.Err != nil || o.isWanted[e] {
		return
	}
	if o.isWanted == nil {
		o.isWanted, o.mustWait = map[*set.Entry]bool{}, map[*set.Entry]bool{}
	}
	o.wanted = append(o.wanted, e)
	o.isWanted[e] = true
}

// next returns the reads that wait for no other, or all of them if each does.
func (o *readOrder) next() []*set.Entry {
	now := slices.DeleteFunc(slices.Clone(o.wanted), func(e *set.Entry) bool { return o.mustWait[e] })
	if len(now) == 0 {
		return o.wanted
	}
	return now
}
