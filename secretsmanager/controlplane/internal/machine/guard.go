package machine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// versionsFile records the version of each secret that rotates in phases, as it was last written.
const versionsFile = ".planekeys-versions.json"

// MaxFileSize is the limit of a file that is read.
const MaxFileSize = 1 << 20

// UnknownRootError means that a directory has keys that the store has never held, so writing there
// could destroy their only copy.
type UnknownRootError struct {
	Name string // of the root
	Path string // of the file
}

func (e *UnknownRootError) Error() string {
	return fmt.Sprintf("%s holds something that the store's root %q has never held: restore the store or adopt the directory; if the file is worthless, move it away",
		e.Path, e.Name)
}

// CheckKubeadm makes the checks of WriteKubeadm against a store, and writes nothing.
func CheckKubeadm(ctx context.Context, dir string, store secretsmanager.Store) error {
	stored := map[string]*corev1.Secret{}
	for _, f := range layout() {
		if _, known := stored[f.secret]; known || !f.versioned() {
			continue
		}
		secret, err := store.Get(ctx, f.secret)
		if damaged := new(secretsmanager.DamagedError); errors.As(err, &damaged) && !f.root {
			continue // it heals
		}
		if err != nil && !errors.Is(err, secretsmanager.ErrNotFound) {
			return err
		}
		stored[f.secret] = secret
	}
	_, err := guard(dir, layout(), stored)
	return err
}

func (f layoutFile) versioned() bool { return f.root || f.secret == declare.StaticTokens }

// guard returns an error unless the directory may be overwritten with the stored secrets, of which
// an absent one is nil. Otherwise it returns the new content of the versions file.
func guard(dir string, layout []layoutFile, stored map[string]*corev1.Secret) ([]byte, error) {
	if dir == "" {
		return nil, errors.New("the directory has no name")
	}
	for _, f := range layout {
		root, wanted := stored[f.secret]
		if !f.root || !wanted {
			continue
		}
		path := filepath.Join(dir, f.path)
		data, err := readIfExists(path)
		if err != nil {
			return nil, err
		}
		// A file that was cut short holds nothing that the store lacks.
		if len(bytes.TrimSpace(data)) > 0 && (root == nil || !bytes.HasPrefix(root.Data[f.key], data) && !secretsmanager.Held(root, data)) {
			return nil, &UnknownRootError{Name: f.secret, Path: path}
		}
	}
	return advanceVersions(filepath.Join(dir, versionsFile), stored)
}

func advanceVersions(path string, stored map[string]*corev1.Secret) ([]byte, error) {
	data, err := readIfExists(path)
	if err == nil {
		data, err = text.Decode(data)
	}
	if err != nil {
		return nil, err
	}
	var written map[string]secretsmanager.Version
	if len(data) > 0 {
		if err := json.Unmarshal(data, &written); err != nil {
			return nil, fmt.Errorf("%s is damaged; delete it if the store is up to date: %w", path, err)
		}
	}
	versions := map[string]secretsmanager.Version{}
	maps.Copy(versions, written)
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		if stored[name] == nil {
			continue
		}
		version := secretsmanager.Inspect(stored[name], time.Time{}).Version
		if written[name].After(version) {
			return nil, fmt.Errorf("%w: the directory has a later version of %q than the store gave (%d against %d): bring the store up to date, or delete %s to go back on purpose",
				secretsmanager.ErrRefused, name, written[name].Counter, version.Counter, path)
		}
		versions[name] = version
	}
	return json.Marshal(versions)
}

// readIfExists returns nothing for a missing file, and cuts off a file that no secret could fill.
func readIfExists(path string) ([]byte, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, MaxFileSize+1))
}
