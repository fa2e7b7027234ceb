package e2e_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

// withoutRotation is the flag of a kubelet that never renews its client certificate.
const withoutRotation = "--rotate-certificates=false"

// clusterNode is a real kubelet of a wholeCluster.
type clusterNode struct {
	testenv.Kubelet
	host    *testenv.Host
	process *testenv.Process
	// owner is the test that the process lives as long as.
	owner testing.TB
	// token is what the next update may use.
	token join.Token
	// clientCAFile is empty unless Flags name one.
	clientCAFile string
}

func (n *clusterNode) address() string { return net.JoinHostPort(n.host.Address, "10250") }

func (n *clusterNode) restart() {
	if n.process != nil {
		n.process.Kill()
	}
	n.process = n.host.StartKubelet(n.owner, n.Kubelet)
}

// files describes the kubelet to the library.
func (n *clusterNode) files() join.Kubelet {
	return join.Kubelet{Dir: n.Dir, CertDir: n.CertDir(), ClientCAFile: n.clientCAFile, Token: n.token, Timeout: 3 * time.Minute, Restart: func(context.Context) error {
		n.restart()
		return nil
	}}
}

// addWorker has a kubelet at 10.250.0.number join with a token, which is revoked once it has.
func (c *wholeCluster) addWorker(t testing.TB, result *secretsmanager.Result, name string, number int, flags ...string) *clusterNode {
	t.Helper()
	n := &clusterNode{Kubelet: testenv.Kubelet{Name: name, Dir: c.newDir(), Flags: flags}, host: testenv.NewHost(c.t, number), owner: c.t}
	c.nodes = append(c.nodes, n)
	c.rollWithToken(t, result, n)
	return n
}

// rollWithToken updates a node with a token that lasts no longer than it takes.
func (c *wholeCluster) rollWithToken(t testing.TB, result *secretsmanager.Result, n *clusterNode) {
	t.Helper()
	var err error
	n.token, err = join.NewToken(time.Hour)
	require.NoError(t, err)
	c.rollNodes(t, result, n)
	n.token.Expires = time.Now()
	require.NoError(t, join.Apply(t.Context(), c.admin(), c.joinCluster(t, result), n.token))
	n.token = join.Token{}
}

// addKubelet runs a kubelet on a control-plane machine, with the kubelet.conf of the machine's files.
func (c *wholeCluster) addKubelet(t testing.TB, result *secretsmanager.Result, m *clusterMachine, flags ...string) *clusterNode {
	t.Helper()
	dir := c.addComponent(m, kubeletProgram).dir
	m.node = &clusterNode{Kubelet: testenv.Kubelet{Name: m.Name, Dir: dir, Flags: flags}, host: m.host, owner: c.t}
	c.nodes = append(c.nodes, m.node)
	if c.rollMachine(t, m, result); m.node.process == nil {
		m.node.restart()
	}
	c.awaitNode(t, m.node)
	return m.node
}

func (c *wholeCluster) joinCluster(t testing.TB, result *secretsmanager.Result) join.Cluster {
	t.Helper()
	cluster, err := join.ClusterOf(c.config, result)
	require.NoError(t, err)
	return cluster
}

// rollNodes brings cluster-info and the given kubelets to a result, and waits until those serve.
func (c *wholeCluster) rollNodes(t testing.TB, result *secretsmanager.Result, nodes ...*clusterNode) {
	t.Helper()
	var kubelets []join.Kubelet
	for _, n := range nodes {
		kubelets = append(kubelets, n.files())
	}
	require.NoError(t, deployNodes(t.Context(), c.admin(), c.config, result, kubelets...))
	for _, n := range nodes {
		c.awaitNode(t, n)
	}
}

// awaitNode returns once every API server reaches the kubelet. They verify it, and it verifies them.
func (c *wholeCluster) awaitNode(t testing.TB, n *clusterNode) {
	t.Helper()
	for _, server := range c.servers() {
		server.awaitPath(t, n.process, "/api/v1/nodes/"+n.Name+"/proxy/healthz")
	}
}

// served returns the certificate that the kubelet presents, which must verify against its own CA file.
func (n *clusterNode) served(t testing.TB) *x509.Certificate {
	t.Helper()
	trust := rest.TLSClientConfig{CAData: readFile(t, filepath.Join(n.Dir, "pki", "ca.crt"))}
	return handshake(t, n.address(), &rest.Config{TLSClientConfig: trust}).PeerCertificates[0]
}

// client returns the client certificate in the kubelet's own store.
func (n *clusterNode) client(t testing.TB) (cert *x509.Certificate) {
	t.Helper()
	testenv.Await(t, n.process, func() error { // the link is missing for a moment while the kubelet replaces it
		data, err := os.ReadFile(filepath.Join(n.CertDir(), "kubelet-client-current.pem"))
		if err != nil {
			return err
		}
		certs, err := pki.ParseCertificates(data)
		if err == nil {
			cert = certs[0]
		}
		return err
	})
	return cert
}

// leaseWatch follows the times at which kubelets renew their leases.
type leaseWatch struct {
	cluster *wholeCluster
	stop    func()

	mu      sync.Mutex
	renewed map[string]time.Time
	// longest is each node's longest time from one renewal that was seen to the next.
	longest map[string]time.Duration
}

func (c *wholeCluster) watchLeases(t testing.TB) *leaseWatch {
	w := &leaseWatch{cluster: c, renewed: map[string]time.Time{}, longest: map[string]time.Duration{}}
	w.stop = every(t, 500*time.Millisecond, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		leases, err := c.admin().CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
		if err != nil {
			return // a pause in looking only makes the gaps seem longer
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, lease := range leases.Items {
			if last, seen := w.renewed[lease.Name]; seen {
				w.longest[lease.Name] = max(w.longest[lease.Name], lease.Spec.RenewTime.Sub(last))
			}
			w.renewed[lease.Name] = lease.Spec.RenewTime.Time
		}
	})
	return w
}

// requireUnbroken waits for one more renewal of each lease. It requires that none has ever paused for
// 40 seconds, which is how long a lease lasts by default.
func (w *leaseWatch) requireUnbroken(t testing.TB) {
	t.Helper()
	now := time.Now()
	for _, n := range w.cluster.nodes {
		var longest time.Duration
		testenv.Await(t, n.process, func() error {
			w.mu.Lock()
			defer w.mu.Unlock()
			if longest = w.longest[n.Name]; w.renewed[n.Name].Before(now) {
				return fmt.Errorf("the lease of %s was last renewed at %v", n.Name, w.renewed[n.Name])
			}
			return nil
		})
		t.Logf("the longest pause in the lease of %s: %v", n.Name, longest.Round(100*time.Millisecond))
		assert.Less(t, longest, 40*time.Second, n.Name)
	}
}
