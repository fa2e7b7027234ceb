package join_test

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

func TestClusterOfFollowsThePhases(t *testing.T) {
	cp := controlplanetest.New(t, controlplane.Config{Endpoint: "api.example.com:6443"})
	enter := func(phase secretsmanager.Phase) join.Cluster {
		cluster, err := join.ClusterOf(cp.Config, cp.Rotate(secretsmanager.Rotation{ID: "1", Names: []string{controlplane.CA}, To: phase}))
		require.NoError(t, err)
		return cluster
	}
	trust, switched, done := enter(secretsmanager.PhaseTrust), enter(secretsmanager.PhaseSwitch), enter(secretsmanager.PhaseDone)
	assert.Equal(t, "https://api.example.com:6443", trust.Server)
	require.Len(t, trust.CAs, 2)
	old, next := trust.CAs[:1], trust.CAs[1:]
	assert.Equal(t, old, trust.ClientSigner)
	assert.ElementsMatch(t, trust.CAs, switched.CAs)
	assert.Equal(t, next, switched.ClientSigner[:1])
	assert.Equal(t, switched.ClientSigner, switched.ServingSigner)
	require.Len(t, switched.ClientSigner, 2)
	assert.NoError(t, switched.ClientSigner[1].CheckSignatureFrom(old[0]), "the cross certificate")
	assert.True(t, done.Versions["ca"].After(switched.Versions["ca"]))
	done.Versions = nil
	assert.Equal(t, join.Cluster{Server: trust.Server, CAs: next, CallerCAs: next, ClientSigner: next, ServingSigner: next}, done)
}

func TestClusterOfNamesTheSignersOfTheFlags(t *testing.T) {
	for _, config := range []controlplane.Config{
		{},
		{ExtraCAs: []string{controlplane.ClientCA}},
		{ExtraCAs: []string{controlplane.KubeletCA}},
		{Identities: controlplane.Gardener},
		{Identities: controlplane.OpenShift, InternalEndpoint: "internal.example.com"},
	} {
		cp, dir := controlplanetest.New(t, config), t.TempDir()
		require.NoError(t, controlplane.WriteKubeadm(dir, cp.Result))
		flags, err := controlplane.Flags(cp.Config, controlplane.Machine{Dir: dir})
		require.NoError(t, err)
		signer := func(name string) (certs join.Certificates) {
			for _, flag := range flags.ControllerManager {
				if key, path, _ := strings.Cut(flag, "="); key == "--cluster-signing-cert-file" || key == "--cluster-signing-"+name+"-cert-file" {
					require.NoError(t, certs.UnmarshalText((&node{t: t}).read(path)))
				}
			}
			return certs
		}
		cluster, err := join.ClusterOf(cp.Config, cp.Result)
		require.NoError(t, err)
		assert.Equal(t, signer("kubelet-client"), cluster.ClientSigner)
		assert.Equal(t, signer("kubelet-serving"), cluster.ServingSigner)
		var caller join.Certificates
		require.NoError(t, caller.UnmarshalText(cp.Data("kube-apiserver-kubelet-client")["tls.crt"]))
		assert.NoError(t, caller[0].CheckSignatureFrom(cluster.CallerCAs[0]))
		assert.Equal(t, config.InternalEndpoint != "", cluster.Server == "https://internal.example.com")
	}
}

func TestClusterOfRefusesAResultWithoutItsCAs(t *testing.T) {
	cp := controlplanetest.New(t)
	_, err := join.ClusterOf(cp.Config, nil)
	require.ErrorContains(t, err, `no usable CA "ca"`)
	cp.Config.ExtraCAs = []string{controlplane.KubeletCA}
	_, err = join.ClusterOf(cp.Config, cp.Result)
	require.ErrorContains(t, err, `no usable CA "kubelet-ca"`)
}

func TestClusterTravelsAsJSONWithNoKey(t *testing.T) {
	cp := controlplanetest.New(t)
	cluster, err := join.ClusterOf(cp.Config, cp.Result)
	require.NoError(t, err)
	sent, err := json.Marshal(cluster)
	require.NoError(t, err)
	var received join.Cluster
	require.NoError(t, json.Unmarshal(sent, &received))
	assert.Equal(t, cluster, received)

	ca := cp.Data(controlplane.CA)
	require.NoError(t, received.CAs.UnmarshalText(slices.Concat(ca["ca.key"], ca["ca.crt"])))
	assert.Equal(t, cluster.CAs, received.CAs)
}

func TestPinIsOpenSSLs(t *testing.T) {
	ca := newCA(t, "ca")
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `$0 x509 -pubkey -noout | $0 pkey -pubin -outform der | $0 dgst -sha256 -r`, testenv.Program(t, "openssl"))
	cmd.Stdin = strings.NewReader(string(ca.CertPEM()))
	out, err := cmd.Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"sha256:" + strings.Fields(string(out))[0]}, join.Cluster{CAs: certificatesOf(ca)}.Pins())
}

func TestKubeadmJoin(t *testing.T) {
	cluster, token := join.Cluster{CAs: certificatesOf(newCA(t, "old"), newCA(t, "next"))}, newToken(t)
	pins := " --discovery-token-ca-cert-hash " + cluster.Pins()[0] + " --discovery-token-ca-cert-hash " + cluster.Pins()[1]
	for server, address := range map[string]string{
		" API.example.com.:6443":  "api.example.com:6443",
		"https://api.example.com": "api.example.com:443",
		"2001:db8::1":             "'[2001:db8::1]:443'",
	} {
		cluster.Server = server
		line, err := cluster.KubeadmJoin(token)
		require.NoError(t, err)
		assert.Equal(t, "kubeadm join "+address+" --token "+token.Reveal()+pins, line)
	}
	for server, message := range map[string]string{"https://example.com/tenant": "has a path", "a;reboot": "field Server", "": "field Server"} {
		cluster.Server = server
		_, err := cluster.KubeadmJoin(token)
		assert.ErrorContains(t, err, message)
	}
	cluster.Server, token.Expires = "api.example.com", time.Now().Add(-time.Second)
	_, err := cluster.KubeadmJoin(token)
	assert.ErrorContains(t, err, "expired")
	_, err = join.Cluster{Server: "api.example.com"}.KubeadmJoin(newToken(t))
	assert.ErrorContains(t, err, "field CAs: is required")
}
