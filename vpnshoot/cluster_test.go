package vpnshoot_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/vpnshoot"
)

const system = metav1.NamespaceSystem

// TestOnCurrentKubernetes shares one API server, and its kube-system, among subtests that run in turn.
func TestOnCurrentKubernetes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, testenv.Options{})
	t.Run("MissingAPIIsNamed", c.missingAPIIsNamed)
	c.installCRDs(t)
	t.Run("AcceptsEveryVariantStrictly", func(t *testing.T) {
		c.acceptsStrictly(t, contracts(), "1.34")
	})
	t.Run("EveryContractNeedsThePrivilegedLevel", c.everyContractNeedsThePrivilegedLevel)
	t.Run("Direct", c.testDirect)
	t.Run("ManagedResource", c.testManagedResource)
}

func TestOnKubernetes124(t *testing.T) {
	t.Parallel()
	c := startCluster(t, testenv.Options{Version: "1.24", APIServerFlags: []string{
		"--enable-admission-plugins=PodSecurityPolicy", "--feature-gates=ServerSideFieldValidation=true",
	}})
	c.installCRDs(t)
	t.Run("AcceptsThePolicyVariantsStrictly", func(t *testing.T) {
		c.acceptsStrictly(t, contracts()[:2], "1.24")
	})
	t.Run("PolicyAdmitsThePod", c.policyAdmitsThePod)
	t.Run("SecondDeployChangesNothing", func(t *testing.T) {
		c.secondDeployChangesNothing(t, valuesFor(vpnshoot.Legacy, withVPA, onVersion("1.24")))
	})
	t.Run("UpgradePrunesThePolicy", func(t *testing.T) {
		before := c.inventory(t, system)
		c.deploy(t, render(t, valuesFor(vpnshoot.Reversed, onVersion("1.24"))))
		d := c.deploy(t, render(t, valuesFor(vpnshoot.Reversed, onVersion("1.25"))))
		c.rollOut(t, "Deployment", 1)
		require.NoError(t, d.Wait(t.Context()))
		assert.ElementsMatch(t, namesOf(d.Manifests.Objects()), added(before, c.inventory(t, system)))
	})
}

// cluster finds resources by discovery, so it does not share the package's table of kinds.
type cluster struct {
	*testenv.Cluster
	dynamic  dynamic.Interface
	mappings map[string]*meta.RESTMapping
}

func dynamicClient(t *testing.T, config *rest.Config) dynamic.Interface {
	t.Helper()
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	client, err := dynamic.NewForConfig(config)
	require.NoError(t, err)
	return client
}

func startCluster(t *testing.T, options testenv.Options) *cluster {
	t.Helper()
	c := &cluster{Cluster: testenv.StartCluster(t, options)}
	c.dynamic = dynamicClient(t, c.Config)
	require.NoError(t, c.discover())
	return c
}

func (c *cluster) discover() error {
	groups, err := restmapper.GetAPIGroupResources(c.Client.Discovery())
	if err != nil {
		return err
	}
	mapper := restmapper.NewDiscoveryRESTMapper(groups)
	c.mappings = map[string]*meta.RESTMapping{}
	for _, name := range []string{
		"Secret", "ServiceAccount", "Service", "Deployment.apps", "StatefulSet.apps", "NetworkPolicy.networking.k8s.io",
		"PodDisruptionBudget.policy", "PodSecurityPolicy.policy", "ClusterRole.rbac.authorization.k8s.io",
		"ClusterRoleBinding.rbac.authorization.k8s.io", "RoleBinding.rbac.authorization.k8s.io",
		"VerticalPodAutoscaler.autoscaling.k8s.io", "ManagedResource.resources.gardener.cloud",
		"ScrapeConfig.monitoring.coreos.com", "PrometheusRule.monitoring.coreos.com",
	} {
		if mapping, err := mapper.RESTMapping(schema.ParseGroupKind(name)); err == nil {
			c.mappings[mapping.GroupVersionKind.Kind] = mapping
		}
	}
	return nil
}

func (c *cluster) installCRDs(t *testing.T) {
	t.Helper()
	const definition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: %[4]s.%[1]s
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: %[3]s, plural: %[4]s}
  versions:
  - {name: %[2]s, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, properties: {
      spec: {type: object, properties: {%[5]s}},
      status: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}
`
	crds := c.dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	for _, crd := range []struct{ group, version, kind, fields string }{
		{"autoscaling.k8s.io", "v1", "VerticalPodAutoscaler", "targetRef updatePolicy resourcePolicy"},
		{"resources.gardener.cloud", "v1alpha1", "ManagedResource", "class secretRefs keepObjects injectLabels"},
		{"monitoring.coreos.com", "v1alpha1", "ScrapeConfig", "honorLabels metricsPath params kubernetesSDConfigs relabelings metricRelabelings"},
		{"monitoring.coreos.com", "v1", "PrometheusRule", "groups"},
	} {
		properties := strings.ReplaceAll(crd.fields+" ", " ", ": {x-kubernetes-preserve-unknown-fields: true}, ")
		text := fmt.Appendf(nil, definition, crd.group, crd.version, crd.kind, strings.ToLower(crd.kind)+"s", properties)
		_, err := crds.Create(t.Context(), decode(t, text)[0], metav1.CreateOptions{})
		require.NoError(t, err)
	}
	testenv.Await(t, nil, func() error {
		err := c.discover()
		for _, kind := range []string{"VerticalPodAutoscaler", "ManagedResource", "ScrapeConfig", "PrometheusRule"} {
			if c.mappings[kind] == nil {
				return fmt.Errorf("%s is not served", kind)
			}
		}
		return err
	})
}

func (c *cluster) resource(kind, namespace string) dynamic.ResourceInterface {
	mapping := c.mappings[kind]
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	}
	return c.dynamic.Resource(mapping.Resource).Namespace(namespace)
}

func (c *cluster) get(t *testing.T, kind, namespace, name string) *unstructured.Unstructured {
	t.Helper()
	object, err := c.resource(kind, namespace).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return object
}

// create adds someone else's objects until the test ends.
func (c *cluster) create(t *testing.T, namespace, text string) {
	t.Helper()
	for _, object := range decode(t, []byte(text)) {
		resource := c.resource(object.GetKind(), namespace)
		_, err := resource.Create(t.Context(), object, metav1.CreateOptions{FieldManager: "someone"})
		require.NoError(t, err)
		t.Cleanup(func() { _ = resource.Delete(afterTest(t), object.GetName(), metav1.DeleteOptions{}) })
	}
}

func (c *cluster) patch(t *testing.T, kind, namespace, name, patch string, subresource ...string) {
	t.Helper()
	_, err := c.resource(kind, namespace).Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "someone"}, subresource...)
	require.NoError(t, err)
}

// setStatus plays the controller that has seen an object's current generation.
func (c *cluster) setStatus(t *testing.T, kind, namespace, name, status string) {
	t.Helper()
	generation := c.get(t, kind, namespace, name).GetGeneration()
	c.patch(t, kind, namespace, name, fmt.Sprintf(`{"status":{"observedGeneration":%d,%s}}`, generation, status), "status")
}

// inventory returns the resource version of every object in a namespace, and of the cluster-scoped ones.
func (c *cluster) inventory(t *testing.T, namespace string) map[string]string {
	t.Helper()
	versions := map[string]string{}
	for kind := range c.mappings {
		list, err := c.resource(kind, namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "!kubernetes.io/bootstrapping"})
		require.NoError(t, err)
		for _, object := range list.Items {
			versions[nameOf(&object)] = object.GetResourceVersion()
		}
	}
	return versions
}

func added(before, after map[string]string) []string {
	var names []string
	for name := range after {
		if before[name] == "" {
			names = append(names, name)
		}
	}
	return names
}

// patiently is for waits that must succeed.
func patiently() vpnshoot.Polling { return vpnshoot.Polling{Interval: 10 * time.Millisecond} }

func (c *cluster) acceptsStrictly(t *testing.T, contracts []vpnshoot.Contract, version string) {
	t.Helper()
	create := func(object *unstructured.Unstructured) error {
		_, err := c.resource(object.GetKind(), object.GetNamespace()).Create(t.Context(), object,
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
		return err
	}
	adjusted := func(v *vpnshoot.Values) {
		v.NodeSelector, v.PodAnnotations = map[string]string{"pool": "1"}, map[string]string{"note": "yes"}
		v.Tolerations, v.Networks.Nodes = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, nil
	}
	for _, contract := range contracts {
		variants := [][]change{nil, {withVPA, adjusted}}
		if contract == vpnshoot.VPN2 {
			variants = append(variants, []change{withHA}, []change{dualStack}, []change{withHA, withVPA, dualStack, adjusted, tunnel("fd00:99::/96")})
		}
		for _, changes := range variants {
			m := render(t, valuesFor(contract, append(changes, onVersion(version))...))
			objects := decode(t, []byte(yamlOf(t, m)))
			for _, text := range payloadOf(t, m) {
				objects = append(objects, decode(t, text)...)
			}
			for _, object := range m.MonitoringObjects("default") {
				objects = append(objects, object.(*unstructured.Unstructured))
			}
			for _, object := range objects {
				require.NoError(t, create(object), "%s of %s", nameOf(object), contract)
			}
			objects[0].Object["unknown"] = true
			require.ErrorContains(t, create(objects[0]), "unknown field", "the server must be strict")
		}
	}
}

func tryPod(t *testing.T, client kubernetes.Interface, namespace string, m *vpnshoot.Manifests) (*corev1.Pod, error) {
	t.Helper()
	template := podOf(m)
	template.Name = "vpn-shoot-0"
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	return client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

func (c *cluster) everyContractNeedsThePrivilegedLevel(t *testing.T) {
	for level, admitted := range map[string]bool{"baseline": false, "privileged": true} {
		_, err := c.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
			Name: level, Labels: map[string]string{"pod-security.kubernetes.io/enforce": level},
		}}, metav1.CreateOptions{})
		require.NoError(t, err)
		c.create(t, level, "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: vpn-shoot}")
		for _, v := range []vpnshoot.Values{
			valuesFor(vpnshoot.Legacy), valuesFor(vpnshoot.Reversed), valuesFor(vpnshoot.VPN2), valuesFor(vpnshoot.VPN2, withHA),
		} {
			m := render(t, v)
			testenv.Await(t, nil, func() error { // admission reads from caches
				_, err := tryPod(t, c.Client, level, m)
				if admitted {
					return err
				}
				if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "violates PodSecurity") {
					return nil
				}
				return fmt.Errorf("want a refusal, got: %w", err)
			})
		}
	}
}

// policyAdmitsThePod creates the pod as a controller does: with no policy of its own to use.
func (c *cluster) policyAdmitsThePod(t *testing.T) {
	c.Grant(t, "controller", system, []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"create"}}})
	controller, err := kubernetes.NewForConfig(c.ConfigFor(t, "controller"))
	require.NoError(t, err)
	d := c.deploy(t, render(t, valuesFor(vpnshoot.Legacy)))
	_, err = tryPod(t, controller, system, d.Manifests)
	require.True(t, apierrors.IsForbidden(err), "without the policy: %v", err)

	for _, contract := range contracts()[:2] {
		d := c.deploy(t, render(t, valuesFor(contract, onVersion("1.24"))))
		var pod *corev1.Pod
		testenv.Await(t, nil, func() (err error) {
			pod, err = tryPod(t, controller, system, d.Manifests)
			return err
		})
		assert.Equal(t, "gardener.kube-system.vpn-shoot", pod.Annotations["kubernetes.io/psp"])
	}
}
