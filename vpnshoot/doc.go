// Package vpnshoot renders and deploys the workload cluster's end of the OpenVPN tunnel through
// which a hosted control plane reaches nodes, pods and services.
//
// [Render] turns [Values] and [Credentials] into objects. It talks to no cluster, and the same
// input gives the same bytes.
//
//	credentials, err := vpnshoot.LoadCredentials(ctx, manager.Get, values)
//	manifests, err := vpnshoot.Render(values, credentials)
//	text, err := manifests.YAML()
//
// The upstream images differ in their paths and variables, so [Values] must name the [Contract]
// that its image follows.
//
// # Deploying
//
// A [Deployer] puts the manifests in place. [Direct] applies them to the workload cluster, and
// [ManagedResource] hands them to Gardener's resource manager in the hosting cluster. Both mark
// what they write with [OwnerLabel], and neither changes nor deletes an object without that mark
// unless it is told to adopt it.
//
// # Credentials
//
// The rendered Secrets are immutable and named after their content, so new credentials change the
// pod template and start a rollout. To carry a CA rotation to the tunnel, render, deploy and wait
// once in each phase. Certificates and keys are parsed and written anew, so nothing else in the
// input, such as a CA's key, can reach the workload cluster. The types of this package print
// without their keys; the rendered Secrets and the serialised forms hold them.
package vpnshoot
