// Package controlplane declares every secret of a Kubernetes control plane.
//
// [Specs] turns a [Config] into specs, and a [secretsmanager.Manager] does the rest:
//
//	specs, err := controlplane.Specs(controlplane.Config{Endpoint: "api.example.com:6443"})
//	result, err := manager.Generate(ctx, specs...)
//
// That is kubeadm's CAs, certificates and kubeconfigs, a service-account key, an encryption key,
// static tokens and an SSH key pair. Repeat both calls to renew them, and [RolloutOf] says which
// components must restart afterwards.
//
// # On a machine
//
// [WriteKubeadm] writes a result in the layout of /etc/kubernetes, and [Flags] starts etcd and the
// Kubernetes components on it. Call [CheckKubeadm] before Generate, so that a lost store is noticed
// before it is filled with new roots.
//
// # On several machines
//
// [Config.Machines] gives each machine credentials of its own, under the same roots. [FilesOf] returns
// one machine's files and flags. [MachineFiles.Write] writes them and says what must restart there,
// until [MachineFiles.MarkRolledOut]. [WriteAdmin] writes what only an administrator should have.
//
// # Hosted in another cluster
//
// [Config.Namespace] and the fields after it describe a control plane that runs as pods, with a
// tunnel, monitoring and clients of your own, and with kubeadm's, Gardener's or OpenShift's
// [Identities]. Package publish copies the secrets to where the pods mount them. After switching
// something off, pass [ObsoleteRoots] to [secretsmanager.Manager.Cleanup]. [AdminKubeconfig] hands
// out short-lived access, and [Revoke] ends the lasting kind.
//
// # Existing clusters
//
// The functions whose names start with From read the keys of a cluster that another tool has made,
// for [secretsmanager.Manager.Adopt].
//
// Package controlplanetest has a whole control plane for unit tests.
package controlplane
