package e2e_test

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const superAdmin = "super-admin"

// clusterOptions vary a wholeCluster.
type clusterOptions struct {
	// apart gives each component a directory of its own, so that one can be left behind while the
	// others on its machine move on.
	apart bool
	// controllerFlags follow those of the controller manager.
	controllerFlags []string
}

// wholeCluster is a cluster of real programs on several hosts, from one store. It needs
// [testenv.InOwnNetwork].
//
//	cp1  10.250.0.11  etcd, API server, controller manager
//	cp2  10.250.0.12  etcd, API server
//	cp3  10.250.0.13  etcd
//
// Its endpoint is a load balancer, and csrapprove is its only approver. Kubelets are added one by one.
type wholeCluster struct {
	clusterOptions
	// t is the test that the processes live as long as, whichever subtest starts them.
	t       *testing.T
	config  controlplane.Config
	store   secretsmanager.Store
	manager *secretsmanager.Manager

	machines []*clusterMachine
	nodes    []*clusterNode
	balancer *balancer
	// load is nil until startLoad.
	load *load
	// running means that etcd has had a quorum, so that a restart can wait for its component.
	running bool
	// login is an administrator's client for the endpoint, from the result that an API server got last.
	login atomic.Pointer[kubernetes.Clientset]
}

// startCluster returns a running cluster, and the result that it runs on.
func startCluster(t *testing.T, options clusterOptions) (*wholeCluster, *secretsmanager.Result) {
	c := &wholeCluster{clusterOptions: options, t: t, store: secretsmanager.NewMemoryStore()}
	c.config = controlplane.Config{Endpoint: net.JoinHostPort(testenv.TestAddress, "6443"), VerifyKubelets: true}
	c.balancer = startBalancer(t, c.config.Endpoint)
	var err error
	c.manager, err = secretsmanager.New(c.store)
	require.NoError(t, err)
	c.declareMachine("cp1", 11, etcdProgram, controlplane.APIServer, controlplane.ControllerManager)
	c.declareMachine("cp2", 12, etcdProgram, controlplane.APIServer)
	c.declareMachine("cp3", 13, etcdProgram)

	result := c.generate(t)
	for _, m := range c.machines {
		c.rollMachine(t, m, result)
	}
	for _, server := range c.servers() {
		server.await(t)
		c.balancer.add(server.address)
	}
	c.running = true
	// The controller manager starts last, since it gives up on an API server that is slow to start.
	c.restart(t, c.machines[0], controlplane.ControllerManager)

	// The API server calls kubelets as a member of this group.
	c.bindClusterAdmin(t, "kubeadm:cluster-admins")
	c.rollNodes(t, result)
	every(t, 200*time.Millisecond, c.approve)
	return c, result
}

// generate makes a pass for the present config.
func (c *wholeCluster) generate(t testing.TB) *secretsmanager.Result {
	t.Helper()
	result, err := generateSecrets(t.Context(), c.manager, c.config)
	require.NoError(t, err)
	return result
}

func (c *wholeCluster) specs(t testing.TB) []secretsmanager.Spec {
	t.Helper()
	specs, err := controlplane.Specs(c.config)
	require.NoError(t, err)
	return specs
}

// rollOut takes the whole cluster to a result, one machine and one kubelet at a time. What runs on
// it already is left alone.
func (c *wholeCluster) rollOut(t testing.TB, result *secretsmanager.Result) {
	t.Helper()
	for _, m := range c.machines {
		c.rollMachine(t, m, result)
	}
	c.rollNodes(t, result, c.nodes...)
}

func (c *wholeCluster) admin() kubernetes.Interface { return c.login.Load() }

func (c *wholeCluster) logIn(t testing.TB, result *secretsmanager.Result) {
	config := restConfig(t, result.Data(superAdmin)[secretsmanager.DataKubeconfig])
	config.QPS, config.Timeout = -1, requestTimeout
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	c.login.Store(client)
}

// servers returns the API servers, in the order of their machines.
func (c *wholeCluster) servers() []apiServer {
	var servers []apiServer
	for _, m := range c.machines {
		if m.runs(controlplane.APIServer) {
			servers = append(servers, m.server())
		}
	}
	return servers
}

// addresses returns host:port for each machine that runs a program.
func (c *wholeCluster) addresses(program, port string) []string {
	var addresses []string
	for _, m := range c.machines {
		if m.runs(program) {
			addresses = append(addresses, net.JoinHostPort(m.Address, port))
		}
	}
	return addresses
}

func (c *wholeCluster) bindClusterAdmin(t testing.TB, group string) {
	t.Helper()
	_, err := c.admin().RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: group},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: group}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

// approve gives csrapprove each request that has no answer yet. What fails is tried in the next round.
func (c *wholeCluster) approve(ctx context.Context) {
	approver, err := csrapprove.New(c.admin(), []csrapprove.Rule{
		csrapprove.KubeletClient(),
		csrapprove.KubeletServing(csrapprove.ServingPolicy{AllowedRanges: []string{testenv.Subnet}, ControlPlaneNodes: []string{"cp1", "cp2", "cp3"}}),
	})
	if err != nil {
		c.t.Error(err)
		return
	}
	requests, err := c.admin().CertificatesV1().CertificateSigningRequests().List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	answered := func(request certificatesv1.CertificateSigningRequest) bool { return len(request.Status.Conditions) > 0 }
	for _, request := range slices.DeleteFunc(requests.Items, answered) {
		if decision, _ := approver.Reconcile(ctx, request.Name); decision.Verdict == csrapprove.Deny {
			c.t.Errorf("the request of %s was denied: %s", request.Spec.Username, decision.Message)
		}
	}
}

// every calls f with a pause in between, until the test ends or stop is called.
func every(t testing.TB, pause time.Duration, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			f(ctx)
			time.Sleep(pause)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// newDir returns a directory that does not exist yet, and that stands for a machine's /etc/kubernetes.
func (c *wholeCluster) newDir() string { return filepath.Join(c.t.TempDir(), "kubernetes") }
