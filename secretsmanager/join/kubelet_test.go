package join_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

func TestKubeletFollowsARotation(t *testing.T) {
	layouts := map[string]func(n *node, server string, ca *pki.CA){
		"as the kubelet writes it": func(*node, string, *pki.CA) {},
		"embedded": func(n *node, server string, ca *pki.CA) {
			cert, key := issue(n.t, ca, nodeRequest())
			n.writeKubeconfig(&clientcmdapi.Cluster{Server: server, CertificateAuthorityData: ca.CertPEM()},
				&clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key})
		},
		"in files of its own": func(n *node, server string, ca *pki.CA) {
			cert, key := issue(n.t, ca, nodeRequest())
			n.write("node.crt", cert)
			n.write("node.key", key)
			n.write("other-ca.crt", ca.CertPEM())
			require.NoError(n.t, os.Remove(filepath.Join(n.CertDir, "kubelet-client-current.pem")))
			n.writeKubeconfig(&clientcmdapi.Cluster{Server: server, CertificateAuthority: "other-ca.crt"},
				&clientcmdapi.AuthInfo{ClientCertificate: "node.crt", ClientKey: "node.key"})
		},
		"with the CA by its path": func(n *node, server string, _ *pki.CA) {
			current := filepath.Join(n.CertDir, "kubelet-client-current.pem")
			n.writeKubeconfig(&clientcmdapi.Cluster{Server: server, CertificateAuthority: "pki/ca.crt"},
				&clientcmdapi.AuthInfo{ClientCertificate: current, ClientKey: current})
		},
	}
	for name, arrange := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, next := newCA(t, "old"), newCA(t, "next")
			api := startAPI(t, old)
			n := joinedNode(t, api, old)
			arrange(n, api.URL, old)
			oldKey := n.stored("kubelet-server").Leaf.PublicKey
			require.False(t, n.update(api.enter(old)))

			for _, cas := range [][]*pki.CA{{old, next}, {next, old}, {next}} {
				cluster := api.enter(cas...)
				require.True(t, n.update(cluster))
				trusted, cert := n.configured()
				assert.ElementsMatch(t, cluster.CAs, trusted)
				require.NoError(t, trusted.UnmarshalText(n.read("pki/ca.crt")))
				assert.ElementsMatch(t, cluster.CAs, trusted)
				assert.NoError(t, cas[0].Check(cert, nodeRequest()))
				assert.NoError(t, n.stored("kubelet-server").Leaf.CheckSignatureFrom(cas[0].X509()))
				if cas[0] == next {
					assert.NoError(t, n.stored("kubelet-client").Leaf.CheckSignatureFrom(next.X509()))
				}

				files, requests := n.files(), api.requestCount()
				assert.False(t, n.update(cluster), "a second call")
				assert.Equal(t, files, n.files())
				assert.Equal(t, requests, api.requestCount())
			}
			serving := n.stored("kubelet-server").Leaf
			assert.NotEqual(t, oldKey, serving.PublicKey)
			assert.NoError(t, errors.Join(serving.VerifyHostname("w1"), serving.VerifyHostname("10.0.0.9")))
		})
	}
}

// A kubelet with rotateCertificates prefers its own store to a rewritten kubelet.conf.
func TestNewKubeconfigReachesTheKubeletsOwnStore(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	api := startAPI(t, old)
	n := joinedNode(t, api, old)
	require.NoError(t, os.Remove(filepath.Join(n.CertDir, "kubelet-server-current.pem")))
	cluster := api.enter(next)
	cert, key := issue(t, next, nodeRequest())
	n.write("pki/ca.crt", next.CertPEM())
	n.writeKubeconfig(&clientcmdapi.Cluster{Server: api.URL, CertificateAuthorityData: next.CertPEM()},
		&clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key})
	written := n.read("kubelet.conf")

	require.True(t, n.update(cluster))
	assert.Equal(t, cert, pki.EncodeCertificates(n.stored("kubelet-client").Leaf))
	assert.Equal(t, written, n.read("kubelet.conf"), "the file has another writer")
	assert.Zero(t, api.requestCount())
}

func TestCrossCertificateIsSentAlongUntilDone(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	for validity, clientChain := range map[time.Duration]int{2 * pki.DefaultValidity: 2, time.Hour: 1} {
		api := startAPI(t, old)
		n, cluster := joinedNode(t, api, old), api.enter(next, old)
		cross, err := old.Resign(next, validity, time.Time{})
		require.NoError(t, err)
		cluster.ClientSigner, cluster.ServingSigner = certificatesOf(next, cross), certificatesOf(next, cross)
		require.True(t, n.update(cluster))
		require.False(t, n.update(cluster))
		serving := n.stored("kubelet-server")
		assert.Equal(t, [][]byte{cross.X509().Raw}, serving.Certificate[1:])
		assert.Len(t, n.stored("kubelet-client").Certificate, clientChain, "one that ends before the leaf would keep the kubelet from starting")

		require.True(t, n.update(api.enter(next)))
		assert.Equal(t, serving.Certificate[:1], n.stored("kubelet-server").Certificate)
		assert.Len(t, n.stored("kubelet-client").Certificate, 1)
	}
}

func TestCertificateIsRenewedBeforeItExpires(t *testing.T) {
	ca := newCA(t, "ca")
	api := startAPI(t, ca)
	for age, due := range map[time.Duration]bool{89 * time.Hour: false, 91 * time.Hour: true} {
		n, request := joinedNode(t, api, ca), nodeRequest()
		request.Validity, request.Now = 100*time.Hour, time.Now().Add(-age)
		n.store("kubelet-client", ca, request)
		assert.Equal(t, due, n.update(api.enter(ca)))
		assert.Equal(t, due, time.Until(n.stored("kubelet-client").Leaf.NotAfter) > 100*time.Hour)
	}
}

func TestFailedRenewalKeepsTheCertificatesAndBringsTheTrust(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	for message, signer := range map[string]*pki.CA{
		`the controller manager signs with "CN=old" and not with "CN=next"`: old,
		"the request csr-1 was not answered":                                nil,
	} {
		api := startAPI(t, old)
		n := joinedNode(t, api, old)
		before, cluster := n.stored("kubelet-client"), api.enter(next, old)
		api.change(func(s *apiState) { s.signer = signer })
		impatient := n.Kubelet
		if signer == nil {
			impatient.Timeout = 3 * time.Second
		}
		require.ErrorContains(t, join.UpdateKubelet(t.Context(), cluster, impatient), message)
		assert.Equal(t, before.Certificate, n.stored("kubelet-client").Certificate)
		trusted, _ := n.configured()
		assert.Len(t, trusted, 2)
		assert.Equal(t, 1, n.restarts)

		require.True(t, n.update(api.enter(next, old)))
		assert.NoError(t, n.stored("kubelet-client").Leaf.CheckSignatureFrom(next.X509()))
	}
}

func TestRestartThatFailedIsMadeByTheNextCall(t *testing.T) {
	old := newCA(t, "old")
	api := startAPI(t, old)
	n, cluster := joinedNode(t, api, old), api.enter(old, newCA(t, "next"))
	broken := n.Kubelet
	broken.Restart = func(context.Context) error { return assert.AnError }
	require.ErrorIs(t, join.UpdateKubelet(t.Context(), cluster, broken), assert.AnError)
	assert.True(t, n.update(cluster))
	assert.False(t, n.update(cluster))
}

func TestCAsThatDoNotVerifyTheServerAreRefused(t *testing.T) {
	ca := newCA(t, "ca")
	api := startAPI(t, ca)
	n := joinedNode(t, api, ca)
	before := n.files()
	err := join.UpdateKubelet(t.Context(), join.Cluster{Server: api.URL, CAs: certificatesOf(newCA(t, "another cluster"))}, n.Kubelet)
	require.ErrorContains(t, err, "nothing is changed, since the kubelet would lose a CA")
	assert.Equal(t, before, n.files())
	assert.Zero(t, n.restarts)
}

func TestEarlierPhaseDoesNotBringBackADroppedCA(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	api := startAPI(t, old)
	n := joinedNode(t, api, old)
	switched := atVersion(api.enter(next, old), 3)
	n.update(switched)
	n.update(atVersion(api.enter(next), 4))
	before := n.files()
	require.ErrorIs(t, join.UpdateKubelet(t.Context(), switched, n.Kubelet), secretsmanager.ErrRefused)
	assert.Equal(t, before, n.files())

	require.NoError(t, os.Remove(filepath.Join(n.Dir, ".planekeys-kubelet-versions.json")))
	assert.True(t, n.update(switched), "going back on purpose")
}

func TestRacingCallsRenewOnce(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	api := startAPI(t, old)
	kubelet, cluster := joinedNode(t, api, old).Kubelet, api.enter(next, old)
	var restarts atomic.Int64
	kubelet.Restart = func(context.Context) error {
		restarts.Add(1)
		return nil
	}
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() { assert.NoError(t, join.UpdateKubelet(t.Context(), cluster, kubelet)) })
	}
	callers.Wait()
	assert.EqualValues(t, 1, restarts.Load())
}

func TestFilesAsEditorsSaveThemNeedNoChange(t *testing.T) {
	ca := newCA(t, "ca")
	api := startAPI(t, ca)
	n := joinedNode(t, api, ca)
	for _, name := range []string{"kubelet.conf", "pki/ca.crt", "../kubelet/kubelet-client-current.pem"} {
		n.write(name, []byte("\ufeff"+strings.ReplaceAll(string(n.read(name)), "\n", "\r\n")+"\r\n"))
	}
	assert.False(t, n.update(api.enter(ca)))
}

func TestNodeThatIsCutOffComesBackWithAToken(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	api := startAPI(t, old)
	n, cluster := joinedNode(t, api, old), api.enter(next)
	require.ErrorIs(t, join.UpdateKubelet(t.Context(), cluster, n.Kubelet), join.ErrTokenNeeded)

	n.Token = newToken(t)
	err := join.UpdateKubelet(t.Context(), cluster, n.Kubelet)
	require.ErrorIs(t, err, join.ErrTokenNeeded, "the token is not stored")
	assert.NotContains(t, err.Error(), n.Token.Reveal())

	api.change(func(s *apiState) { s.token = n.Token.Reveal() })
	require.True(t, n.update(cluster))
	for _, series := range []string{"kubelet-client", "kubelet-server"} {
		assert.NoError(t, n.stored(series).Leaf.CheckSignatureFrom(next.X509()))
	}
	for path, content := range n.files() {
		assert.NotContains(t, content, n.Token.Reveal(), path)
	}
}

func TestNewNodeGetsABootstrapKubeconfig(t *testing.T) {
	old, next := newCA(t, "old"), newCA(t, "next")
	api := startAPI(t, old)
	n, token := emptyNode(t), newToken(t)
	require.ErrorIs(t, join.UpdateKubelet(t.Context(), api.enter(old), n.Kubelet), join.ErrTokenNeeded)
	assert.NoDirExists(t, n.Dir)

	n.Token = token
	require.True(t, n.update(api.enter(old)))
	require.False(t, n.update(api.enter(old)))
	n.Token = join.Token{}
	require.True(t, n.update(api.enter(old, next)), "a rotation starts before the node has joined")
	info, err := kubeconfig.Inspect(n.read("bootstrap-kubelet.conf"))
	require.NoError(t, err)
	assert.Equal(t, token.Reveal(), info.User.Token)
	assert.Equal(t, slices.Concat(old.CertPEM(), next.CertPEM()), info.CA)
	assert.Equal(t, info.CA, n.read("pki/ca.crt"))
	stat, err := os.Stat(filepath.Join(n.Dir, "bootstrap-kubelet.conf"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), stat.Mode().Perm())
}

func TestCallersWithACAOfTheirOwn(t *testing.T) {
	ca, callers := newCA(t, "ca"), newCA(t, "callers")
	api := startAPI(t, ca)
	n, cluster := joinedNode(t, api, ca), api.enter(ca)
	cluster.CallerCAs = certificatesOf(callers)
	require.ErrorContains(t, join.UpdateKubelet(t.Context(), cluster, n.Kubelet), "field ClientCAFile")
	n.ClientCAFile = filepath.Join(n.Dir, "pki", "kubelet-ca.crt")
	require.True(t, n.update(cluster))
	assert.Equal(t, callers.CertPEM(), n.read("pki/kubelet-ca.crt"))
	assert.Equal(t, ca.CertPEM(), n.read("pki/ca.crt"))
}

func TestKubeletWithAPluginGetsOnlyItsTrust(t *testing.T) {
	old := newCA(t, "old")
	api, n := startAPI(t, old), emptyNode(t)
	n.writeKubeconfig(&clientcmdapi.Cluster{Server: api.URL, CertificateAuthorityData: old.CertPEM()},
		&clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{Command: "no-such-plugin", APIVersion: "client.authentication.k8s.io/v1beta1"}})
	next := newCA(t, "next")
	require.True(t, n.update(api.enter(next, old)))
	info, err := kubeconfig.Inspect(n.read("kubelet.conf"))
	require.NoError(t, err)
	assert.Equal(t, slices.Concat(next.CertPEM(), old.CertPEM()), info.CA)
	assert.Contains(t, string(n.read("kubelet.conf")), "no-such-plugin")
}

func TestBadKubeletIsRefusedAndNothingChanges(t *testing.T) {
	ca := newCA(t, "ca")
	api := startAPI(t, ca)
	for message, spoil := range map[string]func(*node){
		"field Restart: is required":   func(n *node) { n.Restart = nil },
		"field Timeout":                func(n *node) { n.Timeout = -time.Second },
		"shows that the kubelet uses":  func(n *node) { n.CertDir += "-mistyped" },
		"check the path":               func(n *node) { n.Kubeconfig = filepath.Join(n.Dir, "mistyped.conf") },
		"kubelet.conf: the kubeconfig": func(n *node) { n.write("kubelet.conf", []byte("users: [{token: hidden")) },
		"has no cluster or no user": func(n *node) {
			n.write("kubelet.conf", []byte("clusters: [{name: a, cluster: {server: 'https://a'}}]"))
		},
		"kubelet-client-current.pem: ": func(n *node) { n.write("../kubelet/kubelet-client-current.pem", []byte("hidden")) },
		"expired at 2020-01-01T00:00:00Z": func(n *node) {
			require.NoError(t, os.Remove(filepath.Join(n.Dir, "kubelet.conf")))
			n.Token = newToken(t)
			n.Token.Expires = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
		},
	} {
		n := joinedNode(t, api, ca)
		spoil(n)
		before := n.files()
		err := join.UpdateKubelet(t.Context(), api.enter(ca, newCA(t, "next")), n.Kubelet)
		require.ErrorContains(t, err, message)
		assert.NotContains(t, err.Error(), "hidden")
		assert.Equal(t, before, n.files(), message)
	}
}

func TestKubeletThatLostItsCertificateNeedsAToken(t *testing.T) {
	ca := newCA(t, "ca")
	api := startAPI(t, ca)
	n := joinedNode(t, api, ca)
	require.NoError(t, os.RemoveAll(n.CertDir))
	require.ErrorIs(t, join.UpdateKubelet(t.Context(), api.enter(ca), n.Kubelet), join.ErrTokenNeeded)
}
