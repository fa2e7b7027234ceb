// Package dirstore keeps secrets in a directory, one JSON file each. It is the store for a single
// machine: an installer, a command, an embedded control plane.
//
// Call [New] and give the result to [secretsmanager.New]. Any number of goroutines and processes
// may share a directory. A write is atomic and on disk when it returns, so a kill or a full disk
// loses nothing. The files are not encrypted; package sealedstore adds that.
//
// Later versions of this package will read the files that this one writes. The format is
// described in docs/stores.md.
package dirstore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/planekeys/planekeys/secretsmanager"
)

// New returns the store in dir. It changes nothing on disk: the first write creates the directory,
// with mode 0700, and files get mode 0600. The directory should hold nothing else.
func New(dir string) (secretsmanager.Store, error) {
	if dir == "" {
		return nil, errors.New("dirstore: the directory is not named")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("dirstore: %w", err)
	}
	switch info, err := os.Stat(dir); {
	case err == nil && !info.IsDir():
		return nil, fmt.Errorf("dirstore: %s is not a directory", dir)
	case err != nil && !os.IsNotExist(err):
		return nil, fmt.Errorf("dirstore: %w", err)
	}
	return &store{dir: dir, turn: make(chan struct{}, 1), parsed: map[string]*file{}}, nil
}

type store struct {
	dir  string
	turn chan struct{} // queues this process's writers, so that only one of them polls the file lock

	setup sync.Mutex
	swept bool

	mu     sync.Mutex
	parsed map[string]*file // by secret name; used only while the bytes on disk are the same
}

// Format keeps the parsed secrets out of formatted output.
func (s *store) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "dirstore ", s.dir) }
