package machine

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/gofrs/flock"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/atomicfile"
	"github.com/planekeys/planekeys/secretsmanager"
)

// WriteKubeadm writes a result into dir in kubeadm's layout.
func WriteKubeadm(dir string, result *secretsmanager.Result) error {
	files, stored, err := filesOf(result)
	if err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if runtime.GOOS != "windows" { // where a directory cannot be locked
		lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
		if err := lock.Lock(); err != nil {
			return fmt.Errorf("lock %s: %w", dir, err)
		}
		defer func() { _ = lock.Close() }()
	}
	versions, err := guard(dir, stored)
	if err != nil {
		return err
	}
	// The versions go first, so that they are never behind the files.
	files = append([]fileContent{{versionsFile, versions, public}}, files...)
	swept := map[string]bool{}
	for _, f := range files {
		path := filepath.Join(dir, f.path)
		if parent := filepath.Dir(path); !swept[parent] {
			swept[parent] = true
			atomicfile.Sweep(parent)
		}
		if err := writeIfChanged(path, f.data, f.mode); err != nil {
			return err
		}
	}
	return nil
}

type fileContent struct {
	path string
	data []byte
	mode fs.FileMode
}

// filesOf returns the files of a result, and the secrets that the guard must see.
func filesOf(result *secretsmanager.Result) (files []fileContent, stored map[string]*corev1.Secret, err error) {
	if result == nil {
		return nil, nil, errors.New("there is no result to write")
	}
	stored = map[string]*corev1.Secret{}
	for _, f := range layout() {
		step, secret := result.Step(f.secret), result.Secret(f.secret)
		switch {
		case step.Err != nil:
			return nil, nil, fmt.Errorf("nothing is written, since %s needs %q: %w", f.path, f.secret, step.Err)
		case secret == nil && f.optional:
			continue
		case secret == nil:
			return nil, nil, fmt.Errorf("nothing is written, since %s needs %q, which is not in the result", f.path, f.secret)
		case len(secret.Data[f.key]) > 0:
			files = append(files, fileContent{f.path, secret.Data[f.key], f.mode})
		case f.key != secretsmanager.DataCAKey:
			return nil, nil, fmt.Errorf("nothing is written, since %s needs the key %q of %q", f.path, f.key, f.secret)
		}
		if f.versioned() {
			stored[f.secret] = secret
		}
	}
	return files, stored, nil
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
