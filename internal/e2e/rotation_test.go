package e2e_test

import (
	"crypto/tls"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/reencrypt"
)

// busyPlane is a control plane with two API servers, under load.
type busyPlane struct {
	*plane
	load *load
	// soak is the number of rounds of load after each step of a rollout.
	soak int
	// phase, result and credentials are those of the latest rollout.
	phase       string
	result      *secretsmanager.Result
	credentials map[string]*rest.Config
}

func startBusyPlane(t *testing.T, soak int) *busyPlane {
	p := &busyPlane{plane: newPlane(t, p256Config(""), 2), soak: soak, phase: "first"}
	p.result = p.boot(t)
	p.credentials = p.storedCredentials(t, p.result)
	maps.Copy(p.credentials, p.issuedCredentials(t))
	p.makeAdmins(t, "system:authenticated", p.credentials["static token"])
	p.load = startLoad(t, p.servers)
	p.load.add(t, p.phase, p.credentials)
	p.load.soak(t, 2)
	return p
}

// storedCredentials can be in use before any server has the phase's files.
func (p *plane) storedCredentials(t testing.TB, result *secretsmanager.Result) map[string]*rest.Config {
	token, err := controlplane.HealthCheckToken(result)
	require.NoError(t, err)
	configs := map[string]*rest.Config{
		"static token": p.servers[0].withToken(t, token),
		"front proxy":  proxying(p.servers[0].withCertificate(t, result.Data("front-proxy-client")), "jo"),
	}
	for _, config := range configs {
		config.CAData = result.Data(secretsmanager.BundleName(controlplane.CA))[secretsmanager.DataCACert]
	}
	configs["kubeconfig"] = restConfig(t, result.Data(controlplane.Admin)[secretsmanager.DataKubeconfig])
	return configs
}

// issuedCredentials come from the first API server and the controller manager.
func (p *plane) issuedCredentials(t testing.TB) map[string]*rest.Config {
	return map[string]*rest.Config{"service account": p.servers[0].accountToken(t), "CSR": p.throughCSR(t, identity{"jo"})}
}

// rollOut takes one component after the other to a result, and restarts only those that must.
// Clients of the last phase and of this one run side by side. halfway is called while the first API
// server has the new files and the second the old.
func (p *busyPlane) rollOut(t *testing.T, phase string, result *secretsmanager.Result, halfway func()) {
	t.Logf("%s: %+v", phase, controlplane.RolloutOf(result))
	p.load.keepOnly(p.phase)
	p.phase, p.result, p.credentials = phase, result, p.storedCredentials(t, result)
	p.load.add(t, phase, p.credentials)

	p.load.locked(func() { // etcd has one member, so the clients pause
		if p.etcd.write(t, result); needsRestart(p.etcd, result) {
			p.etcd.start(t)
			for _, server := range p.servers {
				server.await(t)
			}
		}
	})
	p.load.soak(t, p.soak)

	p.rollServer(t, 0)
	if p.controllers.write(t, result); needsRestart(p.controllers, result) {
		p.startControllers(t)
	}
	issued := p.issuedCredentials(t)
	maps.Copy(p.credentials, issued)
	p.load.add(t, phase, issued)
	p.load.soak(t, p.soak)
	if halfway != nil {
		halfway()
	}

	p.rollServer(t, 1)
	p.load.soak(t, p.soak)
}

func (p *busyPlane) rollServer(t *testing.T, i int) {
	server := p.servers[i]
	if needsRestart(server.component, p.result) {
		p.load.without(i, func() {
			server.write(t, p.result)
			server.restart(t)
		})
		return
	}
	server.write(t, p.result)
	server.awaitReload(t)
}

// awaitReload returns once a handshake shows the certificate and the client CAs of the server's files.
func (s apiServer) awaitReload(t testing.TB) {
	t.Helper()
	serving, err := pki.ParseCertificates(readFile(t, s.file("pki/apiserver.crt")))
	require.NoError(t, err)
	cas, err := pki.ParseCertificates(slices.Concat(readFile(t, s.file("pki/ca.crt")), readFile(t, s.file("pki/front-proxy-ca.crt"))))
	require.NoError(t, err)
	want := map[string]bool{}
	for _, ca := range cas {
		want[string(ca.RawSubject)] = true
	}
	testenv.Await(t, s.process, func() error {
		config, accepted := tlsConfig(t, s.anonymous(t)), map[string]bool{}
		config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			for _, subject := range request.AcceptableCAs {
				accepted[string(subject)] = true
			}
			return &tls.Certificate{}, nil
		}
		conn, err := tls.Dial("tcp", s.address, config)
		if err != nil {
			return err
		}
		defer conn.Close()
		if !conn.ConnectionState().PeerCertificates[0].Equal(serving[0]) || !maps.Equal(want, accepted) {
			return errors.New("the server has not reloaded its files")
		}
		return nil
	})
}

func (p *plane) reencrypt(t testing.TB, result *secretsmanager.Result) (reencrypt.Progress, error) {
	var configs []*rest.Config
	for _, server := range p.servers {
		configs = append(configs, server.adminConfig(t))
	}
	return reencrypt.Run(t.Context(), result.Secret(controlplane.EncryptionKey), configs, reencrypt.Options{})
}

// requireEncrypted requires that all Secrets are stored under the one key that a finished rotation leaves.
func (p *plane) requireEncrypted(t testing.TB, result *secretsmanager.Result) {
	t.Helper()
	config, err := encryptionconfig.Parse(result.Data(controlplane.EncryptionKey)[secretsmanager.DataEncryptionConfig])
	require.NoError(t, err)
	require.Len(t, config.KeyNames(), 1)
	for key, raw := range p.inEtcd(t, "secrets/") {
		require.True(t, strings.HasPrefix(raw, "k8s:enc:secretbox:v1:"+config.KeyNames()[0]+":"), "%s is stored as %.40q", key, raw)
	}
}

func (p *busyPlane) requireNoFailure(t *testing.T) (requests int) {
	t.Helper()
	p.load.locked(func() {
		requests = p.load.requests
		t.Logf("%d requests so far", requests)
		require.Empty(t, p.load.failures)
	})
	return requests
}

func TestRotationFailsNoRequest(t *testing.T) {
	t.Parallel()
	p := startBusyPlane(t, 7)
	first, old := p.result, p.credentials
	before := p.requireNoFailure(t)

	p.rollOut(t, "trust", p.rotate(t, "all", secretsmanager.PhaseTrust, rotating...), nil)
	p.rollOut(t, "switch", p.rotate(t, "all", secretsmanager.PhaseSwitch, rotating...), func() {
		progress, err := p.reencrypt(t, p.result)
		var lagging *reencrypt.LaggingError
		require.ErrorAs(t, err, &lagging)
		assert.Equal(t, "https://"+p.servers[1].address, lagging.Server)
		assert.NotEmpty(t, lagging.Loaded)
		assert.Zero(t, progress.Rewritten)
	})
	_, err := p.reencrypt(t, p.result)
	require.NoError(t, err)
	p.rollOut(t, "done", p.rotate(t, "all", secretsmanager.PhaseDone, rotating...), nil)
	require.GreaterOrEqual(t, p.requireNoFailure(t)-before, 2000)

	for _, server := range p.servers {
		for kind, config := range old {
			server.refuses(t, config, "the old "+kind)
		}
		_, err := server.review(t, old["kubeconfig"])
		assert.ErrorContains(t, err, "unknown authority", "the old bundle")
	}
	require.NoError(t, p.askEtcd(t, p.result.Data("kube-apiserver-etcd-client")))
	assert.Error(t, p.askEtcd(t, first.Data("kube-apiserver-etcd-client")))
	p.requireEncrypted(t, p.result)

	// RolloutOf leaves the rest to the servers themselves, but for the kubelets' client, which changes at
	// the switch and drops its cross certificate at done.
	starts := []int{p.etcd.starts, p.servers[0].starts + 2, p.servers[1].starts + 2}
	old = p.credentials
	p.soak = 1
	for _, phase := range phases {
		p.rollOut(t, "CA "+string(phase), p.rotate(t, "ca", phase, controlplane.CA), nil)
	}
	p.servers[1].refuses(t, old["CSR"], "a certificate of the second CA")
	p.rollOut(t, "leaves", p.rotate(t, "leaves", secretsmanager.PhaseDone, controlplane.APIServer, "kube-apiserver-etcd-client", "etcd-server"), nil)
	served := handshake(t, p.etcd.address, p.etcdConfig(t, p.result.Data("etcd-healthcheck-client"))).PeerCertificates[0]
	assert.Equal(t, p.result.Data("etcd-server")["tls.crt"], pki.EncodeCertificates(served))
	assert.Equal(t, starts, []int{p.etcd.starts, p.servers[0].starts, p.servers[1].starts})
	p.load.stop()
	p.requireNoFailure(t)

	for _, server := range p.servers {
		secrets, err := server.admin(t).CoreV1().Secrets("default").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, secrets.Items, len(p.load.created))
		for _, secret := range secrets.Items {
			require.Equal(t, secret.Name, string(secret.Data["value"]))
		}
	}
}

// The harness of TestRotationFailsNoRequest can fail: here the files of phase trust are never rolled out.
func TestSkippedPhaseFailsRequests(t *testing.T) {
	t.Parallel()
	p := startBusyPlane(t, 2)
	p.requireNoFailure(t)

	// With etcd's CA among them no request at all would pass, which would hide the other causes.
	names := slices.DeleteFunc(slices.Clone(rotating), func(name string) bool { return name == controlplane.EtcdCA })
	p.rotate(t, "all", secretsmanager.PhaseTrust, names...)
	p.rollOut(t, "switch", p.rotate(t, "all", secretsmanager.PhaseSwitch, names...), nil)
	p.load.stop()

	failed := 0
	for _, count := range p.load.failures {
		failed += count
	}
	t.Logf("%d of %d requests failed", failed, p.load.requests)
	failures := strings.Join(slices.Collect(maps.Keys(p.load.failures)), "\n")
	for kind := range p.credentials {
		crossSigned := kind == "kubeconfig" || kind == "front proxy"
		assert.Equal(t, !crossSigned, strings.Contains(failures, kind+" of phase switch at server 1: 401"), kind)
	}
	assert.NotContains(t, failures, "unknown authority", "the servers' certificates are cross-signed too")
	assert.Contains(t, failures, "of phase first at server 1: 500", "a Secret under the new key")
}
