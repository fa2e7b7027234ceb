package secretsmanager_test

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

// simChange is one write of an outside tool. A nil record deletes.
type simChange struct {
	what, name string
	record     *simRecord
	ifAbsent   bool
}

// disaster has an outside tool start on the store. Its writes come one at a time and in any order,
// between the calls of the managers.
func (w *simWorld) disaster() {
	all := w.ours(func(*simRecord) bool { return true })
	if len(all) < 2 {
		return
	}
	if w.chance(50) {
		w.routine()
	}
	var changes []simChange
	share := simPick(w, 25, 60, 100)
	switch simPick(w, "delete", "delete", "restore", "restore", "restore", "foreign", "swap") {
	case "delete":
		for _, r := range all {
			changes = append(changes, simChange{what: "delete", name: r.secret.Name})
		}
	case "restore":
		ifAbsent := w.chance(25) // as Velero does by default
		for _, secret := range simPick(w, w.lists...) {
			if r := w.stored(secret); r.readable() {
				changes = append(changes, simChange{"put back", secret.Name, r, ifAbsent})
			}
		}
	case "foreign":
		for _, r := range w.otherSet() {
			changes = append(changes, simChange{what: "apply another set's", name: r.secret.Name, record: r})
		}
	case "swap":
		a, b := simPick(w, all...), simPick(w, all...)
		changes = []simChange{{what: "swap", name: a.secret.Name, record: b}, {what: "swap", name: b.secret.Name, record: a}}
		share, w.swapped = 100, true
	}
	changes = slices.DeleteFunc(changes, func(simChange) bool { return !w.chance(share) })
	w.rand.Shuffle(len(changes), func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
	w.pending = append(w.pending, changes...)
	if w.chance(60) {
		w.finishDisaster()
	}
}

// routine makes a backup or publishes, undisturbed, so that there is something to restore from.
func (w *simWorld) routine() {
	op := w.begin(&simOp{what: "the routine", copies: true})
	if w.log(op.what); w.chance(50) {
		_, _ = sm.Copy(context.Background(), simVisit{w.backup, w.simOracle, op, nil}, w.store, "")
	} else {
		_, _ = w.publisher(op, nil).Publish(context.Background(), nil, simCopies(w.actors[0].specs)...)
	}
}

// otherSet returns the records of another cluster with the same specs.
func (w *simWorld) otherSet() (records []*simRecord) {
	store := &simScratch{secrets: simSecrets{}}
	m, err := sm.New(store, append(simOptions(0), sm.WithClock(clocktesting.NewFakePassiveClock(w.now)))...)
	w.must(err)
	_, err = m.Generate(context.Background(), w.actors[0].specs...)
	w.must(err)
	for _, name := range slices.Sorted(maps.Keys(store.secrets)) {
		r := simRead(store.secrets[name])
		for id := range r.generations() {
			w.released[id] = true // its own store still has it
		}
		records = append(records, r)
	}
	return records
}

func (w *simWorld) finishDisaster() {
	for len(w.pending) > 0 {
		w.continueDisaster()
	}
}

func (w *simWorld) continueDisaster() {
	c := w.pending[0]
	w.pending = w.pending[1:]
	held := w.held[c.name]
	if held == c.record || held != nil && c.ifAbsent {
		return
	}
	var secret *corev1.Secret
	if c.record != nil {
		secret = c.record.secret.DeepCopy()
		secret.Name = c.name
	}
	w.log(c.what, c.name)
	w.count("outsider: "+c.what, true)
	w.shaken = true
	w.must(w.force(c.name, secret, c.record != nil && c.record.tampered))
	w.snapshot()
}

// setClock gives an idle actor a clock that is far off, or sets it right again.
func (w *simWorld) setClock(a *simActor) {
	wrong := a.skew.Abs() > day
	if a.skew = 0; !wrong {
		skew := simPick(w, 30*day, 90*day, 400*day)
		a.skew = simPick(w, skew, skew, -skew)
	}
	w.fastest = max(w.fastest, a.skew)
	w.log("clock of", a.name, a.skew.String())
	w.count("wrong clock", !wrong)
}
