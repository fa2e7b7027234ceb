package controlplane_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

func TestGardenerLayoutsThroughPublish(t *testing.T) {
	t.Parallel()
	cp, target := controlplanetest.New(t, gardenerConfig()), secretsmanager.NewMemoryStore()
	named := func(name, from string) publish.Copy {
		return publish.Copy{Name: name, From: from, Rename: map[string]string{"tls.crt": name + ".crt", "tls.key": name + ".key"}}
	}
	copies := []publish.Copy{
		named("kube-aggregator", "front-proxy-client"),
		named("kube-scheduler", "kube-scheduler"),
		{Name: "etcd-server-cert", From: "etcd-server", Type: corev1.SecretTypeTLS},
		{Name: "service-account-key", From: "service-account-key", Keys: []string{"signing.key"}, Rename: map[string]string{"signing.key": "id_rsa"}},
		{Name: "ssh-keypair", From: "ssh-keypair", Without: []string{"authorized_keys"}, Rename: map[string]string{"ssh-privatekey": "id_rsa", "ssh-publickey": "id_rsa.pub"}},
		{Name: "etcd-encryption-secret", From: "encryption-key", Keys: []string{"encryption-config.yaml"}, Rename: map[string]string{"encryption-config.yaml": "encryption-configuration.yaml"}},
	}
	publisher, err := publish.New("demo", cp.Manager, target)
	require.NoError(t, err)
	_, err = publisher.Publish(t.Context(), cp.Result, copies...)
	require.NoError(t, err)
	for i, keys := range [][]string{
		{"ca.crt", "kube-aggregator.crt", "kube-aggregator.key"},
		{"ca.crt", "kube-scheduler.crt", "kube-scheduler.key", "kubeconfig"},
		{"ca.crt", "tls.crt", "tls.key"},
		{"id_rsa"},
		{"id_rsa", "id_rsa.pub"},
		{"encryption-configuration.yaml"},
	} {
		secret, err := target.Get(t.Context(), copies[i].Name)
		require.NoError(t, err)
		assert.Equal(t, keys, slices.Sorted(maps.Keys(secret.Data)))
		for from, to := range copies[i].Rename {
			assert.Equal(t, cp.Data(copies[i].From)[from], secret.Data[to], to)
		}
	}
}
