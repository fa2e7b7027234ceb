package secretsmanager

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// NewMemoryStore returns a Store that lives as long as the process. It suits tests and dry runs.
func NewMemoryStore() Store {
	return &memoryStore{secrets: map[string]*corev1.Secret{}, sets: map[string]map[string]*corev1.Secret{}}
}

// memoryStore never changes a Secret that it holds, so List can share them.
type memoryStore struct {
	mu      sync.RWMutex
	version uint64
	secrets map[string]*corev1.Secret
	sets    map[string]map[string]*corev1.Secret // by identity, so that a List costs only its own set
}

// Format prints no secret, whatever the verb.
func (*memoryStore) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "MemoryStore") }

func (s *memoryStore) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	list := make([]*corev1.Secret, 0, len(s.sets[identity]))
	for _, secret := range s.sets[identity] {
		list = append(list, secret)
	}
	return list, nil
}

func (s *memoryStore) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	secret, ok := s.secrets[name]
	if !ok {
		return nil, fmt.Errorf("%q: %w", name, ErrNotFound)
	}
	return secret.DeepCopy(), nil
}

func (s *memoryStore) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.secrets[secret.Name]; ok {
		return nil, fmt.Errorf("%q: %w", secret.Name, ErrConflict)
	}
	return s.put(secret, types.UID("memory-"+strconv.FormatUint(s.version+1, 10))), nil
}

func (s *memoryStore) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.remove(ctx, secret); err != nil {
		return nil, err
	}
	return s.put(secret, secret.UID), nil
}

func (s *memoryStore) Delete(ctx context.Context, secret *corev1.Secret) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.remove(ctx, secret)
}

func (s *memoryStore) put(secret *corev1.Secret, uid types.UID) *corev1.Secret {
	s.version++
	stored := secret.DeepCopy()
	stored.UID, stored.ResourceVersion = uid, strconv.FormatUint(s.version, 10)
	s.secrets[stored.Name] = stored
	if identity, ok := stored.Labels[IdentityLabel]; ok {
		if s.sets[identity] == nil {
			s.sets[identity] = map[string]*corev1.Secret{}
		}
		s.sets[identity][stored.Name] = stored
	}
	return stored.DeepCopy()
}

// remove deletes the stored Secret if it is the version that the caller saw.
func (s *memoryStore) remove(ctx context.Context, seen *corev1.Secret) error {
	stored, ok := s.secrets[seen.Name]
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case seen.ResourceVersion == "":
		return fmt.Errorf("%q: the write has no resource version", seen.Name)
	case !ok:
		return fmt.Errorf("%q: %w", seen.Name, ErrNotFound)
	case stored.ResourceVersion != seen.ResourceVersion || stored.UID != seen.UID:
		return fmt.Errorf("%q: %w", seen.Name, ErrConflict)
	}
	identity := stored.Labels[IdentityLabel]
	delete(s.secrets, seen.Name)
	delete(s.sets[identity], seen.Name)
	if len(s.sets[identity]) == 0 {
		delete(s.sets, identity)
	}
	return nil
}
