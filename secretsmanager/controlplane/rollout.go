package controlplane

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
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
// Where that can happen, let [secretsmanager.Result.Checksum] drive restarts.
func RolloutOf(result *secretsmanager.Result) Rollout {
	var r Rollout
	if result == nil {
		return r
	}
	// The API server reads the first of these that the set has.
	clientCAs := secretsmanager.BundleName(CA)
	for _, name := range []string{secretsmanager.BundleName(ClientCA), joinedClientCAs} {
		if result.Step(name).Name != "" {
			clientCAs = name
		}
	}
	for _, step := range result.Steps {
		if len(step.ChangedKeys) == 0 {
			continue
		}
		if step.Name == clientCAs {
			r.reload(APIServer)
		}
		if step.Kind == secretsmanager.KindBundle {
			r.trustChanged(step.Name, result)
		} else {
			r.credentialChanged(step)
		}
	}
	return r.sorted()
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

// trustChanged covers the readers of a bundle that do not get it with a credential of their own.
func (r *Rollout) trustChanged(bundle string, result *secretsmanager.Result) {
	switch strings.TrimSuffix(bundle, secretsmanager.BundleName("")) {
	case CA:
		r.restart(ControllerManager, kubelet)
		if result.Step(konnectivity).Name != "" {
			r.restart(APIServer) // it verifies the konnectivity server
		}
	case ClientCA:
		// With OpenShift's identities, the CA of CSRs is also the one that verifies kubelets.
		if result.Step(ControlPlaneCA).Name != "" && result.Step(KubeletCA).Name != "" {
			r.restart(APIServer)
		}
		if result.Step(KubeletCA).Name == "" {
			r.restart(kubelet)
		}
	case FrontProxyCA:
		r.reload(APIServer)
	case EtcdCA:
		r.restart("etcd", APIServer)
	case EtcdPeerCA:
		r.restart("etcd")
	case KubeletCA:
		r.restart(APIServer, kubelet)
	case KonnectivityCA:
		r.restart(konnectivity)
	}
}

func (r *Rollout) credentialChanged(step secretsmanager.Step) {
	changed := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return slices.Contains(step.ChangedKeys, key) })
	}
	pair := changed(corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	switch name := step.Name; name {
	case CA, ClientCA, KubeletCA:
		if changed(secretsmanager.DataCACert, secretsmanager.DataCAKey) {
			r.reload(ControllerManager)
		}
	case ServiceAccountKey:
		if r.restart(APIServer); changed(secretsmanager.DataSigningKey) {
			r.restart(ControllerManager)
		}
	case EncryptionKey:
		r.reload(APIServer)
	case SSHKeyPair:
		r.reload("sshd")
	case StaticTokens, basicAuth:
		r.restart(APIServer)
	case APIServer, etcdClient:
		if pair {
			r.reload(APIServer)
		}
	case kubeletClient, frontProxyClient, konnectivityDial:
		if pair {
			r.restart(APIServer)
		}
	case etcdServer, etcdPeer:
		if pair {
			r.reload("etcd")
		}
	case Admin, superAdmin, UserKubeconfig, etcdHealthClient: // read anew for each use
	default:
		if step.Kind != secretsmanager.KindCA {
			r.restart(holdersOf(name)...)
		}
	}
}

// holdersOf returns the components that load a credential when they start.
func holdersOf(name string) []string {
	switch {
	case name == vpnTLSAuth:
		return []string{vpnSeed, "vpn-shoot"}
	case name == vpnSeedServer:
		return []string{vpnSeed}
	case name == vpnShootServer || strings.HasPrefix(name, vpnShootClient):
		return []string{"vpn-shoot"}
	case name == konnectivityLogin:
		return []string{konnectivity}
	case name == vpaWebhook:
		return []string{"vpa-admission-controller"}
	case name == operatorsLogin || name == usersLogin:
		return []string{"monitoring-ingress"}
	case name == ControllerManager+"-server" || name == Scheduler+"-server":
		return []string{strings.TrimSuffix(name, "-server")}
	case name == "prometheus-kubelet":
		return []string{"prometheus"}
	}
	return []string{name}
}
