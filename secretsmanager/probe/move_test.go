package probe_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

// change returns a set before its specs change, and in each phase of the rotation that this starts.
func change(t *testing.T, from, to []secretsmanager.Spec, names ...string) []*secretsmanager.Result {
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	var results []*secretsmanager.Result
	add := func(result *secretsmanager.Result, err error) {
		require.NoError(t, err)
		results = append(results, result)
	}
	add(manager.Generate(t.Context(), from...))
	add(manager.Generate(t.Context(), to...))
	for _, phase := range []secretsmanager.Phase{secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		add(manager.Rotate(t.Context(), secretsmanager.Rotation{ID: "1", Names: names, To: phase}, to...))
	}
	return results
}

func TestGateFollowsALeafToAnotherCA(t *testing.T) {
	leaf := func(ca string) secretsmanager.Spec {
		return secretsmanager.CertificateSpec{Name: "webhook", CA: ca, Hosts: []string{"127.0.0.1"}}
	}
	old := secretsmanager.CASpec{Name: "old"}
	for name, c := range map[string]struct {
		to      []secretsmanager.Spec
		rotates string
	}{
		"split":    {[]secretsmanager.Spec{old, secretsmanager.CASpec{Name: "ca", SplitFrom: "old"}, leaf("ca")}, "ca"},
		"absorbed": {[]secretsmanager.Spec{secretsmanager.CASpec{Name: "ca", Absorbs: []string{"old"}}, leaf("ca")}, "webhook"},
	} {
		results := change(t, []secretsmanager.Spec{old, leaf("old")}, c.to, c.rotates)
		gate := func(running, present *secretsmanager.Result) error {
			cluster := webhookAt(serve(t, mutualTLS(t, running.Data("webhook"))))
			cluster.Vouch = vouchForAll
			return cluster.Gate(t.Context(), present, []string{c.rotates})
		}
		assert.ErrorContains(t, gate(results[0], results[1]), "it does not accept", name)
		assert.ErrorContains(t, gate(results[1], results[2]), `not from the present key of "ca"`, name)
		atSwitch := webhookAt(serve(t, mutualTLS(t, results[2].Data("webhook"))))
		assert.ErrorContains(t, run(t, results[3], atSwitch).Err("ca"), "neither in its bundle", name)
		for _, result := range results[1:] {
			assert.NoError(t, gate(result, result), name)
		}
	}
}

func TestKubeletIsJudgedByTheCAThatSignsKubelets(t *testing.T) {
	ca := secretsmanager.CASpec{Name: "ca"}
	admin := secretsmanager.CertificateSpec{Name: "admin", CA: "ca", CommonName: "admin"}
	verdict := func(present *secretsmanager.Result, signer *pki.CA, callers string, sent ...[]byte) []string {
		serving, err := signer.Issue(pki.Request{Hosts: []string{"127.0.0.1"}})
		require.NoError(t, err)
		config := mutualTLS(t, present.Data("admin"))
		config.ClientCAs = x509.NewCertPool()
		config.ClientCAs.AppendCertsFromPEM(present.Data(callers)["bundle.crt"])
		config.Certificates = []tls.Certificate{serving.TLS()}
		config.Certificates[0].Certificate = append(config.Certificates[0].Certificate, sent...)
		return faults(run(t, present, probe.Cluster{Kubelets: []string{serve(t, config)}}))
	}
	signerOf := func(result *secretsmanager.Result, name string) *pki.CA {
		signer, err := pki.LoadCA(result.Data(name)["ca.crt"], result.Data(name)["ca.key"])
		require.NoError(t, err)
		return signer
	}
	split := func(name string) *secretsmanager.Result {
		return change(t, []secretsmanager.Spec{ca, admin}, []secretsmanager.Spec{ca, admin, secretsmanager.CASpec{Name: name, SplitFrom: "ca"}}, name)[2]
	}
	behind := []string{"behind kubelet presents"}

	switched := split("kubelet-ca")
	assert.Equal(t, behind, verdict(switched, signerOf(switched, "ca"), "kubelet-ca"))
	assert.Empty(t, verdict(switched, signerOf(switched, "kubelet-ca"), "kubelet-ca"))

	switched = split("client-ca")
	assert.Equal(t, behind, verdict(switched, signerOf(switched, "ca"), "client-ca"))
	assert.Empty(t, verdict(switched, signerOf(switched, "client-ca"), "client-ca"))
	own, err := pki.NewCA(pki.CARequest{CommonName: "node-ca"})
	require.NoError(t, err)
	assert.Empty(t, verdict(switched, own, "client-ca", own.X509().Raw), "it signs its own")
	assert.Equal(t, behind, verdict(switched, own, "client-ca"), "it may be from a CA that was dropped")
}
