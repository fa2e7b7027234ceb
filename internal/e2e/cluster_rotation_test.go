package e2e_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/driver"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

// The kubelets are workers and control-plane nodes, each with rotateCertificates on and off.
func TestRotateWholeCluster(t *testing.T) {
	testenv.Long(t)
	if !testenv.InOwnNetwork(t) {
		return
	}
	c, result := startCluster(t, clusterOptions{})
	// No token outlives addWorker, and no certificate is due for a year.
	workers := []*clusterNode{c.addWorker(t, result, "w1", 21), c.addWorker(t, result, "w2", 22, withoutRotation)}
	c.addKubelet(t, result, c.machines[1])
	c.addKubelet(t, result, c.machines[2], withoutRotation)

	rotate := func(t *testing.T, rotation secretsmanager.Rotation) {
		var err error
		result, err = c.manager.Rotate(t.Context(), rotation, c.specs(t)...)
		require.NoError(t, err)
	}

	t.Run("one request rotates every root under load", func(t *testing.T) {
		load, leases, first := c.startLoad(t, result), c.watchLeases(t), result
		old := c.clientsOf(t, first)
		rotations, err := driver.New(c.store, driver.Options{Gate: c.probed().Gate, Rewrite: c.probed().Rewrite})
		require.NoError(t, err)
		var rolledOut []secretsmanager.Phase
		for stalled := time.Now(); ; time.Sleep(200 * time.Millisecond) {
			outcome, err := rotations.Step(t.Context(), driver.Request{ID: "all"}, c.specs(t)...)
			require.NoError(t, err)
			if result = outcome.Result; outcome.Requested.Done {
				break
			}
			if phase := outcome.Requested.Phase; phase != "" && !slices.Contains(rolledOut, phase) {
				c.rollOut(t, result)
				if phase == secretsmanager.PhaseDone { // API servers only ever add CAs to this
					require.NoError(t, c.admin().CoreV1().ConfigMaps("kube-system").Delete(t.Context(), frontProxyMap, metav1.DeleteOptions{}))
				}
				load.moveTo(t, string(phase), result)
				c.requireKubeletsSigned(t, result)
				rolledOut, stalled = append(rolledOut, phase), time.Now()
			}
			require.Less(t, time.Since(stalled), 3*time.Minute, outcome.Requested)
		}
		assert.Equal(t, phases, rolledOut)
		leases.requireUnbroken(t)
		load.requireNoFailure(t)

		for _, root := range append(slices.Clone(rotating), controlplane.SSHKeyPair) {
			assert.NotEqual(t, first.Checksum(root), result.Checksum(root), root)
		}
		for _, server := range c.servers() {
			for kind, config := range old {
				config.Host = "https://" + server.address
				server.refuses(t, config, "the old "+kind)
			}
			_, err := server.admin(t).CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
			assert.NoError(t, err, "data under the old key")
		}
	})

	t.Run("with no gate, consumers that missed trust work at switch", func(t *testing.T) {
		load, leases := c.startLoad(t, result), c.watchLeases(t)
		// w1, the load's clients, and cp2 with its etcd member, API server and kubelet stay as they are.
		late, cas := c.machines[1], controlplane.CAs(c.specs(t))
		before := readFile(t, filepath.Join(late.Dir, "pki", "ca.crt"))
		for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch} {
			rotate(t, rotation("late", phase, cas...))
			c.rollMachine(t, c.machines[0], result)
			c.rollMachine(t, c.machines[2], result)
			c.rollNodes(t, result, workers[1], c.machines[2].node)
		}
		// Each must make new connections, since a bundle is consulted only in a handshake.
		c.restart(t, late, etcdProgram, controlplane.APIServer, kubeletProgram)
		workers[0].restart()
		for _, n := range c.nodes {
			c.awaitNode(t, n)
		}
		load.add(t, "switch", c.clientsOf(t, result))
		leases.requireUnbroken(t)
		load.requireNoFailure(t)
		for _, dir := range []string{late.Dir, workers[0].Dir} {
			require.Equal(t, before, readFile(t, filepath.Join(dir, "pki", "ca.crt")))
		}
		var lateCAs join.Certificates
		require.NoError(t, lateCAs.UnmarshalText(before))
		require.Len(t, lateCAs, 1)
		require.Error(t, workers[1].served(t).CheckSignatureFrom(lateCAs[0]), "the others have not switched")

		// They catch up with no token.
		c.rollOut(t, result)
		c.requireKubeletsSigned(t, result)
		leases.requireUnbroken(t)
		load.requireNoFailure(t)
	})

	t.Run("after a leak only workers need a token", func(t *testing.T) {
		rotate(t, secretsmanager.Rotation{ID: "leak", Names: []string{controlplane.CA}, Immediate: true})
		for _, m := range c.machines {
			c.rollMachine(t, m, result)
		}
		for _, worker := range workers {
			testenv.Await(t, nil, func() error { return join.Apply(t.Context(), c.admin(), c.joinCluster(t, result)) })
			require.ErrorIs(t, join.UpdateKubelet(t.Context(), c.joinCluster(t, result), worker.files()), join.ErrTokenNeeded)
			c.rollWithToken(t, result, worker)
		}
		c.rollOut(t, result)
		c.requireKubeletsSigned(t, result)
		c.watchLeases(t).requireUnbroken(t)
	})
}

// requireKubeletsSigned requires that each kubelet serves with a certificate of the present signer.
func (c *wholeCluster) requireKubeletsSigned(t testing.TB, result *secretsmanager.Result) {
	t.Helper()
	signer := c.joinCluster(t, result).ServingSigner[0]
	for _, n := range c.nodes {
		assert.NoError(t, n.served(t).CheckSignatureFrom(signer), n.Name)
	}
}
