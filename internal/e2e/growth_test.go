package e2e_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

// growingMachine runs an etcd member and, unless it is the last of three, an API server.
type growingMachine struct {
	*testenv.Host
	apiServer
	name, data string
	files      *controlplane.MachineFiles
	etcd       *testenv.Process
}

func (m *growingMachine) declared(joins bool) controlplane.Machine {
	return controlplane.Machine{Name: m.name, Address: m.Address, Joins: joins, Dir: m.dir}
}

func (m *growingMachine) writeFiles(t *testing.T, cp *controlplanetest.ControlPlane) controlplane.Rollout {
	t.Helper()
	var err error
	m.files, err = controlplane.FilesOf(cp.Config, cp.Result, m.name)
	require.NoError(t, err)
	rollout, err := m.files.Write(m.dir)
	require.NoError(t, err)
	return rollout
}

func (m *growingMachine) startEtcd(t *testing.T, flags []string) {
	if m.etcd != nil {
		m.etcd.Stop()
	}
	// On a busy machine the default timeout would cause elections.
	m.etcd = m.Start(t, testenv.Program(t, "etcd"), slices.Concat(flags, []string{"--data-dir=" + m.data, "--election-timeout=3000"})...)
}

func (m *growingMachine) startAPIServer(t *testing.T, flags []string) {
	m.stopAPIServer()
	m.process = m.Start(t, testenv.Program(t, "kube-apiserver"), flags...)
	m.await(t)
}

func (m *growingMachine) stopAPIServer() {
	if m.process != nil {
		m.process.Kill()
	}
}

// etcdctl repeats a command on the machine until it succeeds.
func (m *growingMachine) etcdctl(t *testing.T, args ...string) (out []byte) {
	t.Helper()
	args = append(args, "--endpoints=https://127.0.0.1:2379", "--cacert="+m.file("pki/etcd/ca.crt"),
		"--cert="+m.file("pki/etcd/healthcheck-client.crt"), "--key="+m.file("pki/etcd/healthcheck-client.key"))
	testenv.Await(t, m.etcd, func() (err error) {
		if out, err = m.Command(t, testenv.Program(t, "etcdctl"), args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	return out
}

// memberID returns the ID of the member with a peer URL, as etcdctl takes it.
func (m *growingMachine) memberID(t *testing.T, peerURL string) string {
	var list struct {
		Members []struct {
			ID       uint64
			PeerURLs []string
		}
	}
	require.NoError(t, json.Unmarshal(m.etcdctl(t, "member", "list", "--write-out=json"), &list))
	for _, member := range list.Members {
		if slices.Contains(member.PeerURLs, peerURL) {
			return strconv.FormatUint(member.ID, 16)
		}
	}
	require.FailNow(t, "no member has "+peerURL)
	return ""
}

func (m *growingMachine) peerURL() string { return "https://" + m.Address + ":2380" }

// growth is a control plane under load that starts on the first of three machines.
type growth struct {
	*controlplanetest.ControlPlane
	machines []*growingMachine
	load     *load
}

func startOnOneMachine(t *testing.T) *growth {
	g, admin := &growth{}, t.TempDir()
	for i := range 3 {
		host := testenv.NewHost(t, 11+i)
		server := apiServer{&component{dir: t.TempDir(), address: host.Address + ":6443"}, filepath.Join(admin, "super-admin.conf")}
		g.machines = append(g.machines, &growingMachine{Host: host, apiServer: server, name: fmt.Sprint("cp", i+1), data: t.TempDir()})
	}
	first := g.machines[0]
	g.ControlPlane = controlplanetest.New(t, controlplane.Config{Endpoint: first.address, NodeName: first.name})
	require.NoError(t, controlplane.WriteAdmin(admin, g.Result))
	require.NoError(t, controlplane.WriteKubeadm(first.dir, g.Result))
	lines, err := controlplane.Flags(g.Config, controlplane.Machine{Dir: first.dir})
	require.NoError(t, err)
	first.startEtcd(t, lines.Etcd)
	first.startAPIServer(t, lines.APIServer)

	g.load = startLoad(t, []apiServer{first.apiServer, g.machines[1].apiServer})
	g.load.locked(func() { g.load.drained[1] = true })
	g.load.add(t, "first", map[string]*rest.Config{"administrator": first.adminConfig(t)})
	g.load.soak(t, 3)
	return g
}

// grow takes the steps that docs/controlplane.md gives.
func (g *growth) grow(t *testing.T) {
	first, second := g.machines[0], g.machines[1]
	for i, m := range g.machines {
		g.Config.Machines = append(g.Config.Machines, m.declared(i > 0))
	}
	g.Generate()
	require.Contains(t, first.writeFiles(t, g.ControlPlane).Restart, "etcd")
	first.startEtcd(t, first.files.Flags.Etcd)
	first.etcdctl(t, "member", "update", first.memberID(t, "https://127.0.0.1:2380"), "--peer-urls="+first.peerURL())

	for _, m := range g.machines[1:] {
		m.writeFiles(t, g.ControlPlane)
		first.etcdctl(t, "member", "add", m.name, "--learner", "--peer-urls="+m.peerURL())
		m.startEtcd(t, m.files.Flags.Etcd)
		first.etcdctl(t, "member", "promote", first.memberID(t, m.peerURL()))
	}
	g.load.without(1, func() { second.startAPIServer(t, second.files.Flags.APIServer) })
	g.load.without(0, func() { first.startAPIServer(t, first.files.Flags.APIServer) })
	for _, m := range g.machines {
		require.NoError(t, m.files.MarkRolledOut(m.dir))
	}
	_, err := g.Manager.Cleanup(t.Context(), g.Specs)
	require.NoError(t, err)
	g.load.soak(t, 3)
}

// roll restarts what it is told to, one machine after another.
func (g *growth) roll(t *testing.T) {
	for i, m := range g.machines {
		g.Generate() // each machine makes its own pass, which changes nothing
		restart := m.writeFiles(t, g.ControlPlane).Restart
		restartsServer := m.process != nil && slices.Contains(restart, controlplane.APIServer)
		g.load.without(i, func() {
			if restartsServer {
				m.stopAPIServer()
			}
			if slices.Contains(restart, "etcd") {
				m.startEtcd(t, m.files.Flags.Etcd)
				m.etcdctl(t, "put", "rolled", m.name)
			}
			if restartsServer {
				m.startAPIServer(t, m.files.Flags.APIServer)
			}
		})
		require.NoError(t, m.files.MarkRolledOut(m.dir))
	}
	g.load.soak(t, 3)
}

// failures returns the failed requests since it was last called.
func (g *growth) failures(t *testing.T) (failures map[string]int) {
	g.load.locked(func() {
		t.Logf("%d requests so far, and these failed: %v", g.load.requests, g.load.failures)
		failures, g.load.failures = g.load.failures, map[string]int{}
	})
	return failures
}

func TestOneMachineGrowsIntoThree(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	g := startOnOneMachine(t)
	checkServesNodes(t, g.machines[0].adminConfig(t))
	g.grow(t)
	require.Empty(t, g.failures(t))

	// A new certificate needs no restart.
	g.Config.EtcdHosts = []string{"etcd.example.com"}
	g.Generate()
	for _, m := range g.machines {
		assert.Equal(t, controlplane.Rollout{Reload: []string{"etcd"}}, m.writeFiles(t, g.ControlPlane))
		config := tlsConfig(t, &rest.Config{TLSClientConfig: rest.TLSClientConfig{
			ServerName: "etcd.example.com", CAFile: m.file("pki/etcd/ca.crt"),
			CertFile: m.file("pki/etcd/healthcheck-client.crt"), KeyFile: m.file("pki/etcd/healthcheck-client.key"),
		}})
		conn, err := tls.Dial("tcp", m.Address+":2379", config)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}

	// A member that missed a restart would be cut off, and could not take the write that follows.
	for _, to := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		g.Rotate(secretsmanager.Rotation{ID: "spring", Names: []string{controlplane.EtcdCA}, To: to})
		g.roll(t)
		for _, m := range g.machines {
			m.etcdctl(t, "put", string(to), m.name)
		}
	}
	for failure := range g.failures(t) {
		assert.Regexp(t, "etcdserver: (leader changed|request timed out)|raft proposal dropped", failure, "only a change of etcd's leader may fail a request")
	}
}

// checkServesNodes has the API server take a privileged pod's template and a bootstrap token.
func checkServesNodes(t *testing.T, admin *rest.Config) {
	client := plainClient(t, admin)
	require.NoError(t, send(t.Context(), client, http.MethodPost, admin.Host+"/api/v1/namespaces/kube-system/podtemplates",
		`{"metadata":{"name":"vpn"},"template":{"spec":{"containers":[{"name":"vpn","image":"vpn","securityContext":{"privileged":true}}]}}}`))

	id, secret := "abcdef", strings.Repeat("0", 16)
	require.NoError(t, send(t.Context(), client, http.MethodPost, admin.Host+"/api/v1/namespaces/kube-system/secrets", fmt.Sprintf(
		`{"metadata":{"name":"bootstrap-token-%s"},"type":"bootstrap.kubernetes.io/token",
		"stringData":{"token-id":%[1]q,"token-secret":%q,"usage-bootstrap-authentication":"true"}}`, id, secret)))
	node := rest.AnonymousClientConfig(admin)
	node.BearerToken = id + "." + secret
	testenv.Await(t, nil, func() error { return send(t.Context(), plainClient(t, node), http.MethodGet, admin.Host+"/api", "") })
}
