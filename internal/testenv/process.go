package testenv

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	awaitTimeout = 3 * time.Minute // long, since a busy machine must not fail a test
	stopTimeout  = 30 * time.Second
	shownLines   = 60
)

// Process is a program that a test started.
type Process struct {
	name    string
	logFile string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Start runs a program until the test ends. If the test fails, it shows the end of the program's
// output. On Linux the program also dies when the test binary crashes or times out.
func Start(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	return StartCommand(t, exec.Command(path, args...))
}

// StartCommand is [Start] for a command that needs its own environment or directory.
// It sets the command's Stdout and Stderr.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	return start(t, cmd, nil)
}

// start also copies the output to live, unless that is nil.
func start(t testing.TB, cmd *exec.Cmd, live io.Writer) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	cmd.Stdout = log
	if live != nil {
		cmd.Stdout = io.MultiWriter(log, live)
	}
	cmd.Stderr = cmd.Stdout
	dieWithParent(cmd)

	p := &Process{name: filepath.Base(cmd.Path), logFile: log.Name(), cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the starting thread ends, not the process.
		// The lock keeps this thread from goroutines that might end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		defer log.Close()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Await reports cmd.ProcessState
		}
	}()
	require.NoError(t, <-started)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() && live == nil {
			t.Log(p.tail())
		}
	})
	return p
}

// Stop asks the program to end, kills it if that takes 30 seconds, and returns once it is gone.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails if it has ended already
	select {
	case <-p.exited:
	case <-time.After(stopTimeout):
		p.Kill()
	}
}

// Kill ends the program at once, and returns once it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails if it has ended already
	<-p.exited
}

// Log returns what the program has written so far to standard output and standard error.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (p *Process) tail() string {
	lines := strings.Split(p.Log(), "\n")
	return "output of " + p.name + ":\n" + strings.Join(lines[max(0, len(lines)-shownLines):], "\n")
}

// Await polls ready until it returns nil. It fails the test after three minutes, or at once if p
// exits. p may be nil.
func Await(t testing.TB, p *Process, ready func() error) {
	t.Helper()
	var exited <-chan struct{}
	if p != nil {
		exited = p.exited
	}
	timeout := time.After(awaitTimeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := ready()
		if err == nil {
			return
		}
		select {
		case <-exited:
			if ready() == nil { // its last output may be what the test waits for
				return
			}
			t.Fatalf("%s ended (%v) before it was ready: %v\n%s", p.name, p.cmd.ProcessState, err, p.tail())
		case <-timeout:
			t.Fatalf("not ready after %v: %v", awaitTimeout, err)
		case <-time.After(pause):
		}
	}
}
