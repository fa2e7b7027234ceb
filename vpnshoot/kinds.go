package vpnshoot

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// kind says where the API server keeps objects of one kind, which saves asking it.
type kind struct {
	apiVersion, resource string
	clusterScoped        bool
}

func kindNamed(name string) kind {
	const rbac = "rbac.authorization.k8s.io/v1"
	switch name {
	case "Secret":
		return kind{"v1", "secrets", false}
	case "ServiceAccount":
		return kind{"v1", "serviceaccounts", false}
	case "Service":
		return kind{"v1", "services", false}
	case "NetworkPolicy":
		return kind{"networking.k8s.io/v1", "networkpolicies", false}
	case "Deployment":
		return kind{"apps/v1", "deployments", false}
	case "StatefulSet":
		return kind{"apps/v1", "statefulsets", false}
	case "PodDisruptionBudget":
		return kind{"policy/v1", "poddisruptionbudgets", false}
	case "PodSecurityPolicy":
		return kind{"policy/v1beta1", "podsecuritypolicies", true}
	case "ClusterRole":
		return kind{rbac, "clusterroles", true}
	case "ClusterRoleBinding":
		return kind{rbac, "clusterrolebindings", true}
	case "RoleBinding":
		return kind{rbac, "rolebindings", false}
	case "VerticalPodAutoscaler":
		return kind{"autoscaling.k8s.io/v1", "verticalpodautoscalers", false}
	case "ManagedResource":
		return kind{"resources.gardener.cloud/v1alpha1", "managedresources", false}
	case "ScrapeConfig":
		return kind{"monitoring.coreos.com/v1alpha1", "scrapeconfigs", false}
	case "PrometheusRule":
		return kind{"monitoring.coreos.com/v1", "prometheusrules", false}
	}
	return kind{}
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kindNamed(kind).apiVersion, Kind: kind}
}

func kindOf(object Object) string { return object.GetObjectKind().GroupVersionKind().Kind }

// describe names an object in messages, and tells it from the others of its namespace.
func describe(object Object) string { return kindOf(object) + " " + object.GetName() }

// fields is part of an object whose kind has no Go type here. Its lists must be []any.
type fields = map[string]any

func custom(kind, namespace, name string, spec fields) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: fields{"apiVersion": kindNamed(kind).apiVersion, "kind": kind, "spec": spec}}
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}
