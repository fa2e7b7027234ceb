package controlplane_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

func TestRolesChangeSingleSecrets(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{Endpoint: "api.example.com:6443", Roles: map[string]controlplane.Role{
		"admin":                         {User: " kubernetes-admin", Groups: []string{"system:masters", ""}},
		"kube-apiserver-kubelet-client": {User: "kube-apiserver-kubelet-client"},
		"kube-scheduler":                {Server: "192.0.2.10:6443", TLSServerName: "API.example.com"},
		"etcd-peer":                     {Hosts: []string{"*.Peers.example.com"}, Validity: time.Hour},
		"etcd-ca":                       {Validity: 48 * time.Hour},
	}})
	checkLeaves(t, cp,
		leafRow{"admin", "kubernetes-admin", "system:masters", forClient, "ca", "https://api.example.com:6443"},
		leafRow{"kube-apiserver-kubelet-client", "kube-apiserver-kubelet-client", "", forClient, "ca", ""},
		leafRow{"kube-scheduler", "system:kube-scheduler", "", forClient, "ca", "https://192.0.2.10:6443"},
		leafRow{"etcd-peer", "control-plane", "", forBoth, "etcd-ca", "localhost *.peers.example.com"},
	)
	assert.Equal(t, "api.example.com", kubeconfigOf(t, cp, "kube-scheduler").TLSServerName)
	assert.NotContains(t, hostsOf(leafOf(t, cp, "etcd-server").X509()), "*.peers.example.com")
	assert.WithinDuration(t, cp.Clock.Now().Add(time.Hour), leafOf(t, cp, "etcd-peer").X509().NotAfter, 0)
	assert.WithinDuration(t, cp.Clock.Now().Add(48*time.Hour), caOf(t, cp, "etcd-ca").NotAfter, 0)
	assert.Empty(t, cp.Generate().Changed())
}

func TestARoleIsNeverIgnored(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		role controlplane.Role
		want string
	}{
		{"admins", controlplane.Role{User: "jo"}, "no secret of that name"},
		{"admin", controlplane.Role{Groups: []string{"team"}}, "needs User"},
		{"admin", controlplane.Role{Hosts: []string{"example.com"}}, "only a server"},
		{"admin", controlplane.Role{Server: "http://example.com"}, "https"},
		{"admin", controlplane.Role{Validity: -time.Hour}, "negative"},
		{"front-proxy-client", controlplane.Role{Hosts: []string{"example.com"}}, "only a server"},
		{"etcd-peer", controlplane.Role{Server: "example.com"}, "only a kubeconfig"},
		{"etcd-peer", controlplane.Role{Hosts: []string{"a b"}}, "a b"},
		{"user-kubeconfig", controlplane.Role{User: "jo"}, "with a token"},
		{"ca", controlplane.Role{User: "jo"}, "only Validity"},
		{"ssh-keypair", controlplane.Role{Validity: time.Hour}, "only a CA"},
	} {
		_, err := controlplane.Specs(controlplane.Config{Endpoint: "api.example.com", UserKubeconfig: true, Roles: map[string]controlplane.Role{c.name: c.role}})
		assert.ErrorContains(t, err, `Roles["`+c.name+`"]`)
		assert.ErrorContains(t, err, c.want)
	}
}
