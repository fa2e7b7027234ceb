// Package pass is the order of reading, deciding and writing in one call of Generate, Plan, Rotate
// or Adopt. It asks package kinds about each secret, and knows no one kind.
package pass

import (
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
	Memory    set.Memory
	Log       logr.Logger
	KeySource func(pki.KeyAlgorithm) (crypto.Signer, error)
	Signers   []crypto.Signer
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
	request  *generations.Request
	adoption *Adoption

	// witnesses were made from a newer version of the record, or from one that is now absent.
	witnesses []*set.Entry
	situation *kinds.Situation
	decision  *decision
	// decidedAt is the entry's count of changes when the decision was made.
	decidedAt int

	// done is the first decision that was carried out, and before the record that it replaced.
	done   *decision
	before *record.Record
}

// pass goes in rounds. Each round decides, and then does one thing: it reads live what a decision
// must not take from the list, or notes roots, or writes all that has its inputs in place.
type pass struct {
	*Config
	job    Job
	set    *set.Set
	order  []*task // Each task comes after its inputs.
	byName map[string]*task
	keys   keyPool

	// isNew means that nothing shows that the set exists.
	isNew       bool
	wrote       bool
	rootsReadAt int
}

// Run carries out a job. It returns an error only if the call fails as a whole. The errors of single
// secrets are in the report.
func Run(ctx context.Context, config *Config, job Job) (*Report, error) {
	s, err := set.Load(ctx, config.Location)
	if err != nil {
		return nil, err
	}
	p := &pass{Config: config, job: job, set: s, isNew: s.ListedEmpty, keys: keyPool{source: config.KeySource}}
	p.arrange(job.Specs)
	if err := p.handOutRequest(); err != nil {
		return nil, err
	}
	defer p.keys.close()
	defer p.Memory.Remember(s)
	if err := p.readFirst(ctx); err != nil {
		return nil, err
	}
	for range maxRounds {
		finished, err := p.round(ctx)
		if err != nil {
			return nil, err
		}
		if finished {
			return p.report(), nil
		}
	}
	return nil, fmt.Errorf("the set did not settle in %d rounds: %w", maxRounds, outcome.ErrConflict)
}

// arrange makes a task for each spec, and for each secret that a spec names.
func (p *pass) arrange(specs []*kinds.Spec) {
	p.order, p.byName = make([]*task, 0, len(specs)), make(map[string]*task, len(specs))
	add := func(name string) *task {
		t := p.byName[name]
		if t == nil {
			t = &task{Entry: p.set.Entry(name), adoption: p.job.Adoptions[name]}
			p.byName[name] = t
			p.order = append(p.order, t)
		}
		return t
	}
	for _, spec := range specs {
		inputs := make([]*task, len(spec.Needs))
		for i, need := range spec.Needs {
			inputs[i] = add(need.Name)
		}
		t := add(spec.Name)
		t.spec, t.inputs = spec, inputs
		for _, input := range inputs {
			input.neededBy = append(input.neededBy, t)
		}
	}
}

func (p *pass) round(ctx context.Context) (finished bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	p.decide()
	unnoted := p.unnoted()
	if reads := p.nextReads(unnoted); len(reads) > 0 {
		p.set.Read(ctx, reads...)
		return false, nil
	}
	if err := p.objection(); err != nil || p.job.Dry {
		return true, err
	}

	ready := p.ready()
	switch {
	case len(unnoted) > 0 && (len(ready) == 0 || slices.ContainsFunc(unnoted, aboutToBeUsed)):
		p.note(ctx, unnoted)
	case len(ready) > 0:
		p.keys.prefetch(p.order)
		p.set.Each(ready, func(e *set.Entry) { p.write(ctx, p.byName[e.Name]) })
	default:
		return true, nil
	}
	p.wrote = true
	return false, nil
}

func (t *task) ready() bool { return t.decision.Writes() && !t.decision.isForecast }

func aboutToBeUsed(root *task) bool { return slices.ContainsFunc(root.neededBy, (*task).ready) }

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
		if err := kinds.Rehearse(p.job.Specs, p.job.Now); err != nil {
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
	next, err := d.carryOut(&p.Writer, t.situation, old, tools)
	if err != nil {
		t.Fail(err)
		return
	}
	if !p.set.Put(ctx, t.Entry, next) {
		return
	}
	p.Log.Info("Wrote secret", "name", t.Name, "kind", t.spec.Kind, "action", d.Action, "reason", d.Reason, "detail", d.Detail)
	if t.done == nil {
		t.done, t.before = d, old
	}
}

// unnoted returns the roots that are in order, and that the record of roots does not know as they are.
func (p *pass) unnoted() (roots []*task) {
	if p.set.Unusable(p.set.Roots) != nil {
		return nil
	}
	outdated := p.rootsMetadataIsOutdated()
	for _, t := range p.order {
		if t.decision.Err != nil || t.decision.Writes() || !t.Record.Root {
			continue
		}
		if version, _ := p.set.Noted(t.Name); outdated || version != t.Record.Version {
			roots = append(roots, t)
		}
	}
	return roots
}

func (p *pass) rootsMetadataIsOutdated() bool {
	r := p.set.Roots.Record
	if r == nil || r.Revision > p.Writer.Revision {
		return false
	}
	return r.Revision < p.Writer.Revision || !p.Writer.HasMetadata(r, &record.Header{Kind: record.RootsKind})
}

func (p *pass) note(ctx context.Context, roots []*task) {
	versions := make(map[string]record.Version, len(roots))
	for _, t := range roots {
		versions[t.Name] = t.Record.Version
	}
	p.set.TryNote(ctx, &p.Writer, versions)
}
