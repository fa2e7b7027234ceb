//go:build linux || darwin

package dirstore_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager"
)

const childDir = "DIRSTORE_TEST_CHILD_DIR"

// child returns a command that runs the current test again, with childDir set.
func child(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childDir+"="+dir, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// killAfter sends SIGKILL once the child has printed that many lines, and returns its last one.
func killAfter(t *testing.T, cmd *exec.Cmd, lines int, delay time.Duration) (last string) {
	t.Helper()
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		last = scanner.Text()
		if lines--; lines == 0 {
			time.Sleep(delay)
			require.NoError(t, cmd.Process.Kill())
		}
	}
	require.ErrorContains(t, cmd.Wait(), "killed")
	return last
}

func count(t *testing.T, store secretsmanager.Store) int {
	t.Helper()
	counter, err := store.Get(t.Context(), "counter")
	require.NoError(t, err)
	return len(counter.Data["value"])
}

// increment makes the counter one byte longer, and returns its length.
func increment(t *testing.T, store secretsmanager.Store) int {
	t.Helper()
	for {
		counter, err := store.Get(t.Context(), "counter")
		require.NoError(t, err)
		counter.Data["value"] = append(counter.Data["value"], 'x')
		if _, err = store.Update(t.Context(), counter); !errors.Is(err, secretsmanager.ErrConflict) {
			require.NoError(t, err)
			return len(counter.Data["value"])
		}
	}
}

func TestEightProcessesLoseNoWrite(t *testing.T) {
	const processes, each = 8, 20
	if dir := os.Getenv(childDir); dir != "" {
		store := open(t, dir)
		if _, err := store.Create(t.Context(), secret("counter", "")); err != nil {
			require.ErrorIs(t, err, secretsmanager.ErrConflict)
		}
		for range each {
			increment(t, store)
		}
		return
	}
	dir := filepath.Join(t.TempDir(), "out", "state")
	errs := make(chan error)
	for range processes {
		go func() {
			out, err := child(t, dir).CombinedOutput()
			if err != nil {
				err = fmt.Errorf("%w: %s", err, out)
			}
			errs <- err
		}()
	}
	for range processes {
		assert.NoError(t, <-errs)
	}
	assert.Equal(t, processes*each, count(t, open(t, dir)))
	assert.Equal(t, []string{".lock", "counter.json"}, files(t, dir))
}

func TestKilledWriterLosesNothing(t *testing.T) {
	if dir := os.Getenv(childDir); dir != "" {
		for store := open(t, dir); ; {
			fmt.Println(increment(t, store))
		}
	}
	dir := t.TempDir()
	create(t, open(t, dir), "counter", "")
	for round := range 12 {
		acknowledged, err := strconv.Atoi(killAfter(t, child(t, dir), 2, time.Duration(round)*170*time.Microsecond))
		require.NoError(t, err)
		store := open(t, dir)
		assert.Contains(t, []int{acknowledged, acknowledged + 1}, count(t, store))
		increment(t, store)
		assert.Equal(t, []string{".lock", "counter.json"}, files(t, dir))
	}
}

func TestKilledHolderReleasesTheLock(t *testing.T) {
	if dir := os.Getenv(childDir); dir != "" {
		lock := flock.New(filepath.Join(dir, ".lock"))
		require.NoError(t, lock.Lock())
		defer lock.Close()
		fmt.Println("locked")
		time.Sleep(time.Minute)
	}
	dir := t.TempDir()
	require.Equal(t, "locked", killAfter(t, child(t, dir), 1, 0))
	create(t, open(t, dir), "ca", "1")
}

// refusesLargeWrites checks a store whose disk has no room for 256 KiB more.
func refusesLargeWrites(t *testing.T, dir string, cause error) {
	t.Helper()
	store, large := open(t, dir), strings.Repeat("x", 256<<10)
	ca := create(t, store, "ca", "the only copy")
	grown := ca.DeepCopy()
	grown.Data["value"] = []byte(large)
	_, err := store.Update(t.Context(), grown)
	require.ErrorIs(t, err, cause)
	require.ErrorContains(t, err, filepath.Join(dir, "ca.json"))
	_, err = store.Create(t.Context(), secret("new", large))
	require.ErrorIs(t, err, cause)

	got, err := open(t, dir).Get(t.Context(), "ca")
	require.NoError(t, err)
	assert.Equal(t, ca, got)
	assert.Equal(t, []string{".lock", "ca.json"}, files(t, dir))
	create(t, store, "small", "the failed writes gave their space back")
}

func TestFileSizeLimit(t *testing.T) {
	if dir := os.Getenv(childDir); dir != "" {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 128 << 10, Max: 128 << 10}))
		refusesLargeWrites(t, dir, syscall.EFBIG)
		return
	}
	dir := t.TempDir()
	out, err := child(t, dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.FileExists(t, filepath.Join(dir, "small.json"))
}
