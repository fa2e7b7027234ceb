package probe_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

func vouchForUses(_ *secretsmanager.Result, f probe.Finding) bool { return f.Check == probe.Uses }

func TestLeftoverCAHoldsOnlyTheEndOfARotation(t *testing.T) {
	p := rotate(t, []string{"ca"}, webhookSpecs()...)
	lastYears, err := pki.NewCA(pki.CARequest{CommonName: "ca"})
	require.NoError(t, err)
	gate := func(result *secretsmanager.Result, names ...string) error {
		config := mutualTLS(t, result.Data("webhook"))
		config.ClientCAs.AddCert(lastYears.X509())
		cluster := webhookAt(serve(t, config))
		cluster.Vouch = vouchForUses
		return cluster.Gate(t.Context(), result, names)
	}
	assert.NoError(t, gate(p.trust, "ca"))
	assert.NoError(t, gate(p.switched, "ca"))
	assert.ErrorContains(t, gate(p.done, "ca"), "neither in its bundle")
	assert.ErrorContains(t, gate(p.trust), "neither in its bundle", "with no names, every finding counts")
}

func TestServerThatVerifiesClientsNeedsItsClientCA(t *testing.T) {
	p := rotate(t, []string{"ca"}, webhookSpecs()...)
	gate := func(address string) error {
		cluster := probe.Cluster{Servers: []probe.Server{{Address: address, Certificate: "webhook"}}, Vouch: vouchForUses}
		return cluster.Gate(t.Context(), p.trust, []string{"ca"})
	}
	assert.ErrorContains(t, gate(serve(t, mutualTLS(t, p.before.Data("webhook")))), "set its ClientCA")

	noClients := mutualTLS(t, p.trust.Data("webhook"))
	noClients.ClientAuth = tls.NoClientCert
	assert.NoError(t, gate(serve(t, noClients)))
}

func TestLoadBalancerDoesNotAnswerForEveryMachine(t *testing.T) {
	specs, err := controlplane.Specs(controlplane.Config{
		Endpoint: "192.0.2.100:6443", ServiceAccountKey: pki.ECDSAP256,
		Machines: []controlplane.Machine{{Name: "cp1", Address: "192.0.2.1"}, {Name: "cp2", Address: "192.0.2.2"}},
	})
	require.NoError(t, err)
	result := rotate(t, []string{controlplane.CA}, specs...).trust
	first := startWebhook(result.Data(controlplane.MachineSecret(controlplane.APIServer, "cp1")))
	defer first.Close()
	// Every address leads to the first machine.
	notAsked := func(root string, addresses ...string) (holders []string) {
		err := probe.Cluster{
			APIServers: addresses, Login: "super-admin", Vouch: vouchForUses,
			Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, first.Listener.Addr().String())
			},
		}.Gate(t.Context(), result, []string{root})
		var held *probe.NotCurrentError
		require.ErrorAs(t, err, &held)
		for _, f := range held.Findings {
			if f.Part == probe.Holder {
				holders = append(holders, fmt.Sprint(f.Name, ": ", f.Reason))
			}
		}
		return holders
	}
	for _, root := range []string{controlplane.CA, controlplane.ServiceAccountKey, controlplane.EncryptionKey} {
		assert.Equal(t, []string{"kube-apiserver.cp2: it was not asked, and 192.0.2.100:6443 may be a load balancer"}, notAsked(root, "192.0.2.100"))
	}
	assert.Len(t, notAsked(controlplane.CA, "192.0.2.1", "192.0.2.100"), 1)
	assert.Empty(t, notAsked(controlplane.CA, "192.0.2.1"), "cp2 may run no API server, and that is the caller's to say")
}

// An objection is stored, so one that differed each time would be written at each step.
func TestObjectionHasNoPortOrTime(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).trust
	for want, failure := range map[string]error{
		"cannot be looked up": &net.OpError{Op: "dial", Err: &net.DNSError{Name: "etcd", Err: "read udp 127.0.0.1:40404: connection refused"}},
		"has expired":         &tls.CertificateVerificationError{Err: x509.CertificateInvalidError{Reason: x509.Expired, Detail: "current time 40404"}},
	} {
		cluster := webhookAt("webhook.example")
		cluster.Dial = func(context.Context, string, string) (net.Conn, error) { return nil, failure }
		err := cluster.Gate(t.Context(), result, []string{"ca"})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "40404")
	}
}
