package e2e_test

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// electionError matches what etcd answers while it changes its leader.
var electionError = regexp.MustCompile(`etcdserver: (leader changed|no leader|request timed out)|raft proposal dropped`)

// clusterLoad is load on the API servers of a wholeCluster.
type clusterLoad struct {
	*load
	cluster   *wholeCluster
	firstTerm int
}

// startLoad keeps the cluster's API servers busy until the test ends, with the clients of a result.
func (c *wholeCluster) startLoad(t testing.TB, result *secretsmanager.Result) *clusterLoad {
	t.Helper()
	servers := c.servers()
	clients := c.clientsOf(t, result)
	c.grantSecrets(t)
	for _, server := range servers {
		testenv.Await(t, server.process, func() error {
			url := "https://" + server.address + "/api/v1/namespaces/default/secrets?limit=1"
			return send(t.Context(), plainClient(t, clients["static token"]), http.MethodGet, url, "")
		})
	}
	c.load = startLoad(t, servers)
	t.Cleanup(func() { c.load = nil })
	l := &clusterLoad{load: c.load, cluster: c}
	_, l.firstTerm = c.etcdMembers(t)
	l.add(t, "first", clients)
	l.soak(t, 1)
	return l
}

// grantSecrets lets every user create and read the Secrets of the namespace default, and nothing
// else, so that kubelets and tokens get no right by it that they need.
func (c *wholeCluster) grantSecrets(t testing.TB) {
	t.Helper()
	const name = "load"
	options, rbac := metav1.ApplyOptions{FieldManager: name}, c.admin().RbacV1()
	_, err := rbac.Roles("default").Apply(t.Context(), rbacapply.Role(name, "default").WithRules(
		rbacapply.PolicyRule().WithAPIGroups("").WithResources("secrets").WithVerbs("create", "get", "list")), options)
	require.NoError(t, err)
	_, err = rbac.RoleBindings("default").Apply(t.Context(), rbacapply.RoleBinding(name, "default").
		WithRoleRef(rbacapply.RoleRef().WithKind("Role").WithName(name)).
		WithSubjects(rbacapply.Subject().WithKind("Group").WithName("system:authenticated")), options)
	require.NoError(t, err)
}

// clientsOf returns one client for each kind of root that judges clients. The cluster must run on the result.
func (c *wholeCluster) clientsOf(t testing.TB, result *secretsmanager.Result) map[string]*rest.Config {
	t.Helper()
	token, err := controlplane.HealthCheckToken(result)
	require.NoError(t, err)
	server := c.servers()[0]
	proxy := result.Data(controlplane.MachineSecret("front-proxy-client", c.machines[0].Name))
	return map[string]*rest.Config{
		"kubeconfig":      restConfig(t, result.Data(controlplane.Admin)[secretsmanager.DataKubeconfig]),
		"static token":    server.withToken(t, token),
		"front proxy":     proxying(server.withCertificate(t, proxy), "jo"),
		"service account": server.accountToken(t),
	}
}

// moveTo replaces the clients with those of a result that has been rolled out. Both run side by side for a while.
func (l *clusterLoad) moveTo(t testing.TB, phase string, result *secretsmanager.Result) {
	t.Helper()
	l.add(t, phase, l.cluster.clientsOf(t, result))
	l.soak(t, 2)
	l.keepOnly(phase)
}

// requireNoFailure allows only for etcd's elections. The load has one request under way at a time, so
// an election may cost that one and the next.
func (l *clusterLoad) requireNoFailure(t testing.TB) {
	t.Helper()
	l.soak(t, 2)
	_, term := l.cluster.etcdMembers(t)
	elections, inElections := term-l.firstTerm, 0
	l.locked(func() {
		for failure, count := range l.failures {
			if electionError.MatchString(failure) {
				inElections += count
			} else {
				t.Errorf("%d times: %s", count, failure)
			}
		}
		t.Logf("%d requests, of which %d failed in etcd's %d elections", l.requests, inElections, elections)
		assert.LessOrEqual(t, inElections, 2*elections, l.failures)
	})
}
