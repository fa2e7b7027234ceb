package declare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

func (b *builder) addTunnel() {
	switch b.Tunnel {
	case ReversedVPN:
		b.addReversedVPN()
	case LegacyVPN:
		b.addVPN(VPNShootServer, serviceNames("vpn-shoot", "kube-system", b.ClusterDomain))
		b.client(VPNSeed, VPNCA, as(VPNSeed))
	case Konnectivity:
		b.addKonnectivity()
	}
}

func (b *builder) addReversedVPN() {
	b.addVPN(VPNSeedServer, b.hostedNames(VPNSeedServer))
	// The API server enters the tunnel through an HTTP proxy.
	b.client(HTTPProxyClient, VPNCA, as(HTTPProxyClient))
	if b.VPNClients == 0 {
		b.client(VPNShootClient, VPNCA, as(VPNShootClient))
		return
	}
	// With high availability, that proxy runs beside the API server and is itself a client of the VPN.
	b.server(HTTPProxy, VPNCA, as(HTTPProxy), []string{HTTPProxy})
	b.client(VPNSeedClient, VPNCA, as(VPNSeedClient))
	for i := range b.VPNClients {
		name := VPNShootClient + "-" + strconv.Itoa(i)
		b.client(name, VPNCA, as(name))
	}
}

func (b *builder) addKonnectivity() {
	b.authority(KonnectivityCA)
	forAgents := append(b.hostedNames(KonnectivityServer), b.internal.Host)
	if b.Identities == OpenShift {
		// HyperShift's server has one certificate for the API server and one for the agents.
		const local, group = "konnectivity-server-local", "kubernetes"
		// The first has the agents' names too, so that a server which presents only that one reaches both.
		b.server(KonnectivityServer, KonnectivityCA, as(local, group), slices.Concat(b.hostedNames(local), []string{"localhost", Loopback}, forAgents))
		b.server(KonnectivityCluster, KonnectivityCA, as(KonnectivityServer, group), forAgents)
		b.client(KonnectivityDial, KonnectivityCA, as("konnectivity-client", group))
		b.client(KonnectivityAgent, KonnectivityCA, as(KonnectivityAgent, group))
	} else {
		b.server(KonnectivityServer, CA, as(KonnectivityServer), forAgents)
		b.client(KonnectivityDial, KonnectivityCA, as(APIServer))
	}
	login := b.withToken(KonnectivityLogin, ScopeLocal, as("system:konnectivity-server"), "")
	login.Server = b.serviceURL(b.ServiceName + "." + b.Namespace)
	b.add(login)
}

func (b *builder) addVPN(server string, hosts []string) {
	b.authority(VPNCA)
	b.add(secretsmanager.TLSAuthSpec{Name: VPNTLSAuth})
	b.server(server, VPNCA, as(server), hosts)
}

// addOwner adds the credentials of the cluster's owner.
func (b *builder) addOwner() {
	var password string
	if b.BasicAuth {
		password = BasicAuth
		b.add(secretsmanager.BasicAuthSpec{Name: BasicAuth, CSV: true, Groups: []string{Masters}})
	}
	if b.UserKubeconfig {
		b.add(b.withToken(UserKubeconfig, ScopeExternal, as("system:cluster-admin", Masters), password))
	}
}

func (b *builder) addVPA() {
	if !b.VPA {
		return
	}
	for _, component := range []string{"admission-controller", "recommender", "updater"} {
		b.token("vpa-"+component, as(b.Set.vpaPrefix+component), nil)
	}
	hosts := serviceNames("vpa-webhook", b.Namespace, b.HostingDomain)
	if b.Namespace == "" {
		hosts = serviceNames("vpa-webhook", "kube-system", b.ClusterDomain)
	}
	b.server(VPAWebhook, CA, as(hosts[2]), hosts) // the name that ends in .svc
}

func (b *builder) addMonitoring() error {
	if len(b.Monitoring) == 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(b.Monitoring)) {
		field, hosts := fmt.Sprintf("Monitoring[%.100q]", key), b.Monitoring[key]
		name, err := dnsLabel(key)
		if err := errors.Join(FieldError(field, err), ReadList(field, &hosts, hostname.Pattern)); err != nil {
			return err
		}
		if len(hosts) == 0 {
			return fmt.Errorf("field %s: has no host", field)
		}
		spec := b.certificate(name+"-tls", CA, as(name, b.Set.ingressGroups...), pki.ServerAuth, hosts)
		// Browsers see this one, and Apple's refuse a lifetime over 825 days from any CA.
		spec.Validity = min(cmp.Or(b.Validity, 2*pki.DefaultValidity), 2*pki.DefaultValidity)
		b.add(spec)
	}
	b.add(secretsmanager.BasicAuthSpec{Name: OperatorsLogin})
	b.add(secretsmanager.BasicAuthSpec{Name: UsersLogin})
	return nil
}
