package probe_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/driver"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

// The probe finds each server's secrets by name. This holds it to the files that the flags name, in
// every phase of a change of CAs, since a mismatch would hold a rotation for ever.
func TestServersOnTheirFilesAreCurrentWhileCAsChange(t *testing.T) {
	all := []string{controlplane.ClientCA, controlplane.ControlPlaneCA, controlplane.AdminCA, controlplane.KubeletCA, controlplane.EtcdPeerCA}
	open := func(context.Context, *secretsmanager.Result, []string) error { return nil }
	d, err := driver.New(secretsmanager.NewMemoryStore(), driver.Options{Gate: open})
	require.NoError(t, err)
	steps := 0
	for _, config := range []controlplane.Config{
		{}, {ExtraCAs: all[:1]}, {ExtraCAs: all}, {ExtraCAs: all[2:]}, {},
		{Identities: controlplane.Gardener}, {}, {Identities: controlplane.OpenShift}, {},
	} {
		config.Endpoint, config.ServiceAccountKey = "127.0.0.1:6443", pki.ECDSAP256
		specs, err := controlplane.Specs(config)
		require.NoError(t, err)
		result, err := d.Manager().Generate(t.Context(), specs...)
		require.NoError(t, err)
		for moving := true; moving; steps++ {
			require.Less(t, steps, 100)
			for _, f := range run(t, result, serveFiles(t, config, result)).Findings {
				assert.NotEqual(t, probe.Behind, f.State, "%v %v: %v", config.Identities, config.ExtraCAs, f)
				if f.Check == probe.Presents && f.Part != probe.Node {
					assert.Equal(t, probe.Current, f.State, f)
				}
			}
			outcome, err := d.Step(t.Context(), driver.Request{}, specs...)
			require.NoError(t, err)
			result, moving = outcome.Result, len(outcome.Automatic) > 0
		}
		removed := slices.DeleteFunc(slices.Clone(all), func(ca string) bool { return slices.Contains(controlplane.CAs(specs), ca) })
		_, err = d.Manager().Cleanup(t.Context(), specs, removed...)
		require.NoError(t, err)
	}
	assert.Greater(t, steps, 14, "the changes went through phases")
}

// serveFiles answers handshakes as the servers would on their files. They answer each request with 404.
func serveFiles(t *testing.T, config controlplane.Config, result *secretsmanager.Result) probe.Cluster {
	files, err := controlplane.FilesOf(config, result, "")
	require.NoError(t, err)
	read := func(flags []string, name string) []byte {
		flag := flags[slices.IndexFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--"+name+"=") })]
		for _, file := range files.Files {
			if strings.HasSuffix(flag, "/etc/kubernetes/"+file.Path) {
				return file.Data()
			}
		}
		require.FailNow(t, "no file", flag)
		return nil
	}
	server := func(flags []string, cert, key string, bundles ...string) []string {
		data := secretsmanager.Material{"tls.crt": read(flags, cert), "tls.key": read(flags, key)}
		for _, bundle := range bundles {
			data["ca.crt"] = append(data["ca.crt"], read(flags, bundle)...)
		}
		running := startWebhook(data)
		t.Cleanup(running.Close)
		return []string{running.URL}
	}
	return probe.Cluster{
		Login:      controlplane.Scheduler,
		Kubelets:   []string{serveKubelet(t, config, result)},
		APIServers: server(files.Flags.APIServer, "tls-cert-file", "tls-private-key-file", "client-ca-file", "requestheader-client-ca-file"),
		Etcd:       server(files.Flags.Etcd, "cert-file", "key-file", "trusted-ca-file"),
		EtcdPeers:  server(files.Flags.Etcd, "peer-cert-file", "peer-key-file", "peer-trusted-ca-file"),
	}
}

// serveKubelet answers handshakes as a kubelet would that was updated in the phase of the result.
func serveKubelet(t *testing.T, config controlplane.Config, result *secretsmanager.Result) string {
	nodes, err := controlplane.NodesOf(config, result)
	require.NoError(t, err)
	signer, err := pki.LoadCA(result.Data(nodes.ServingSigner)["ca.crt"], result.Data(nodes.ServingSigner)["ca.key"])
	require.NoError(t, err)
	serving, err := signer.Issue(pki.Request{Hosts: []string{"127.0.0.1"}})
	require.NoError(t, err)
	key, err := serving.KeyPEM()
	require.NoError(t, err)
	callers := result.Data(nodes.Callers)["bundle.crt"]
	return serve(t, mutualTLS(t, secretsmanager.Material{"tls.crt": serving.CertPEM(), "tls.key": key, "ca.crt": callers}))
}
