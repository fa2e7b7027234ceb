package vpnshoot_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/vpnshoot"
)

const (
	resourceName = "shoot-core-vpn-shoot"
	payloadBase  = "managedresource-shoot-core-vpn-shoot"
)

func (c *cluster) testManagedResource(t *testing.T) {
	for name, test := range map[string]func(*testing.T, vpnshoot.ManagedResource){
		"WritesWhatGardenerReads":                         c.managedObjects,
		"SecondDeployChangesNothing":                      c.managedSecondDeploy,
		"RotationCannotPassOnOldConditions":               c.managedRotation,
		"ChangeOfContractPrunes":                          c.managedChangeOfContract,
		"TimeoutSaysWhichConditionFails":                  c.managedTimeout,
		"OutdatedSecretsGoOnlyIfOurs":                     c.managedOutdatedSecrets,
		"DestroyLeavesNothingOfOursAndTouchesNothingElse": c.managedDestroy,
		"GardenersResourceIsRefusedUntilAdopted":          c.managedAdoption,
		"DocumentedPermissionsSuffice":                    c.managedPermissions,
	} {
		t.Run(name, func(t *testing.T) {
			test(t, vpnshoot.ManagedResource{
				Client: c.dynamic, Namespace: c.Namespace(t), Manifests: render(t, valuesFor(vpnshoot.VPN2)), Monitoring: true, Polling: patiently(),
			})
		})
	}
}

func payloadName(t *testing.T, r vpnshoot.ManagedResource) string {
	return uniqueName(payloadBase, payloadOf(t, r.Manifests))
}

func (c *cluster) report(t *testing.T, r vpnshoot.ManagedResource, applied, healthy, progressing string) {
	t.Helper()
	c.setStatus(t, "ManagedResource", r.Namespace, resourceName, fmt.Sprintf(`"conditions":[
		{"type":"ResourcesApplied","status":%q,"reason":"A","message":"about applying"},
		{"type":"ResourcesHealthy","status":%q,"reason":"H","message":"about health"},
		{"type":"ResourcesProgressing","status":%q,"reason":"P","message":"about the rollout"}]`, applied, healthy, progressing))
}

func (c *cluster) names(t *testing.T, r vpnshoot.ManagedResource) []string {
	t.Helper()
	names := slices.Collect(maps.Keys(c.inventory(t, r.Namespace)))
	return slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, " test-") }) // from Grant
}

func wantedNames(t *testing.T, r vpnshoot.ManagedResource, more ...string) []string {
	if r.Monitoring {
		more = append(more, "ScrapeConfig shoot-tunnel-probe-apiserver-proxy", "PrometheusRule shoot-tunnel-probe-apiserver-proxy")
	}
	return append(more, "ManagedResource "+resourceName, "Secret "+payloadName(t, r))
}

func (c *cluster) requireSpec(t *testing.T, r vpnshoot.ManagedResource) {
	t.Helper()
	require.Equal(t, map[string]any{
		"secretRefs":   []any{map[string]any{"name": payloadName(t, r)}},
		"keepObjects":  false,
		"injectLabels": map[string]any{"shoot.gardener.cloud/no-cleanup": "true"},
	}, c.get(t, "ManagedResource", r.Namespace, resourceName).Object["spec"])
}

func (c *cluster) managedObjects(t *testing.T, r vpnshoot.ManagedResource) {
	require.NoError(t, r.Deploy(t.Context()))
	assert.ElementsMatch(t, wantedNames(t, r), c.names(t, r))
	c.requireSpec(t, r)
	want, resource := wantedSecret(r.Namespace, payloadBase, payloadOf(t, r.Manifests)), c.get(t, "ManagedResource", r.Namespace, resourceName)
	assert.Equal(t, map[string]string{"origin": "gardener", vpnshoot.OwnerLabel: "managedresource"}, resource.GetLabels())
	assert.Equal(t, map[string]string{referenceKey(want.Name): want.Name}, resource.GetAnnotations())

	secret, err := c.Client.CoreV1().Secrets(r.Namespace).Get(t.Context(), want.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Subset(t, secret.Labels, want.Labels)
	assert.Equal(t, []any{want.Type, want.Immutable, want.Data}, []any{secret.Type, secret.Immutable, secret.Data})
}

func (c *cluster) managedSecondDeploy(t *testing.T, r vpnshoot.ManagedResource) {
	require.NoError(t, r.Deploy(t.Context()))
	c.report(t, r, "True", "True", "False")
	before := c.inventory(t, r.Namespace)
	require.NoError(t, r.Deploy(t.Context()))
	require.NoError(t, r.Wait(t.Context()))
	assert.Equal(t, before, c.inventory(t, r.Namespace))
}

func (c *cluster) managedRotation(t *testing.T, old vpnshoot.ManagedResource) {
	require.NoError(t, old.Deploy(t.Context()))
	c.report(t, old, "True", "True", "False")

	r := old
	r.Manifests = render(t, valuesFor(vpnshoot.VPN2))
	requireTimeout(t, r.Wait, "other manifests")
	require.NoError(t, r.Deploy(t.Context()))
	c.requireSpec(t, r)
	workload := string(c.livePayload(t, r)["deployment__kube-system__vpn-shoot.yaml"])
	assert.Contains(t, workload, secretsOf(r.Manifests)["vpn-shoot-client"].Name)
	assert.NotContains(t, workload, secretsOf(old.Manifests)["vpn-shoot-client"].Name)
	requireTimeout(t, r.Wait, "its controller has seen generation 1, not yet 2")
	assert.ElementsMatch(t, wantedNames(t, r, "Secret "+payloadName(t, old)), c.names(t, r))

	c.report(t, r, "True", "True", "False")
	require.NoError(t, r.Wait(t.Context()))
	assert.ElementsMatch(t, wantedNames(t, r), c.names(t, r))
}

func (c *cluster) livePayload(t *testing.T, r vpnshoot.ManagedResource) map[string][]byte {
	t.Helper()
	secret, err := c.Client.CoreV1().Secrets(r.Namespace).Get(t.Context(), payloadName(t, r), metav1.GetOptions{})
	require.NoError(t, err)
	return secret.Data
}

// The resource manager deletes what has left the payload.
func (c *cluster) managedChangeOfContract(t *testing.T, r vpnshoot.ManagedResource) {
	legacy := r
	legacy.Manifests = render(t, valuesFor(vpnshoot.Legacy))
	require.NoError(t, legacy.Deploy(t.Context()))
	assert.Contains(t, c.livePayload(t, legacy), "service__kube-system__vpn-shoot.yaml")

	r.Monitoring = false
	require.NoError(t, r.Deploy(t.Context()))
	c.requireSpec(t, r)
	assert.NotContains(t, c.livePayload(t, r), "service__kube-system__vpn-shoot.yaml")
	c.report(t, r, "True", "True", "False")
	require.NoError(t, r.Deploy(t.Context()))
	assert.ElementsMatch(t, wantedNames(t, r), c.names(t, r))
}

func (c *cluster) managedTimeout(t *testing.T, r vpnshoot.ManagedResource) {
	requireTimeout(t, r.Wait, "ManagedResource shoot-core-vpn-shoot does not exist")
	require.NoError(t, r.Deploy(t.Context()))
	requireTimeout(t, r.Wait, "ResourcesApplied is not reported", "ResourcesHealthy is not reported", "ResourcesProgressing is not reported")
	c.report(t, r, "False", "True", "False")
	requireTimeout(t, r.Wait, "ResourcesApplied is False (A: about applying)")
	c.report(t, r, "True", "Unknown", "False")
	requireTimeout(t, r.Wait, "ResourcesHealthy is Unknown (H: about health)")
	c.report(t, r, "True", "True", "True")
	requireTimeout(t, r.Wait, "ResourcesProgressing is True (P: about the rollout)")

	done := make(chan error, 1)
	go func() { done <- r.Wait(t.Context()) }()
	c.report(t, r, "True", "True", "False")
	require.NoError(t, <-done)
}

const othersSecrets = `
apiVersion: v1
kind: Secret
metadata: {name: vpn-shoot-client, labels: {planekeys.dev/identity: control-plane}}
---
apiVersion: v1
kind: Secret
metadata: {name: vpn-shoot-server}
`

func (c *cluster) managedOutdatedSecrets(t *testing.T, r vpnshoot.ManagedResource) {
	c.create(t, r.Namespace, othersSecrets)
	c.create(t, r.Namespace, "apiVersion: v1\nkind: Secret\nmetadata: {name: vpn-shoot, labels: {planekeys.dev/vpnshoot: managedresource}}")
	require.NoError(t, r.Deploy(t.Context()))
	assert.ElementsMatch(t, wantedNames(t, r, "Secret vpn-shoot-client", "Secret vpn-shoot-server"), c.names(t, r))
}

func (c *cluster) managedDestroy(t *testing.T, r vpnshoot.ManagedResource) {
	neighbour := r
	neighbour.Namespace = c.Namespace(t)
	require.NoError(t, neighbour.Deploy(t.Context()))
	c.create(t, r.Namespace, othersSecrets)
	before, next := c.inventory(t, r.Namespace), c.inventory(t, neighbour.Namespace)
	require.NoError(t, r.Deploy(t.Context()))
	r.Manifests = render(t, valuesFor(vpnshoot.Reversed))
	require.NoError(t, r.Deploy(t.Context()))
	c.patch(t, "ManagedResource", r.Namespace, resourceName, `{"metadata":{"finalizers":["resources.gardener.cloud/manager"]}}`)

	bare := vpnshoot.ManagedResource{Client: c.dynamic, Namespace: r.Namespace, Polling: patiently()}
	require.NoError(t, bare.Destroy(t.Context()))
	for _, reason := range []string{"DeletionPending", "DeletionFailed"} {
		c.setStatus(t, "ManagedResource", r.Namespace, resourceName,
			`"conditions":[{"type":"ResourcesApplied","status":"False","reason":"`+reason+`","message":"the Service is stuck"}]`)
		requireTimeout(t, bare.WaitCleanup, "ManagedResource shoot-core-vpn-shoot still exists", reason+": the Service is stuck")
	}
	require.ErrorContains(t, r.Deploy(t.Context()), "is being deleted")
	c.patch(t, "ManagedResource", r.Namespace, resourceName, `{"metadata":{"finalizers":null}}`)
	require.NoError(t, bare.Destroy(t.Context()))
	require.NoError(t, bare.WaitCleanup(t.Context()))
	assert.Equal(t, before, c.inventory(t, r.Namespace))
	assert.Equal(t, next, c.inventory(t, neighbour.Namespace))
}

func (c *cluster) managedAdoption(t *testing.T, r vpnshoot.ManagedResource) {
	c.create(t, r.Namespace, othersSecrets+`---
apiVersion: v1
kind: Secret
metadata: {name: managedresource-shoot-core-vpn-shoot}
---
apiVersion: resources.gardener.cloud/v1alpha1
kind: ManagedResource
metadata:
  name: shoot-core-vpn-shoot
  labels: {team: network}
  annotations: {note: kept, reference.resources.gardener.cloud/secret-00000000: stale}
spec: {class: seed, secretRefs: [{name: managedresource-shoot-core-vpn-shoot}, {name: vpn-shoot-server}]}
`)
	before := c.inventory(t, r.Namespace)
	require.ErrorIs(t, r.Deploy(t.Context()), vpnshoot.ErrNotOwned)
	require.NoError(t, r.Destroy(t.Context()))
	assert.Equal(t, before, c.inventory(t, r.Namespace))

	r.Adopt = true
	require.NoError(t, r.Deploy(t.Context()))
	c.requireSpec(t, r)
	resource, name := c.get(t, "ManagedResource", r.Namespace, resourceName), payloadName(t, r)
	assert.Subset(t, resource.GetLabels(), map[string]string{"team": "network", "origin": "gardener"})
	assert.Equal(t, map[string]string{"note": "kept", referenceKey(name): name}, resource.GetAnnotations())
	assert.Contains(t, c.get(t, "Secret", r.Namespace, payloadBase).GetLabels(), "resources.gardener.cloud/garbage-collectable-reference")

	c.report(t, r, "True", "True", "False")
	require.NoError(t, r.Wait(t.Context()))
	assert.ElementsMatch(t, wantedNames(t, r, "Secret vpn-shoot-client", "Secret vpn-shoot-server"), c.names(t, r))
}

func (c *cluster) managedPermissions(t *testing.T, r vpnshoot.ManagedResource) {
	const verbs = "get list create patch delete"
	c.Grant(t, "operator", r.Namespace, []rbacv1.PolicyRule{
		rule("", "secrets", verbs), rule("resources.gardener.cloud", "managedresources", verbs+" update"),
		rule("monitoring.coreos.com", "scrapeconfigs prometheusrules", verbs),
	})
	r.Client = dynamicClient(t, c.ConfigFor(t, "operator"))
	require.NoError(t, r.Deploy(t.Context()))
	r.Manifests = render(t, valuesFor(vpnshoot.VPN2))
	lifeCycle(t, r, func() { c.report(t, r, "True", "True", "False") })
}
