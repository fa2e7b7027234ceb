package controlplane

import (
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// Machine says where the components of one machine find their files and each other.
type Machine struct {
	// Dir is the directory of [WriteKubeadm] as the components see it, and defaults to /etc/kubernetes.
	Dir string
	// Etcd and EtcdPeer are where etcd serves its clients and its peers, and default to
	// 127.0.0.1:2379 and 127.0.0.1:2380. Another host must be among [Config.EtcdHosts].
	Etcd, EtcdPeer string
	// Port is the one on which the API server listens. It defaults to that of [Config.Endpoint].
	Port int
}

// CommandLines are the flags of each component. Etcd is empty with [Config.ExternalEtcd].
type CommandLines struct {
	Etcd, APIServer, ControllerManager, Scheduler []string
}

// Flags returns the flags with which the components start on the files of [WriteKubeadm]: one etcd
// member with mutual TLS, and an API server of Kubernetes 1.26 or later with the Node and RBAC
// authorizers. If the endpoint is on loopback, the API server listens only there.
//
// Append flags of your own, such as etcd's --data-dir. A later flag wins, unless it takes a list.
func Flags(config Config, m Machine) (CommandLines, error) {
	lines, err := machine.Flags(declare.Config(config), machine.Machine(m))
	return CommandLines(lines), err
}
