package join

import (
	"context"
	"encoding/json"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/utils/ptr"
)

const nodesGroup = "system:nodes"

// RBAC returns the roles and bindings that [Apply] stores, for those who deploy objects themselves.
// With them anyone may read cluster-info, a token may ask for a node's first certificate and see
// whether its name is taken, and a node may renew its own certificate.
func RBAC() []runtime.Object {
	const (
		approval = "system:certificates.k8s.io:certificatesigningrequests:"
		getNodes = "planekeys:join:get-nodes"
		discover = "planekeys:join:discover"
	)
	kind := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	bind := func(name, role, group string) runtime.Object {
		return &rbacv1.ClusterRoleBinding{
			TypeMeta: kind("ClusterRoleBinding"), ObjectMeta: ownMeta("", name),
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group}},
		}
	}
	get := func(resource string, names ...string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: names}}
	}
	return []runtime.Object{
		bind("planekeys:join:request", "system:node-bootstrapper", Group),
		bind("planekeys:join:first-certificate", approval+"nodeclient", Group),
		bind("planekeys:join:renewal", approval+"selfnodeclient", nodesGroup),
		&rbacv1.ClusterRole{TypeMeta: kind("ClusterRole"), ObjectMeta: ownMeta("", getNodes), Rules: get("nodes")},
		bind(getNodes, getNodes, Group),
		&rbacv1.Role{
			TypeMeta: kind("Role"), ObjectMeta: ownMeta(metav1.NamespacePublic, discover),
			Rules: get("configmaps", bootstrapapi.ConfigMapClusterInfo),
		},
		&rbacv1.RoleBinding{
			TypeMeta: kind("RoleBinding"), ObjectMeta: ownMeta(metav1.NamespacePublic, discover),
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: discover},
			Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "system:anonymous"}},
		},
	}
}

// applyRBAC uses server-side apply, which writes nothing where an object is already right.
func applyRBAC(ctx context.Context, client rbacclient.RbacV1Interface) error {
	options := metav1.PatchOptions{FieldManager: managedBy, Force: ptr.To(true)}
	for _, object := range RBAC() {
		body, err := json.Marshal(object)
		if err != nil {
			return err
		}
		switch o := object.(type) {
		case *rbacv1.ClusterRole:
			_, err = client.ClusterRoles().Patch(ctx, o.Name, types.ApplyPatchType, body, options)
		case *rbacv1.ClusterRoleBinding:
			_, err = client.ClusterRoleBindings().Patch(ctx, o.Name, types.ApplyPatchType, body, options)
		case *rbacv1.Role:
			_, err = client.Roles(o.Namespace).Patch(ctx, o.Name, types.ApplyPatchType, body, options)
		case *rbacv1.RoleBinding:
			_, err = client.RoleBindings(o.Namespace).Patch(ctx, o.Name, types.ApplyPatchType, body, options)
		}
		if err != nil {
			return fmt.Errorf("apply the rights to join: %w", err)
		}
	}
	return nil
}
