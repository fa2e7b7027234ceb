package main

import (
	"context"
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
	completing bool
	provider   v1beta1.EncryptionProviderType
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
	leaf := func(name string, kind secretsutils.CertType, ca string, options ...gardener.SignedByCAOption) {
		generate(&secretsutils.CertificateSecretConfig{Name: name, CommonName: name, CertType: kind}, gardener.SignedByCA(ca, options...), inPlace)
	}
	leaf("kube-apiserver", secretsutils.ServerCert, constants.SecretNameCACluster)
	leaf("kube-apiserver-kubelet", secretsutils.ClientCert, constants.SecretNameCAKubelet, gardener.UseOldCA)
	leaf("kube-aggregator", secretsutils.ClientCert, constants.SecretNameCAFrontProxy)
	leaf("etcd-server", secretsutils.ServerClientCert, constants.SecretNameCAETCD)
	leaf("etcd-peer", secretsutils.ServerClientCert, constants.SecretNameCAETCDPeer, gardener.UseCurrentCA)
	leaf("metrics-server", secretsutils.ServerCert, constants.SecretNameCAMetricsServer)
	leaf("vpn-seed-server", secretsutils.ServerCert, constants.SecretNameCAVPN)
	leaf("user", secretsutils.ClientCert, constants.SecretNameCAClient)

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
