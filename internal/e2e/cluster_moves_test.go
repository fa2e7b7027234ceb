package e2e_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// OpenShift's identities bring four CAs and other subjects, so the way there and back adds and removes every extra CA.
func TestChangeCAsAndIdentitiesOfARunningCluster(t *testing.T) {
	testenv.Long(t)
	if !testenv.InOwnNetwork(t) {
		return
	}
	c, result := startCluster(t, clusterOptions{})
	worker := c.addWorker(t, result, "w1", 21)
	load, leases := c.startLoad(t, result), c.watchLeases(t)

	move := func(id string) {
		result, err := c.manager.Generate(t.Context(), c.specs(t)...)
		require.NoError(t, err)
		for _, phase := range phases {
			if phase != secretsmanager.PhaseTrust {
				result, err = c.manager.Rotate(t.Context(), rotation(id, phase, controlplane.Moving(result)...), c.specs(t)...)
				require.NoError(t, err)
			}
			c.rollOut(t, result)
			load.moveTo(t, id+" "+string(phase), result)
			leases.requireUnbroken(t)
		}
		require.Empty(t, controlplane.Moving(result))
	}

	plain, plainCAs := c.config, controlplane.CAs(c.specs(t))
	c.bindClusterAdmin(t, "kubernetes") // the group in which the API server will call kubelets
	c.config.Identities, c.config.ExtraCAs = controlplane.OpenShift, []string{controlplane.EtcdPeerCA}
	// The test itself logs in as these two.
	c.config.Clients = []controlplane.Client{{Name: superAdmin, Groups: []string{"system:masters"}, CA: controlplane.AdminCA}}
	c.config.Roles = map[string]controlplane.Role{"front-proxy-client": {User: "front-proxy-client"}}
	worker.clientCAFile = filepath.Join(worker.Dir, "pki", "kubelet-ca.crt")
	worker.Flags = []string{"--client-ca-file=" + worker.clientCAFile}
	move("split")

	extra := slices.DeleteFunc(controlplane.CAs(c.specs(t)), func(ca string) bool { return slices.Contains(plainCAs, ca) })
	require.Len(t, extra, 5)
	c.config = plain
	move("merge")
	_, err := c.manager.Cleanup(t.Context(), c.specs(t), extra...)
	require.NoError(t, err)
	load.requireNoFailure(t)
}
