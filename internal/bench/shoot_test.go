package main

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/gardener/gardener/pkg/apis/core/v1beta1"
	"github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	"github.com/gardener/gardener/pkg/component/apiserver"
	secretsutils "github.com/gardener/gardener/pkg/utils/secrets"
	gardener "github.com/gardener/gardener/pkg/utils/secrets/manager"
	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

const shootNamespace = "shoot--dev--demo"

// shoot is a control plane whose Secrets Gardener's own code makes, with the gardenlet's options.
type shoot struct {
	t      *testing.T
	client client.Client
	clock  *clocktesting.FakeClock
	// manager and encryption are those of the last reconciliation.
	manager    gardener.Interface
	encryption *corev1.Secret
}

// stage is how far a rotation of everything has come.
type stage struct {
	started    time.Time // zero for none
	oldKey     bool      // the new encryption key only reads so far
	oldPeers   bool      // etcd's members have not yet got the new peer CA
	completing bool
	provider   v1beta1.EncryptionProviderType
}

// shootLeaf is one of Gardener's certificates, and the secret of ours that stands for it.
type shootLeaf struct {
	name, user, ca, ours string
	kind                 secretsutils.CertType
	hosts                []string
	options              []gardener.SignedByCAOption
}

// shootLeaves follows pkg/component of the Gardener in go.mod, for a shoot with a highly available VPN:
// kubernetes/apiserver/secrets.go, etcd/etcd/tls.go, observability/monitoring/metricsserver and networking/vpn.
func shootLeaves(at stage) []shootLeaf {
	const server, client, both = secretsutils.ServerCert, secretsutils.ClientCert, secretsutils.ServerClientCert
	service := func(name, namespace string) []string {
		return []string{name, name + "." + namespace, name + "." + namespace + ".svc", name + "." + namespace + ".svc.cluster.local"}
	}
	old, current := []gardener.SignedByCAOption{gardener.UseOldCA}, []gardener.SignedByCAOption{gardener.UseCurrentCA}
	peers, loopback := current, []string{"127.0.0.1", "::1"}
	if at.oldPeers {
		peers = old
	}
	leaves := []shootLeaf{
		{"kube-apiserver", "kube-apiserver", "ca", "kube-apiserver", server, slices.Concat(service("kube-apiserver", shootNamespace), service("kubernetes", "default"), loopback,
			[]string{"localhost", "100.64.0.1", shootNamespace, "api.demo.internal.example.com", "demo.example.com", "api.demo.example.com"}), nil},
		{"kube-apiserver-kubelet", "system:kube-apiserver:kubelet", "ca-kubelet", "kube-apiserver-kubelet-client", client, nil, old},
		{"kube-aggregator", "system:kube-aggregator", "ca-front-proxy", "front-proxy-client", client, nil, nil},
		{"etcd-client", "etcd-client", "ca-etcd", "kube-apiserver-etcd-client", client, nil, nil},
		{"metrics-server", "metrics-server", "ca-metrics-server", "metrics-server", server, service("metrics-server", "kube-system"), current},
		{"vpn-seed-server", "vpn-seed-server", "ca-vpn", "vpn-seed-server", server, service("vpn-seed-server", shootNamespace), nil},
		{"kube-apiserver-http-proxy", "kube-apiserver-http-proxy", "ca-vpn", "kube-apiserver-http-proxy", server, []string{"kube-apiserver-http-proxy"}, nil},
	}
	for _, name := range []string{"kube-apiserver-http-proxy-client", "vpn-seed-client", "vpn-shoot-client-0", "vpn-shoot-client-1"} {
		leaves = append(leaves, shootLeaf{name, name, "ca-vpn", name, client, nil, nil})
	}
	for _, role := range []string{"main", "events"} {
		etcd := "etcd-" + role
		members := slices.Concat(service("*."+etcd+"-peer", shootNamespace), loopback)
		leaves = append(leaves,
			shootLeaf{"etcd-server-" + role, "etcd-server", "ca-etcd", "etcd-server", both, slices.Concat([]string{etcd + "-local"}, service(etcd+"-client", shootNamespace), members), nil},
			shootLeaf{"etcd-peer-server-" + role, "etcd-server", "ca-etcd-peer", "etcd-peer", both, slices.Concat(service(etcd+"-peer", shootNamespace), members), peers})
	}
	return leaves
}

func newShoot(t *testing.T) *shoot {
	s := &shoot{t: t, clock: clocktesting.NewFakeClock(time.Now().Add(-time.Hour))}
	secretsutils.Clock = s.clock // encryption keys are named after the time
	t.Cleanup(func() { secretsutils.Clock = clock.RealClock{} })
	s.client = fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, object client.Object, options ...client.CreateOption) error {
			object.SetCreationTimestamp(metav1.NewTime(s.clock.Now()))
			return c.Create(ctx, object, options...)
		},
	}).Build()
	return s
}

func (s *shoot) reconcile(at stage) {
	s.clock.Step(time.Minute)
	ctx, times := s.t.Context(), map[string]time.Time{}
	cas := []string{
		constants.SecretNameCACluster, constants.SecretNameCAClient, constants.SecretNameCAETCD, constants.SecretNameCAETCDPeer,
		constants.SecretNameCAFrontProxy, constants.SecretNameCAIstioBasicAuthServer, constants.SecretNameCAKubelet,
		constants.SecretNameCAMetricsServer, constants.SecretNameCAVPN,
	}
	const tokens = "kube-apiserver-static-token"
	for _, name := range append(cas, tokens, constants.SecretNameServiceAccountKey, constants.SecretNameSSHKeyPair, constants.SecretNameETCDEncryptionKey) {
		if !at.started.IsZero() {
			times[name] = at.started
		}
	}
	var err error
	s.manager, err = gardener.New(ctx, logr.Discard(), s.clock, s.client, constants.SecretManagerIdentityGardenlet,
		gardener.WithNamespaces(shootNamespace), gardener.WithSecretNamesToTimes(times))
	require.NoError(s.t, err)
	generate := func(config secretsutils.ConfigInterface, options ...gardener.GenerateOption) {
		_, err := s.manager.Generate(ctx, config, options...)
		require.NoError(s.t, err)
	}

	keepOld, inPlace := gardener.Rotate(gardener.KeepOld), gardener.Rotate(gardener.InPlace)
	root := []gardener.GenerateOption{gardener.Persist(), keepOld}
	if at.completing {
		root = append(root, gardener.IgnoreOldSecrets())
	}
	for _, name := range cas {
		generate(&secretsutils.CertificateSecretConfig{Name: name, CommonName: name, CertType: secretsutils.CACert}, root...)
	}
	generate(&secretsutils.RSASecretConfig{Name: constants.SecretNameServiceAccountKey, Bits: 4096}, root...)
	generate(&secretsutils.RSASecretConfig{Name: constants.SecretNameSSHKeyPair, Bits: 4096, UsedForSSH: true}, keepOld)
	generate(&secretsutils.StaticTokenSecretConfig{
		Name: tokens, Tokens: map[string]secretsutils.TokenConfig{"health-check": {Username: "health-check", UserID: "health-check"}},
	}, inPlace)
	generate(&secretsutils.BasicAuthSecretConfig{Name: constants.SecretNameObservabilityIngressUsers, Username: "admin", PasswordLength: 32}, inPlace)
	for _, leaf := range shootLeaves(at) {
		config := &secretsutils.CertificateSecretConfig{Name: leaf.name, CommonName: leaf.user, CertType: leaf.kind, SkipPublishingCACertificate: true}
		for _, host := range leaf.hosts {
			if ip := net.ParseIP(host); ip != nil {
				config.IPAddresses = append(config.IPAddresses, ip)
			} else {
				config.DNSNames = append(config.DNSNames, host)
			}
		}
		generate(config, gardener.SignedByCA(leaf.ca, leaf.options...), inPlace)
	}

	const role = constants.SecretNamePrefixETCDEncryptionConfiguration
	config := apiserver.ETCDEncryptionConfig{EncryptionProvider: at.provider}
	config.ResourcesToEncrypt, config.EncryptWithCurrentKey = []string{"configmaps", "secrets"}, !at.oldKey
	s.encryption = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: role, Namespace: shootNamespace}}
	require.NoError(s.t, apiserver.ReconcileSecretETCDEncryptionConfiguration(ctx, s.client, s.manager, config, s.encryption, constants.SecretNameETCDEncryptionKey, role))
}

func (s *shoot) secrets() []corev1.Secret {
	var list corev1.SecretList
	require.NoError(s.t, s.client.List(s.t.Context(), &list))
	return list.Items
}

func (s *shoot) data(name string, class gardener.GetOption) map[string][]byte {
	secret, found := s.manager.Get(name, class)
	require.True(s.t, found, name)
	return secret.Data
}
