package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

func TestRotateWholeCluster(t *testing.T) {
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

	t.Run("kubelets follow each phase", func(t *testing.T) {
		load, leases := c.startLoad(t, result), c.watchLeases(t)
		for _, phase := range phases {
			rotate(t, rotation("cas", phase, controlplane.CAs(c.specs(t))...))
			c.rollOut(t, result)
			load.moveTo(t, string(phase), result)
			c.requireKubeletsSigned(t, result)
			leases.requireUnbroken(t)
		}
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
