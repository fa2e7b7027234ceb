package secretsmanager_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// simWorld is one schedule. It runs in a synctest bubble. Each store call of each manager waits
// until the world picks it, and nothing else runs meanwhile, so the seed decides all but the bytes of
// the keys.
type simWorld struct {
	*simOracle
	rand   *rand.Rand
	now    time.Time
	actors []*simActor
	trace  []string

	// The character of the schedule. The rates are in percent.
	base, extras                           []sm.Spec
	faults, staleness, mishaps, rivals     int
	disasters                              int
	revisions, wrongClocks, keepsID, gated bool

	backup, target *simPlace
	pending        []simChange    // what an outside tool has yet to write
	fastest        time.Duration  // how far any clock has been ahead
	audited        int            // the number of changes at the last audit
	auditors       [3]*simAuditor // by revision
	lostItsNotes   bool           // the record of roots was lost once
	swapped        bool           // two records have changed places
	auditedAt      time.Time

	lists    [][]*corev1.Secret // what a List would have shown at each moment
	requests []sm.Rotation

	parking sync.Mutex
	parked  []simCall
}

type simCall struct {
	actor *simActor
	op    storetest.Op
	name  string
	turn  chan storetest.Fault
}

func (w *simWorld) chance(percent int) bool { return w.rand.IntN(100) < percent }

func simPick[T any](w *simWorld, from ...T) T { return from[w.rand.IntN(len(from))] }

func (w *simWorld) log(parts ...string) { w.trace = append(w.trace, strings.Join(parts, " ")) }

// simActor is one process. It is the store and the clock of its manager.
type simActor struct {
	simWatched
	world    *simWorld
	name     string
	skew     time.Duration
	revision int64
	specs    []sm.Spec

	manager  *sm.Manager
	returned map[string]sm.Version // by this manager
	result   *sm.Result            // of its last pass
	cache    int                   // the moment that its last List showed
	crashed  bool
	restarts bool // with a new manager, after this operation
	setID    string
	finish   func() // set once its operation has returned
}

func (a *simActor) Now() time.Time {
	now := a.world.now.Add(a.skew)
	if a.op.now.IsZero() {
		a.op.now = now
	}
	return now
}

func (a *simActor) Since(t time.Time) time.Duration { return a.Now().Sub(t) }

func (a *simActor) gate(context.Context, *sm.Result, []string) error {
	if a.op.held {
		return errors.New("a consumer is behind")
	}
	return nil
}

// simAwait makes a store call when its turn has come.
func simAwait[T any](a *simActor, op storetest.Op, name string, call func() (T, error)) (none T, _ error) {
	turn := make(chan storetest.Fault)
	a.world.parking.Lock()
	a.world.parked = append(a.world.parked, simCall{a, op, name, turn})
	a.world.parking.Unlock()
	switch <-turn {
	case storetest.NoFault:
		return call()
	case storetest.FailAfter, storetest.CrashAfter:
		_, _ = call()
	}
	return none, storetest.ErrInjected
}

// List lags as a cache does: by any amount, but it never goes back.
func (a *simActor) List(context.Context, string) ([]*corev1.Secret, error) {
	return simAwait(a, storetest.List, "", func() ([]*corev1.Secret, error) {
		if w, last := a.world, len(a.world.lists)-1; !a.op.stale {
			a.cache = last
		} else if w.chance(50) {
			a.cache += w.rand.IntN(last - a.cache + 1)
		}
		return a.world.lists[a.cache], nil
	})
}

func (a *simActor) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	return simAwait(a, storetest.Get, name, func() (*corev1.Secret, error) { return a.simWatched.Get(ctx, name) })
}

func (a *simActor) Create(ctx context.Context, s *corev1.Secret) (*corev1.Secret, error) {
	return simAwait(a, storetest.Create, s.Name, func() (*corev1.Secret, error) { return a.simWatched.Create(ctx, s) })
}

func (a *simActor) Update(ctx context.Context, s *corev1.Secret) (*corev1.Secret, error) {
	return simAwait(a, storetest.Update, s.Name, func() (*corev1.Secret, error) { return a.simWatched.Update(ctx, s) })
}

func (a *simActor) Delete(ctx context.Context, s *corev1.Secret) error {
	_, err := simAwait(a, storetest.Delete, s.Name, func() (bool, error) { return true, a.simWatched.Delete(ctx, s) })
	return err
}

func simOptions(revision int64) []sm.Option {
	return []sm.Option{sm.WithRevision(revision), sm.WithLabels(map[string]string{simRelease: fmt.Sprint(revision)})}
}

// start lets an actor begin an operation. Run returns the check of its outcome.
func (w *simWorld) start(a *simActor, op *simOp, run func(m *sm.Manager) (check func())) {
	if a.manager == nil {
		options := append(simOptions(a.revision), sm.WithClock(a), sm.WithSetID(a.setID))
		if w.gated {
			options = append(options, sm.WithGate(a.gate))
		}
		manager, err := sm.New(a, options...)
		w.must(err)
		a.manager, a.returned = manager, map[string]sm.Version{}
	}
	op.revision, op.setID, op.stale = a.revision, a.setID, w.chance(w.staleness)
	op.held = w.gated && w.chance(40)
	op.what = fmt.Sprintf("%s's %s (revision %d, stale %t)", a.name, op.what, op.revision, op.stale)
	w.log("start", op.what)
	a.simWatched = w.watch(w.begin(op))
	go func() {
		finish := func() {}
		defer func() { a.finish = finish }()
		defer w.catch()
		finish = run(a.manager)
	}()
}

// settle waits until all operations have returned or are parked, and judges those that returned.
func (w *simWorld) settle() {
	synctest.Wait()
	for _, a := range w.actors {
		if a.finish != nil {
			a.finish()
			if a.crashed || a.restarts {
				a.manager, a.crashed, a.restarts = nil, false, false
			}
			a.op, a.finish = nil, nil
			w.audit(a.specs, a.revision)
		}
	}
	slices.SortFunc(w.parked, func(a, b simCall) int {
		return cmp.Or(cmp.Compare(a.actor.name, b.actor.name), cmp.Compare(a.name, b.name))
	})
}

// snapshot remembers what a List shows now.
func (w *simWorld) snapshot() {
	list := make([]*corev1.Secret, 0, len(w.held))
	for _, name := range slices.Sorted(maps.Keys(w.held)) {
		if secret := w.held[name].secret; secret.Labels[sm.IdentityLabel] == sm.DefaultIdentity {
			list = append(list, secret)
		}
	}
	w.lists = append(w.lists, list)
}

func simVerb(op storetest.Op) string {
	return [...]string{storetest.List: "list", storetest.Get: "get", storetest.Create: "create", storetest.Update: "update", storetest.Delete: "delete"}[op]
}

func simFaultName(fault storetest.Fault) string {
	return [...]string{storetest.Fail: "fails", storetest.FailAfter: "fails after", storetest.Crash: "crashes", storetest.CrashAfter: "crashes after"}[fault]
}

// release lets one of an actor's waiting calls through.
func (w *simWorld) release(a *simActor) {
	first := slices.IndexFunc(w.parked, func(c simCall) bool { return c.actor == a })
	n := 1
	for first+n < len(w.parked) && w.parked[first+n].actor == a {
		n++
	}
	i := first + w.rand.IntN(n)
	call := w.parked[i]
	w.parked = slices.Delete(w.parked, i, i+1)

	fault, note := storetest.NoFault, ""
	switch {
	case a.crashed || len(w.broken) > 0:
		fault, note = storetest.Fail, "is dead"
	case w.chance(w.faults):
		fault = simPick(w, storetest.Fail, storetest.FailAfter, storetest.Crash, storetest.CrashAfter)
		note = simFaultName(fault)
		a.crashed = fault >= storetest.Crash
		w.count("write "+note, call.op&storetest.Writes != 0)
	}
	name, _, _ := strings.Cut(call.name, "-aside.") // the rest of such a name is a hash of random keys
	w.log("   ", a.name, simVerb(call.op), name, note)
	changes := w.changes
	call.turn <- fault
	w.settle()
	if w.changes != changes {
		w.snapshot()
	}
}

// play runs the schedule's operations to their end.
func (w *simWorld) play(operations int) {
	w.snapshot()
	var running *simActor
	for {
		var idle, busy []*simActor
		for _, a := range w.actors {
			if a.op == nil {
				idle = append(idle, a)
			} else {
				busy = append(busy, a)
			}
		}
		more := operations > 0 && len(w.broken) == 0
		switch {
		case !more && len(busy) == 0:
			w.finishDisaster()
			return
		case len(w.pending) > 0 && w.chance(15):
			w.continueDisaster()
		case more && len(idle) > 0 && (len(busy) == 0 || w.chance(w.rivals)):
			operations--
			a := simPick(w, idle...)
			w.happen()
			w.audit(a.specs, a.revision)
			w.operate(a)
			w.settle()
		default:
			// An actor runs for a while, so that others fall far behind as well as a little.
			if running == nil || running.op == nil || w.chance(w.rivals) {
				running = simPick(w, busy...)
			}
			w.release(running)
		}
	}
}

// catch turns a panic into a failure that has the schedule's seed.
func (w *simWorld) catch() {
	if value := recover(); value != nil {
		w.must(fmt.Errorf("no call panics: %v\n%s", value, debug.Stack()))
	}
}

func (w *simWorld) must(err error) {
	if err != nil {
		w.broken = append(w.broken, err.Error())
	}
}
