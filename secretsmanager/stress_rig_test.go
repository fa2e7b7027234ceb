package secretsmanager_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/sealedstore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

var stressAll = flag.Bool("exhaustive", false, "run each stress scenario in full on each store")

// stressSpecs has each kind that rotates in phases, and dependants at two depths.
func stressSpecs() []sm.Spec {
	return []sm.Spec{
		sm.CASpec{Name: "ca"},
		sm.CASpec{Name: "sub", Parent: "ca"},
		sm.CertificateSpec{Name: "server", CA: "ca", Hosts: []string{"api.example.com"}},
		sm.KubeconfigSpec{Name: "admin", CA: "sub", Server: "api.example.com", CommonName: "admin"},
		sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "probe"}}},
		sm.TokenSpec{Name: "probe", Tokens: "tokens", User: "probe", CA: "ca"},
		sm.SigningKeySpec{Name: "signing", Key: pki.ECDSAP256},
		sm.SSHKeySpec{Name: "ssh", Key: pki.ECDSAP256},
		sm.EncryptionKeySpec{Name: "encryption"},
		sm.TLSAuthSpec{Name: "tlsauth"},
	}
}

func stressGroup() []string {
	return []string{"ca", "sub", "tokens", "signing", "ssh", "encryption", "tlsauth"}
}

func stressStoreKinds() []string { return []string{"memory", "directory", "sealed"} }

func stressStore(t *testing.T, kind string) sm.Store {
	store, err := sm.NewMemoryStore(), error(nil)
	switch kind {
	case "directory":
		store, err = dirstore.New(t.TempDir())
	case "sealed":
		var kms sealedstore.KMS
		kms, err = sealedstore.NewKeyRing([]byte((rand.Text() + rand.Text())[:32]))
		require.NoError(t, err)
		store, err = sealedstore.New(store, kms)
	}
	require.NoError(t, err)
	return store
}

// stressStep is one call of a new manager. Its zero value is Generate, at the start of time.
type stressStep struct {
	simOp
	at        time.Duration
	adoptions []sm.Adoption
	source    sm.Store // of a Copy
}

func stressPhase(to sm.Phase) stressStep {
	return stressStep{simOp: simOp{request: sm.Rotation{ID: "one", Names: stressGroup(), To: to, Rewritten: true}}}
}

// stressSet is a store under the simulation's oracle.
type stressSet struct {
	*simOracle
	t     *testing.T
	specs []sm.Spec
}

// newStressSet returns a set that has gone through some steps.
func newStressSet(t *testing.T, store sm.Store, specs []sm.Spec, steps ...stressStep) *stressSet {
	s := &stressSet{newSimOracle(store), t, specs}
	for _, step := range steps {
		s.must(step)
	}
	return s
}

// clone writes the Secrets into another store, as a backup tool would.
func (s *stressSet) clone(t *testing.T, store sm.Store) *stressSet {
	c := newStressSet(t, store, s.specs)
	for name, r := range s.held {
		require.NoError(t, c.force(name, r.secret, false))
	}
	return c
}

// try carries out a step. Prepare, if not nil, gets each store that the step will call.
func (s *stressSet) try(step stressStep, prepare func(side string, f *storetest.Faulty)) (res *sm.Result, err error) {
	op, ctx := step.simOp, s.t.Context()
	op.what, op.now, op.imports = s.t.Name(), epoch().Add(step.at), step.adoptions != nil || step.source != nil
	if op.specs == nil {
		op.specs = s.specs
	}
	wrap := func(side string, store sm.Store) sm.Store {
		f := storetest.Wrap(store)
		if prepare != nil {
			prepare(side, f)
		}
		return f
	}
	store := wrap("store", s.watch(s.begin(&op)))
	m, err := sm.New(store, sm.WithClock(clocktesting.NewFakePassiveClock(op.now)))
	switch {
	case err != nil:
	case step.source != nil:
		_, err = sm.Copy(ctx, store, wrap("source", step.source), "")
	case step.adoptions != nil:
		_, err = m.Adopt(ctx, step.adoptions...)
	case op.cleanup:
		_, err = m.Cleanup(ctx, op.specs, op.named...)
	case op.purge != "":
		err = m.Purge(ctx, op.purge)
	case op.request.ID != "":
		res, err = m.Rotate(ctx, op.request, op.specs...)
	default:
		res, err = m.Generate(ctx, op.specs...)
	}
	s.checkResult(&op, res, err)
	return res, err
}

func (s *stressSet) must(step stressStep) *sm.Result {
	s.t.Helper()
	res, err := s.try(step, nil)
	require.NoError(s.t, err)
	require.NoError(s.t, s.err())
	return res
}

// finish carries out a step, and requires a set that works and that needs no further write.
func (s *stressSet) finish(step stressStep) *sm.Result {
	s.t.Helper()
	pass := stressStep{simOp: simOp{specs: step.specs}, at: step.at}
	if pass.specs == nil {
		pass.specs = s.specs
	}
	res := s.must(step)
	if res == nil {
		res = s.must(pass)
	}
	require.NoError(s.t, simUsable(res, pass.specs, epoch().Add(step.at)))
	before := maps.Clone(s.held)
	s.must(pass)
	require.True(s.t, maps.Equal(before, s.held), "a second pass wrote")
	return res
}

// shape describes the set without the bytes of its keys.
func (s *stressSet) shape() map[string]string {
	shape := map[string]string{}
	for name, r := range s.held {
		shape[name] = fmt.Sprint(r.Rotation.ID, r.Rotation.Phase, slices.Sorted(maps.Keys(r.secret.Data)), slices.Sorted(maps.Keys(r.Inputs)))
	}
	return shape
}

// stressCall names a store call, in a way that does not depend on the order of concurrent ones.
type stressCall struct {
	side, name string
	op         storetest.Op
	nth        int
}

// stressHook returns the preparation that lets hook choose the fault of each call.
func stressHook(hook func(stressCall) storetest.Fault) func(string, *storetest.Faulty) {
	var mu sync.Mutex
	counts := map[stressCall]int{}
	return func(side string, f *storetest.Faulty) {
		f.SetHook(func(c storetest.Call) storetest.Fault {
			call := stressCall{side: side, name: c.Name, op: c.Op}
			mu.Lock()
			counts[call]++
			call.nth = counts[call]
			mu.Unlock()
			return hook(call)
		})
	}
}

// calls returns all store calls that a step makes on a clone of the set, and that clone.
func (s *stressSet) calls(step stressStep) (calls []stressCall, after *stressSet) {
	var mu sync.Mutex
	after = s.clone(s.t, sm.NewMemoryStore())
	_, err := after.try(step, stressHook(func(call stressCall) storetest.Fault {
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, call)
		return storetest.NoFault
	}))
	require.NoError(s.t, err)
	require.True(s.t, slices.ContainsFunc(calls, func(c stressCall) bool { return c.op&storetest.Writes != 0 }), "the step writes nothing")
	after.finish(step)
	return calls, after
}

func (c stressCall) String() string {
	return fmt.Sprint(c.side, " ", simVerb(c.op), " ", c.name, " ", c.nth)
}

func stressChecksums(res *sm.Result) map[string]string {
	sums := map[string]string{}
	for _, step := range res.Steps {
		sums[step.Name] = res.Checksum(step.Name)
	}
	return sums
}
