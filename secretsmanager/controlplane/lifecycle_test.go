package controlplane_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

func TestTogglesLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, gardenerConfig())
	health := tokenRows(t, cp)["kube-apiserver-health-check"]
	for i, toggle := range []func(*controlplane.Config){
		func(c *controlplane.Config) { c.Tunnel, c.VPNClients = controlplane.ReversedVPN, 2 },
		func(c *controlplane.Config) { c.Tunnel = controlplane.LegacyVPN },
		func(c *controlplane.Config) { c.Tunnel, c.VPA = controlplane.Konnectivity, false }, // token users come and go in one pass
		func(c *controlplane.Config) { c.Tunnel, c.BasicAuth, c.Monitoring = "none", false, nil },
		func(c *controlplane.Config) { c.UserKubeconfig = false },
	} {
		toggle(&cp.Config)
		cp.Generate()
		_, err := cp.Manager.Cleanup(t.Context(), cp.Specs, controlplane.ObsoleteRoots(cp.Specs)...)
		require.NoError(t, err, i)

		fresh := controlplanetest.New(t, cp.Config)
		assert.Equal(t, storedNames(t, fresh), storedNames(t, cp), i)
		got, want := tokenRows(t, cp), tokenRows(t, fresh)
		assert.Len(t, got, len(want), i)
		for user, row := range want {
			assert.Equal(t, row[1:], got[user][1:], i)
		}
		assert.Equal(t, health, got["kube-apiserver-health-check"], "a user who stays keeps the token")
	}
}

func TestObsoleteRootsSpareWhatMayHaveSignedElsewhere(t *testing.T) {
	t.Parallel()
	specs, err := controlplane.Specs(controlplane.Config{Endpoint: "a", Tunnel: controlplane.LegacyVPN})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"konnectivity-ca", "metrics-server-ca"}, controlplane.ObsoleteRoots(specs))
}

func TestBasicAuthToggle(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{UserKubeconfig: true, Tunnel: controlplane.Konnectivity})
	without := cp.Data("user-kubeconfig")
	assert.NotContains(t, without, "password")
	cp.Config.BasicAuth = true
	assert.ElementsMatch(t, []string{"kube-apiserver-basic-auth", "user-kubeconfig"}, cp.Generate().Changed())
	assert.Contains(t, string(cp.Data("user-kubeconfig")["kubeconfig"]), string(cp.Data("kube-apiserver-basic-auth")["password"]))
	cp.Config.BasicAuth = false
	assert.Equal(t, []string{"user-kubeconfig"}, cp.Generate().Changed())
	assert.Equal(t, without, cp.Data("user-kubeconfig"))
}

func TestRenewalAndChecksums(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, gardenerConfig())
	first := cp.Result
	data := first.Data("vpa-updater")
	joined := fmt.Sprintf("%x%x", sha256.Sum256(data["ca.crt"]), sha256.Sum256(data["token"]))
	assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(joined))), first.Checksum("vpa-updater"))

	cp.Clock.Step(cp.RequeueAfter)
	cp.Generate()
	for _, step := range cp.Steps {
		renews := first.Step(step.Name).Due.Equal(first.NextDue)
		assert.Equal(t, renews, first.Checksum(step.Name) != cp.Checksum(step.Name), step.Name)
	}
	assert.Subset(t, cp.Changed(), []string{"kube-apiserver", "gardener"})
	assert.NotContains(t, cp.Changed(), "ca")
}

func TestLeavesFollowAReplacedCAAndNoCAIsInvented(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, openShiftConfig())
	old := leafOf(t, cp, "kube-scheduler")
	cp.Rotate(secretsmanager.Rotation{ID: "leak", Names: []string{controlplane.ControlPlaneCA}, Immediate: true})
	trusted := cp.Data("client-cas")["ca.crt"]
	assert.NoError(t, kubeconfigOf(t, cp, "kube-scheduler").Certificate.Verify(trusted, time.Time{}))
	assert.Error(t, old.Verify(trusted, time.Time{}))

	require.NoError(t, cp.Store.Delete(t.Context(), cp.Secret("ca")))
	result, err := cp.Manager.Generate(t.Context(), cp.Specs...)
	var lost *secretsmanager.RootError
	require.ErrorAs(t, err, &lost)
	assert.Equal(t, "ca", lost.Name)
	assert.Equal(t, cp.Data("admin"), result.Data("admin"), "what is still valid stays available")
}

// dyingStore fails every update after the first few.
type dyingStore struct {
	secretsmanager.Store
	left atomic.Int32
}

func (s *dyingStore) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	if s.left.Add(-1) < 0 {
		return nil, errors.New("the process died")
	}
	return s.Store.Update(ctx, secret)
}

func TestRevokeSurvivesACrashAtEveryWrite(t *testing.T) {
	t.Parallel()
	for writes, crashed := int32(0), true; crashed; writes++ {
		cp := controlplanetest.New(t, gardenerConfig())
		before, oldTokens := cp.Result, tokenRows(t, cp)
		store := &dyingStore{Store: cp.Store}
		store.left.Store(writes)
		dying, err := secretsmanager.New(store)
		require.NoError(t, err)
		_, _, err = controlplane.Revoke(t.Context(), dying, "leak", cp.Specs...)
		crashed = err != nil
		require.True(t, crashed || writes == 8, "seven secrets and the record of roots change")

		var rollout controlplane.Rollout
		cp.Result, rollout, err = controlplane.Revoke(t.Context(), cp.Manager, "leak", cp.Specs...)
		require.NoError(t, err)
		assert.Equal(t, controlplane.Rollout{
			Restart: []string{"konnectivity-server", "kube-apiserver", "vpa-admission-controller", "vpa-recommender", "vpa-updater"},
		}, rollout)
		if !crashed {
			assert.Empty(t, cp.Changed(), "an ID revokes once")
		}
		var changed []string
		for _, step := range cp.Steps {
			if before.Checksum(step.Name) != cp.Checksum(step.Name) {
				changed = append(changed, step.Name)
			}
		}
		assert.ElementsMatch(t, []string{
			"static-tokens", "kube-apiserver-basic-auth", "user-kubeconfig", "konnectivity-server-kubeconfig",
			"vpa-admission-controller", "vpa-recommender", "vpa-updater",
		}, changed)
		tokens := tokenRows(t, cp)
		for user, row := range oldTokens {
			assert.NotEqual(t, row[0], tokens[user][0])
		}
		assert.Equal(t, tokens["system:cluster-admin"][0], kubeconfigOf(t, cp, "user-kubeconfig").User.Token)
		assert.Equal(t, cp.Data("kube-apiserver-basic-auth")["password"], cp.Data("user-kubeconfig")["password"])
	}
}

func TestRevokeWithoutAPassword(t *testing.T) {
	t.Parallel()
	cp := controlplanetest.New(t, controlplane.Config{UserKubeconfig: true})
	result, rollout, err := controlplane.Revoke(t.Context(), cp.Manager, "leak", cp.Specs...)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"static-tokens", "user-kubeconfig"}, result.Changed())
	assert.Equal(t, []string{"kube-apiserver"}, rollout.Restart)

	_, _, err = controlplane.Revoke(t.Context(), cp.Manager, "", cp.Specs...)
	assert.ErrorIs(t, err, secretsmanager.ErrRefused)
	_, err = controlplane.HealthCheckToken(nil)
	assert.ErrorContains(t, err, "static-tokens")
}

func TestAdminKubeconfig(t *testing.T) {
	t.Parallel()
	for ca, config := range map[string]controlplane.Config{"ca": {}, "admin-ca": openShiftConfig()} {
		cp := controlplanetest.New(t, config)
		stored := storedNames(t, cp)
		data, err := controlplane.AdminKubeconfig(t.Context(), cp.Manager, cp.Config, controlplane.AdminRequest{User: "jane", Now: cp.Clock.Now()})
		require.NoError(t, err)
		info, err := kubeconfig.Inspect(data)
		require.NoError(t, err)
		assert.Equal(t, "CN=jane,O=kubeadm:cluster-admins", info.Certificate.X509().Subject.String())
		assert.WithinDuration(t, cp.Clock.Now().Add(time.Hour), info.NotAfter, 0)
		assert.NoError(t, info.Certificate.Verify(bundleOf(cp, ca), time.Time{}))
		assert.Equal(t, bundleOf(cp, "ca"), info.CA)
		assert.Equal(t, kubeconfigOf(t, cp, "admin").Server, info.Server)
		assert.Equal(t, stored, storedNames(t, cp))

		for want, req := range map[string]controlplane.AdminRequest{
			"User":           {Groups: []string{"admins"}},
			"system:masters": {User: "jane", Groups: []string{"admins", "\ufeff system:masters\n"}},
			"25h":            {User: "jane", Validity: 25 * time.Hour},
		} {
			_, err := controlplane.AdminKubeconfig(t.Context(), cp.Manager, cp.Config, req)
			assert.ErrorContains(t, err, want)
		}
	}
}
