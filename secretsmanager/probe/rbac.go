package probe

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TokenNamespace is where the probe asks for a token, to see which key signs it.
const TokenNamespace = metav1.NamespacePublic

// RBAC returns the rules of a ClusterRole for [Cluster.Login]. They give no access to a Secret.
func RBAC() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{Verbs: []string{"get"}, NonResourceURLs: []string{"/metrics", jwksPath}},
		{Verbs: []string{"create"}, APIGroups: []string{authenticationv1.GroupName}, Resources: []string{"tokenreviews"}},
		{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: []string{"nodes"}},
		{
			Verbs: []string{"get", "list"}, APIGroups: []string{""}, Resources: []string{"configmaps"},
			ResourceNames: []string{clusterInfoMap, frontProxyMap, rootCAMap},
		},
	}
}

// TokenRBAC returns the rules of a Role in [TokenNamespace] for [Cluster.Login]. Do not put them in a
// ClusterRole that is bound everywhere: the login could then act as any namespace's default account.
func TokenRBAC() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{Verbs: []string{"create"}, APIGroups: []string{""}, Resources: []string{"serviceaccounts/token"}, ResourceNames: []string{tokenAccount}},
	}
}
