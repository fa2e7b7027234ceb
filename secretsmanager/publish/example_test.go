package publish_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/kubestore"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

func Example() {
	ctx := context.Background()
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	result, _ := manager.Generate(ctx,
		secretsmanager.CASpec{Name: "ca"},
		secretsmanager.CertificateSpec{Name: "webhook", CA: "ca", Hosts: []string{"webhook.demo.svc"}},
	)
	target := secretsmanager.NewMemoryStore() // or a kubestore on any cluster

	publisher, err := publish.New("demo", manager, target)
	if err != nil {
		log.Fatal(err)
	}
	publication, err := publisher.Publish(ctx, result,
		publish.Copy{Name: "webhook-tls", From: "webhook", Type: corev1.SecretTypeTLS},
		publish.Copy{From: "ca"},
	)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := publication.Prune(ctx, nil); err != nil {
		log.Fatal(err)
	}

	for _, entry := range publication.Entries {
		secret, _ := target.Get(ctx, entry.Object)
		fmt.Println(entry.Object, entry.Action, slices.Sorted(maps.Keys(secret.Data)))
	}
	// Output:
	// webhook-tls create [ca.crt tls.crt tls.key]
	// ca create [bundle.crt ca.crt]
}

// deploy puts a whole set into a control plane's namespace, together with the user's cloud
// credentials and the hosting cluster's wildcard certificate, if it has one.
func deploy(ctx context.Context, client kubernetes.Interface, namespace string, manager *secretsmanager.Manager, result *secretsmanager.Result, credentials secretsmanager.Material) (*publish.Publication, error) {
	copies, err := publish.All(result, publish.Copy{})
	if err != nil {
		return nil, err
	}
	copies = append(copies, publish.Copy{Name: "cloudprovider", Data: credentials, ChecksumAnnotation: "checksum/data"})

	found, err := client.CoreV1().Secrets("garden").List(ctx, metav1.ListOptions{LabelSelector: "gardener.cloud/role=controlplane-cert"})
	if err != nil {
		return nil, err
	}
	wildcard, err := publish.Mirror(found.Items...)
	if err != nil {
		return nil, err
	}
	return publishAndPrune(ctx, client, namespace, "control-plane", manager, result, append(copies, wildcard...))
}

// syncToProject gives a cluster's users its kubeconfig, SSH key and monitoring password. Owner is
// the cluster's object in the project's namespace.
func syncToProject(ctx context.Context, client kubernetes.Interface, project string, owner metav1.OwnerReference, manager *secretsmanager.Manager, apiURL, monitoringURL string) (*publish.Publication, error) {
	forUsers := func(from, role string, annotations map[string]string) publish.Copy {
		return publish.Copy{
			Name: owner.Name + "." + role, From: from, Owner: &owner,
			Labels: map[string]string{"gardener.cloud/role": role}, Annotations: annotations,
		}
	}
	copies := []publish.Copy{
		forUsers("admin", "kubeconfig", map[string]string{"url": apiURL}),
		forUsers("ssh", "ssh-keypair", nil),
		forUsers("password", "monitoring", map[string]string{"url": monitoringURL}),
	}
	return publishAndPrune(ctx, client, project, owner.Name, manager, nil, copies)
}

func publishAndPrune(ctx context.Context, client kubernetes.Interface, namespace, name string, manager *secretsmanager.Manager, result *secretsmanager.Result, copies []publish.Copy) (*publish.Publication, error) {
	target, err := kubestore.New(client.CoreV1(), namespace)
	if err != nil {
		return nil, err
	}
	publisher, err := publish.New(name, manager, target)
	if err != nil {
		return nil, err
	}
	publication, err := publisher.Publish(ctx, result, copies...)
	if err == nil {
		_, err = publication.Prune(ctx, nil)
	}
	return publication, err
}

func ExamplePublisher_Adoptions() {
	ctx, specs := context.Background(), []secretsmanager.Spec{secretsmanager.EncryptionKeySpec{Name: "encryption-key"}}
	target := secretsmanager.NewMemoryStore()
	lost, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	before, _ := lost.Generate(ctx, specs...)
	publisher, _ := publish.New("demo", lost, target)
	_, _ = publisher.Publish(ctx, before, publish.Copy{From: "encryption-key"})

	// The store is gone, and an empty one takes its place.
	manager, _ := secretsmanager.New(secretsmanager.NewMemoryStore())
	publisher, _ = publish.New("demo", manager, target)

	adoptions, err := publisher.Adoptions(ctx, specs...)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := manager.Adopt(ctx, adoptions...); err != nil {
		log.Fatal(err)
	}

	after, _ := manager.Generate(ctx, specs...)
	fmt.Println(after.Checksum("encryption-key") == before.Checksum("encryption-key"))
	// Output: true
}
