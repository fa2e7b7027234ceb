package dirstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/atomicfile"
	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	lockFile = ".lock"
	lockPoll = time.Millisecond
)

func (s *store) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return s.put(ctx, secret, rand.Text(), func() error {
		switch _, err := s.current(ctx, secret.Name); {
		case err == nil, errors.As(err, new(*secretsmanager.DamagedError)):
			return fmt.Errorf("%q: %w", secret.Name, secretsmanager.ErrConflict)
		case errors.Is(err, secretsmanager.ErrNotFound):
			return nil
		default:
			return err
		}
	})
}

func (s *store) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return s.put(ctx, secret, string(secret.UID), func() error { return s.unchanged(ctx, secret) })
}

func (s *store) Delete(ctx context.Context, secret *corev1.Secret) error {
	condition := func() error { return s.unchanged(ctx, secret) }
	if err := s.prepare(secret.Name, condition); err != nil {
		return err
	}
	err := s.locked(ctx, condition, func() error { return os.Remove(filepath.Join(s.dir, fileName(secret.Name))) })
	if err != nil {
		return err
	}
	s.forget(secret.Name)
	return atomicfile.SyncDir(s.dir)
}

// put writes a secret if the condition holds. Versions are random, so that none comes up a second
// time after the directory was restored from a backup.
func (s *store) put(ctx context.Context, secret *corev1.Secret, uid string, condition func() error) (*corev1.Secret, error) {
	raw, err := encode(secret, uid, rand.Text())
	if err != nil {
		return nil, fmt.Errorf("secret %q: %w", secret.Name, err)
	}
	stored, err := decode(secret.Name, raw)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(secret.Name, condition); err != nil {
		return nil, err
	}
	err = atomicfile.WriteGuarded(filepath.Join(s.dir, fileName(secret.Name)), raw, 0o600, func(commit func() error) error {
		return s.locked(ctx, condition, commit)
	})
	if err != nil {
		return nil, err
	}
	s.remember(&file{raw, stored})
	return stored.DeepCopy(), nil
}

// current is Get for a condition: it makes no copy and does not sync.
func (s *store) current(ctx context.Context, name string) (*corev1.Secret, error) {
	r, err := s.newReader(ctx)
	if err != nil {
		return nil, err
	}
	defer r.close()
	return r.read(name)
}

// unchanged is the condition of Update and Delete.
func (s *store) unchanged(ctx context.Context, seen *corev1.Secret) error {
	if seen.ResourceVersion == "" {
		return fmt.Errorf("%q: the write has no resource version", seen.Name)
	}
	stored, err := s.current(ctx, seen.Name)
	if damaged, ok := errors.AsType[*secretsmanager.DamagedError](err); ok && damaged.Stub != nil {
		stored = damaged.Stub
	} else if err != nil {
		return err
	}
	if stored.ResourceVersion != seen.ResourceVersion || stored.UID != seen.UID {
		return fmt.Errorf("%q: %w", seen.Name, secretsmanager.ErrConflict)
	}
	return nil
}

// prepare readies the directory for a write. One that is bound to be refused touches nothing.
func (s *store) prepare(name string, condition func() error) error {
	if err := checkName(name); err != nil {
		return err
	}
	if err := condition(); err != nil {
		return err
	}
	s.setup.Lock()
	defer s.setup.Unlock()
	if err := atomicfile.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if !s.swept {
		s.swept = true
		atomicfile.Sweep(s.dir)
		s.makePrivate()
	}
	return nil
}

// makePrivate closes an empty directory that was made for us. One that others use keeps its mode,
// and so does a volume that we do not own; the files are private in any case.
func (s *store) makePrivate() {
	info, err := os.Stat(s.dir)
	if err != nil || info.Mode()&fs.ModeSticky != 0 {
		return
	}
	if entries, err := os.ReadDir(s.dir); err == nil && len(entries) == 0 {
		_ = os.Chmod(s.dir, 0o700)
	}
}

// locked makes a change if the condition holds, while no other writer can. The operating system
// releases the lock of a process that dies.
func (s *store) locked(ctx context.Context, condition, change func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return fmt.Errorf("wait for the lock on %s: %w", s.dir, ctx.Err())
	}
	// NFS grants an exclusive lock only on a file that is open for writing.
	lock := flock.New(filepath.Join(s.dir, lockFile), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return fmt.Errorf("wait for the lock on %s: %w", s.dir, err)
	}
	defer lock.Close()
	if err := condition(); err != nil {
		return err
	}
	return change()
}
