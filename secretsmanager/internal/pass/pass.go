// Package pass is the order of reading, deciding and writing in one call of Generate, Plan, Rotate
// or Adopt. It asks package kinds about each secret, and knows no one kind.
package pass

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/generations"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// maxRounds ends a pass that other writers keep from settling.
const maxRounds = 200

// Config is what a manager brings to every call.
type Config struct {
	set.Location
	Writer    record.Writer
	Log       logr.Logger
	KeySource func(pki.KeyAlgorithm) (crypto.Signer, error)
	Signers   []crypto.Signer
	// Gate may be nil. It is given the present secrets once for all the questions of a round.
	Gate func(present *Report) func(ctx context.Context, names []string) error
}

// Job is what one call asks for.
type Job struct {
	Now time.Time
	// Specs come from Order.
	Specs []*kinds.Spec
	// Request, if any, is for the secrets in Rotate.
	Request *generations.Request
	Rotate  []string
	// Adoptions are by the name of their spec.
	Adoptions map[string]*Adoption
	// Dry stops the pass before its first write.
	Dry bool
}

// task is what a pass adds to the stored entry of one secret.
type task struct {
	*set.Entry
	spec     *kinds.Spec // It is nil for a secret that other specs only name.
	inputs   []*task     // They match spec.Needs.
	neededBy []*task
	adoption *Adoption

	// witnesses were made from a newer version of the record, or from one that is now absent.
	witnesses []*set.Entry
	situation *kinds.Situation
	decision  *decision
	// decidedAt is the entry's count of changes when the decision was made.
	decidedAt int
	// offer is what dependants take from the decision, and offeredIn the round in which that last changed.
	offer     offer
	offeredIn int
	// usable means that the last report hands the record out.
	usable bool

	progress
}

// progress is the part of a task that lasts when the tasks are arranged again.
type progress struct {
	request *generations.Request
	gate    *gateAnswer
	// done is the first decision that was carried out, and before the record that it replaced.
	done   *decision
	before *record.Record
	// written is the store's answer to our last write.
	written *record.Record
	// sameTerms is a later revision's record that was seen to match the task's spec.
	sameTerms *record.Record
	// laterSpec is the spec that a later revision has stored, compiled once.
	laterSpec *kinds.Spec
}

// pass goes in rounds. Each round decides, and then does one thing: it reads live what a decision
// must not take from the list, or notes roots, or writes all that has its inputs in place.
type pass struct {
	*Config
	job    Job
	set    *set.Set
	survey *set.Survey
	specs  []*kinds.Spec
	order  []*task // Each task comes after its inputs.
	byName map[string]*task
	keys   keyPool

	// isNew means that nothing shows that the set exists.
	isNew   bool
	allRead bool
	wrote   bool
	// noted means that this pass has written the record of roots, and ownRoots is the store's answer.
	noted    bool
	ownRoots *record.Record
	// held is the error for a request that the gate holds.
	held error
	// unchanged is the one decision of all the tasks that are up to date.
	unchanged decision
	rounds    int
	decidedIn setState
}

// Run carries out a job. It returns an error only if the call fails as a whole. The errors of single
// secrets are in the report.
func Run(ctx context.Context, config *Config, job Job) (*Report, error) {
	s, err := set.Load(ctx, config.Location)
	if err != nil {
		return nil, err
	}
	p := &pass{Config: config, job: job, set: s, isNew: s.ListedEmpty, keys: keyPool{source: config.KeySource}}
	p.unchanged = decided(outcome.Unchanged())
	p.arrange(job.Specs)
	if err := p.handOutRequest(); err != nil {
		return nil, err
	}
	defer p.keys.close()
	defer p.Memory.Remember(s)
	if err := p.readFirst(ctx); err != nil {
		return nil, err
	}
	for p.rounds = 1; p.rounds <= maxRounds; p.rounds++ {
		finished, err := p.round(ctx)
		if err != nil {
			return nil, err
		}
		if finished {
			return p.report(), nil
		}
	}
	return nil, p.contested()
}

// contested returns the error of a pass that has run out of rounds.
func (p *pass) contested() error {
	name := p.set.Roots.Name
	if i := slices.IndexFunc(p.order, (*task).ready); i >= 0 {
		name = p.order[i].Name
	}
	return fmt.Errorf("the set did not settle in %d rounds, since another writer keeps changing %q; give managers with different specs different identities or revisions, and call again: %w",
		maxRounds, name, outcome.ErrConflict)
}

func (p *pass) round(ctx context.Context) (finished bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	p.survey = p.set.Survey()
	if err := p.checkSet(); err != nil {
		if p.set.Roots.ReadAt != 0 {
			return false, err
		}
		p.set.Read(ctx, p.set.Roots)
		return false, nil
	}
	if specs := p.specsInForce(); !slices.EqualFunc(specs, p.specs, sameSpec) {
		p.arrange(specs)
	}
	p.decide()
	if p.mustReadAll() {
		return false, p.readAll(ctx)
	}
	unnoted := p.unnoted()
	if reads := p.nextReads(unnoted); len(reads) > 0 {
		p.set.Read(ctx, reads...)
		return false, nil
	}
	if err := p.objection(); err != nil {
		return false, err
	}
	// A step that was stopped leaves its dependants with decisions that count on it.
	stopped := slices.ContainsFunc(p.order, func(t *task) bool { return t.decidedAt != t.Changes })
	if stopped || p.askGate(ctx) {
		return false, nil
	}
	if p.job.Dry {
		return true, nil
	}

	ready := p.ready()
	if len(ready) > 0 {
		p.keys.prefetch(p.order)
	}
	switch {
	case p.mustNote(unnoted, ready):
		p.note(ctx, unnoted)
	case len(ready) > 0:
		p.set.Each(ready, func(e *set.Entry) { p.write(ctx, p.byName[e.Name]) })
	default:
		return true, nil
	}
	p.wrote = true
	return false, nil
}

// checkSet returns an error unless the store holds the set that the caller means, and that is alive.
// An adoption may bring a set back into an empty store.
func (p *pass) checkSet() error {
	if p.job.Adoptions != nil && p.survey.Empty() {
		return nil
	}
	return cmp.Or(p.survey.CheckID(), p.survey.CheckAlive())
}

// ready reports whether a task can be written now. Until its inputs are stored, its decision is a forecast.
func (t *task) ready() bool {
	return t.decision.Writes() && !slices.ContainsFunc(t.inputs, func(input *task) bool { return input.decision.Writes() })
}

func (p *pass) ready() (ready []*set.Entry) {
	for _, t := range p.order {
		if t.ready() {
			ready = append(ready, t.Entry)
		}
	}
	return ready
}

// objection returns the error that fails the call before its first write. One that comes up later
// fails only its own secret.
func (p *pass) objection() error {
	p.stopEarlyAdvances()
	if p.wrote {
		return nil
	}
	if slices.ContainsFunc(p.order, (*task).ready) {
		if err := kinds.Rehearse(p.specs, p.job.Now); err != nil {
			return err
		}
	}
	var errs []error
	for _, t := range p.order {
		if t.decision.Err == nil {
			continue
		}
		_, badSpec := errors.AsType[*outcome.SpecError](t.decision.Err)
		askedFor := t.request != nil || t.adoption != nil
		if askedFor || (badSpec && !t.decision.blocked) {
			errs = append(errs, t.decision.Err)
		}
	}
	return errors.Join(errs...)
}

func (p *pass) write(ctx context.Context, t *task) {
	d, old := t.decision, t.Record
	tools := &kinds.Tools{Context: ctx, NewKey: func() (crypto.Signer, error) { return p.keys.take(t.spec) }}
	next, err := d.carryOut(p.writerFor(t), t.situation, old, p.survey.Stamp(), tools)
	if err != nil {
		t.Fail(err)
		return
	}
	if d.setsAside {
		p.set.SetAside(ctx, t.Entry)
	}
	if t.Err != nil || !p.set.Put(ctx, t.Entry, next) {
		return
	}
	p.Log.Info("Wrote secret", "name", t.Name, "kind", t.spec.Kind, "action", d.Action, "reason", d.Reason, "detail", d.Detail)
	t.written = t.Record
	if t.done == nil {
		t.done, t.before = d, old
	}
}
