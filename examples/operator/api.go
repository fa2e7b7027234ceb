package main

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const (
	group = "example.planekeys.dev"
	// objectName is the only name that the definition admits, since two sets would want the same Secrets.
	objectName = "cluster"
	// rotateAnnotation on a ControlPlane asks for a rotation.
	rotateAnnotation = group + "/rotate"
	// setAnnotation has the ID of the set of secrets. Unlike a status, it survives a restore from backup.
	setAnnotation = group + "/set-id"
	// finalizer keeps a ControlPlane until its secrets are destroyed.
	finalizer = group + "/secrets"
	// consumerLabel, set to "true", has a Deployment rolled when a copy that it mounts changes.
	consumerLabel = group + "/consumer"
)

// ControlPlane is defined in deploy/crd.yaml.
type ControlPlane struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec struct {
		Endpoint string              `json:"endpoint"`
		Tunnel   controlplane.Tunnel `json:"tunnel,omitempty"`
	} `json:"spec"`
	Status ControlPlaneStatus `json:"status,omitzero"`
}

// ControlPlaneStatus is what the operator has seen.
type ControlPlaneStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Request is the ID in the annotation, once the operator has found it to be unused.
	Request string `json:"request,omitempty"`
	// Rotations are those under way, the requested one first.
	Rotations []RotationStatus `json:"rotations,omitempty"`
}

// RotationStatus says where a rotation stands, and what it waits for.
type RotationStatus struct {
	ID      string               `json:"id"`
	Phase   secretsmanager.Phase `json:"phase,omitempty"`
	Since   metav1.Time          `json:"since,omitzero"`
	Waiting string               `json:"waiting"`
}

// ControlPlaneList is a list of ControlPlanes.
type ControlPlaneList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ControlPlane `json:"items"`
}

func (c *ControlPlane) deepCopy() *ControlPlane {
	out := *c
	c.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = slices.Clone(c.Status.Conditions)
	out.Status.Rotations = slices.Clone(c.Status.Rotations)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (c *ControlPlane) DeepCopyObject() runtime.Object { return c.deepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *ControlPlaneList) DeepCopyObject() runtime.Object {
	out := &ControlPlaneList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].deepCopy())
	}
	return out
}

func groupVersion() schema.GroupVersion { return schema.GroupVersion{Group: group, Version: "v1"} }

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(groupVersion(), &ControlPlane{}, &ControlPlaneList{})
	metav1.AddToGroupVersion(scheme, groupVersion())
	return scheme
}

// controlPlaneOfNamespace takes the place of Owns, because roots have no owner.
func controlPlaneOfNamespace() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: objectName}}}
	})
}
