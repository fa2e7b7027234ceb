package controlplane

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// Machine is one machine of a control plane: an entry of [Config.Machines], or for [Flags] the one
// machine of a Config that has none. That one has no Name, Address, Hosts or Joins.
type Machine = struct {
	// Name is that of its node and of its etcd member, and is required.
	Name string
	// Address is the IP address at which the other machines reach it, and is required. On loopback,
	// such as 127.0.0.2, the components listen only there.
	Address string
	// Hosts are further names and addresses of this machine's API server and etcd member.
	Hosts []string
	// Joins means that its etcd member is added to a cluster that already runs. Members join one at a
	// time, in the order of Config.Machines. It has no effect once the member has data.
	Joins bool
	// Dir is the machine's directory as the components see it, and defaults to /etc/kubernetes.
	Dir string
	// Etcd and EtcdPeer are where etcd serves its clients and its peers. They default to the ports
	// 2379 and 2380 of Address, or of 127.0.0.1 if there is none. Another host must be among Hosts or
	// [Config.EtcdHosts]. With [Config.ExternalEtcd], Etcd may list several servers, with commas.
	Etcd, EtcdPeer string
	// Port is the one on which the API server listens. It defaults to that of [Config.Endpoint].
	Port int
}

// MachinesOf returns [Config.Machines] in normal form and with their defaults, so that Etcd and
// EtcdPeer are host:port. A Config without Machines has one machine, with no Name and no Address.
func MachinesOf(config Config) ([]Machine, error) {
	p, err := declare.Config(config).Normalize()
	if err != nil {
		return nil, err
	}
	if len(p.Machines) > 0 {
		return p.Machines, nil
	}
	if p, err = p.Find(Machine{}); err != nil {
		return nil, err
	}
	return []Machine{p.Machine}, nil
}

// MachineSecret returns the name of a machine's own secret, such as "kube-apiserver.cp1" for
// [APIServer]. It returns name itself for a secret that all machines share, or if machine is empty.
// Give the machine's name as [MachinesOf] spells it.
func MachineSecret(name, machine string) string { return declare.SecretName(name, machine) }

// MachineFiles is all that one machine needs from a pass. Printing or logging it shows no secret.
type MachineFiles struct {
	// Files are in the order in which to write them: what verifiers trust comes first.
	Files []File
	// Flags start the components on the files.
	Flags CommandLines
	// Checksums stand for Files and Flags. If you ship the files yourself, keep the checksums once the
	// components run on them, for [MachineFiles.RolloutSince].
	Checksums Checksums
	// Overdue names each certificate that could not be renewed, as when its CA's key is elsewhere, and
	// says when it expires. Those that are still valid are among Files.
	Overdue error

	set func() *machine.Set // behind a func, which no logger can look into
}

// File is one file of a machine's directory.
type File struct {
	// Path is relative to the directory, with slashes.
	Path string
	Mode fs.FileMode

	data func() []byte
}

// Data returns a copy of the file's content.
func (f File) Data() []byte {
	if f.data == nil {
		return nil
	}
	return slices.Clone(f.data())
}

// Checksums say what the components of a machine run on, by the names of a [Rollout].
type Checksums map[string]Checksum

// Checksum stands for all that one component runs on.
type Checksum = struct {
	// Restart covers its flags and the files that it reads once. It suits a pod's annotation.
	Restart string `json:"restart,omitempty"`
	// Reload covers the files that it reads again by itself.
	Reload string `json:"reload,omitempty"`
}

// FilesOf returns the files of the machine with this name, in the layout of kubeadm's
// /etc/kubernetes. The machine gets its own credentials, and only those shared keys that its
// components read: no administrator's kubeconfig, no SSH private key, and no key of etcd's or the
// front proxy's CA. For a Config without Machines, pass an empty name to get the files of [WriteKubeadm].
//
// It fails if a root or one of this machine's secrets has failed. Those of other machines do not matter.
// It also refuses what [NodesOf] refuses.
func FilesOf(config Config, result *secretsmanager.Result, name string) (*MachineFiles, error) {
	set, err := machine.FilesOf(declare.Config(config), result, name)
	if err != nil {
		return nil, err
	}
	files := &MachineFiles{
		Flags: CommandLines(set.Flags), Checksums: Checksums(set.Checksums), Overdue: set.Overdue,
		set: func() *machine.Set { return set },
	}
	for _, f := range set.Files {
		files.Files = append(files.Files, File{Path: f.Path, Mode: f.Mode, data: func() []byte { return f.Data }})
	}
	return files, nil
}

// Write writes the files into dir as [WriteKubeadm] does, and refuses what it refuses. If it holds
// some back for the static pods, it returns the rollout of the others with the error. It also keeps
// up to date what the machine does not need but already has, such as kubeadm's admin.conf.
//
// It returns what the components need since they were last rolled out from dir, which the first time
// is to start. It goes on saying so, also after a crash, until [MachineFiles.MarkRolledOut].
func (f *MachineFiles) Write(dir string) (Rollout, error) {
	if f == nil || f.set == nil {
		return Rollout{}, notFromFilesOf()
	}
	rollout, err := f.set().Write(dir)
	return Rollout(rollout), publicError(err)
}

// MarkRolledOut records in dir that some components now run on these files. With none named, all do.
func (f *MachineFiles) MarkRolledOut(dir string, components ...string) error {
	if f == nil || f.set == nil {
		return notFromFilesOf()
	}
	return f.set().MarkRolledOut(dir, components...)
}

// RolloutSince returns what the components need to go from the [MachineFiles.Checksums] that were
// last rolled out to these files. With nil, that is to start.
func (f *MachineFiles) RolloutSince(last Checksums) Rollout {
	return Rollout(machine.Checksums(f.Checksums).Since(machine.Checksums(last)))
}

func notFromFilesOf() error { return errors.New("there are no files: get them from FilesOf") }
