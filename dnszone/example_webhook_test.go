package dnszone_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/dynamicinformer"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/planekeys/planekeys/dnszone"
)

// Shoot stands for your resource.
type Shoot struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Provider    string `json:"provider"`
		Domain      string `json:"domain"`
		ZoneID      string `json:"zoneID"`
		SecretName  string `json:"secretName"`
		BindingName string `json:"bindingName"`
	} `json:"spec"`
}

func decode(raw runtime.RawExtension) (*dnszone.Cluster, error) {
	var s Shoot
	err := json.Unmarshal(raw.Raw, &s)
	return &dnszone.Cluster{
		Namespace: s.Namespace, Name: s.Name, GenerateName: s.GenerateName,
		Deleting: s.DeletionTimestamp != nil, DNS: dnszone.DNS(s.Spec),
	}, err
}

// review is the heart of a mutating or a validating webhook. It returns a JSON patch.
func review(ctx context.Context, admitter *dnszone.Admitter, req *admissionv1.AdmissionRequest, mutate bool) ([]byte, error) {
	cluster, err := decode(req.Object)
	var old *dnszone.Cluster
	if err == nil && req.Operation == admissionv1.Update {
		old, err = decode(req.OldObject)
	}
	if err != nil {
		return nil, err
	}
	if !mutate {
		return nil, admitter.Validate(ctx, *cluster, old)
	}
	dns, err := admitter.Admit(ctx, *cluster, old)
	if err != nil {
		return nil, err
	}
	return json.Marshal([]map[string]string{
		{"op": "add", "path": "/spec/provider", "value": dns.Provider},
		{"op": "add", "path": "/spec/domain", "value": dns.Domain},
		{"op": "add", "path": "/spec/zoneID", "value": dns.ZoneID},
	})
}

func resource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: plural}
}

func newAdmitter(core informers.SharedInformerFactory, dynamic dynamicinformer.DynamicSharedInformerFactory) (*dnszone.Admitter, error) {
	secrets := core.Core().V1().Secrets()
	projects, bindings := dynamic.ForResource(resource("projects")), dynamic.ForResource(resource("bindings"))
	lookups, err := dnszone.FromListers(dnszone.Listers{
		Secrets: secrets.Lister(), SecretsSynced: secrets.Informer().HasSynced,
		Projects: projects.Lister(), ProjectsSynced: projects.Informer().HasSynced,
		Bindings: bindings.Lister(), BindingsSynced: bindings.Informer().HasSynced,
	})
	if err != nil {
		return nil, err
	}
	return dnszone.New(lookups)
}

func Example_webhook() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	core := informers.NewSharedInformerFactory(fake.NewClientset(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: "garden", Name: "default-domain",
		Labels: map[string]string{"gardener.cloud/role": "default-domain"},
		Annotations: map[string]string{
			"dns.gardener.cloud/provider": "aws-route53",
			"dns.gardener.cloud/domain":   "example.com",
			"dns.gardener.cloud/zone":     "Z1",
		},
	}}), 0)
	kinds := map[schema.GroupVersionResource]string{resource("projects"): "ProjectList", resource("bindings"): "BindingList"}
	dynamic := dynamicinformer.NewDynamicSharedInformerFactory(
		dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), kinds, project("shop", "garden-shop")), 0)
	admitter, err := newAdmitter(core, dynamic)
	if err != nil {
		log.Panic(err)
	}
	req := &admissionv1.AdmissionRequest{Operation: admissionv1.Create, Object: runtime.RawExtension{
		Raw: []byte(`{"metadata": {"namespace": "garden-shop", "name": "web"}, "spec": {"provider": "aws-route53"}}`),
	}}

	_, err = review(ctx, admitter, req, true)
	fmt.Println(dnszone.Status(err).Reason)

	core.Start(ctx.Done())
	dynamic.Start(ctx.Done())
	core.WaitForCacheSync(ctx.Done())
	dynamic.WaitForCacheSync(ctx.Done())
	patch, _ := review(ctx, admitter, req, true)
	fmt.Println(string(patch))
	// Output:
	// ServiceUnavailable
	// [{"op":"add","path":"/spec/provider","value":"aws-route53"},{"op":"add","path":"/spec/domain","value":"web.shop.example.com"},{"op":"add","path":"/spec/zoneID","value":"Z1"}]
}
