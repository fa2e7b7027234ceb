package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/driver"
	"github.com/planekeys/planekeys/secretsmanager/join"
	"github.com/planekeys/planekeys/secretsmanager/probe"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

const frontProxyMap = "extension-apiserver-authentication"

// One request rotates every root under load. In each phase, one consumer of each kind in turn runs
// on the phase before, and the driver that then goes on is killed after each of its writes.
func TestDriverWaitsForEachConsumer(t *testing.T) {
	testenv.Long(t)
	if !testenv.InOwnNetwork(t) {
		return
	}
	c, last := startCluster(t, clusterOptions{apart: true})
	worker := c.addWorker(t, last, "w1", 21)
	cp1, cp2, cp3 := c.machines[0], c.machines[1], c.machines[2]
	load, leases := c.startLoad(t, last), c.watchLeases(t)
	d := drivenCluster{c}

	for _, phase := range phases {
		result := d.advanceWhileKilled(t, phase)
		var frontProxy, rootCA, clusterInfo []string
		if phase == secretsmanager.PhaseDone {
			frontProxy = []string{"ConfigMap kube-system/" + frontProxyMap}
		}
		if phase != secretsmanager.PhaseSwitch { // which changes no bundle
			rootCA, clusterInfo = []string{"ConfigMap */kube-root-ca.crt"}, []string{"ConfigMap kube-public/cluster-info"}
		}
		others := []struct {
			earlier savedDir
			restart func()
			named   []string
		}{
			{
				saveDir(t, cp3.components[etcdProgram].dir), func() { c.restart(t, cp3, etcdProgram) },
				[]string{"etcd " + cp3.Address + ":2379", "etcd peer " + cp3.Address + ":2380"},
			},
			{
				saveDir(t, cp1.components[controlplane.ControllerManager].dir), func() { c.restart(t, cp1, controlplane.ControllerManager) },
				append(rootCA, "holder of kube-controller-manager.cp1"),
			},
			{
				saveDir(t, worker.Dir), func() { worker.restart(); c.awaitNode(t, worker) },
				[]string{"kubelet " + worker.address()},
			},
		}

		c.rollMachine(t, cp1, result)
		c.rollMachine(t, cp2, result, etcdProgram)
		c.rollMachine(t, cp3, result)
		c.rollNodes(t, result, worker)
		d.requireHeldBy(t, result, phase, append(frontProxy, "API server "+cp2.server().address)...)
		c.rollMachine(t, cp2, result)

		if frontProxy != nil {
			d.requireHeldBy(t, result, phase, frontProxy...)
			require.NoError(t, c.admin().CoreV1().ConfigMaps("kube-system").Delete(t.Context(), frontProxyMap, metav1.DeleteOptions{}))
		}
		if clusterInfo != nil {
			earlier := c.joinCluster(t, last)
			earlier.Versions = nil // or Apply would refuse to go back
			require.NoError(t, join.Apply(t.Context(), c.admin(), earlier))
			d.requireHeldBy(t, result, phase, clusterInfo...)
			c.rollNodes(t, result)
		}
		for _, other := range others {
			other.earlier.swap(t)
			other.restart()
			d.requireHeldBy(t, result, phase, other.named...)
			other.earlier.swap(t)
			other.restart()
		}
		d.awaitHolders(t, result)
		load.moveTo(t, string(phase), result)
		last = result
	}

	outcome, err := d.step(t, c.store)
	require.NoError(t, err)
	assert.True(t, outcome.Requested.Done, outcome.Requested)
	for _, server := range c.servers() {
		_, err := server.admin(t).CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
		assert.NoError(t, err, "data under the old key")
	}
	leases.requireUnbroken(t)
	load.requireNoFailure(t)
}

// probed describes the cluster to package probe. Its word is for what is never seen, and for the
// controller manager only if that has the present kubeconfig.
func (c *wholeCluster) probed() probe.Cluster {
	first := c.machines[0]
	return probe.Cluster{
		APIServers: c.addresses(controlplane.APIServer, "6443"),
		Etcd:       c.addresses(etcdProgram, "2379"),
		EtcdPeers:  c.addresses(etcdProgram, "2380"),
		NodeRanges: []string{testenv.Subnet},
		Login:      superAdmin,
		Timeout:    requestTimeout,
		Vouch: func(present *secretsmanager.Result, unseen probe.Finding) bool {
			if unseen.Name != controlplane.MachineSecret(controlplane.ControllerManager, first.Name) {
				return unseen.Check == probe.Uses
			}
			loaded := readFile(c.t, first.components[controlplane.ControllerManager].file("controller-manager.conf"))
			return bytes.Equal(loaded, present.Data(unseen.Name)[secretsmanager.DataKubeconfig])
		},
	}
}

// drivenCluster repeats one request for every root, each time with a new driver.
type drivenCluster struct{ *wholeCluster }

func (d drivenCluster) step(t testing.TB, store secretsmanager.Store) (*driver.Outcome, error) {
	cluster := d.probed()
	fresh, err := driver.New(store, driver.Options{Gate: cluster.Gate, Rewrite: cluster.Rewrite})
	require.NoError(t, err)
	return fresh.Step(t.Context(), driver.Request{ID: "all"}, d.specs(t)...)
}

// advanceWhileKilled has drivers enter a phase, each of which dies after one write.
func (d drivenCluster) advanceWhileKilled(t *testing.T, phase secretsmanager.Phase) *secretsmanager.Result {
	t.Helper()
	for killed := 0; ; killed++ {
		require.Less(t, killed, 500, "the drivers make no progress")
		dying := storetest.Wrap(d.store)
		dying.FailAt(storetest.Writes, 1, storetest.CrashAfter)
		outcome, err := d.step(t, dying)
		if dying.Faults() > 0 {
			continue
		}
		require.NoError(t, err)
		require.Equal(t, phase, outcome.Requested.Phase, outcome.Requested)
		require.GreaterOrEqual(t, killed, len(outcome.Requested.Names))
		t.Logf("%d drivers were killed on the way to %s", killed, phase)
		return outcome.Result
	}
}

// holders returns the parts that a gate's error names.
func holders(err error) []string {
	held, ok := errors.AsType[*probe.NotCurrentError](err)
	if !ok {
		return []string{fmt.Sprint(err)}
	}
	var parts []string
	for _, f := range held.Findings {
		parts = append(parts, fmt.Sprint(f.Part, " ", f.Name))
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// awaitHolders waits until the probe names exactly some parts, since controllers take a moment to follow.
func (d drivenCluster) awaitHolders(t *testing.T, result *secretsmanager.Result, parts ...string) {
	t.Helper()
	slices.Sort(parts)
	testenv.Await(t, nil, func() error {
		err := d.probed().Gate(t.Context(), result, nil)
		if err == nil && len(parts) == 0 || slices.Equal(holders(err), parts) {
			return nil
		}
		return fmt.Errorf("the probe should name %q, and says: %w", parts, err)
	})
}

// requireHeldBy requires that a driver stays in the phase, and names exactly some parts.
func (d drivenCluster) requireHeldBy(t *testing.T, result *secretsmanager.Result, phase secretsmanager.Phase, parts ...string) {
	t.Helper()
	d.awaitHolders(t, result, parts...)
	outcome, err := d.step(t, d.store)
	require.NoError(t, err)
	require.Equal(t, phase, outcome.Requested.Phase)
	require.False(t, outcome.Requested.Done)
	require.Empty(t, outcome.Result.Changed())
	require.ElementsMatch(t, parts, holders(outcome.Requested.Waiting), outcome.Requested)
}

// savedDir is a component's directory, which has a copy from an earlier time beside it.
type savedDir string

func saveDir(t testing.TB, dir string) savedDir {
	require.NoError(t, os.RemoveAll(dir+".other"))
	run(t, "cp", "-a", dir, dir+".other")
	return savedDir(dir)
}

// swap exchanges the directory and its copy.
func (s savedDir) swap(t testing.TB) {
	dir := string(s)
	require.NoError(t, errors.Join(os.Rename(dir, dir+".swap"), os.Rename(dir+".other", dir), os.Rename(dir+".swap", dir+".other")))
}
