package e2e_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const requestTimeout = time.Minute

// component is a program on a machine of its own, which is a directory in kubeadm's layout.
type component struct {
	program, dir, address string
	flags                 []string
	process               *testenv.Process
	starts                int
	// host is nil for a program that runs on the test's own loopback.
	host *testenv.Host
}

func (c *component) file(path string) string { return filepath.Join(c.dir, path) }

func (c *component) write(t testing.TB, result *secretsmanager.Result) {
	t.Helper()
	require.NoError(t, controlplane.WriteKubeadm(c.dir, result))
}

// start kills the running process first, since a graceful stop waits for open watches.
func (c *component) start(t testing.TB) {
	if c.process != nil {
		c.process.Kill()
	}
	start := testenv.Start
	if c.host != nil {
		start = c.host.Start
	}
	c.process = start(t, testenv.Program(t, c.program), c.flags...)
	c.starts++
}

// apiServer is a component whose address takes HTTPS requests.
type apiServer struct {
	*component
	adminFile string
}

// pin has a configuration dial this server and nothing else. TLS still checks the configured name.
func (s apiServer) pin(config *rest.Config) *rest.Config {
	pinned := rest.CopyConfig(config)
	pinned.QPS, pinned.Timeout = -1, requestTimeout
	pinned.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	pinned.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, s.address)
	}
	return pinned
}

func (s apiServer) client(t testing.TB, config *rest.Config) kubernetes.Interface {
	client, err := kubernetes.NewForConfig(s.pin(config))
	require.NoError(t, err)
	return client
}

// adminConfig is in system:masters, and in the same phase as the server.
func (s apiServer) adminConfig(t testing.TB) *rest.Config {
	config := restConfig(t, readFile(t, s.adminFile))
	config.Host = "https://" + s.address
	return s.pin(config)
}

func (s apiServer) admin(t testing.TB) kubernetes.Interface { return s.client(t, s.adminConfig(t)) }

// await returns once the server is ready and reads from etcd.
func (s apiServer) await(t testing.TB) {
	t.Helper()
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"} {
		s.awaitPath(t, s.process, path)
	}
}

func (s apiServer) awaitPath(t testing.TB, process *testenv.Process, path string) {
	t.Helper()
	client := s.admin(t).CoreV1().RESTClient()
	testenv.Await(t, process, func() error { return client.Get().AbsPath(path).MaxRetries(0).Do(t.Context()).Error() })
}

func (s apiServer) restart(t testing.TB) {
	t.Helper()
	s.start(t)
	s.await(t)
}

func restConfig(t testing.TB, kubeconfig []byte) *rest.Config {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	require.NoError(t, err)
	return config
}

// plane is a control plane of real programs, with the flags of controlplane.Flags. What is added to
// those concerns ports, data directories and which controllers run, never a secret.
type plane struct {
	*set
	config            controlplane.Config
	etcd, controllers *component
	servers           []apiServer
}

func freeAddress(t testing.TB) (string, int) {
	port := testenv.FreePort(t)
	return "127.0.0.1:" + strconv.Itoa(port), port
}

// newPlane writes and starts nothing. An empty endpoint becomes the first API server's address.
func newPlane(t testing.TB, config controlplane.Config, servers int) *plane {
	etcd, _ := freeAddress(t)
	peer, _ := freeAddress(t)
	newComponent := func(program, address string, port int) (*component, controlplane.CommandLines) {
		testenv.Program(t, program)
		dir := filepath.Join(t.TempDir(), "etc", "kubernetes")
		lines, err := controlplane.Flags(config, controlplane.Machine{Dir: dir, Etcd: etcd, EtcdPeer: peer, Port: port})
		require.NoError(t, err)
		return &component{program: program, dir: dir, address: address}, lines
	}
	p := &plane{}
	for range servers {
		address, port := freeAddress(t)
		if config.Endpoint == "" {
			config.Endpoint = address
		}
		server, lines := newComponent("kube-apiserver", address, port)
		server.flags = append(lines.APIServer, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none")
		p.servers = append(p.servers, apiServer{server, server.file("super-admin.conf")})
	}
	var lines controlplane.CommandLines
	p.etcd, lines = newComponent("etcd", etcd, 0)
	p.etcd.flags = append(lines.Etcd, "--data-dir="+filepath.Join(t.TempDir(), "etcd"))
	p.controllers, lines = newComponent("kube-controller-manager", "", 0)
	// With no port it needs neither kubeconfig, and --master would not replace their server.
	p.controllers.flags = append(withoutFlags(lines.ControllerManager, "--authentication-kubeconfig", "--authorization-kubeconfig"),
		"--master=https://"+p.servers[0].address, "--secure-port=0", "--leader-elect=false",
		"--controllers=csrsigning,serviceaccount,serviceaccount-token,root-ca-cert-publisher")
	p.config, p.set = config, newSet(t, secretsmanager.NewMemoryStore(), config)
	return p
}

func withoutFlags(flags []string, prefixes ...string) []string {
	return slices.DeleteFunc(slices.Clone(flags), func(flag string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(flag, prefix) })
	})
}

func (p *plane) components() []*component {
	all := []*component{p.etcd, p.controllers}
	for _, server := range p.servers {
		all = append(all, server.component)
	}
	return all
}

func (p *plane) write(t testing.TB, result *secretsmanager.Result) {
	t.Helper()
	for _, c := range p.components() {
		c.write(t, result)
	}
}

// start starts or restarts etcd and the API servers.
func (p *plane) start(t testing.TB) {
	t.Helper()
	p.etcd.start(t)
	for _, server := range p.servers {
		server.start(t)
	}
	for _, server := range p.servers {
		server.await(t)
	}
}

// boot generates the set, and starts every component on it.
func (p *plane) boot(t testing.TB) *secretsmanager.Result {
	t.Helper()
	result := p.generate(t)
	p.write(t, result)
	p.start(t)
	p.startControllers(t)
	return result
}

func (p *plane) startControllers(t testing.TB) {
	t.Helper()
	p.controllers.start(t)
	p.servers[0].awaitPath(t, p.controllers.process, "/api/v1/namespaces/default/serviceaccounts/default")
}

// inEtcd returns the raw values under a prefix of /registry/, by key.
func (p *plane) inEtcd(t testing.TB, prefix string) map[string]string {
	t.Helper()
	var reply struct{ KVs []struct{ Key, Value []byte } }
	require.NoError(t, json.Unmarshal([]byte(run(t, "etcdctl", "get", "/registry/"+prefix, "--prefix", "--write-out=json",
		"--endpoints=https://"+p.etcd.address, "--dial-timeout=1m", "--command-timeout=1m",
		"--cacert="+p.etcd.file("pki/etcd/ca.crt"),
		"--cert="+p.etcd.file("pki/etcd/healthcheck-client.crt"), "--key="+p.etcd.file("pki/etcd/healthcheck-client.key"),
	)), &reply))
	require.NotEmpty(t, reply.KVs, prefix)
	values := map[string]string{}
	for _, kv := range reply.KVs {
		values[string(kv.Key)] = string(kv.Value)
	}
	return values
}

// needsRestart follows controlplane.RolloutOf, but does not wait the minute that the API server
// takes to reload its encryption configuration.
func needsRestart(c *component, result *secretsmanager.Result) bool {
	return slices.Contains(controlplane.RolloutOf(result).Restart, c.program) ||
		c.program == controlplane.APIServer && slices.Contains(result.Changed(), controlplane.EncryptionKey)
}
