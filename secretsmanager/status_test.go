package secretsmanager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/storetest"
)

func TestStatus(t *testing.T) {
	r, _ := generated(t, everyKind()...)
	res := r.phase("one", sm.PhaseTrust, "ca")
	status := func() map[string]sm.Status {
		r.store.Reset()
		inventory, err := r.manager().Status(t.Context())
		require.NoError(t, err)
		assert.Zero(t, r.store.Calls(storetest.Writes))
		assert.Regexp(t, `(?m)^ca +ca +\S*CN=ca +2039-12-30 +2037-12-30 +trust$`, inventory.String())
		byName := map[string]sm.Status{}
		for _, s := range inventory {
			byName[s.Name] = s
		}
		return byName
	}
	all := status()
	assert.Equal(t, 1, r.store.Calls(storetest.All))
	assert.Len(t, all, len(res.Steps))
	assert.Equal(t, "one", all["ca"].RotationID)
	assert.Equal(t, []string{"bundle.crt", "ca.crt", "ca.key"}, all["ca"].Keys)

	embedded, err := kubeconfig.Inspect(res.Data("admin")["kubeconfig"])
	require.NoError(t, err)
	admin := all["admin"]
	assert.Equal(t, sm.Status{
		Name: "admin", Kind: sm.KindKubeconfig, Version: admin.Version, Inputs: map[string]sm.Version{"ca": all["ca"].Version},
		Keys: admin.Keys, Subject: "CN=admin,O=admins", Issuer: all["ca"].Subject, Key: pki.ECDSAP256,
		NotAfter: embedded.NotAfter, RenewAt: epoch().Add(292 * day),
	}, admin)

	r.remove("encryption")
	r.set("server", "tls.crt", nil)
	r.advance(292 * day)
	all = status()
	assert.True(t, all["admin"].Due)
	requireRootError(t, all["encryption"].Err, "encryption", sm.ReasonLost)
	require.ErrorAs(t, all["server"].Err, new(*sm.DamagedError))
}

// Result.Secret returns nil for a secret that has failed.
func TestNilSecretIsNotFound(t *testing.T) {
	require.ErrorIs(t, sm.Inspect(nil, epoch()).Err, sm.ErrNotFound)
	_, err := sm.Retired(nil)
	require.ErrorIs(t, err, sm.ErrNotFound)
	_, res := generated(t, sm.CASpec{Name: "ca"})
	assert.False(t, sm.Held(nil, res.Data("ca")["ca.crt"]))
}
