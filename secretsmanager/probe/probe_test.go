package probe_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

func TestEveryPhaseIsToldFromEveryOther(t *testing.T) {
	const accepts, presents, refuses = "behind server accepts", "behind server presents", "behind server refuses"
	p := rotate(t, []string{"ca"}, webhookSpecs()...)
	results := []*secretsmanager.Result{p.before, p.trust, p.switched, p.done}
	// A row is the phase of the server, and a column that of the result.
	want := [4][4][]string{
		{nil, {accepts}, {accepts, presents}, {accepts, presents, refuses}},
		{{refuses}, nil, {presents}, {presents, refuses}},
		{{presents, refuses}, {presents}, nil, {refuses}},
		{{accepts, presents, refuses}, {accepts, presents}, {accepts}, nil},
	}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for row, running := range results {
			config := mutualTLS(t, running.Data("webhook"))
			config.MaxVersion = version
			cluster := webhookAt(serve(t, config))
			for column, result := range results {
				assert.Equal(t, want[row][column], faults(run(t, result, cluster)), "%s, server %d, result %d", tls.VersionName(version), row, column)
			}
		}
	}
}

func TestServerOfAnIntermediateFollowsTheParentsSwitch(t *testing.T) {
	p := rotate(t, []string{"root"},
		secretsmanager.CASpec{Name: "root"},
		secretsmanager.CASpec{Name: "ca", Parent: "root"},
		secretsmanager.CertificateSpec{Name: "webhook", CA: "ca", Hosts: []string{"127.0.0.1"}},
	)
	gate := func(running *secretsmanager.Result) error {
		cluster := webhookAt(serve(t, mutualTLS(t, running.Data("webhook"))))
		cluster.Vouch = vouchForAll
		return cluster.Gate(t.Context(), p.switched, []string{"root"})
	}
	require.ErrorContains(t, gate(p.trust), `not from the present key of "root"`)
	require.NoError(t, gate(p.switched))
}

func TestOlderLeafIsBehindButHoldsNoRotationOfItsCA(t *testing.T) {
	p := rotate(t, []string{"webhook"}, webhookSpecs()...)
	cluster := webhookAt(serve(t, mutualTLS(t, p.before.Data("webhook"))))
	cluster.Vouch = vouchForAll
	report := run(t, p.done, cluster)
	require.ErrorContains(t, report.Err("webhook"), `another certificate than the stored "webhook"`)
	require.NoError(t, report.Err("ca"))
}

func TestExpiredLeafIsBehind(t *testing.T) {
	result := rotate(t, []string{"webhook"}, webhookSpecs()...).before
	ca, err := pki.LoadCA(result.Data("ca")["ca.crt"], result.Data("ca")["ca.key"])
	require.NoError(t, err)
	expired, err := ca.Issue(pki.Request{Hosts: []string{"localhost"}, Now: time.Now().Add(-2 * time.Minute), Validity: time.Minute})
	require.NoError(t, err)
	config := mutualTLS(t, result.Data("webhook"))
	config.Certificates = []tls.Certificate{expired.TLS()}
	assert.ErrorContains(t, run(t, result, webhookAt(serve(t, config))).Err(), "is behind: its certificate expired")
}

func TestForeignCAIsBehindUnlessItIsNamed(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).before
	foreign, err := pki.NewCA(pki.CARequest{CommonName: "corporate"})
	require.NoError(t, err)
	config := mutualTLS(t, result.Data("webhook"))
	config.ClientCAs.AddCert(foreign.X509())
	cluster := webhookAt(serve(t, config))
	assert.ErrorContains(t, run(t, result, cluster).Err("ca"), `it accepts "CN=corporate"`)
	cluster.ForeignCAs = []*x509.Certificate{foreign.X509()}
	assert.Empty(t, faults(run(t, result, cluster)))
}

func TestNoWordCountsForAServerThatDoesNotAnswer(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).before
	for address, reason := range map[string]string{closedAddress(t): "connection refused", listen(t).Addr().String(): "time limit"} {
		cluster := webhookAt(address)
		cluster.Vouch, cluster.Timeout = vouchForAll, time.Second
		err := cluster.Gate(t.Context(), result, []string{"ca"})
		var held *probe.NotCurrentError
		require.ErrorAs(t, err, &held)
		require.Len(t, held.Findings, 1)
		assert.Equal(t, probe.Unproven, held.Findings[0].State)
		assert.Equal(t, address, held.Findings[0].Name)
		assert.ErrorContains(t, err, reason)
	}
}

func TestWhatIsUnseenHoldsTheGateUntilItIsVouchedFor(t *testing.T) {
	result := rotate(t, []string{"ca"}, append(webhookSpecs(),
		secretsmanager.KubeconfigSpec{Name: "scheduler", CA: "ca", Server: "127.0.0.1", CommonName: "scheduler"},
		secretsmanager.SSHKeySpec{Name: "ssh"},
	)...).trust
	cluster := webhookAt(serve(t, mutualTLS(t, result.Data("webhook"))))
	holding := func(vouched ...string) (names []string) {
		cluster.Vouch = func(present *secretsmanager.Result, f probe.Finding) bool {
			return present == result && slices.Contains(vouched, f.Name)
		}
		var held *probe.NotCurrentError
		if err := cluster.Gate(t.Context(), result, []string{"ca"}); err != nil {
			require.ErrorAs(t, err, &held)
			for _, f := range held.Findings {
				names = append(names, f.Name)
			}
		}
		return names
	}
	assert.Equal(t, []string{"scheduler", "ca"}, holding())
	assert.Equal(t, []string{"scheduler"}, holding("ca"))
	assert.Empty(t, holding("ca", "scheduler"))
	assert.ErrorContains(t, cluster.Gate(t.Context(), result, []string{"ssh"}), "authorized_keys")
	assert.ErrorContains(t, cluster.Gate(t.Context(), result, []string{"typo"}), `no secret "typo"`)
}

func TestAddressesAreReadAsPeopleTypeThemAndDialledOnce(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).before
	var mu sync.Mutex
	var dialled []string
	run(t, result, probe.Cluster{
		Etcd:      []string{" Etcd.Example. ", "etcd.example:2379", "https://etcd.example:2379/"},
		EtcdPeers: []string{"fd00::1"},
		Kubelets:  []string{"\ufeff192.0.2.1\r\n"},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			mu.Lock()
			defer mu.Unlock()
			dialled = append(dialled, address)
			return nil, errors.New("the test has no network")
		},
	})
	assert.ElementsMatch(t, []string{"etcd.example:2379", "[fd00::1]:2380", "192.0.2.1:10250"}, dialled)
}

func TestBadClusterIsRefusedBeforeAnyDial(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).before
	one := []string{"127.0.0.1:1"}
	for want, cluster := range map[string]probe.Cluster{
		"field Etcd[1]":         {Etcd: []string{"a", "http://b"}},
		"has a path":            {Kubelets: []string{"https://a/metrics"}},
		"field NodeRanges[0]":   {NodeRanges: []string{"everywhere"}},
		"only be listed with":   {NodeRanges: []string{"10.0.0.0/8"}},
		"field Login":           {APIServers: one},
		"field ForeignCAs":      {Etcd: one, ForeignCAs: []*x509.Certificate{nil}},
		"must not be negative":  {Etcd: one, Concurrency: -1},
		`no certificate "typo"`: {Servers: []probe.Server{{Address: one[0], Certificate: "typo"}}},
		`no CA "typo"`:          {Servers: []probe.Server{{Address: one[0], Certificate: "webhook", ClientCA: "typo"}}},
	} {
		cluster.Dial = func(context.Context, string, string) (net.Conn, error) {
			t.Error("it dialled")
			return nil, errors.New("the test has no network")
		}
		_, err := probe.Run(t.Context(), result, cluster)
		assert.ErrorContains(t, err, want)
	}
	_, err := probe.Run(t.Context(), nil, probe.Cluster{})
	assert.ErrorContains(t, err, "nil")
}

func TestConcurrencyIsBoundedAndTheErrorIsShort(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).before
	var running, excess atomic.Int64
	cluster := probe.Cluster{Concurrency: 3, Vouch: vouchForAll, Dial: func(context.Context, string, string) (net.Conn, error) {
		if running.Add(1) > 3 {
			excess.Add(1)
		}
		defer running.Add(-1)
		time.Sleep(time.Millisecond)
		return nil, errors.New("the test has no network")
	}}
	for i := range 100 {
		cluster.Kubelets = append(cluster.Kubelets, fmt.Sprintf("node-%d", i))
	}
	err := cluster.Gate(t.Context(), result, []string{"ca"})
	assert.Zero(t, excess.Load())
	assert.ErrorContains(t, err, "and 95 more")
	assert.EqualError(t, cluster.Gate(t.Context(), result, []string{"ca"}), err.Error(), "the same state gives the same text")
}

func TestCancelledRunGivesNoReport(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).before
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := probe.Run(ctx, result, webhookAt(listen(t).Addr().String()))
	assert.ErrorIs(t, err, context.Canceled)
}

func TestPanicOfDialReachesTheCaller(t *testing.T) {
	result := rotate(t, []string{"ca"}, webhookSpecs()...).before
	cluster := probe.Cluster{Etcd: []string{"etcd"}, Dial: func(context.Context, string, string) (net.Conn, error) { panic("no tunnel") }}
	assert.PanicsWithValue(t, "no tunnel", func() { run(t, result, cluster) })
}
