package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

func TestCheckFailsIfTheNodesCannotBeListed(t *testing.T) {
	unlisted := probe.Finding{Part: probe.Node, Name: "*", State: probe.Unproven}
	down := probe.Finding{Part: probe.APIServer, Name: "192.0.2.1:6443", State: probe.Unproven}
	assert.Equal(t, []string{"the Nodes cannot be listed"}, notCurrent([]probe.Finding{unlisted}))
	assert.Equal(t, []string{down.Name}, notCurrent([]probe.Finding{unlisted, down}))
}

func TestCheckLeavesAnExternalEtcdAlone(t *testing.T) {
	cluster, err := clusterOf(options{}, controlplane.Config{
		Endpoint: "192.0.2.1:6443", ExternalEtcd: true,
		Machines: []controlplane.Machine{{Name: "cp1", Address: "192.0.2.1", Etcd: "192.0.2.8:2379,192.0.2.9:2379"}},
	})
	require.NoError(t, err)
	assert.Equal(t, probe.Cluster{Login: "super-admin", APIServers: []string{"192.0.2.1:6443"}}, cluster)
}
