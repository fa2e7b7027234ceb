package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const (
	etcdProgram    = "etcd"
	kubeletProgram = "kubelet"
)

// clusterMachine is a control-plane machine of a wholeCluster.
type clusterMachine struct {
	controlplane.Machine
	host *testenv.Host
	// components are by program. Their directory is the machine's, unless the cluster keeps them apart.
	components map[string]*component
	// node is nil unless the machine runs a kubelet.
	node *clusterNode
	// scratch has etcd's data, and an administrator's kubeconfig in the same phase as the API server.
	scratch string
}

func (m *clusterMachine) runs(program string) bool { return m.components[program] != nil }

func (m *clusterMachine) server() apiServer {
	return apiServer{m.components[controlplane.APIServer], filepath.Join(m.scratch, "super-admin.conf")}
}

// declareMachine adds a machine at 10.250.0.number to the config. It starts nothing.
func (c *wholeCluster) declareMachine(name string, number int, programs ...string) *clusterMachine {
	m := &clusterMachine{host: testenv.NewHost(c.t, number), components: map[string]*component{}, scratch: c.t.TempDir()}
	m.Machine = controlplane.Machine{Name: name, Address: m.host.Address, Dir: c.newDir(), Joins: c.running}
	for _, program := range programs {
		c.addComponent(m, program)
	}
	c.machines, c.config.Machines = append(c.machines, m), append(c.config.Machines, m.Machine)
	return m
}

func (c *wholeCluster) addComponent(m *clusterMachine, program string) *component {
	part := &component{program: program, dir: m.Dir, host: m.host}
	if c.apart {
		part.dir = c.newDir()
	}
	if program == controlplane.APIServer {
		part.address = net.JoinHostPort(m.Address, "6443")
	}
	m.components[program] = part
	return part
}

// rollMachine writes a result's files, and restarts what the library says must restart. In a cluster
// that is apart, programs may name the only ones to roll.
func (c *wholeCluster) rollMachine(t testing.TB, m *clusterMachine, result *secretsmanager.Result, programs ...string) {
	t.Helper()
	require.True(t, c.apart || len(programs) == 0, "components that share a directory move together")
	var dirs []string
	for _, program := range []string{etcdProgram, controlplane.APIServer, controlplane.ControllerManager, kubeletProgram} {
		if m.runs(program) && (len(programs) == 0 || slices.Contains(programs, program)) {
			dirs = append(dirs, m.components[program].dir)
		}
	}
	for _, dir := range slices.Compact(dirs) {
		config, i := c.config, slices.Index(c.machines, m)
		config.Machines = slices.Clone(config.Machines)
		config.Machines[i].Dir = dir
		require.NoError(t, deployMachine(config, result, config.Machines[i], func(rollout controlplane.Rollout, lines controlplane.CommandLines) {
			elsewhere := func(program string) bool { return !m.runs(program) || m.components[program].dir != dir }
			for program, flags := range c.flagsOf(m, lines) {
				if !elsewhere(program) {
					m.components[program].flags = flags
				}
			}
			if !elsewhere(controlplane.APIServer) {
				require.NoError(t, os.WriteFile(m.server().adminFile, result.Data(superAdmin)[secretsmanager.DataKubeconfig], 0o600))
				c.logIn(t, result)
			}
			c.restart(t, m, slices.DeleteFunc(rollout.Restart, elsewhere)...)
			if slices.Contains(rollout.Reload, controlplane.APIServer) && !elsewhere(controlplane.APIServer) {
				m.server().awaitReload(t)
			}
		}))
	}
}

// flagsOf adds to the library's flags a place for etcd's data, and takes out Kubernetes' own approver.
func (c *wholeCluster) flagsOf(m *clusterMachine, lines controlplane.CommandLines) map[string][]string {
	return map[string][]string{
		etcdProgram:            append(lines.Etcd, "--data-dir="+filepath.Join(m.scratch, "etcd")),
		controlplane.APIServer: lines.APIServer,
		controlplane.ControllerManager: slices.Concat(lines.ControllerManager,
			[]string{"--controllers=-csrapproving", "--leader-elect=false", "--kube-api-qps=200"}, c.controllerFlags),
	}
}

// restart starts or restarts programs of a machine, and waits for each. Meanwhile the machine is out
// of service, if that concerns its API server or the etcd member behind it.
func (c *wholeCluster) restart(t testing.TB, m *clusterMachine, programs ...string) {
	t.Helper()
	wanted := func(program string) bool { return slices.Contains(programs, program) }
	if !c.running { // the first member cannot become ready before the second has started
		for _, program := range slices.DeleteFunc(programs, func(program string) bool { return program == controlplane.ControllerManager }) {
			m.components[program].start(c.t)
		}
		return
	}
	if wanted(etcdProgram) || wanted(controlplane.APIServer) {
		c.outOfService(m, func() {
			if wanted(controlplane.APIServer) {
				m.kill(controlplane.APIServer) // first, since etcd would wait for its watches
			}
			if wanted(etcdProgram) {
				c.restartEtcd(t, m)
			}
			if wanted(controlplane.APIServer) {
				m.server().start(c.t)
			}
			if m.runs(controlplane.APIServer) {
				m.server().await(t)
			}
		})
	}
	if wanted(controlplane.ControllerManager) {
		controllers := m.components[controlplane.ControllerManager]
		controllers.start(c.t)
		awaitOutput(t, controllers.process, `"Starting certificate controller".*"csrsigning-kubelet-client"`)
		m.server().awaitPath(t, controllers.process, "/api/v1/namespaces/default/serviceaccounts/default")
	}
	if wanted(kubeletProgram) {
		m.node.restart()
	}
}

func awaitOutput(t testing.TB, process *testenv.Process, pattern string) {
	t.Helper()
	expected := regexp.MustCompile(pattern)
	testenv.Await(t, process, func() error {
		if !expected.MatchString(process.Log()) {
			return fmt.Errorf("its output does not match %s", pattern)
		}
		return nil
	})
}

func (m *clusterMachine) kill(program string) {
	if m.runs(program) && m.components[program].process != nil {
		m.components[program].process.Kill()
	}
}

// outOfService keeps the load balancer and the load away from a machine's API server while f runs.
func (c *wholeCluster) outOfService(m *clusterMachine, f func()) {
	if !m.runs(controlplane.APIServer) {
		f()
		return
	}
	address := m.server().address
	c.balancer.remove(address)
	defer c.balancer.add(address)
	if c.load == nil {
		f()
		return
	}
	c.load.without(slices.IndexFunc(c.load.servers, func(s apiServer) bool { return s.address == address }), f)
}

// restartEtcd stops the member gently, so that it hands over if it leads.
func (c *wholeCluster) restartEtcd(t testing.TB, m *clusterMachine) {
	t.Helper()
	etcd := m.components[etcdProgram]
	if etcd.process != nil {
		etcd.process.Stop()
	}
	etcd.start(c.t)
	testenv.Await(t, etcd.process, func() error {
		_, err := m.etcdctl(t, "endpoint", "health")
		return err
	})
}

// etcdctl asks the machine's own member, with the machine's own credential.
func (m *clusterMachine) etcdctl(t testing.TB, args ...string) ([]byte, error) {
	etcd := m.components[etcdProgram]
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, "etcdctl"), append(args,
		"--endpoints=https://"+net.JoinHostPort(m.Address, "2379"), "--write-out=json", "--cacert="+etcd.file("pki/etcd/ca.crt"),
		"--cert="+etcd.file("pki/etcd/healthcheck-client.crt"), "--key="+etcd.file("pki/etcd/healthcheck-client.key"),
	)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("etcdctl %s: %s", args, exit.Stderr)
	}
	return out, err
}

// etcdMembers returns the members' IDs by name, and the raft term, which each election raises.
func (c *wholeCluster) etcdMembers(t testing.TB) (ids map[string]uint64, term int) {
	t.Helper()
	var reply struct {
		Header struct {
			Term int `json:"raft_term"`
		}
		Members []struct {
			ID   uint64
			Name string
		}
	}
	testenv.Await(t, nil, func() error {
		out, err := c.machines[0].etcdctl(t, "member", "list")
		return errors.Join(err, json.Unmarshal(out, &reply))
	})
	ids = map[string]uint64{}
	for _, member := range reply.Members {
		ids[member.Name] = member.ID
	}
	return ids, reply.Header.Term
}

// changeMembers repeats a command until etcd takes it, which is once all members have been connected for some seconds.
func (c *wholeCluster) changeMembers(t testing.TB, args ...string) {
	t.Helper()
	testenv.Await(t, nil, func() error {
		_, err := c.machines[0].etcdctl(t, append([]string{"member"}, args...)...)
		return err
	})
}

// addMachine adds a machine with etcd and an API server to the running cluster.
func (c *wholeCluster) addMachine(t testing.TB, name string, number int) *secretsmanager.Result {
	t.Helper()
	m := c.declareMachine(name, number, etcdProgram, controlplane.APIServer)
	result := c.generate(t)
	c.changeMembers(t, "add", name, "--peer-urls=https://"+net.JoinHostPort(m.Address, "2380"))
	c.rollOut(t, result)
	return result
}

// removeMachine takes a machine that runs no kubelet out of the cluster and out of the store.
func (c *wholeCluster) removeMachine(t testing.TB, m *clusterMachine) *secretsmanager.Result {
	t.Helper()
	if m.runs(controlplane.APIServer) {
		c.balancer.remove(m.server().address)
		m.kill(controlplane.APIServer)
	}
	ids, _ := c.etcdMembers(t)
	c.changeMembers(t, "remove", strconv.FormatUint(ids[m.Name], 16))
	m.kill(etcdProgram)
	i := slices.Index(c.machines, m)
	c.machines, c.config.Machines = slices.Delete(c.machines, i, i+1), slices.Delete(c.config.Machines, i, i+1)
	result := c.generate(t)
	c.rollOut(t, result)
	return result
}
