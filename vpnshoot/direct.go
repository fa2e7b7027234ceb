package vpnshoot

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
)

// Direct is a [Deployer] that writes to the workload cluster with server-side apply.
type Direct struct {
	// Client talks to the workload cluster.
	Client dynamic.Interface
	// Manifests may be nil for Destroy and WaitCleanup.
	Manifests *Manifests
	// Adopt lets Deploy take over objects that have our names and lack [OwnerLabel]. They lose
	// the fields that the manifests do not set.
	Adopt   bool
	Polling Polling
}

var _ Deployer = Direct{}

func (d Direct) scope() (scope, error) {
	if d.Client == nil {
		return scope{}, errors.New("the deployer has no Client")
	}
	return scope{client: d.Client, namespace: metav1.NamespaceSystem, owner: "direct", kinds: []string{
		"VerticalPodAutoscaler", "PodDisruptionBudget", "Deployment", "StatefulSet", "Service", "RoleBinding",
		"ClusterRoleBinding", "ClusterRole", "PodSecurityPolicy", "NetworkPolicy", "ServiceAccount", "Secret",
	}}, nil
}

// workload returns the Deployment or StatefulSet.
func (m *Manifests) workload() (Object, error) {
	if m != nil {
		for _, object := range m.objects {
			if kind := kindOf(object); kind == "Deployment" || kind == "StatefulSet" {
				return object, nil
			}
		}
	}
	return nil, errors.New("the deployer has no Manifests from Render")
}

func (d Direct) prepare() (scope, Object, error) {
	s, err := d.scope()
	workload, workloadErr := d.Manifests.workload()
	return s, workload, errors.Join(err, workloadErr)
}

// Deploy applies the manifests and deletes the objects of ours that they no longer hold.
func (d Direct) Deploy(ctx context.Context) error {
	s, workload, err := d.prepare()
	if err != nil {
		return err
	}
	wanted := d.Manifests.objects
	ours, err := s.claim(ctx, wanted, d.Adopt)
	if err != nil {
		return err
	}
	if err := s.apply(ctx, wanted); err != nil {
		return err
	}
	// An old pod needs its Secrets for as long as it may restart.
	if err := s.prune(ctx, ours, func(o Object) bool { return kindOf(o) == "Secret" || holds(wanted, o) }); err != nil {
		return err
	}
	return unlessFinding(s.finish(ctx, workload, rolloutFaults))
}

// Wait returns once every pod is new and available, and a Legacy load balancer has its address.
// Only with HighAvailability does a pod's readiness depend on the tunnel.
func (d Direct) Wait(ctx context.Context) error {
	s, workload, err := d.prepare()
	if err != nil {
		return err
	}
	hasService := slices.ContainsFunc(d.Manifests.objects, func(o Object) bool { return kindOf(o) == "Service" })
	return d.Polling.until(ctx, "the VPN is rolled out", func(ctx context.Context) error {
		err := s.finish(ctx, workload, rolloutFaults)
		if hasService && unlessFinding(err) == nil {
			return errors.Join(err, hasAddress(ctx, s))
		}
		return err
	})
}

func hasAddress(ctx context.Context, s scope) error {
	service, err := s.get(ctx, "Service", appName)
	if err != nil {
		return err
	}
	kind, _, _ := unstructured.NestedString(service.Object, "spec", "type")
	if ingress, _, _ := unstructured.NestedSlice(service.Object, "status", "loadBalancer", "ingress"); kind == "LoadBalancer" && len(ingress) == 0 {
		return findingf("%s has no load balancer address yet", describe(service))
	}
	return nil
}

// Destroy deletes our objects. Kubernetes then ends their pods.
func (d Direct) Destroy(ctx context.Context) error {
	s, err := d.scope()
	if err != nil {
		return err
	}
	return s.destroy(ctx)
}

// WaitCleanup returns once our objects are gone.
func (d Direct) WaitCleanup(ctx context.Context) error {
	s, err := d.scope()
	if err != nil {
		return err
	}
	return d.Polling.until(ctx, "the VPN is removed", s.gone)
}
