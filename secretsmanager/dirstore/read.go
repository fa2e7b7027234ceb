package dirstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/atomicfile"
	"github.com/planekeys/planekeys/secretsmanager"
)

// file is a secret and the bytes that it was parsed from. Neither is ever changed.
type file struct {
	raw    []byte
	secret *corev1.Secret
}

// reader serves one call. It takes no lock, since files are only ever replaced whole.
type reader struct {
	*store
	root   *os.Root // nil if there is no directory yet
	buffer bytes.Buffer
	fresh  []*file // what this store had not seen before
}

func (s *store) newReader(ctx context.Context) (*reader, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &reader{store: s, root: root}, nil
}

func (r *reader) close() {
	if r.root != nil {
		_ = r.root.Close()
	}
}

// settle syncs the directory if the reader met a new file. Its writer may not have got that far, or
// may have been killed, and no caller may use a key that a power cut could take back.
func (r *reader) settle() {
	if len(r.fresh) > 0 {
		_ = atomicfile.SyncDir(r.dir) // a read-only medium refuses, and has nothing to lose
		r.remember(r.fresh...)
	}
}

func (s *store) remember(files ...*file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range files {
		s.parsed[f.secret.Name] = f
	}
}

func (s *store) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.parsed, name)
}

// read returns a shared Secret, ErrNotFound, a *DamagedError, or the failure of the file system.
func (r *reader) read(name string) (*corev1.Secret, error) {
	raw, err := r.bytes(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		r.forget(name)
		return nil, fmt.Errorf("%q: %w", name, secretsmanager.ErrNotFound)
	case errors.Is(err, syscall.EISDIR):
		return nil, &secretsmanager.DamagedError{Name: name, Err: fmt.Errorf("%s is a directory, so %w", fileName(name), errStray)}
	case errors.Is(err, errTooLarge):
		return nil, &secretsmanager.DamagedError{Name: name, Err: err}
	case err != nil:
		return nil, fmt.Errorf("read in %s: %w", r.dir, err)
	}
	r.mu.Lock()
	known := r.parsed[name]
	r.mu.Unlock()
	if known != nil && bytes.Equal(known.raw, raw) {
		return known.secret, nil
	}
	secret, err := decode(name, raw)
	if err == nil {
		r.fresh = append(r.fresh, &file{bytes.Clone(raw), secret})
	}
	return secret, err
}

// bytes returns the content of a secret's file, which is good until the next call.
func (r *reader) bytes(name string) ([]byte, error) {
	if r.root == nil {
		return nil, fs.ErrNotExist
	}
	f, err := r.root.Open(fileName(name))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r.buffer.Reset()
	r.buffer.Grow(8 << 10)
	if _, err := r.buffer.ReadFrom(io.LimitReader(f, maxFileSize+1)); err != nil {
		return nil, err
	}
	if r.buffer.Len() > maxFileSize {
		return nil, errTooLarge
	}
	return r.buffer.Bytes(), nil
}

// names returns each name that may have a file, once. It includes those seen before, since the scan
// of a directory may skip or repeat an entry that is being replaced.
func (r *reader) names() ([]string, error) {
	if r.root == nil {
		return nil, nil
	}
	dir, err := r.root.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	files, err := dir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	names := slices.AppendSeq(make([]string, 0, len(files)), maps.Keys(r.parsed))
	for _, file := range files {
		if name, ok := secretName(file); ok && r.parsed[name] == nil && checkName(name) == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// List reports each damaged file to every identity, since it cannot tell whose it is.
func (s *store) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	r, err := s.newReader(ctx)
	if err != nil {
		return nil, err
	}
	defer r.close()
	names, err := r.names()
	if err != nil {
		return nil, err
	}
	list := make([]*corev1.Secret, 0, len(names))
	var damaged []error
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		switch secret, err := r.read(name); {
		case err == nil:
			if value, ok := secret.Labels[secretsmanager.IdentityLabel]; ok && value == identity {
				list = append(list, secret)
			}
		case errors.Is(err, secretsmanager.ErrNotFound), errors.Is(err, errStray):
		case errors.As(err, new(*secretsmanager.DamagedError)):
			damaged = append(damaged, err)
		default:
			return nil, err
		}
	}
	r.settle()
	return list, errors.Join(damaged...)
}

func (s *store) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	r, err := s.newReader(ctx)
	if err != nil {
		return nil, err
	}
	defer r.close()
	secret, err := r.read(name)
	r.settle()
	return secret.DeepCopy(), err
}
