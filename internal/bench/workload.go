package main

import (
	"context"
	"net"
	"time"

	secretsutils "github.com/gardener/gardener/pkg/utils/secrets"
	gardener "github.com/gardener/gardener/pkg/utils/secrets/manager"
	"github.com/go-logr/logr"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// The work is a control plane of 30 secrets: 5 CAs, 15 certificates, 5 kubeconfigs, a
// service-account key, an SSH key, static tokens, a password and an encryption key. Like an
// operator, each side declares it anew and makes a new manager in every pass, unless a row says
// otherwise. Neither cleans up in a pass.

func authorities() []string {
	return []string{"ca", "ca-etcd", "ca-front-proxy", "ca-kubelet", "ca-metrics-server"}
}

type leaf struct {
	name, ca string
	usage    pki.Usage
	dns, ips []string
}

func leaves() []leaf {
	const server, client, both = pki.ServerAuth, pki.ClientAuth, pki.ServerAuth | pki.ClientAuth
	service := func(name, namespace string) []string {
		return []string{name, name + "." + namespace, name + "." + namespace + ".svc", name + "." + namespace + ".svc.cluster.local"}
	}
	return []leaf{
		{"kube-apiserver", "ca", server, append(service("kubernetes", "default"), "kube-apiserver", "api.example.com"), []string{"127.0.0.1", "10.96.0.1"}},
		{"kube-controller-manager-server", "ca", server, service("kube-controller-manager", "demo"), nil},
		{"kube-scheduler-server", "ca", server, service("kube-scheduler", "demo"), nil},
		{"vpa-webhook", "ca", server, service("vpa-webhook", "demo"), nil},
		{"alertmanager-tls", "ca", server, []string{"alertmanager.example.com"}, nil},
		{"grafana-tls", "ca", server, []string{"grafana.example.com"}, nil},
		{"prometheus-tls", "ca", server, []string{"prometheus.example.com"}, nil},
		{"vpn-seed", "ca", client, nil, nil},
		{"etcd-server", "ca-etcd", both, service("etcd-client", "demo"), nil},
		{"etcd-peer", "ca-etcd", both, service("etcd-peer", "demo"), nil},
		{"etcd-client", "ca-etcd", client, nil, nil},
		{"kube-aggregator", "ca-front-proxy", client, nil, nil},
		{"kube-apiserver-kubelet", "ca-kubelet", client, nil, nil},
		{"prometheus-kubelet", "ca-kubelet", client, nil, nil},
		{"metrics-server", "ca-metrics-server", both, service("metrics-server", "kube-system"), nil},
	}
}

func kubeconfigs() []string {
	return []string{"kube-controller-manager", "kube-scheduler", "kube-proxy", "cluster-autoscaler", "admin"}
}

// keySizes are the algorithms for certificates and for bare key pairs. The zero value is our defaults.
type keySizes struct{ certificates, pairs pki.KeyAlgorithm }

func ourSpecs(sizes keySizes) []secretsmanager.Spec {
	specs := []secretsmanager.Spec{
		secretsmanager.SigningKeySpec{Name: "service-account-key", Key: sizes.pairs},
		secretsmanager.SSHKeySpec{Name: "ssh-keypair", Key: sizes.pairs},
		secretsmanager.StaticTokensSpec{Name: "static-token", Users: []secretsmanager.TokenUser{{Name: "health-check"}}},
		secretsmanager.BasicAuthSpec{Name: "observability-ingress"},
		secretsmanager.EncryptionKeySpec{Name: "encryption-key"},
	}
	for _, name := range authorities() {
		specs = append(specs, secretsmanager.CASpec{Name: name, Key: sizes.certificates})
	}
	for _, l := range leaves() {
		specs = append(specs, secretsmanager.CertificateSpec{
			Name: l.name, CA: l.ca, CommonName: l.name, Hosts: append(l.dns, l.ips...), Usage: l.usage, Key: sizes.certificates,
		})
	}
	for _, name := range kubeconfigs() {
		specs = append(specs, secretsmanager.KubeconfigSpec{
			Name: name, CA: "ca", Server: "kube-apiserver", CommonName: "system:" + name, Key: sizes.certificates,
		})
	}
	return specs
}

func ourPass(ctx context.Context, store secretsmanager.Store, sizes keySizes) error {
	manager, err := secretsmanager.New(store)
	if err == nil {
		_, err = manager.Generate(ctx, ourSpecs(sizes)...)
	}
	return err
}

// ourRotation takes every CA through the three phases.
func ourRotation(ctx context.Context, store secretsmanager.Store, id string) error {
	for _, to := range []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone} {
		manager, err := secretsmanager.New(store)
		if err == nil {
			_, err = manager.Rotate(ctx, secretsmanager.Rotation{ID: id, Names: authorities(), To: to}, ourSpecs(keySizes{})...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func peerPass(ctx context.Context, c client.Client, namespace string) error {
	manager, err := gardener.New(ctx, logr.Discard(), clock.RealClock{}, c, "gardenlet", gardener.WithNamespaces(namespace))
	if err != nil {
		return err
	}
	return peerGenerate(ctx, manager)
}

// peerRotation takes every CA through Gardener's two phases. Its cleanup deletes the old keys, as our last phase does.
func peerRotation(ctx context.Context, c client.Client, namespace string, started time.Time) error {
	times := map[string]time.Time{}
	for _, name := range authorities() {
		times[name] = started
	}
	var manager gardener.Interface
	for _, options := range [][]gardener.GenerateOption{nil, {gardener.IgnoreOldSecrets()}} {
		var err error
		manager, err = gardener.New(ctx, logr.Discard(), clock.RealClock{}, c, "gardenlet", gardener.WithNamespaces(namespace), gardener.WithSecretNamesToTimes(times))
		if err == nil {
			err = peerGenerate(ctx, manager, options...)
		}
		if err != nil {
			return err
		}
	}
	return manager.Cleanup(ctx)
}

// peerGenerate uses the options that Gardener gives the same secrets, and further ones for the CAs.
func peerGenerate(ctx context.Context, manager gardener.Interface, forCAs ...gardener.GenerateOption) (err error) {
	generate := func(config secretsutils.ConfigInterface, options ...gardener.GenerateOption) {
		if err == nil {
			_, err = manager.Generate(ctx, config, options...)
		}
	}
	persist, keepOld, inPlace := gardener.Persist(), gardener.Rotate(gardener.KeepOld), gardener.Rotate(gardener.InPlace)
	for _, name := range authorities() {
		generate(&secretsutils.CertificateSecretConfig{Name: name, CommonName: name, CertType: secretsutils.CACert}, append(forCAs, persist, keepOld)...)
	}
	if err != nil {
		return err
	}
	types := map[pki.Usage]secretsutils.CertType{
		pki.ServerAuth: secretsutils.ServerCert, pki.ClientAuth: secretsutils.ClientCert, pki.ServerAuth | pki.ClientAuth: secretsutils.ServerClientCert,
	}
	for _, l := range leaves() {
		config := &secretsutils.CertificateSecretConfig{Name: l.name, CommonName: l.name, DNSNames: l.dns, CertType: types[l.usage]}
		for _, ip := range l.ips {
			config.IPAddresses = append(config.IPAddresses, net.ParseIP(ip))
		}
		generate(config, gardener.SignedByCA(l.ca), inPlace)
	}
	bundle, _ := manager.Get("ca")
	for _, name := range kubeconfigs() {
		generate(&secretsutils.ControlPlaneSecretConfig{
			Name:                    name,
			CertificateSecretConfig: &secretsutils.CertificateSecretConfig{CommonName: "system:" + name, CertType: secretsutils.ClientCert},
			KubeConfigRequests: []secretsutils.KubeConfigRequest{
				{ClusterName: "kubernetes", APIServerHost: "kube-apiserver", CAData: bundle.Data[secretsutils.DataKeyCertificateBundle]},
			},
		}, gardener.SignedByCA("ca"), inPlace)
	}
	generate(&secretsutils.RSASecretConfig{Name: "service-account-key", Bits: 4096}, persist, keepOld)
	generate(&secretsutils.RSASecretConfig{Name: "ssh-keypair", Bits: 4096, UsedForSSH: true}, persist, keepOld)
	generate(&secretsutils.StaticTokenSecretConfig{
		Name: "static-token", Tokens: map[string]secretsutils.TokenConfig{"health-check": {Username: "health-check", UserID: "health-check"}},
	}, persist, inPlace)
	generate(&secretsutils.BasicAuthSecretConfig{
		Name: "observability-ingress", Format: secretsutils.BasicAuthFormatNormal, Username: "admin", PasswordLength: 32,
	}, persist, inPlace)
	generate(&secretsutils.ETCDEncryptionKeySecretConfig{Name: "encryption-key", SecretLength: 32}, persist, keepOld)
	return err
}
