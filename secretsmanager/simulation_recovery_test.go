package secretsmanager_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

// recover has an actor take one of the ways out, whether or not anything is wrong.
func (w *simWorld) recover(a *simActor) {
	ctx := context.Background()
	switch n := w.rand.IntN(100); {
	case n < 45:
		op := &simOp{what: "Restore", imports: true, restores: true}
		w.start(a, op, func(m *sm.Manager) func() {
			plan, err := m.Restore(ctx, simVisit{w.backup, w.simOracle, op, a})
			return func() { w.count("restored from the backup", err == nil && simWrites(plan)) }
		})
	case n < 70:
		w.adoptCopies(a)
	case n < 92:
		name := simPick(w, "ca", w.base[1].SecretName())
		op := &simOp{what: "Abandon " + name, abandons: name}
		w.start(a, op, func(m *sm.Manager) func() {
			plan, err := m.Abandon(ctx, name)
			return func() { w.count("root abandoned", err == nil && simWrites(plan)) }
		})
	default:
		w.shaken = true
		w.start(a, &simOp{what: "Destroy", destroys: true}, func(m *sm.Manager) func() {
			plan, err := m.Destroy(ctx)
			return func() { w.count("set destroyed", err == nil && simWrites(plan)) }
		})
	}
}

// simOnlyDue reports whether a pass has done no more than warn of a former CA that has no spec.
func simOnlyDue(res *sm.Result, err error) bool {
	return errors.Is(err, sm.ErrDue) && !slices.ContainsFunc(res.Steps, func(step sm.Step) bool { return step.Action == sm.ActionFail })
}

func simWrites(plan *sm.Plan) bool {
	return slices.ContainsFunc(plan.Steps, func(step sm.Step) bool { return step.Action != sm.ActionKeep && step.Action != sm.ActionSkip })
}

// simPerson works alone on the store, with the latest release and the right time.
type simPerson struct {
	*simWorld
	specs []sm.Spec
}

// manager returns a manager for one operation.
func (p simPerson) manager(op *simOp) *sm.Manager {
	op.revision, op.specs = simLastRevision, p.specs
	p.log("the person:", op.what)
	a := &simActor{world: p.simWorld}
	a.simWatched = p.watch(p.begin(op))
	m, err := sm.New(a.simWatched, append(simOptions(op.revision), sm.WithClock(a))...)
	p.must(err)
	return m
}

func (p simPerson) generate() (*sm.Result, error) {
	op := &simOp{what: "the last pass"}
	res, err := p.manager(op).Generate(context.Background(), p.specs...)
	p.checkResult(op, res, err)
	return res, err
}

// converge ends the schedule. With nothing in its way, one pass must leave a set that works, and a
// second must write nothing. If a root needs a person, the ways out must lead there.
func (w *simWorld) converge() {
	defer w.catch()
	if w.shaken = w.shaken || w.lostItsNotes && w.gaveUp || w.mixed(); !w.shaken {
		w.restore()
	}
	w.now = w.now.Add(w.fastest)
	p, op := simPerson{w, w.actors[0].specs}, &simOp{what: "the end"}
	res, err := p.generate()
	for attempt := 0; err != nil && w.shaken && !simOnlyDue(res, err) && attempt < 8; attempt++ {
		p.takeWayOut(attempt, res, err)
		res, err = p.generate()
		w.count("way out taken", err == nil)
	}
	for _, leaf := range []string{"server", "client", "extra"} {
		if res != nil && res.Step(leaf).FormerCA != "" {
			p.finishMove(leaf)
			res, err = p.generate()
		}
	}
	if err == nil {
		err = simUsable(res, p.specs, w.now)
	}
	if w.require(err == nil, op, fmt.Sprint(err), "one clean pass converges"); err != nil {
		return
	}
	changes := w.changes
	_, err = p.generate()
	w.require(err == nil && w.changes == changes, op, "", "a second pass writes nothing")
	if len(w.target.held) > 0 {
		p.publishAll(res)
	}
}

// finishMove takes a certificate to the CA that its spec names.
func (p simPerson) finishMove(leaf string) {
	for _, phase := range []sm.Phase{sm.PhaseSwitch, sm.PhaseDone} {
		request := sm.Rotation{ID: cmp.Or(p.held[leaf].Rotation.ID, "move"), Names: []string{leaf}, To: phase}
		_, _ = p.manager(&simOp{what: "move to " + string(phase), request: request}).Rotate(context.Background(), request, p.specs...)
	}
	p.count("leaf moved to another CA", true)
}

// takeWayOut tries the backup, then the copies, and then gives up each root that an error names.
func (p simPerson) takeWayOut(attempt int, res *sm.Result, err error) {
	ctx := context.Background()
	switch {
	case strings.Contains(err.Error(), "call Destroy again"):
		if p.held["future"] != nil {
			p.must(p.force("future", nil, false)) // as the later release would
		}
		_, _ = p.manager(&simOp{what: "Destroy", destroys: true}).Destroy(ctx)
	case strings.Contains(err.Error(), "its label"):
		for _, r := range p.ours(func(r *simRecord) bool { return !simListed(r) }) {
			secret := r.secret.DeepCopy()
			secret.Labels[sm.IdentityLabel] = sm.DefaultIdentity
			p.must(p.force(secret.Name, secret, r.tampered))
		}
	case attempt == 0 && len(p.backup.held)+len(p.target.held) > 0:
		_, _ = p.manager(&simOp{what: "Restore", imports: true, restores: true}).Restore(ctx, p.backup.store)
		op := &simOp{what: "Adopt the copies", imports: true, restores: true}
		m := p.manager(op)
		adoptions, _ := p.publisher(op, nil).Adoptions(ctx, p.specs...)
		_, _ = m.Adopt(ctx, adoptions...)
	case res != nil:
		if simVerdict(err, "extra") != "" && res.Step("extra").Name == "" { // the CA that a leaf is moving from
			_, _ = p.manager(&simOp{what: "Abandon extra", abandons: "extra"}).Abandon(ctx, "extra")
		}
		for _, step := range res.Steps {
			if step.Err == nil || step.Reason == sm.ReasonBlocked {
				continue
			}
			_, err := p.manager(&simOp{what: "Abandon " + step.Name, abandons: step.Name}).Abandon(ctx, step.Name)
			if err != nil && strings.Contains(step.Err.Error(), "never changes its kind") && p.held[step.Name] != nil {
				p.must(p.force(step.Name, nil, false)) // a swap that the store cannot tell from a changed spec
			}
		}
	}
}

// publishAll does what the errors of Publish say, until the copies have what the store has.
func (p simPerson) publishAll(res *sm.Result) {
	ctx, op := context.Background(), p.begin(&simOp{what: "the last publication", copies: true})
	publisher, copies := p.publisher(op, nil), simCopies(p.specs)
	publication, err := publisher.Publish(ctx, res, copies...)
	for attempt := 0; err != nil && (p.shaken || p.gaveUp || len(p.tainted)+len(p.goneAt) > 0) && attempt < 6; attempt++ {
		for _, entry := range publication.Entries {
			if unknown, ok := errors.AsType[*publish.UnknownRootError](entry.Err); ok {
				op.named = append(op.named, unknown.Root)
				_, _ = publisher.Abandon(ctx, unknown.Root)
			} else if held := p.target.held[entry.Name]; held != nil && strings.Contains(fmt.Sprint(entry.Err), "delete the copy") {
				op.named = append(op.named, entry.Name)
				p.must(simVisit{p.target, p.simOracle, op, nil}.Delete(ctx, held.secret))
			}
		}
		publication, err = publisher.Publish(ctx, res, copies...)
	}
	if p.require(err == nil, op, fmt.Sprint(err), "the copies converge"); err != nil {
		return
	}
	for _, c := range copies {
		p.require(maps.EqualFunc(p.target.held[c.From].secret.Data, res.Data(c.From), bytes.Equal), op, c.From, "the copies converge")
	}
}
