package probe_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/probe"
	"github.com/planekeys/planekeys/secretsmanager/reencrypt"
)

// plane is an etcd member, an API server and a kubelet that can be started on any result.
type plane struct {
	config    controlplane.Config
	cluster   probe.Cluster
	node      *testenv.Host
	data      string
	processes []*testenv.Process
	admin     kubernetes.Interface
}

// TestRealPrograms runs the programs in each phase, and compares them with that phase and the next.
func TestRealPrograms(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	p := &plane{
		config: controlplane.Config{Endpoint: testenv.TestAddress + ":6443", Clients: []controlplane.Client{{Name: "probe"}}},
		cluster: probe.Cluster{
			APIServers: []string{testenv.TestAddress}, Etcd: []string{"127.0.0.1"}, EtcdPeers: []string{"127.0.0.1"},
			NodeRanges: []string{testenv.TestAddress + "/24"}, Login: "probe", Timeout: time.Minute,
		},
		node: testenv.NewHost(t, 21), data: t.TempDir(),
	}
	specs, err := controlplane.Specs(p.config)
	require.NoError(t, err)
	roots := append(controlplane.CAs(specs), controlplane.ServiceAccountKey, controlplane.EncryptionKey, controlplane.StaticTokens)
	results := rotate(t, roots, specs...)

	p.start(t, results.before)
	assert.ErrorContains(t, run(t, results.before, p.cluster).Err(controlplane.StaticTokens), "the rights of probe.RBAC")
	p.setUp(t, results.before)
	p.awaitCurrent(t, results.before)
	p.checkNodeOutsideTheRanges(t, results.before)
	report := run(t, results.trust, p.cluster)
	assert.Equal(t, []string{
		"API server accepts ca", "API server accepts front-proxy-ca", "API server accepts service-account-key",
		"API server accepts static-tokens", "API server encrypts encryption-key",
		"ConfigMap */kube-root-ca.crt accepts ca", "ConfigMap kube-public/cluster-info accepts ca",
		"ConfigMap kube-system/extension-apiserver-authentication accepts ca",
		"ConfigMap kube-system/extension-apiserver-authentication accepts front-proxy-ca",
		"etcd accepts etcd-ca", "etcd peer accepts etcd-ca", "kubelet accepts ca",
	}, behind(report, roots))
	assert.True(t, apierrors.IsUnauthorized(p.loginByCA(t, results.trust, results.switched)), "the API server agrees")
	token, err := controlplane.HealthCheckToken(results.switched)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %#v", report, report), token)

	p.start(t, results.trust)
	p.publish(t, results.trust)
	p.awaitCurrent(t, results.trust)
	assert.NoError(t, p.loginByCA(t, results.trust, results.switched), "the API server agrees")
	assert.Equal(t, []string{
		"API server encrypts encryption-key", "API server presents ca", "API server signs service-account-key",
		"etcd peer presents etcd-ca", "etcd presents etcd-ca", "kubelet presents ca",
	}, behind(run(t, results.switched, p.cluster), roots))

	p.start(t, results.switched)
	p.awaitCurrent(t, results.switched)
	assert.Equal(t, []string{
		"API server encrypts encryption-key", "API server refuses ca", "API server refuses front-proxy-ca",
		"API server refuses service-account-key",
		"ConfigMap */kube-root-ca.crt refuses ca", "ConfigMap kube-public/cluster-info refuses ca",
		"ConfigMap kube-system/extension-apiserver-authentication refuses ca",
		"ConfigMap kube-system/extension-apiserver-authentication refuses front-proxy-ca",
		"etcd peer refuses etcd-ca", "etcd refuses etcd-ca", "kubelet refuses ca",
	}, behind(run(t, results.done, p.cluster), roots))
	asAdmin := p.cluster
	asAdmin.Login = "super-admin"
	require.NoError(t, asAdmin.Rewrite(t.Context(), results.switched, controlplane.EncryptionKey))

	written := p.frontProxyUID(t)
	require.NoError(t, asAdmin.DropOldCAs(t.Context(), results.done))
	assert.Equal(t, written, p.frontProxyUID(t), "the API server is behind, and would put the old CAs back")

	p.start(t, results.done)
	p.publish(t, results.done)
	_, err = p.admin.CoreV1().Secrets("default").Get(t.Context(), "old", metav1.GetOptions{})
	require.NoError(t, err, "the data was rewritten")
	assert.ErrorContains(t, run(t, results.done, p.cluster).Err(controlplane.FrontProxyCA), "delete it once all API servers")
	assert.True(t, apierrors.IsForbidden(p.cluster.DropOldCAs(t.Context(), results.done)))
	assert.Equal(t, written, p.frontProxyUID(t))
	require.NoError(t, asAdmin.DropOldCAs(t.Context(), results.done))
	p.awaitCurrent(t, results.done)
	written = p.frontProxyUID(t)
	require.NoError(t, p.cluster.DropOldCAs(t.Context(), results.done), "there is nothing to delete")
	assert.Equal(t, written, p.frontProxyUID(t))

	p.processes[1].Kill()
	p.cluster.Vouch = vouchForAll
	for _, root := range roots {
		if root != controlplane.EtcdCA {
			assert.ErrorContains(t, p.cluster.Gate(t.Context(), results.done, []string{root}), "API server "+testenv.TestAddress+":6443 is unproven", root)
		}
	}
}

func (p *plane) frontProxyUID(t *testing.T) string {
	configMap, err := p.admin.CoreV1().ConfigMaps("kube-system").Get(t.Context(), "extension-apiserver-authentication", metav1.GetOptions{})
	require.NoError(t, err)
	return string(configMap.UID)
}

// behind returns "PART CHECK ROOT" for each finding that is behind.
func behind(report *probe.Report, roots []string) []string {
	var found []string
	for _, f := range report.Findings {
		part := string(f.Part)
		if f.Part == probe.ConfigMap {
			part += " " + f.Name
		}
		concerned := slices.DeleteFunc(f.Secrets, func(name string) bool { return !slices.Contains(roots, name) })
		if f.State == probe.Behind {
			found = append(found, fmt.Sprint(part, " ", f.Check, " ", strings.Join(concerned, "+")))
		}
	}
	slices.Sort(found)
	return found
}

func signer(t *testing.T, result *secretsmanager.Result) *pki.CA {
	ca, err := pki.LoadCA(result.Data(controlplane.CA)["ca.crt"], result.Data(controlplane.CA)["ca.key"])
	require.NoError(t, err)
	return ca
}

func (p *plane) start(t *testing.T, result *secretsmanager.Result) {
	for _, process := range p.processes {
		process.Kill()
	}
	dir := t.TempDir()
	require.NoError(t, controlplane.WriteKubeadm(dir, result))
	flags, err := controlplane.Flags(p.config, controlplane.Machine{Dir: dir})
	require.NoError(t, err)
	etcd := testenv.Start(t, testenv.Program(t, "etcd"), append(flags.Etcd, "--data-dir="+p.data)...)
	server := testenv.Start(t, testenv.Program(t, "kube-apiserver"), append(flags.APIServer, "--advertise-address="+testenv.TestAddress)...)
	config, err := clientcmd.RESTConfigFromKubeConfig(result.Data("super-admin")["kubeconfig"])
	require.NoError(t, err)
	config.QPS = -1
	p.admin = kubernetes.NewForConfigOrDie(config)
	testenv.Await(t, server, func() error {
		return p.admin.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(t.Context()).Error()
	})

	serving, err := signer(t, result).Issue(pki.Request{Hosts: []string{p.node.Address}})
	require.NoError(t, err)
	key, err := serving.KeyPEM()
	require.NoError(t, err)
	nodeDir := t.TempDir()
	require.NoError(t, controlplane.WriteKubeadm(nodeDir, result))
	pair := filepath.Join(nodeDir, "serving.pem")
	require.NoError(t, os.WriteFile(pair, append(serving.CertPEM(), key...), 0o600))
	kubelet := p.node.StartKubelet(t, testenv.Kubelet{Name: "control-plane", Dir: nodeDir, Flags: []string{
		"--rotate-certificates=false", "--rotate-server-certificates=false", "--tls-cert-file=" + pair, "--tls-private-key-file=" + pair,
	}})
	p.processes = []*testenv.Process{etcd, server, kubelet}
}

// setUp gives the login exactly the exported rights, and makes what a controller manager would.
func (p *plane) setUp(t *testing.T, result *secretsmanager.Result) {
	ctx, rbac, create := t.Context(), p.admin.RbacV1(), metav1.CreateOptions{}
	must := func(_ metav1.Object, err error) { require.NoError(t, err) }
	meta, subjects := metav1.ObjectMeta{Name: "probe"}, []rbacv1.Subject{{Kind: "User", Name: "probe"}}
	must(rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: probe.RBAC()}, create))
	must(rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "probe"}}, create))
	must(rbac.Roles(probe.TokenNamespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: probe.TokenRBAC()}, create))
	must(rbac.RoleBindings(probe.TokenNamespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "probe"}}, create))
	must(p.admin.CoreV1().ServiceAccounts(probe.TokenNamespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, create))
	must(p.admin.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "old"}}, create))
	p.publish(t, result)
}

func (p *plane) publish(t *testing.T, result *secretsmanager.Result) {
	for name, data := range map[string]map[string]string{
		"kube-root-ca.crt": {"ca.crt": string(result.Data("ca-bundle")["ca.crt"])},
		"cluster-info":     {"kubeconfig": string(result.Data("probe")["kubeconfig"])},
	} {
		configMaps := p.admin.CoreV1().ConfigMaps("kube-public")
		_ = configMaps.Delete(t.Context(), name, metav1.DeleteOptions{}) // Create fails if it is still there
		_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
}

// awaitCurrent waits until the kubelet is among the findings, and all that can be seen is current.
func (p *plane) awaitCurrent(t *testing.T, result *secretsmanager.Result) {
	t.Helper()
	cluster := p.cluster
	cluster.Vouch = func(_ *secretsmanager.Result, f probe.Finding) bool {
		return f.Check == probe.Uses
	}
	testenv.Await(t, p.processes[2], func() error {
		report := run(t, result, cluster)
		if !slices.ContainsFunc(report.Findings, func(f probe.Finding) bool { return f.Part == probe.Kubelet }) {
			return errors.Join(errors.New("no kubelet was asked"), report.Err())
		}
		return report.Err()
	})
}

func (p *plane) checkNodeOutsideTheRanges(t *testing.T, result *secretsmanager.Result) {
	cluster := p.cluster
	cluster.NodeRanges = []string{"10.250.0.128/25"}
	cluster.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		assert.NotContains(t, address, p.node.Address)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	cluster.Vouch = func(_ *secretsmanager.Result, f probe.Finding) bool { return f.Check == probe.Uses }
	assert.EqualError(t, cluster.Gate(t.Context(), result, []string{controlplane.CA}),
		"Node control-plane is unproven: it has no address that the probe may dial; add it to NodeRanges or Kubelets")
}

// loginByCA makes a request with a bare certificate from the CA that signs in another phase.
func (p *plane) loginByCA(t *testing.T, result, other *secretsmanager.Result) error {
	cert, err := signer(t, other).Issue(pki.Request{CommonName: "nobody"})
	require.NoError(t, err)
	config, err := clientcmd.RESTConfigFromKubeConfig(result.Data("probe")["kubeconfig"])
	require.NoError(t, err)
	config.CertData = cert.CertPEM()
	config.KeyData, err = cert.KeyPEM()
	require.NoError(t, err)
	return kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient().Get().AbsPath("/api").Do(t.Context()).Error()
}

// Kubernetes 1.24 does not tell which encryption configuration it has, and nothing here makes service accounts.
func TestOldAPIServerNeedsAWord(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	config, dir := controlplane.Config{Endpoint: "127.0.0.1:6443"}, t.TempDir()
	specs, err := controlplane.Specs(config)
	require.NoError(t, err)
	result := rotate(t, []string{controlplane.EncryptionKey}, specs...).switched
	require.NoError(t, controlplane.WriteKubeadm(dir, result))
	flags, err := controlplane.Flags(config, controlplane.Machine{Dir: dir})
	require.NoError(t, err)
	testenv.Start(t, testenv.Program(t, "etcd"), append(flags.Etcd, "--data-dir="+t.TempDir())...)
	server := testenv.Start(t, testenv.Program(t, "kube-apiserver@1.24"),
		slices.DeleteFunc(flags.APIServer, func(flag string) bool { return strings.Contains(flag, "automatic-reload") })...)

	cluster := probe.Cluster{APIServers: []string{config.Endpoint}, Login: "super-admin", Vouch: vouchForAll}
	testenv.Await(t, server, func() error { return run(t, result, cluster).Err() })
	require.NoError(t, cluster.Rewrite(t.Context(), result, controlplane.EncryptionKey))

	cluster.Vouch = func(_ *secretsmanager.Result, f probe.Finding) bool { return f.Check == probe.Uses }
	report := run(t, result, cluster)
	assert.ErrorContains(t, report.Err(controlplane.EncryptionKey), "its release does not tell")
	assert.ErrorContains(t, report.Err(controlplane.ServiceAccountKey), "there is no service account kube-public/default")
	assert.ErrorIs(t, cluster.Rewrite(t.Context(), result, controlplane.EncryptionKey), reencrypt.ErrOldServer)
}
