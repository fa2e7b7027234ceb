package kubestore_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
)

func reconcile(secretsmanager.Store) {}

func ExampleNewForConfig() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	store, err := kubestore.NewForConfig(config, "control-plane-a")
	if err != nil {
		log.Fatal(err)
	}
	reconcile(store)
}

// One client serves any number of namespaces.
func ExampleNewClient() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	client, err := kubestore.NewClient(config)
	if err != nil {
		log.Fatal(err)
	}
	for _, namespace := range []string{"control-plane-a", "control-plane-b"} {
		store, err := kubestore.New(client, namespace)
		if err != nil {
			log.Fatal(err)
		}
		reconcile(store)
	}
}

func ExampleWithLister() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(config), 0,
		informers.WithTweakListOptions(func(opts *metav1.ListOptions) { opts.LabelSelector = secretsmanager.IdentityLabel }))
	lister := factory.Core().V1().Secrets().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	store, err := kubestore.NewForConfig(config, "control-plane-a", kubestore.WithLister(lister))
	if err != nil {
		log.Fatal(err)
	}
	reconcile(store)
}

func ExampleRBAC() {
	rules, err := yaml.Marshal(kubestore.RBAC())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(rules))
	// Output:
	// - apiGroups:
	//   - ""
	//   resources:
	//   - secrets
	//   verbs:
	//   - get
	//   - list
	//   - create
	//   - update
	//   - delete
}
