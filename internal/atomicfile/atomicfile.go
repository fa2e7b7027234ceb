// Package atomicfile replaces files so that a reader, or a crash, sees the old content or the new
// and never a mixture.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// The name of a temporary file leaves out its target's, which may be as long as a name can be.
const tempPrefix = ".planekeys-tmp-"

var errSwept = errors.New("the temporary file was removed")

// Write gives the file at path this content and exactly this mode, and returns once both are on
// disk. A file that is there keeps its owner and group. The directory must exist.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteGuarded(path, data, mode, func(commit func() error) error { return commit() })
}

// WriteGuarded is Write with a condition. Once the content is on disk it calls guard, which either
// returns the result of commit or gives up with an error of its own. Commit is one rename, so a lock
// taken in guard is never held across a sync. Guard may be called again after a failed commit.
func WriteGuarded(path string, data []byte, mode fs.FileMode, guard func(commit func() error) error) error {
	// On Windows only a Root can rename over a file that a reader has open.
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer root.Close()
	for {
		temp := tempPrefix + rand.Text()
		if err = stage(root, temp, path, data, mode); err == nil {
			err = guard(func() error {
				err := root.Rename(temp, filepath.Base(path))
				if errors.Is(err, fs.ErrNotExist) {
					return errSwept
				}
				return err
			})
		}
		if err == nil {
			return SyncDir(root.Name())
		}
		_ = root.Remove(temp) // or else a later Sweep does
		if !errors.Is(err, errSwept) {
			return fmt.Errorf("write %s: %w", path, err)
		}
	}
}

// stage writes the temporary file that is to take the place of path.
func stage(root *os.Root, name, path string, data []byte, mode fs.FileMode) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Chmod(mode)
	}
	if err == nil {
		err = keepOwner(file, path, mode)
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// Sweep removes the temporary files that killed writers left in dir, as far as it can. It is safe
// beside live writers: one that loses its file starts again.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// SyncDir puts the creations, renames and removals in dir on disk. It does nothing on Windows and
// on file systems that cannot sync a directory.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// MkdirAll is [os.MkdirAll], but the directories that it creates survive a power cut.
func MkdirAll(dir string, mode fs.FileMode) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return os.MkdirAll(dir, mode) // creates nothing, and says so if dir is no directory
	}
	if err := MkdirAll(parent, mode); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	return SyncDir(parent)
}
