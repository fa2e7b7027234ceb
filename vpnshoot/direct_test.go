package vpnshoot_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/vpnshoot"
)

func (c *cluster) testDirect(t *testing.T) {
	t.Run("SecondDeployChangesNothing", func(t *testing.T) {
		for _, v := range []vpnshoot.Values{
			valuesFor(vpnshoot.Legacy, withVPA), valuesFor(vpnshoot.Reversed, nodes()), valuesFor(vpnshoot.VPN2), valuesFor(vpnshoot.VPN2, withHA, withVPA),
		} {
			c.secondDeployChangesNothing(t, v)
		}
	})
	t.Run("RotationChangesTheTemplateAndOldSecretsOutliveTheRollout", c.directRotation)
	t.Run("LateNodeNetworkReachesThePod", c.lateNodeNetworkReachesThePod)
	t.Run("ChangeOfContractPrunes", c.directChangeOfContract)
	t.Run("TimeoutSaysWhatIsUnhealthy", c.directTimeout)
	t.Run("DestroyLeavesNothingOfOursAndTouchesNothingElse", c.directDestroy)
	t.Run("OthersObjectsAreRefusedUntilAdopted", c.directAdoption)
	t.Run("BindingWithAnotherRoleIsMadeAnew", c.bindingIsMadeAnew)
	t.Run("DocumentedPermissionsSuffice", c.directPermissions)
}

func afterTest(t *testing.T) context.Context { return context.WithoutCancel(t.Context()) }

// direct returns a deployer whose objects are destroyed when the test ends.
func (c *cluster) direct(t *testing.T, m *vpnshoot.Manifests) vpnshoot.Direct {
	d := vpnshoot.Direct{Client: c.dynamic, Manifests: m, Polling: patiently()}
	t.Cleanup(func() { assert.NoError(t, d.Destroy(afterTest(t))) })
	return d
}

func (c *cluster) deploy(t *testing.T, m *vpnshoot.Manifests) vpnshoot.Direct {
	t.Helper()
	d := c.direct(t, m)
	require.NoError(t, d.Deploy(t.Context()))
	return d
}

func (c *cluster) rollOut(t *testing.T, kind string, pods int) {
	t.Helper()
	c.setStatus(t, kind, system, "vpn-shoot",
		fmt.Sprintf(`"replicas":%[1]d,"updatedReplicas":%[1]d,"readyReplicas":%[1]d,"availableReplicas":%[1]d`, pods))
}

// requireTimeout wants a wait to run out with each of words in its error. On a busy machine a short
// wait can end before the server has answered, so it tries longer ones.
func requireTimeout(t *testing.T, wait func(context.Context) error, words ...string) {
	t.Helper()
	for timeout := 100 * time.Millisecond; ; timeout *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		err := wait(ctx)
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
			return
		}
		require.Less(t, timeout, 10*time.Second, "%q lacks one of %q", err, words)
	}
}

func (c *cluster) missingAPIIsNamed(t *testing.T) {
	err := c.direct(t, render(t, valuesFor(vpnshoot.VPN2, withVPA))).Deploy(t.Context())
	require.ErrorContains(t, err, "write VerticalPodAutoscaler vpn-shoot")
	require.ErrorContains(t, err, "autoscaling.k8s.io/v1")

	r := vpnshoot.ManagedResource{Client: c.dynamic, Namespace: c.Namespace(t), Manifests: render(t, valuesFor(vpnshoot.VPN2))}
	require.ErrorContains(t, r.Deploy(t.Context()), "resources.gardener.cloud/v1alpha1")
}

func (c *cluster) secondDeployChangesNothing(t *testing.T, v vpnshoot.Values) {
	t.Helper()
	credentials := credentialsFor(pkitest.NewCA(t), v)
	d := c.deploy(t, renderWith(t, v, credentials))
	before := c.inventory(t, system)
	assert.Subset(t, slices.Collect(maps.Keys(before)), namesOf(d.Manifests.Objects()))
	// A needless write can show as nothing but a new time in managedFields, which counts seconds.
	time.Sleep(time.Second)
	d.Manifests = renderWith(t, v, credentials)
	require.NoError(t, d.Deploy(t.Context()))
	assert.Equal(t, before, c.inventory(t, system), v.Contract)
	require.NoError(t, d.Destroy(t.Context()))
}

func (c *cluster) liveTemplate(t *testing.T) map[string]any {
	t.Helper()
	template, _, err := unstructured.NestedMap(c.get(t, "Deployment", system, "vpn-shoot").Object, "spec", "template")
	require.NoError(t, err)
	return template
}

func (c *cluster) directRotation(t *testing.T) {
	empty, v := c.inventory(t, system), valuesFor(vpnshoot.VPN2)
	old := c.deploy(t, render(t, v))
	c.rollOut(t, "Deployment", 1)
	require.NoError(t, old.Wait(t.Context()))
	c.patch(t, "Deployment", system, "vpn-shoot", `{"metadata":{"annotations":{"note":"kept"}}}`)

	next := c.deploy(t, render(t, v))
	template := fmt.Sprint(c.liveTemplate(t))
	for base, secret := range secretsOf(next.Manifests) {
		assert.Contains(t, template, secret.Name)
		assert.NotContains(t, template, secretsOf(old.Manifests)[base].Name)
	}
	annotations := podOf(next.Manifests).Annotations
	assert.Subset(t, c.get(t, "Deployment", system, "vpn-shoot").GetAnnotations(), annotations)
	assert.Len(t, c.get(t, "Deployment", system, "vpn-shoot").GetAnnotations(), len(annotations)+1)

	requireTimeout(t, next.Wait, "its controller has seen generation")
	c.setStatus(t, "Deployment", system, "vpn-shoot", `"replicas":2,"updatedReplicas":1,"readyReplicas":2,"availableReplicas":2`)
	requireTimeout(t, next.Wait, "1 old pods remain")
	require.NoError(t, next.Deploy(t.Context()))
	assert.Subset(t, added(empty, c.inventory(t, system)), namesOf(old.Manifests.Objects()))

	// A deployer that was overtaken neither succeeds nor takes the new Secrets for old ones.
	c.rollOut(t, "Deployment", 1)
	requireTimeout(t, old.Wait, "other manifests")
	require.NoError(t, next.Wait(t.Context()))
	assert.ElementsMatch(t, namesOf(next.Manifests.Objects()), added(empty, c.inventory(t, system)))
}

func (c *cluster) lateNodeNetworkReachesThePod(t *testing.T) {
	credentials := credentialsFor(pkitest.NewCA(t), valuesFor(vpnshoot.VPN2))
	for _, cidr := range []string{"", "10.250.0.0/16", ""} {
		c.deploy(t, renderWith(t, valuesFor(vpnshoot.VPN2, nodes(cidr)), credentials))
		live, err := c.Client.AppsV1().Deployments(system).Get(t.Context(), "vpn-shoot", metav1.GetOptions{})
		require.NoError(t, err)
		assert.Subset(t, envOf(live.Spec.Template.Spec.Containers[0]), map[string]string{"SHOOT_NODE_NETWORKS": cidr})
	}
}

func (c *cluster) directChangeOfContract(t *testing.T) {
	empty := c.inventory(t, system)
	c.deploy(t, render(t, valuesFor(vpnshoot.Legacy, withVPA)))
	for _, step := range []struct {
		values vpnshoot.Values
		kind   string
		pods   int
	}{
		{valuesFor(vpnshoot.VPN2), "Deployment", 1},
		{valuesFor(vpnshoot.VPN2, withHA), "StatefulSet", 2},
		{valuesFor(vpnshoot.Reversed), "Deployment", 1},
	} {
		d := c.deploy(t, render(t, step.values))
		wanted := namesOf(d.Manifests.Objects())
		for _, name := range added(empty, c.inventory(t, system)) {
			assert.True(t, slices.Contains(wanted, name) || strings.HasPrefix(name, "Secret "), name)
		}
		if step.kind == "Deployment" {
			assert.NotContains(t, fmt.Sprint(c.liveTemplate(t)), "vpn-shoot-dh")
		}
		// An operator that never waits is rid of the old Secrets by a later Deploy.
		c.rollOut(t, step.kind, step.pods)
		require.NoError(t, d.Deploy(t.Context()))
		assert.ElementsMatch(t, wanted, added(empty, c.inventory(t, system)))
	}
}

func (c *cluster) directTimeout(t *testing.T) {
	d := c.direct(t, render(t, valuesFor(vpnshoot.Legacy)))
	requireTimeout(t, d.Wait, "Deployment vpn-shoot does not exist")
	require.NoError(t, d.Deploy(t.Context()))
	c.setStatus(t, "Deployment", system, "vpn-shoot",
		`"conditions":[{"type":"ReplicaFailure","status":"True","reason":"FailedCreate","message":"violates PodSecurity"}]`)
	requireTimeout(t, d.Wait, "0 of 1 pods are available", "FailedCreate: violates PodSecurity", "no load balancer address")
	c.rollOut(t, "Deployment", 1)
	requireTimeout(t, d.Wait, "Service vpn-shoot has no load balancer address")

	brief := d
	brief.Polling.Timeout = time.Millisecond
	require.ErrorIs(t, brief.Wait(t.Context()), context.DeadlineExceeded)
	c.patch(t, "Service", system, "vpn-shoot", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}`, "status")
	require.NoError(t, d.Wait(t.Context()))

	d = c.deploy(t, render(t, valuesFor(vpnshoot.VPN2, withHA)))
	c.setStatus(t, "StatefulSet", system, "vpn-shoot", `"replicas":2,"updatedReplicas":1,"readyReplicas":2,"availableReplicas":2`)
	requireTimeout(t, d.Wait, "StatefulSet vpn-shoot: 1 of 2 pods are updated")
}

func (c *cluster) directDestroy(t *testing.T) {
	c.create(t, system, `
apiVersion: v1
kind: Secret
metadata: {name: vpn-shoot-client}
---
apiVersion: v1
kind: Secret
metadata:
  name: vpn-shoot-ca-00000000
  labels: {app: vpn-shoot, resources.gardener.cloud/garbage-collectable-reference: "true", planekeys.dev/vpnshoot: managedresource}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: vpn-shoot, labels: {app: vpn-shoot}}
`)
	before := c.inventory(t, system)
	c.deploy(t, render(t, valuesFor(vpnshoot.VPN2)))
	d := c.deploy(t, render(t, valuesFor(vpnshoot.Legacy, withVPA)))
	c.patch(t, "Service", system, "vpn-shoot", `{"metadata":{"finalizers":["example.com/balancer"]}}`)

	bare := vpnshoot.Direct{Client: c.dynamic, Polling: patiently()}
	require.NoError(t, bare.Destroy(t.Context()))
	requireTimeout(t, bare.WaitCleanup, "Service vpn-shoot still exists", "example.com/balancer")
	require.ErrorContains(t, d.Deploy(t.Context()), "Service vpn-shoot: it is being deleted")
	c.patch(t, "Service", system, "vpn-shoot", `{"metadata":{"finalizers":null}}`)
	require.NoError(t, bare.Destroy(t.Context()))
	require.NoError(t, bare.WaitCleanup(t.Context()))
	assert.Equal(t, before, c.inventory(t, system))
}

func (c *cluster) directAdoption(t *testing.T) {
	c.create(t, system, yamlOf(t, render(t, valuesFor(vpnshoot.Reversed, func(v *vpnshoot.Values) {
		v.NodeSelector = map[string]string{"pool": "earlier"}
	}))))
	before := c.inventory(t, system)
	d := c.direct(t, render(t, valuesFor(vpnshoot.VPN2)))
	err := d.Deploy(t.Context())
	require.ErrorIs(t, err, vpnshoot.ErrNotOwned)
	require.ErrorContains(t, err, "ServiceAccount vpn-shoot")
	require.NoError(t, d.Destroy(t.Context()))
	assert.Equal(t, before, c.inventory(t, system))

	d.Adopt = true
	require.NoError(t, d.Deploy(t.Context()))
	adopted := c.liveTemplate(t)
	require.NoError(t, d.Destroy(t.Context()))
	require.NoError(t, d.Deploy(t.Context()))
	assert.Equal(t, c.liveTemplate(t), adopted, "nothing of the earlier pod may remain")
}

func (c *cluster) bindingIsMadeAnew(t *testing.T) {
	c.create(t, "", `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:gardener.cloud:vpn-seed", labels: {planekeys.dev/vpnshoot: direct}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
`)
	c.deploy(t, render(t, valuesFor(vpnshoot.Legacy)))
	assert.Subset(t, c.get(t, "ClusterRoleBinding", "", "system:gardener.cloud:vpn-seed").Object["roleRef"],
		map[string]any{"name": "system:gardener.cloud:vpn-seed"})
}

func rule(group, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
}

func (c *cluster) directPermissions(t *testing.T) {
	d := c.direct(t, render(t, valuesFor(vpnshoot.VPN2, withHA, withVPA)))
	d.Client = dynamicClient(t, c.ConfigFor(t, "deployer"))
	err := d.Wait(t.Context())
	require.True(t, apierrors.IsForbidden(err), err)
	require.NotErrorIs(t, err, context.DeadlineExceeded, "a denial ends the wait at once")

	const verbs, rbac = "get list create patch delete", "rbac.authorization.k8s.io"
	c.Grant(t, "deployer", "", []rbacv1.PolicyRule{rule(rbac, "clusterroles clusterrolebindings", "list"), rule("policy", "podsecuritypolicies", "list")})
	c.Grant(t, "deployer", system, []rbacv1.PolicyRule{
		rule("", "secrets serviceaccounts", verbs), rule("apps", "deployments statefulsets", verbs), rule("policy", "poddisruptionbudgets", verbs),
		rule("networking.k8s.io", "networkpolicies", verbs), rule("autoscaling.k8s.io", "verticalpodautoscalers", verbs),
		rule("", "services", "list"), rule(rbac, "rolebindings", "list"),
	})
	lifeCycle(t, d, func() { c.rollOut(t, "StatefulSet", 2) })
}

func lifeCycle(t *testing.T, d vpnshoot.Deployer, becomeHealthy func()) {
	t.Helper()
	require.NoError(t, d.Deploy(t.Context()))
	becomeHealthy()
	require.NoError(t, d.Wait(t.Context()))
	require.NoError(t, d.Destroy(t.Context()))
	require.NoError(t, d.WaitCleanup(t.Context()))
}

func TestIncompleteDeployersSayWhatTheyLack(t *testing.T) {
	client, m := dynamic.New((*rest.RESTClient)(nil)), render(t, valuesFor(vpnshoot.VPN2)) // any request would panic
	for word, steps := range map[string][]func(context.Context) error{
		"no Client": {
			vpnshoot.Direct{Manifests: m}.Deploy, vpnshoot.Direct{}.Destroy, vpnshoot.Direct{}.WaitCleanup,
			vpnshoot.ManagedResource{Manifests: m, Namespace: "a"}.Deploy,
		},
		"no Manifests": {
			vpnshoot.Direct{Client: client}.Deploy, vpnshoot.Direct{Client: client}.Wait,
			vpnshoot.Direct{Client: client, Manifests: &vpnshoot.Manifests{}}.Deploy,
			vpnshoot.ManagedResource{Client: client, Namespace: "a"}.Deploy, vpnshoot.ManagedResource{Client: client, Namespace: "a"}.Wait,
		},
		"negative":  {vpnshoot.Direct{Client: client, Polling: vpnshoot.Polling{Interval: -1}}.WaitCleanup},
		"Namespace": {vpnshoot.ManagedResource{Client: client}.Destroy, vpnshoot.ManagedResource{Client: client}.WaitCleanup},
	} {
		for _, step := range steps {
			require.ErrorContains(t, step(t.Context()), word)
		}
	}
}

func TestAWrongAddressDoesNotPassForAnEmptyCluster(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	d := vpnshoot.Direct{Client: dynamicClient(t, &rest.Config{Host: server.URL, QPS: -1})}
	require.ErrorContains(t, d.Destroy(t.Context()), "list Secret objects")
}
