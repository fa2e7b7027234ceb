package machine

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// The components that are not named after a secret.
const (
	etcd = "etcd"
	sshd = "sshd"
)

// Rollout is controlplane.Rollout.
type Rollout struct {
	Reload  []string
	Restart []string
}

// RolloutOf returns what the changes of one pass ask of the components.
func RolloutOf(result *secretsmanager.Result) Rollout {
	var r Rollout
	if result == nil {
		return r
	}
	// The API server reads the first of these that the set has.
	clientCAs := secretsmanager.BundleName(declare.CA)
	for _, name := range []string{secretsmanager.BundleName(declare.ClientCA), declare.JoinedClientCAs} {
		if result.Step(name).Name != "" {
			clientCAs = name
		}
	}
	for _, step := range result.Steps {
		r.moveStarted(step)
		r.moveSwitched(step)
		if len(step.ChangedKeys) == 0 {
			continue
		}
		if step.Name == clientCAs {
			r.reload(declare.APIServer)
		}
		if step.Kind == secretsmanager.KindBundle {
			r.trustChanged(step.Name, result)
		} else {
			r.credentialChanged(step)
		}
	}
	return r.sorted()
}

// RolloutOfRevocation is RolloutOf for a pass that has replaced the static tokens and the password.
func RolloutOfRevocation(result *secretsmanager.Result, specs []secretsmanager.Spec) Rollout {
	// An earlier call may have made the changes and crashed before anyone was told.
	rollout := RolloutOf(result)
	rollout.restart(declare.APIServer)
	for _, spec := range specs {
		switch s := spec.(type) {
		case secretsmanager.TokenSpec:
			if s.Tokens == declare.StaticTokens {
				rollout.credentialChanged(result.Step(s.Name))
			}
		case secretsmanager.KubeconfigSpec:
			if s.Tokens == declare.StaticTokens || s.BasicAuth == declare.BasicAuth {
				rollout.credentialChanged(result.Step(s.Name))
			}
		}
	}
	return rollout.sorted()
}

func (r *Rollout) reload(components ...string) { r.Reload = append(r.Reload, components...) }

func (r *Rollout) restart(components ...string) { r.Restart = append(r.Restart, components...) }

func (r Rollout) sorted() Rollout {
	restart := slices.Compact(slices.Sorted(slices.Values(r.Restart)))
	reload := slices.DeleteFunc(slices.Clone(r.Reload), func(c string) bool {
		_, restarts := slices.BinarySearch(restart, c)
		return restarts
	})
	return Rollout{Reload: slices.Compact(slices.Sorted(slices.Values(reload))), Restart: restart}
}

// moveStarted covers a duty that goes to another CA, since the components must then read other files.
func (r *Rollout) moveStarted(step secretsmanager.Step) {
	splits := step.Kind == secretsmanager.KindCA && step.Action == secretsmanager.ActionCreate && step.Phase != ""
	returns := step.FormerCA != "" && step.Action == secretsmanager.ActionRotate && step.Phase == secretsmanager.PhaseTrust
	switch {
	case !splits && !returns:
	case step.Name == declare.EtcdPeerCA || step.FormerCA == declare.EtcdPeerCA:
		r.restart(etcd)
	default:
		r.restart(declare.APIServer, declare.ControllerManager, declare.Kubelet)
	}
}

// moveSwitched covers the controller manager, which has signed with the former CA until now.
func (r *Rollout) moveSwitched(step secretsmanager.Step) {
	signed := step.FormerCA == declare.ClientCA || step.FormerCA == declare.KubeletCA
	if signed && step.Phase == secretsmanager.PhaseSwitch && len(step.ChangedKeys) > 0 {
		r.restart(declare.ControllerManager)
	}
}

// trustChanged covers the readers of a bundle that do not get it with a credential of their own.
func (r *Rollout) trustChanged(bundle string, result *secretsmanager.Result) {
	switch strings.TrimSuffix(bundle, secretsmanager.BundleName("")) {
	case declare.CA:
		r.restart(declare.ControllerManager, declare.Kubelet)
		if result.Step(declare.KonnectivityServer).Name != "" && result.Step(declare.KonnectivityCluster).Name == "" {
			r.restart(declare.APIServer) // it verifies the konnectivity server
		}
	case declare.ClientCA:
		// With OpenShift's identities, the CA of CSRs is also the one that verifies kubelets.
		if result.Step(declare.ControlPlaneCA).Name != "" && result.Step(declare.KubeletCA).Name != "" {
			r.restart(declare.APIServer)
		}
		if result.Step(declare.KubeletCA).Name == "" {
			r.restart(declare.Kubelet)
		}
	case declare.FrontProxyCA:
		r.reload(declare.APIServer)
	case declare.EtcdCA:
		r.restart(etcd, declare.APIServer)
	case declare.EtcdPeerCA:
		r.restart(etcd)
	case declare.KubeletCA:
		r.restart(declare.APIServer, declare.Kubelet)
	case declare.KonnectivityCA:
		r.restart(declare.KonnectivityServer)
		if result.Step(declare.KonnectivityCluster).Name != "" {
			r.restart(declare.APIServer) // with OpenShift's identities, this CA signs the konnectivity server
		}
	}
}

func (r *Rollout) credentialChanged(step secretsmanager.Step) {
	changed := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return slices.Contains(step.ChangedKeys, key) })
	}
	pair := changed(corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	switch name := declare.RoleOf(step.Name); name {
	case declare.CA, declare.ClientCA, declare.KubeletCA:
		if changed(secretsmanager.DataCACert, secretsmanager.DataCAKey) {
			r.reload(declare.ControllerManager)
		}
	case declare.ServiceAccountKey:
		if r.restart(declare.APIServer); changed(secretsmanager.DataSigningKey) {
			r.restart(declare.ControllerManager)
		}
	case declare.EncryptionKey:
		r.reload(declare.APIServer)
	case declare.SSHKeyPair:
		r.reload(sshd)
	case declare.StaticTokens, declare.BasicAuth:
		r.restart(declare.APIServer)
	case declare.APIServer, declare.EtcdClient:
		if pair {
			r.reload(declare.APIServer)
		}
	case declare.KubeletClient, declare.FrontProxyClient, declare.KonnectivityDial:
		if pair {
			r.restart(declare.APIServer)
		}
	case declare.EtcdServer, declare.EtcdPeer:
		if pair {
			r.reload(etcd)
		}
	case declare.Admin, declare.SuperAdmin, declare.UserKubeconfig, declare.EtcdHealthClient: // read anew for each use
	default:
		if step.Kind != secretsmanager.KindCA {
			r.restart(holdersOf(name)...)
		}
	}
}

// holdersOf returns the components that load a credential when they start.
func holdersOf(name string) []string {
	switch {
	case name == declare.HTTPProxyClient || name == declare.HTTPProxy || name == declare.VPNSeedClient:
		return []string{declare.APIServer} // or its sidecars
	case name == declare.KonnectivityCluster:
		return []string{declare.KonnectivityServer}
	case name == declare.VPNTLSAuth:
		return []string{declare.VPNSeed, "vpn-shoot"}
	case name == declare.VPNSeedServer:
		return []string{declare.VPNSeed}
	case name == declare.VPNShootServer || strings.HasPrefix(name, declare.VPNShootClient):
		return []string{"vpn-shoot"}
	case name == declare.KonnectivityLogin:
		return []string{declare.KonnectivityServer}
	case name == declare.VPAWebhook:
		return []string{"vpa-admission-controller"}
	case name == declare.OperatorsLogin || name == declare.UsersLogin:
		return []string{"monitoring-ingress"}
	case name == declare.ControllerManager+"-server" || name == declare.Scheduler+"-server":
		return []string{strings.TrimSuffix(name, "-server")}
	case name == "prometheus-kubelet":
		return []string{"prometheus"}
	}
	return []string{name}
}
