package machine

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/gofrs/flock"

	"github.com/planekeys/planekeys/internal/atomicfile"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// WriteKubeadm writes the whole layout of a set without Machines.
func WriteKubeadm(dir string, result *secretsmanager.Result) error {
	return writeOnce(dir, result, kubeadmFiles)
}

// WriteAdmin writes the files that belong to no one machine.
func WriteAdmin(dir string, result *secretsmanager.Result) error {
	return writeOnce(dir, result, adminFiles)
}

// writeOnce is for callers who get no Set, and so must learn from the error what is overdue.
func writeOnce(dir string, result *secretsmanager.Result, filesOf func(*secretsmanager.Result) (*Set, error)) error {
	s, err := filesOf(result)
	if err != nil {
		return err
	}
	if _, err := s.Write(dir); err != nil {
		return err
	}
	if s.Overdue != nil {
		return fmt.Errorf("all that is valid is written, but %w", s.Overdue)
	}
	return nil
}

// Write puts the files into dir, and returns what has to be rolled out there. It does so also
// with the error that some files are held back for the static pods.
func (s *Set) Write(dir string) (Rollout, error) {
	if dir == "" {
		return Rollout{}, errors.New("the directory has no name")
	}
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return Rollout{}, err
	}
	unlock, err := lock(dir)
	if err != nil {
		return Rollout{}, err
	}
	defer unlock()
	s = s.withLeftovers(dir)
	versions, err := guard(dir, s.layout, s.stored)
	if err != nil {
		return Rollout{}, err
	}
	if err := s.owner.check(dir); err != nil {
		return Rollout{}, err
	}
	pods, err := staticpod.Read(os.DirFS(dir))
	if err != nil {
		return Rollout{}, fmt.Errorf("%w: %w", secretsmanager.ErrRefused, err)
	}
	files, refusal := fitForPods(pods, s.Files)
	// What is pending and the versions go first, so that they are never behind the files.
	var rollout Rollout
	if s.Checksums != nil {
		if rollout, err = s.notePending(dir, pods, changedIn(dir, files)); err != nil {
			return Rollout{}, err
		}
	}
	if err := writeAll(dir, append([]File{{versionsFile, versions, public}}, files...)); err != nil {
		return Rollout{}, err
	}
	return rollout, refusal
}

// withLeftovers adds the files that the machine does not need and has all the same, as one from
// kubeadm does. Otherwise its admin.conf would expire, and a CA's key would part from its certificate.
func (s *Set) withLeftovers(dir string) *Set {
	whole := *s
	whole.Files = slices.Clone(s.Files)
	for _, f := range s.unneeded {
		old, err := readIfExists(filepath.Join(dir, f.path))
		if err != nil || len(old) == 0 || len(f.stored.Data[f.key]) == 0 {
			continue
		}
		// A key that the store has never held is someone else's.
		if !f.root || secretsmanager.Held(f.stored, old) {
			whole.Files = append(whole.Files, File{f.path, f.stored.Data[f.key], f.mode})
		}
	}
	return &whole
}

// changedIn returns the files that dir does not have as they should be.
func changedIn(dir string, files []File) []File {
	return slices.DeleteFunc(slices.Clone(files), func(f File) bool {
		old, err := readIfExists(filepath.Join(dir, f.Path))
		return err == nil && bytes.Equal(old, f.Data)
	})
}

// lock keeps other writers out of a directory, but for Windows, where a directory cannot be locked.
func lock(dir string) (unlock func(), err error) {
	if runtime.GOOS == "windows" {
		return func() {}, nil
	}
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return func() { _ = lock.Close() }, nil
}

func writeAll(dir string, files []File) error {
	swept := map[string]bool{}
	for _, f := range files {
		path := filepath.Join(dir, f.Path)
		if parent := filepath.Dir(path); !swept[parent] {
			swept[parent] = true
			atomicfile.Sweep(parent)
		}
		if err := writeIfChanged(path, f.Data, f.Mode); err != nil {
			return err
		}
	}
	return nil
}

func writeIfChanged(path string, data []byte, mode fs.FileMode) error {
	// Someone who keeps a key on another volume wants its successor there too.
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := readIfExists(path)
	if err != nil {
		return err
	}
	if !bytes.Equal(old, data) {
		if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return atomicfile.Write(path, data, mode)
	}
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm()&^mode == 0 {
		return err
	}
	return os.Chmod(path, mode)
}
