// Package join lets nodes join a cluster, and keeps their kubelets in step when its CAs rotate.
//
// Everything starts from a [Cluster], which is what a node must know: where the API server is, which
// CAs to trust, and which one signs now. It holds no secret, and travels as JSON. [ClusterOf] makes
// it from a control plane's result.
//
// # Joining
//
// A new node proves itself with a bootstrap [Token], and trades it for a certificate of its own.
// [Apply] sets up the cluster's side of that, and is safe to repeat:
//
//	cluster, err := join.ClusterOf(config, result)
//	token, err := join.NewToken(time.Hour)
//	err = join.Apply(ctx, client, cluster, token)
//
// On the node, run the line of [Cluster.KubeadmJoin]. Without kubeadm, call [UpdateKubelet] with the
// token, or ship the file of [Cluster.BootstrapKubeconfig]. Something must approve the kubelet's
// requests for certificates: package csrapprove does.
//
// # Rotating
//
// A kubelet keeps its own copy of the CAs, and certificates that no store knows. Left alone, it is cut
// off when a rotation ends. So in each phase, once the control plane runs on the new result, call
// Apply once, and UpdateKubelet on every node:
//
//	err = join.UpdateKubelet(ctx, cluster, join.Kubelet{Restart: restartKubelet})
//
// At trust that adds the new CA. At switch it has both certificates renewed, on the strength of the
// present one, so it needs no token. At done it drops the old CA. With nothing to do it changes
// nothing and dials nothing, so it can run on a timer.
package join
