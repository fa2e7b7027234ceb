// Package probe asks a running cluster which keys it uses and accepts, and compares the answers with
// a [secretsmanager.Result].
//
// Describe where the parts run, and call [Run]:
//
//	cluster := probe.Cluster{
//		APIServers: []string{"10.0.0.1:6443", "10.0.0.2:6443"},
//		Etcd:       []string{"10.0.0.1:2379", "10.0.0.2:2379"},
//		NodeRanges: []string{"10.0.0.0/16"},
//		Login:      "super-admin",
//	}
//	report, err := probe.Run(ctx, result, cluster)
//
// The [Report] has one [Finding] for each question and each part. A part is [Current] if it runs on
// the result, [Behind] if it was seen not to, and otherwise [Unproven]. A part that does not answer is
// unproven, never current. Each finding that is not current gives its reason and its cure.
//
// # As a gate
//
// [Cluster.Gate] is a gate for a manager or for package driver. It lets a rotation go on once every
// finding about the rotating secrets is current.
//
// Some things cannot be seen from outside, such as the kubeconfig that the scheduler has loaded. The
// report lists each as unproven and Unseen, and it holds the gate until [Cluster.Vouch] gives your word
// for it. Your word does not count for a part that is behind or does not answer.
//
// # What it sends
//
// A TLS server tells in its handshake which certificate it has and which CAs it accepts for clients.
// The probe reads both and hangs up. It shows no certificate, so it needs no CA's key and no rights
// at etcd or a kubelet, and a cross certificate cannot make an old bundle look like a new one.
//
// It logs in only at an API server that it has verified against the result's bundle, with the rights
// of [RBAC] and [TokenRBAC]. Only [Cluster.Rewrite] and [Cluster.DropOldCAs] write there. The one
// credential that it has made is a ten-minute token for an audience that no server accepts.
//
// It dials only the addresses of the [Cluster], and those of Nodes within NodeRanges. It uses no proxy.
//
// The secrets are found by the names of package controlplane. For a set of your own, list its TLS
// servers in [Cluster.Servers].
package probe
