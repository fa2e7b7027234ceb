package secretsmanager_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

const (
	// simForeign is the key of the label, the annotation and the data that someone else adds.
	simForeign = "foreign"
	// simRelease is a label whose value rises with the revision.
	simRelease = "release"
	// simAsidePrefix starts the name of a Secret that keeps what a manager has displaced.
	simAsidePrefix = "planekeys-aside."
)

// simOp is what a caller has asked of a manager, and so what that manager may do.
type simOp struct {
	what     string
	revision int64
	now      time.Time
	specs    []sm.Spec
	request  sm.Rotation
	cleanup  bool
	named    []string // roots that Cleanup may delete
	purge    string
	imports  bool // Adopt, Restore, or Copy into the store
	copies   bool // out of the store
	restores bool // it imports only what is lost or damaged
	abandons string
	adopts   bool // from published copies
	destroys bool
	held     bool // the gate says no
	setID    string
	stale    bool // its list may be old
	began    int
}

func (op *simOp) asks(name string) bool { return slices.Contains(op.request.Names, name) }

func (op *simOp) givesUp(name string) bool { return op.destroys || slices.Contains(op.named, name) }

func (op *simOp) wants(name string) bool {
	return slices.ContainsFunc(op.specs, func(s sm.Spec) bool { return s.SecretName() == name || sm.BundleName(s.SecretName()) == name })
}

// simOracle watches a store and holds each write and each result to the manager's rules. It knows
// only what was asked for and what is stored.
type simOracle struct {
	mu        sync.Mutex
	store     sm.Store
	step      int
	broken    []string
	atFailure string // the store when the first rule was broken
	reached   map[string]int
	changes   int
	// shaken means that outsiders have changed several records, or whole roots. The store then no longer
	// shows all that has happened, so the rules that rest on its history are off.
	shaken   bool
	forcedAt int  // the step of the last change behind the managers' backs
	gaveUp   bool // a root was deleted by name
	simCustody

	held     map[string]*simRecord
	versions map[string][]*simRecord // all that the store has accepted
	noted    map[string]bool         // lineages that the ledger has known
	signers  map[string]int          // the step at which a key, or a CA's key ID, began to sign
	started  map[string]bool         // rotations, by lineage and ID
	tainted  map[string]bool         // lineages that were tampered with
	// notedAt is the step since which the ledger has a name. A root was missing or damaged from the
	// step goneAt to the step backAt.
	notedAt, goneAt, backAt map[string]int
}

func newSimOracle(store sm.Store) *simOracle {
	return &simOracle{
		simCustody: newSimCustody(),
		store:      store, reached: map[string]int{}, held: map[string]*simRecord{}, versions: map[string][]*simRecord{},
		noted: map[string]bool{}, signers: map[string]int{}, started: map[string]bool{}, tainted: map[string]bool{},
		notedAt: map[string]int{}, goneAt: map[string]int{}, backAt: map[string]int{},
	}
}

func (o *simOracle) require(ok bool, op *simOp, name, rule string) {
	if !ok {
		if len(o.broken) == 0 {
			o.atFailure = o.describe()
		}
		o.broken = append(o.broken, fmt.Sprintf("%s: %q in %s", rule, name, op.what))
	}
}

func (o *simOracle) describe() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(o.held)) {
		fmt.Fprintf(&text, "%s, listed %t, tampered %t: %+v\n", name, simListed(o.held[name]), o.held[name].tampered, o.held[name].simState)
	}
	return text.String()
}

func (o *simOracle) count(state string, reached bool) {
	if reached {
		o.reached[state]++
	}
}

func (o *simOracle) begin(op *simOp) *simOp {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.step++
	op.began = o.step
	return op
}

// observe takes in a change of the store. The record is nil for a deletion.
func (o *simOracle) observe(name string, next *simRecord) {
	o.step++
	o.changes++
	old := o.held[name]
	if o.follow(old, next); old != nil {
		old.until = o.step
	}
	switch sound := next != nil && !next.tampered; {
	case !sound && old != nil && old.Root && !old.tampered:
		o.goneAt[name], o.backAt[name] = o.step, math.MaxInt
	case sound && o.backAt[name] == math.MaxInt:
		o.backAt[name] = o.step
	}
	if name == ledgerName {
		maps.DeleteFunc(o.notedAt, func(root string, _ int) bool { return next == nil || next.Inputs[root].Lineage == "" })
	}
	if next == nil {
		delete(o.held, name)
		return
	}
	next.step, o.held[name], o.versions[name] = o.step, next, append(o.versions[name], next)
	if name == ledgerName {
		for root, version := range next.Inputs {
			if o.noted[version.Lineage] = true; o.notedAt[root] == 0 {
				o.notedAt[root] = o.step
			}
		}
	}
	if id, key := next.signer(); id != "" && o.signers[id] == 0 {
		if o.signers[id] = o.step; key.cert != nil {
			o.signers[string(key.cert.SubjectKeyId)] = o.step
		}
	}
}

// force changes the store behind the managers' backs. A nil secret deletes.
func (o *simOracle) force(name string, secret *corev1.Secret, tampers bool) error {
	ctx, old := context.Background(), o.held[name]
	o.forcedAt = o.step + 1
	var err error
	switch {
	case secret == nil:
		if !old.Root {
			o.tainted[old.Version.Lineage] = true // it goes on without its history
		}
		o.observe(name, nil)
		return o.store.Delete(ctx, old.secret)
	case old == nil:
		secret, err = o.store.Create(ctx, secret)
	default:
		secret = secret.DeepCopy()
		secret.UID, secret.ResourceVersion = old.secret.UID, old.secret.ResourceVersion
		secret, err = o.store.Update(ctx, secret)
	}
	if err != nil {
		return err
	}
	next := simRead(secret)
	next.forced = true
	if next.tampered = tampers; tampers && old != nil {
		o.tainted[old.Version.Lineage] = true
	}
	if tampers {
		o.tainted[next.Version.Lineage] = true
	}
	o.observe(name, next)
	for id := range o.revokedAt {
		if next.shows(o.publicPart[id]) || next.generations()[id].trusted {
			o.putBackAt[id] = o.step
		}
	}
	return nil
}

// simWatched is the oracle's store, as one operation uses it.
type simWatched struct {
	sm.Store
	oracle *simOracle
	op     *simOp
}

func (o *simOracle) watch(op *simOp) simWatched { return simWatched{o.store, o, op} }

func (w simWatched) write(name string, write func() (*corev1.Secret, error)) (*corev1.Secret, error) {
	o := w.oracle
	o.mu.Lock()
	defer o.mu.Unlock()
	stored, err := write()
	if o.count("lost race", errors.Is(err, sm.ErrConflict)); err != nil {
		return nil, err
	}
	var next *simRecord
	if stored != nil {
		next = simRead(stored.DeepCopy())
	}
	o.checkWrite(w.op, name, o.held[name], next)
	o.checkCustody(w.op, name, o.held[name], next)
	o.observe(name, next)
	return stored, nil
}

func (w simWatched) Create(ctx context.Context, s *corev1.Secret) (*corev1.Secret, error) {
	return w.write(s.Name, func() (*corev1.Secret, error) { return w.Store.Create(ctx, s) })
}

func (w simWatched) Update(ctx context.Context, s *corev1.Secret) (*corev1.Secret, error) {
	return w.write(s.Name, func() (*corev1.Secret, error) { return w.Store.Update(ctx, s) })
}

func (w simWatched) Delete(ctx context.Context, s *corev1.Secret) error {
	_, err := w.write(s.Name, func() (*corev1.Secret, error) { return nil, w.Store.Delete(ctx, s) })
	return err
}

// checkResult judges what Generate or Rotate has returned.
func (o *simOracle) checkResult(op *simOp, res *sm.Result, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.require(!errors.Is(err, sm.ErrConflict), op, "", "a pass settles")
	if res == nil {
		return
	}
	for _, step := range res.Steps {
		if root, ok := errors.AsType[*sm.RootError](step.Err); ok && root.Reason != sm.ReasonNotYetValid && root.Reason != sm.ReasonExpired {
			// A pass that is under way while a root is made, noted and lost can put another in its place.
			replaced := root.Reason == sm.ReasonReplaced && o.goneAt[root.Name] > 0
			o.require(o.shaken || o.mixed() || replaced || o.backAt[root.Name] > op.began, op, root.Name, "a sound root is not reported as "+string(root.Reason))
			o.count("root reported "+string(root.Reason), true)
		}
		o.count("later revision skipped", step.Action == sm.ActionSkip)
		o.count("foreign name refused", errors.Is(step.Err, sm.ErrNotOwned))
		secret := res.Secret(step.Name)
		if secret == nil {
			continue
		}
		r := o.stored(secret)
		o.require(maps.EqualFunc(r.secret.Data, secret.Data, bytes.Equal), op, step.Name, "only what the store accepted is returned")
		o.require(!r.Root || o.noted[r.Version.Lineage], op, step.Name, "a root is noted before it is used")
		o.count("stale secret returned", op.stale && r != o.held[step.Name])
	}
}

// stored returns the record that the store accepted under the Secret's version, or an empty one.
func (o *simOracle) stored(secret *corev1.Secret) *simRecord {
	for _, r := range slices.Backward(o.versions[secret.Name]) {
		if r.secret.ResourceVersion == secret.ResourceVersion {
			return r
		}
	}
	return &simRecord{secret: &corev1.Secret{}}
}

// ahead returns a secret that was made from a later version than the stored one, or "".
func (o *simOracle) ahead(secrets []*corev1.Secret) string {
	records := map[string]*simRecord{}
	for _, secret := range secrets {
		records[secret.Name] = simRead(secret)
	}
	for name, r := range records {
		for input, version := range r.Inputs {
			if records[input] != nil && version.After(records[input].Version) && !o.tainted[version.Lineage] {
				return name
			}
		}
	}
	return ""
}

func (o *simOracle) err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.broken) == 0 {
		return nil
	}
	return errors.New(strings.Join(o.broken, "\n"))
}
