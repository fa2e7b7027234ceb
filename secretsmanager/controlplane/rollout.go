package controlplane

import (
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// Rollout says what the components need once their files have changed. Each list is sorted, and a
// component is in at most one.
//
// The components are etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubelet, sshd,
// vpn-seed and vpn-shoot (the two ends of a VPN), konnectivity-server, vpa-admission-controller and
// monitoring-ingress. Any other credential stands for the component that holds it.
type Rollout struct {
	// Reload are the components that pick up the change by themselves. The API server takes up to a
	// minute for its encryption configuration, and no more than seconds for the rest.
	Reload []string
	// Restart are the components that must be restarted.
	Restart []string
}

// RolloutOf returns what the changes of one pass ask of the components. Restart is the answer
// wherever a component is not known to reload.
//
// A pass that is repeated after a crash, or that another replica has made first, reports no change.
// So on machines, follow the rollout of [MachineFiles.Write] instead, which knows what each of them
// runs on. For pods, let [secretsmanager.Result.Checksum] drive restarts.
func RolloutOf(result *secretsmanager.Result) Rollout {
	return Rollout(machine.RolloutOf(result))
}
