package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/controlplanetest"
)

func TestACertificateThatIsDueStopsNoOther(t *testing.T) {
	t.Parallel()
	source, s := newSite(t), newSite(t)
	cp := controlplanetest.New(t)
	cp.Clock.Step(-300 * 24 * time.Hour)
	var err error
	cp.Manager, err = secretsmanager.New(secretsmanager.NewMemoryStore(), secretsmanager.WithClock(cp.Clock))
	require.NoError(t, err)
	require.NoError(t, controlplane.WriteKubeadm(source.path("kubernetes"), cp.Generate()))
	require.NoError(t, os.Remove(source.path("kubernetes/pki/front-proxy-ca.key")))

	_, _, err = s.try(source.inPlace()...)
	require.ErrorIs(t, err, secretsmanager.ErrDue)
	assert.Equal(t, 1, strings.Count(err.Error(), "is due"))
	assert.Equal(t, source.read("pki/front-proxy-client.crt"), s.read("pki/front-proxy-client.crt"))
	assert.NotEqual(t, source.read("pki/apiserver.crt"), s.read("pki/apiserver.crt"))
}
