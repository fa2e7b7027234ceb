package secretsmanager_test

import (
	"context"
	"errors"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

// simCopies publishes each secret of the specs, a CA with its key.
func simCopies(specs []sm.Spec) (copies []publish.Copy) {
	for _, spec := range specs {
		c := publish.Copy{From: spec.SecretName()}
		if _, isCA := spec.(sm.CASpec); isCA {
			c.Rename = map[string]string{"ca.key": "ca.key"}
		}
		copies = append(copies, c)
	}
	return copies
}

// publisher reads its source at once, since its jobs wait for each other on a lock, which the
// scheduler cannot see. Others still get their turn between such a read and the write that rests on it.
func (w *simWorld) publisher(op *simOp, a *simActor) *publish.Publisher {
	source, err := sm.New(w.store)
	w.must(err)
	publisher, err := publish.New("sim", source, simVisit{w.target, w.simOracle, op, a})
	w.must(err)
	return publisher
}

// publish uses the actor's last result, however old that is.
func (w *simWorld) publish(a *simActor) {
	op, result := &simOp{what: "Publish", specs: a.specs, copies: true}, a.result
	publisher := w.publisher(op, a)
	w.start(a, op, func(*sm.Manager) func() {
		publication, err := publisher.Publish(context.Background(), result, simCopies(op.specs)...)
		pruned, pruneErr := publication.Prune(context.Background(), nil)
		return func() {
			unknown := errors.As(errors.Join(err, pruneErr), new(*publish.UnknownRootError))
			w.count("published", err == nil)
			w.count("copy pruned", len(pruned) > 0)
			w.count("copy of an unknown root kept", unknown)
			w.require(!unknown || w.shaken || w.gaveUp || len(w.goneAt) > 0, op, "", "copies of the store's own roots give way")
		}
	})
}

// backUp copies into the schedule's one backup, or into an empty store.
func (w *simWorld) backUp(a *simActor) {
	op, place := &simOp{what: "Copy", copies: true}, w.backup
	if w.chance(20) {
		place = newSimPlace("empty")
	}
	w.start(a, op, func(*sm.Manager) func() {
		_, err := sm.Copy(context.Background(), simVisit{place, w.simOracle, op, a}, a, "")
		return func() {
			secrets, _ := place.store.List(context.Background(), sm.DefaultIdentity)
			name := w.ahead(secrets)
			w.require(name == "" || w.shaken, op, name, "a backup has nothing that is ahead of its input")
			w.count("backup made", err == nil)
		}
	})
}

// adoptCopies restores from the published copies.
func (w *simWorld) adoptCopies(a *simActor) {
	op := &simOp{what: "Adopt the copies", specs: a.specs, imports: true, restores: true, adopts: true}
	publisher := w.publisher(op, a)
	w.start(a, op, func(m *sm.Manager) func() {
		adoptions, _ := publisher.Adoptions(context.Background(), op.specs...)
		_, err := m.Adopt(context.Background(), adoptions...)
		return func() { w.count("restored from copies", err == nil && len(adoptions) > 0) }
	})
}
