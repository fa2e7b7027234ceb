package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// ErrInjected is the error of each call that a [Faulty] store makes fail.
var ErrInjected = errors.New("injected store fault")

// Op is a set of store operations. Combine them with |.
type Op uint8

// The operations of a store, and the usual sets of them.
const (
	List Op = 1 << iota
	Get
	Create
	Update
	Delete

	Reads  = List | Get
	Writes = Create | Update | Delete
	All    = Reads | Writes
)

// Fault is what goes wrong with a call.
type Fault uint8

const (
	// NoFault lets the call through.
	NoFault Fault = iota
	// Fail returns ErrInjected, and the call does not reach the store.
	Fail
	// FailAfter applies the call and returns ErrInjected all the same, as when a reply is lost.
	FailAfter
	// Crash is Fail for this call and for each later one, until [Faulty.Reset].
	Crash
	// CrashAfter is FailAfter for this call and Fail for each later one, until [Faulty.Reset].
	CrashAfter
)

// Call describes a call to a hook.
type Call struct {
	Op   Op
	Name string // of the secret; for a List, the identity
	N    int    // 1 for the first call of any kind since Wrap or Reset
}

// Faulty is a store that counts calls, injects faults and serves stale lists. It is safe for
// concurrent use. To model several processes, give each its own Faulty over one store.
type Faulty struct {
	store secretsmanager.Store

	mu      sync.Mutex
	counts  [Delete + 1]int // by Op
	total   int
	pending []pendingFault
	hook    func(Call) Fault
	crashed bool
	faults  int
	frozen  map[string][]*corev1.Secret
}

type pendingFault struct {
	ops   Op
	left  int
	fault Fault
}

// Wrap returns a Faulty that passes each call on to store until it is told otherwise.
func Wrap(store secretsmanager.Store) *Faulty { return &Faulty{store: store} }

// Format prints a name alone, since the wrapped store and the frozen lists hold keys.
func (*Faulty) Format(state fmt.State, _ rune) { _, _ = fmt.Fprint(state, "storetest.Faulty") }

// Calls returns how many calls of the given operations were made, failed ones included.
func (f *Faulty) Calls(ops Op) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := 0
	for op := List; op <= Delete; op <<= 1 {
		if ops&op != 0 {
			n += f.counts[op]
		}
	}
	return n
}

// Faults returns how many calls were made to fail. A loop over [Faulty.FailAt] has tried every
// call once this stays zero.
func (f *Faulty) Faults() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.faults
}

// FailAt arranges a fault for the nth call from now among the given operations; 1 is the next.
// Several faults can be pending at once.
func (f *Faulty) FailAt(ops Op, n int, fault Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending = append(f.pending, pendingFault{ops, n, fault})
}

// SetHook has hook choose the fault of each call that would otherwise go through; nil removes it.
// The hook runs before the call, on the caller's goroutine and with no lock held. So it may block,
// or write to the wrapped store as a rival would, and it must be safe for concurrent use.
func (f *Faulty) SetHook(hook func(Call) Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

// Freeze makes each later List of the identity return what the wrapped store lists now, as a
// cache that has fallen behind would. Get and the writes stay live. Freeze is not counted as a call.
func (f *Faulty) Freeze(ctx context.Context, identity string) error {
	snapshot, err := f.store.List(ctx, identity)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.frozen == nil {
		f.frozen = map[string][]*corev1.Secret{}
	}
	f.frozen[identity] = snapshot
	return nil
}

// Thaw makes all lists current again.
func (f *Faulty) Thaw() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.frozen)
}

// Reset zeroes the counts, drops the pending faults and ends a crash. The hook and frozen lists stay.
func (f *Faulty) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.counts[:])
	f.total, f.faults, f.pending, f.crashed = 0, 0, nil, false
}

// begin counts a call and chooses its fault.
func (f *Faulty) begin(op Op, name string) Fault {
	f.mu.Lock()
	f.counts[op]++
	f.total++
	fault := f.due(op)
	if f.crashed {
		fault = Fail
	}
	if hook, n := f.hook, f.total; hook != nil && fault == NoFault {
		f.mu.Unlock()
		if fault = hook(Call{Op: op, Name: name, N: n}); fault == NoFault {
			return NoFault
		}
		f.mu.Lock()
	}
	if fault != NoFault {
		f.faults++
		f.crashed = f.crashed || fault == Crash || fault == CrashAfter
	}
	f.mu.Unlock()
	return fault
}

// due counts down the pending faults, and returns the worst one that falls on this call.
func (f *Faulty) due(op Op) Fault {
	fault := NoFault
	for i := range f.pending {
		if p := &f.pending[i]; p.ops&op != 0 {
			if p.left--; p.left == 0 {
				fault = max(fault, p.fault)
			}
		}
	}
	f.pending = slices.DeleteFunc(f.pending, func(p pendingFault) bool { return p.left <= 0 })
	return fault
}

func inject[T any](fault Fault, call func() (T, error)) (T, error) {
	if fault == NoFault {
		return call()
	}
	if fault == FailAfter || fault == CrashAfter {
		_, _ = call() // the outcome is what the caller never learns
	}
	var none T
	return none, ErrInjected
}

// List implements [secretsmanager.Store].
func (f *Faulty) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	return inject(f.begin(List, identity), func() ([]*corev1.Secret, error) {
		f.mu.Lock()
		snapshot, frozen := f.frozen[identity]
		f.mu.Unlock()
		if frozen {
			return slices.Clone(snapshot), nil
		}
		return f.store.List(ctx, identity)
	})
}

// Get implements [secretsmanager.Store].
func (f *Faulty) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	return inject(f.begin(Get, name), func() (*corev1.Secret, error) { return f.store.Get(ctx, name) })
}

// Create implements [secretsmanager.Store].
func (f *Faulty) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return inject(f.begin(Create, secret.Name), func() (*corev1.Secret, error) { return f.store.Create(ctx, secret) })
}

// Update implements [secretsmanager.Store].
func (f *Faulty) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return inject(f.begin(Update, secret.Name), func() (*corev1.Secret, error) { return f.store.Update(ctx, secret) })
}

// Delete implements [secretsmanager.Store].
func (f *Faulty) Delete(ctx context.Context, secret *corev1.Secret) error {
	_, err := inject(f.begin(Delete, secret.Name), func() (struct{}, error) { return struct{}{}, f.store.Delete(ctx, secret) })
	return err
}
