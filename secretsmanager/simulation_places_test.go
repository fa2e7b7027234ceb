package secretsmanager_test

import (
	"context"
	"maps"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

// simPlace is another store that has keys: the backup, or the target of the published copies.
type simPlace struct {
	name  string
	store sm.Store
	held  map[string]*simRecord
}

func newSimPlace(name string) *simPlace {
	return &simPlace{name: name, store: sm.NewMemoryStore(), held: map[string]*simRecord{}}
}

// simVisit is a place as one operation uses it. With an actor, each call waits for its turn.
type simVisit struct {
	*simPlace
	oracle *simOracle
	op     *simOp
	actor  *simActor
}

func simVisitCall[T any](v simVisit, op storetest.Op, name string, call func() (T, error)) (T, error) {
	if v.actor == nil {
		return call()
	}
	return simAwait(v.actor, op, v.name+"/"+name, call)
}

func (v simVisit) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	return simVisitCall(v, storetest.List, "", func() ([]*corev1.Secret, error) { return v.store.List(ctx, identity) })
}

func (v simVisit) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	return simVisitCall(v, storetest.Get, name, func() (*corev1.Secret, error) { return v.store.Get(ctx, name) })
}

func (v simVisit) Create(ctx context.Context, s *corev1.Secret) (*corev1.Secret, error) {
	return v.write(storetest.Create, s.Name, func() (*corev1.Secret, error) { return v.store.Create(ctx, s) })
}

func (v simVisit) Update(ctx context.Context, s *corev1.Secret) (*corev1.Secret, error) {
	return v.write(storetest.Update, s.Name, func() (*corev1.Secret, error) { return v.store.Update(ctx, s) })
}

func (v simVisit) Delete(ctx context.Context, s *corev1.Secret) error {
	_, err := v.write(storetest.Delete, s.Name, func() (*corev1.Secret, error) { return nil, v.store.Delete(ctx, s) })
	return err
}

func (v simVisit) write(op storetest.Op, name string, write func() (*corev1.Secret, error)) (*corev1.Secret, error) {
	return simVisitCall(v, op, name, func() (*corev1.Secret, error) {
		v.oracle.mu.Lock()
		defer v.oracle.mu.Unlock()
		stored, err := write()
		if err != nil {
			return nil, err
		}
		old := v.held[name]
		if delete(v.held, name); stored != nil {
			v.held[name] = simRead(stored)
		}
		v.oracle.checkElsewhere(v.op, v.name+"/"+name, old, v.held[name], v.simPlace)
		return stored.DeepCopy(), nil
	})
}

type simSecrets map[string]*corev1.Secret

// simScratch is a throwaway copy of the store for one caller. It shares the Secrets, which nobody
// changes, so it costs next to nothing.
type simScratch struct {
	mu      sync.Mutex
	secrets simSecrets
	writes  int
}

func (o *simOracle) scratch() *simScratch {
	s := &simScratch{secrets: make(simSecrets, len(o.held))}
	for name, r := range o.held {
		s.secrets[name] = r.secret
	}
	return s
}

func (s *simScratch) List(_ context.Context, identity string) (list []*corev1.Secret, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for secret := range maps.Values(s.secrets) {
		if secret.Labels[sm.IdentityLabel] == identity {
			list = append(list, secret)
		}
	}
	return list, nil
}

func (s *simScratch) Get(_ context.Context, name string) (*corev1.Secret, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if secret := s.secrets[name]; secret != nil {
		return secret, nil
	}
	return nil, sm.ErrNotFound
}

func (s *simScratch) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if _, err := s.Get(ctx, secret.Name); err == nil {
		return nil, sm.ErrConflict
	}
	return s.Update(ctx, secret)
}

func (s *simScratch) Update(_ context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes++
	stored := *secret
	stored.ResourceVersion = "scratch-" + strconv.Itoa(s.writes)
	s.secrets[secret.Name] = &stored
	return &stored, nil
}

func (s *simScratch) Delete(_ context.Context, secret *corev1.Secret) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.secrets, secret.Name)
	return nil
}
