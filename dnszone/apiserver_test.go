package dnszone_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/planekeys/planekeys/dnszone"
	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki/pkitest"
)

func defineResource(t *testing.T, client dynamic.Interface, kind, scope string) {
	plural := strings.ToLower(kind) + "s"
	crd := object("CustomResourceDefinition", "", plural+".example.com", "spec", map[string]any{
		"group": "example.com", "scope": scope, "names": map[string]any{"kind": kind, "plural": plural},
		"versions": []any{map[string]any{"name": "v1", "served": true, "storage": true, "schema": map[string]any{
			"openAPIV3Schema": map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true},
		}}},
	})
	crd.SetAPIVersion("apiextensions.k8s.io/v1")
	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	_, err := client.Resource(crds).Create(t.Context(), crd, metav1.CreateOptions{})
	require.NoError(t, err)
	testenv.Await(t, nil, func() error {
		_, err := client.Resource(resource(plural)).List(t.Context(), metav1.ListOptions{})
		return err
	})
}

// serveWebhooks registers a mutating and a validating webhook for shoots. The first passes over
// objects with the label "raw".
func serveWebhooks(t *testing.T, cluster *testenv.Cluster, admitter *dnszone.Admitter) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body admissionv1.AdmissionReview
		if !assert.NoError(t, json.NewDecoder(r.Body).Decode(&body)) {
			return
		}
		patch, err := review(r.Context(), admitter, body.Request, r.URL.Path == "/mutate")
		body.Response = &admissionv1.AdmissionResponse{UID: body.Request.UID, Allowed: err == nil, Result: dnszone.Status(err)}
		if patch != nil {
			body.Response.Patch, body.Response.PatchType = patch, new(admissionv1.PatchTypeJSONPatch)
		}
		assert.NoError(t, json.NewEncoder(w).Encode(body))
	}))
	ca := pkitest.NewCA(t)
	server.TLS = ca.ServerConfig(ca.Server())
	server.StartTLS()
	t.Cleanup(server.Close)

	rules := []registrationv1.RuleWithOperations{{
		Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
		Rule:       registrationv1.Rule{APIGroups: []string{"example.com"}, APIVersions: []string{"v1"}, Resources: []string{"shoots"}},
	}}
	at := func(path string) registrationv1.WebhookClientConfig {
		return registrationv1.WebhookClientConfig{URL: new(server.URL + path), CABundle: ca.CertPEM()}
	}
	notRaw, err := metav1.ParseToLabelSelector("!raw")
	require.NoError(t, err)
	api, meta, none := cluster.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: "dns"}, new(registrationv1.SideEffectClassNone)
	_, err = api.MutatingWebhookConfigurations().Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: meta, Webhooks: []registrationv1.MutatingWebhook{{
			Name: "mutate.example.com", ClientConfig: at("/mutate"), Rules: rules, ObjectSelector: notRaw,
			SideEffects: none, AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = api.ValidatingWebhookConfigurations().Create(t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: meta, Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "validate.example.com", ClientConfig: at("/validate"), Rules: rules, SideEffects: none, AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func shoot(name string, spec map[string]any) *unstructured.Unstructured {
	spec["provider"] = aws
	return object("Shoot", shop, name, "spec", spec)
}

func TestWebhookOnARealAPIServer(t *testing.T) {
	cluster, ctx, create := testenv.StartCluster(t, testenv.Options{}), t.Context(), metav1.CreateOptions{}
	admin := dynamic.NewForConfigOrDie(cluster.Config)
	for kind, scope := range map[string]string{"Shoot": "Namespaced", "Binding": "Namespaced", "Project": "Cluster"} {
		defineResource(t, admin, kind, scope)
	}
	for _, name := range []string{"garden", shop} {
		_, err := cluster.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create)
		require.NoError(t, err)
	}
	addSecret := func(t *testing.T, s *corev1.Secret) {
		_, err := cluster.Client.CoreV1().Secrets(s.Namespace).Create(ctx, s, create)
		require.NoError(t, err)
	}
	addSecret(t, oldSecret("default", aws, "example.com", "Z1"))
	addSecret(t, defaultSecret("bad", aws, "", "", "9"))
	_, err := admin.Resource(resource("projects")).Create(ctx, project("shop", shop), create)
	require.NoError(t, err)

	cluster.Grant(t, "webhook", "", dnszone.RBAC(resource("projects").GroupResource(), resource("bindings").GroupResource()))
	config := cluster.ConfigFor(t, "webhook")
	core := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(config), 0)
	others := dynamicinformer.NewDynamicSharedInformerFactory(dynamic.NewForConfigOrDie(config), 0)
	t.Cleanup(core.Shutdown)
	t.Cleanup(others.Shutdown)
	admitter, err := newAdmitter(core, others)
	require.NoError(t, err)
	serveWebhooks(t, cluster, admitter)

	shoots := admin.Resource(resource("shoots")).Namespace(shop)
	// await tries a create, without storing it, until the outcome is the wanted one.
	await := func(t *testing.T, obj *unstructured.Unstructured, want func(*unstructured.Unstructured, error) bool) {
		testenv.Await(t, nil, func() error {
			if got, err := shoots.Create(ctx, obj, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); !want(got, err) {
				return errors.Join(errors.New("not the wanted outcome"), err)
			}
			return nil
		})
	}
	field := func(obj *unstructured.Unstructured, name string) string {
		s, _, _ := unstructured.NestedString(obj.Object, "spec", name)
		return s
	}
	raw := shoot("raw", map[string]any{})
	raw.SetLabels(map[string]string{"raw": "true"})

	// The client would retry the 503 by itself, since it comes with Retry-After.
	body, err := raw.MarshalJSON()
	require.NoError(t, err)
	testenv.Await(t, nil, func() error {
		err := cluster.Client.CoreV1().RESTClient().Post().AbsPath("/apis/example.com/v1/namespaces", shop, "shoots").
			Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", "application/json").Body(body).MaxRetries(0).Do(ctx).Error()
		if !apierrors.IsServiceUnavailable(err) {
			return errors.Join(errors.New("no 503 before the caches have synced"), err)
		}
		return nil
	})
	core.Start(ctx.Done())
	others.Start(ctx.Done())
	core.WaitForCacheSync(ctx.Done())
	others.WaitForCacheSync(ctx.Done())
	await(t, shoot("probe", map[string]any{}), func(_ *unstructured.Unstructured, err error) bool { return err == nil })

	t.Run("assigns a domain", func(t *testing.T) {
		got, err := shoots.Create(ctx, shoot("web", map[string]any{}), create)
		require.NoError(t, err)
		assert.Equal(t, "web.shop.example.com Z1", field(got, "domain")+" "+field(got, "zoneID"))

		unnamed := shoot("", map[string]any{})
		unnamed.SetGenerateName("web-")
		got, err = shoots.Create(ctx, unnamed, create)
		require.NoError(t, err)
		assert.Regexp(t, `^\w{9}\.shop\.example\.com$`, field(got, "domain"))
	})
	t.Run("refuses", func(t *testing.T) {
		for _, obj := range []*unstructured.Unstructured{
			raw, shoot("apex", map[string]any{"domain": "example.com"}), shoot("thief", map[string]any{"domain": "thief.bank.example.com"}),
		} {
			_, err := shoots.Create(ctx, obj, create)
			assert.True(t, apierrors.IsInvalid(err), "%s: %v", obj.GetName(), err)
		}
		_, err := shoots.Create(ctx, shoot("zone", map[string]any{"domain": "example.org", "zoneID": "Z1"}), create)
		assert.True(t, apierrors.IsForbidden(err), "%v", err)
	})
	t.Run("lets a cluster go after its credentials", func(t *testing.T) {
		obj := shoot("custom", map[string]any{"domain": "example.org", "zoneID": "Z9", "bindingName": "cloud"})
		obj.SetFinalizers([]string{"example.com/records"})
		own := credentials("accessKeyID", "secretAccessKey")
		own.Namespace, own.Name = shop, "own"
		addSecret(t, own)
		_, err := admin.Resource(resource("bindings")).Namespace(shop).Create(ctx, object("Binding", shop, "cloud", "secretRef", map[string]any{"name": "own"}), create)
		require.NoError(t, err)
		await(t, obj, func(_ *unstructured.Unstructured, err error) bool { return err == nil })
		_, err = shoots.Create(ctx, obj, create)
		require.NoError(t, err)

		require.NoError(t, cluster.Client.CoreV1().Secrets(shop).Delete(ctx, "own", metav1.DeleteOptions{}))
		await(t, obj, func(_ *unstructured.Unstructured, err error) bool { return apierrors.IsForbidden(err) })
		require.NoError(t, shoots.Delete(ctx, "custom", metav1.DeleteOptions{}))
		_, err = shoots.Patch(ctx, "custom", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		require.NoError(t, err)
		_, err = shoots.Get(ctx, "custom", metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err), "%v", err)
	})
	t.Run("follows the informer", func(t *testing.T) {
		addSecret(t, defaultSecret("better", aws, "example.net", "Z2", "1"))
		await(t, shoot("next", map[string]any{}), func(got *unstructured.Unstructured, err error) bool {
			return err == nil && field(got, "domain") == "next.shop.example.net"
		})
	})
}
