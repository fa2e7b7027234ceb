// Package csrapprove decides on Kubernetes CertificateSigningRequests.
//
// Pick rules, make an [Approver], and call [Approver.Reconcile] from any controller:
//
//	approver, err := csrapprove.New(clientset, []csrapprove.Rule{
//		csrapprove.KubeletClient(),
//		csrapprove.KubeletServing(csrapprove.ServingPolicy{}),
//	})
//	decision, err := approver.Reconcile(ctx, name)
//
// Requeue with back-off if the error is [Retryable]. [RBAC] gives the rights that this needs.
//
// # Rules
//
// A [Rule] is a plain struct. It recognises requests by their signer, subject, usages and kinds of
// host, and says what else must hold: an access review, a [ServingPolicy], a check of your own.
// [SeedClient], [SeedRenewal], [KubeletClient], [KubeletRenewal] and [KubeletServing] return ready
// ones, which you may tighten.
//
// A denial cannot be undone, and other approvers may run. So a request that no rule recognises is
// left alone, one that may still become acceptable stays pending, and only one that never can is
// denied. No rule approves a privileged group, a CA, a weak key, a kind of subject alternative name
// other than DNS and IP, or a host of the API server.
//
// # Without a cluster
//
// [RuleSet.Evaluate] makes the same decision from [Facts] that you supply, and touches nothing.
package csrapprove
