package controlplane

import (
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// CommandLines are the flags of each component. Etcd is empty with [Config.ExternalEtcd].
type CommandLines struct {
	Etcd, APIServer, ControllerManager, Scheduler []string
}

// Flags returns the flags with which the components of a machine start on its files: an etcd member
// with mutual TLS, and an API server of Kubernetes 1.26 or later with the Node and RBAC authorizers,
// which takes bootstrap tokens and allows privileged pods. If the machine's address is on loopback, or
// without Machines the endpoint, the API server listens only there.
//
// With [Config.Machines], m is one of them, or just has its Name. Only Dir and Joins may differ.
//
// While [Moving] names any secret, take [MachineFiles.Flags] instead, which know the phase.
//
// Append flags of your own, such as etcd's --data-dir. A later flag wins, unless it takes a list.
func Flags(config Config, m Machine) (CommandLines, error) {
	lines, err := machine.Flags(declare.Config(config), m)
	return CommandLines(lines), err
}
