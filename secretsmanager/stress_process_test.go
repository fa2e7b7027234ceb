//go:build linux || darwin

package secretsmanager_test

import (
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

const (
	stressDirEnv  = "SECRETSMANAGER_TEST_CHILD_DIR"
	stressKillEnv = "SECRETSMANAGER_TEST_CHILD_KILL"
)

// stressChild returns a command that runs the current top-level test again, with stressDirEnv set.
func stressChild(t *testing.T, dir string, env ...string) *exec.Cmd {
	test, _, _ := strings.Cut(t.Name(), "/")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$")
	cmd.Env = append(append(os.Environ(), stressDirEnv+"="+dir, "GORACE=atexit_sleep_ms=0"), env...)
	return cmd
}

// stressOpen returns the set that a directory holds now.
func stressOpen(t *testing.T, dir string) *stressSet {
	store, err := dirstore.New(dir)
	require.NoError(t, err)
	secrets, err := store.List(t.Context(), sm.DefaultIdentity)
	require.NoError(t, err)
	s := newStressSet(t, store, stressSpecs())
	for _, secret := range secrets {
		s.observe(secret.Name, simRead(secret))
	}
	return s
}

func TestStressEightProcessesEndWithOneSet(t *testing.T) {
	if dir := os.Getenv(stressDirEnv); dir != "" {
		s := stressOpen(t, dir)
		fmt.Print("!")
		_, _ = io.Copy(io.Discard, os.Stdin)
		// This process's oracle does not see the others' writes, so only the result counts.
		res, err := s.try(stressStep{}, nil)
		require.NoError(t, err)
		fmt.Println(stressChecksums(res))
		return
	}
	dir := t.TempDir()
	var children [8]*exec.Cmd
	var starts [8]io.Closer
	var outputs [8]io.Reader
	for i := range children {
		var err error
		children[i] = stressChild(t, dir)
		starts[i], err = children[i].StdinPipe()
		require.NoError(t, err)
		outputs[i], err = children[i].StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, children[i].Start())
	}
	for _, output := range outputs {
		_, err := io.ReadFull(output, make([]byte, 1))
		require.NoError(t, err)
	}
	for _, start := range starts {
		require.NoError(t, start.Close())
	}
	var printed [8][]byte
	for i, child := range children {
		printed[i], _ = io.ReadAll(outputs[i])
		require.NoError(t, child.Wait(), "%s", printed[i])
	}
	s := stressOpen(t, dir)
	before := maps.Clone(s.held)
	want := fmt.Sprint(stressChecksums(s.finish(stressStep{})))
	require.True(t, maps.Equal(before, s.held), "the set was not complete")
	for _, out := range printed {
		require.Contains(t, string(out), want)
	}
}

// The child is killed as it starts on its nth write, or a moment later, with other writes in flight.
func TestStressKilledProcessLosesNothing(t *testing.T) {
	steps := []stressStep{{}, stressPhase(sm.PhaseTrust), stressPhase(sm.PhaseSwitch)}
	if dir := os.Getenv(stressDirEnv); dir != "" {
		var step, nth int
		var delay time.Duration
		_, err := fmt.Sscan(os.Getenv(stressKillEnv), &step, &nth, &delay)
		require.NoError(t, err)
		writes := make(chan struct{}, 100)
		go func() {
			for range nth {
				<-writes
			}
			time.Sleep(delay)
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}()
		_, err = stressOpen(t, dir).try(steps[step], stressHook(func(call stressCall) storetest.Fault {
			if call.op&storetest.Writes != 0 {
				writes <- struct{}{}
			}
			return storetest.NoFault
		}))
		require.NoError(t, err)
		time.Sleep(time.Minute)
	}
	for _, step := range []int{0, 2} {
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			t.Parallel()
			start := newStressSet(t, sm.NewMemoryStore(), stressSpecs(), steps[:step]...)
			calls, clean := start.calls(steps[step])
			nth, midway := 0, 0
			for _, call := range calls {
				if call.op&storetest.Writes == 0 {
					continue
				}
				nth++
				dir := t.TempDir()
				start.clone(t, stressOpen(t, dir).store)
				delay := time.Duration(nth%4) * 300 * time.Microsecond
				out, err := stressChild(t, dir, fmt.Sprintf("%s=%d %d %d", stressKillEnv, step, nth, delay)).CombinedOutput()
				require.ErrorContains(t, err, "killed", "%s", out)

				s := stressOpen(t, dir)
				left := maps.Clone(s.held)
				s.finish(steps[step])
				require.Equal(t, clean.shape(), s.shape())
				for name, r := range left {
					for key := range r.generations() {
						_, kept := s.held[name].generations()[key]
						require.True(t, kept, name)
					}
				}
				if !maps.Equal(left, s.held) {
					midway++
				}
			}
			require.Positive(t, midway, "no process was killed before it had finished")
		})
	}
}

// stressRunsOutOfRoom takes a set through a first pass and a rotation. Before each step, squeeze
// leaves too little room for it, and returns the way to make room again.
func stressRunsOutOfRoom(t *testing.T, dir string, cause error, squeeze func(step int) (relax func())) {
	steps := []stressStep{{}, stressPhase(sm.PhaseTrust), stressPhase(sm.PhaseSwitch), stressPhase(sm.PhaseDone)}
	s := stressOpen(t, dir)
	for i, step := range steps {
		relax := squeeze(i)
		_, err := s.try(step, nil)
		relax()
		require.ErrorIs(t, err, cause)
		require.ErrorContains(t, err, dir)
		require.Equal(t, s.shape(), stressOpen(t, dir).shape(), "the disk has all that was accepted, and nothing else")
		s.finish(step)
	}
	require.Equal(t, newStressSet(t, sm.NewMemoryStore(), stressSpecs(), steps...).shape(), stressOpen(t, dir).shape())
}

func TestStressFileSizeLimit(t *testing.T) {
	if dir := os.Getenv(stressDirEnv); dir != "" {
		var usual syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
		stressRunsOutOfRoom(t, dir, syscall.EFBIG, func(int) func() {
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 2500, Max: usual.Max}))
			return func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
		})
		return
	}
	dir := t.TempDir()
	out, err := stressChild(t, dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, sm.PhaseDone, stressOpen(t, dir).held["ca"].Rotation.Phase)
}
