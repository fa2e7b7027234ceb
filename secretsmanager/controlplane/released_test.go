package controlplane_test

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// The file has the specs as the first version gave them. A spec that differs reissues a secret.
func TestAConfigWithoutMachinesHasTheSpecsOfTheFirstVersion(t *testing.T) {
	t.Parallel()
	var got strings.Builder
	for _, config := range []controlplane.Config{
		{Endpoint: "api.example.com:6443"},
		{Endpoint: "192.0.2.1", ExternalEtcd: true, UserKubeconfig: true, Clients: []controlplane.Client{{Name: "ci", Groups: []string{"ci"}}}},
		{
			Endpoint: "[2001:db8::1]:8443", InternalEndpoint: "api.internal", NodeName: "Node-1.example.com", ClusterName: "demo", ClusterDomain: "demo.local",
			ServiceCIDRs: []string{"fd00::/108", "10.0.0.0/16"}, Hosts: []string{"lb.example.com"}, EtcdHosts: []string{"192.0.2.7"},
			Key: pki.RSA2048, Validity: 90 * 24 * time.Hour, ExtraCAs: []string{"client-ca", "admin-ca", "kubelet-ca", "etcd-peer-ca"},
		},
	} {
		specs, err := controlplane.Specs(config)
		require.NoError(t, err)
		for _, spec := range specs {
			value := reflect.ValueOf(spec)
			got.WriteString(value.Type().Name())
			for field, v := range value.Fields() {
				// These two matter only once ExtraCAs change.
				if !v.IsZero() && field.Name != "SplitFrom" && field.Name != "Absorbs" {
					fmt.Fprintf(&got, " %s=%v", field.Name, v)
				}
			}
			got.WriteString("\n")
		}
		got.WriteString("--\n")
	}
	want, err := os.ReadFile("testdata/specs-v1.txt")
	require.NoError(t, err)
	assert.Equal(t, string(want), got.String())
}
