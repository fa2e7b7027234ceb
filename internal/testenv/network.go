package testenv

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// TestAddress is the test's own address in the network of [InOwnNetwork]. Every [Host] reaches it.
const TestAddress = "10.250.0.1"

// Subnet holds TestAddress and the address of every [Host].
const Subnet = "10.250.0.0/24"

const (
	// outerUserVariable is set for a test in a network of its own, to the ID of the user who ran it.
	outerUserVariable = "PLANEKEYS_OUTER_USER"
	// privateTemp is that test's temporary directory. It is in memory, and any user can reach it.
	privateTemp = "/run/tmp"
)

// InOwnNetwork runs the calling test again, in a process with network, mount and process namespaces
// of its own. That network has loopback, [TestAddress], the hosts of [NewHost] and no way out.
// It returns true in the new process. In the first it returns false once the other has ended, having
// taken over its output and outcome. So a test starts with:
//
//	if !testenv.InOwnNetwork(t) {
//		return
//	}
//
// It needs Linux, and root or the right to make user namespaces. Without them the test ends as for
// a missing program.
func InOwnNetwork(t *testing.T) bool {
	t.Helper()
	if os.Getenv(outerUserVariable) != "" {
		ip(t, "link set lo up")
		ip(t, "link add hub type bridge")
		ip(t, "address add %s/24 dev hub", TestAddress)
		ip(t, "link set hub address 02:00:00:00:00:01 up") // or else it changes as hosts are added
		return true
	}

	unshare := Program(t, "unshare")
	namespaces := []string{"--net", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		namespaces = append(namespaces, "--map-root-user")
	}
	if out, err := exec.Command(unshare, append(namespaces, "true")...).CombinedOutput(); err != nil {
		unavailable(t, fmt.Sprintf("this user cannot make namespaces: %v: %s", err, out))
	}
	self, err := os.Executable()
	require.NoError(t, err)
	// The shell stays as the first process, which collects orphans.
	const script = `mount -t tmpfs -o mode=755 none /run && mkdir -m 1777 ` + privateTemp + ` && "$@"; exit $?`
	cmd := exec.Command(unshare, append(append(namespaces, "sh", "-c", script, "sh", self), testFlags(t)...)...)
	cmd.Env = append(os.Environ(), outerUserVariable+"="+strconv.Itoa(os.Geteuid()), "TMPDIR="+privateTemp, "GOTMPDIR="+privateTemp)

	inner := start(t, cmd, t.Output())
	<-inner.exited
	switch output := inner.Log(); {
	case !cmd.ProcessState.Success():
		t.Fatalf("the test failed in its own network: %v", cmd.ProcessState)
	case strings.Contains(output, "--- SKIP: "+t.Name()+" ("):
		t.Skip("the test was skipped in its own network")
	case !strings.Contains(output, "--- PASS: "+t.Name()+" ("):
		t.Fatal("the test did not run in its own network")
	}
	return false
}

// testFlags returns the flags that run t alone, with the subtests that were asked for.
func testFlags(t *testing.T) []string {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	if asked := strings.Split(flag.Lookup("test.run").Value.String(), "/"); len(asked) > len(levels) {
		levels = append(levels, asked[len(levels):]...)
	}
	flags := []string{"-test.v", "-test.run=" + strings.Join(levels, "/"), "-test.short=" + strconv.FormatBool(testing.Short())}
	if deadline, ok := t.Deadline(); ok {
		// The inner test times out first, since its stacks are the ones that tell why.
		flags = append(flags, "-test.timeout="+(time.Until(deadline)*19/20).String())
	}
	return flags
}

// Host is a machine in the network of [InOwnNetwork]. It has its own loopback and ports, and shares
// the test's files.
type Host struct {
	Address   string
	namespace string
}

// NewHost adds the host 10.250.0.number, for a number from 2 to 254, until the process ends.
func NewHost(t testing.TB, number int) *Host {
	t.Helper()
	require.NotEmpty(t, os.Getenv(outerUserVariable), "a host needs InOwnNetwork")
	h := &Host{Address: "10.250.0." + strconv.Itoa(number), namespace: "host" + strconv.Itoa(number)}
	ip(t, "netns add %s", h.namespace)
	ip(t, "link add %s type veth peer name eth0 netns %[1]s", h.namespace)
	ip(t, "link set %s master hub up", h.namespace)
	for _, command := range []string{
		"link set lo up",
		"address add " + h.Address + "/24 dev eth0",
		"link set eth0 up",
		"route add default via " + TestAddress, // Kubernetes finds a machine's address by this route
	} {
		succeed(t, h.Command(t, Program(t, "ip"), strings.Fields(command)...))
	}
	return h
}

// Command returns a command that runs on the host.
func (h *Host) Command(t testing.TB, path string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(Program(t, "nsenter"), append([]string{"--net=/run/netns/" + h.namespace, path}, args...)...)
}

// Start is [Start] on the host.
func (h *Host) Start(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	p := StartCommand(t, h.Command(t, path, args...))
	p.name = path + " on " + h.Address
	return p
}

func ip(t testing.TB, format string, args ...any) {
	t.Helper()
	succeed(t, exec.Command(Program(t, "ip"), strings.Fields(fmt.Sprintf(format, args...))...))
}

func succeed(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", cmd, out)
}
