package csrapprove

import (
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
)

// RBAC returns the least cluster-wide rights with which [Approver.Reconcile] can apply the rules.
// A controller that watches requests also needs [WatchRBAC].
func RBAC(rules ...Rule) []rbacv1.PolicyRule {
	if len(rules) == 0 {
		return nil // an empty list of signers would mean all of them
	}
	signers := make([]string, len(rules))
	for i, r := range rules {
		signers[i] = hostname.Trim(r.Signer)
	}
	slices.Sort(signers)
	rights := []rbacv1.PolicyRule{
		right("get", certificatesv1.GroupName, csrResource),
		right("update", certificatesv1.GroupName, csrResource+"/approval"),
		right("approve", certificatesv1.GroupName, "signers", slices.Compact(signers)...),
	}
	add := func(right rbacv1.PolicyRule, needs func(Rule) bool) {
		if slices.ContainsFunc(rules, needs) {
			rights = append(rights, right)
		}
	}
	add(right("create", authorizationv1.GroupName, "subjectaccessreviews"), func(r Rule) bool { return r.Subresource+r.SelfSubresource != "" })
	serves := func(r Rule) bool { return r.Usage&pki.ServerAuth != 0 }
	add(right("get", "", "services", apiServerService), serves)
	add(right("get", "", "configmaps", clusterInfoName), serves)
	add(right("list", discoveryv1.GroupName, "endpointslices"), serves)
	add(right("get", "", "nodes"), func(r Rule) bool { return r.node })
	add(right("list", "", "nodes"), func(r Rule) bool { return r.node && !r.Serving.AllowSharedHosts })
	return rights
}

// WatchRBAC returns the rights of an informer for CertificateSigningRequests.
func WatchRBAC() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{right("list", certificatesv1.GroupName, csrResource), right("watch", certificatesv1.GroupName, csrResource)}
}

func right(verb, group, resource string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names}
}
