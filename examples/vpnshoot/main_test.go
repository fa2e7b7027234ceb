package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryContractPrintsFreshManifests(t *testing.T) {
	for contract, mark := range map[string]string{"Legacy ": "type: LoadBalancer", "reversed": "name: POD_NETWORK", "vpn2": "name: vpn-shoot-init"} {
		first, err := manifests(contract, "1.34", "vpn:1")
		require.NoError(t, err)
		assert.Contains(t, string(first), mark)
		assert.Equal(t, 1, strings.Count(string(first), "\n  tls.key: "))
		assert.NotContains(t, string(first), "PodSecurityPolicy")

		second, err := manifests(contract, "1.34", "vpn:1")
		require.NoError(t, err)
		assert.NotEqual(t, first, second)
	}
}

func TestKubernetesVersion(t *testing.T) {
	text, err := manifests("reversed", "v1.24.3", "vpn:1")
	require.NoError(t, err)
	assert.Contains(t, string(text), "kind: PodSecurityPolicy")

	_, err = manifests("vpn2", "1.24", "vpn:1")
	require.ErrorContains(t, err, "1.25 or later")
	_, err = manifests("other", "1.34", "vpn:1")
	require.ErrorContains(t, err, `"legacy", "reversed", "vpn2"`)
}
