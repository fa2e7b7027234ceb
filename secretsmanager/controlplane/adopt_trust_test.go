package controlplane_test

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

var allPhases = []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch, secretsmanager.PhaseDone}

func newRoot(t *testing.T, name string) *pki.CA {
	ca, err := pki.NewCA(pki.CARequest{CommonName: name})
	require.NoError(t, err)
	return ca
}

func keyOf(t *testing.T, ca *pki.CA) []byte {
	key, err := ca.KeyPEM()
	require.NoError(t, err)
	return key
}

// crossSign returns a certificate for the name and key of subject, signed by issuer.
func crossSign(t *testing.T, issuer, subject *pki.CA) []byte {
	key, err := pki.ParsePrivateKey(keyOf(t, issuer))
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, subject.X509(), issuer.X509(), subject.X509().PublicKey, key)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// nodeWithCA has kubeadm issue everything from a CA of the caller's.
func nodeWithCA(t *testing.T, bundle, key []byte) kubeadmNode {
	seed := kubeadmNode(t.TempDir())
	seed.put(t, "pki/ca.crt", bundle)
	seed.put(t, "pki/ca.key", key)
	n := runKubeadm(t, nodeOptions{rootsOf: seed})
	n.remove(t, "manifests") // its controller manager could not sign with a bundle
	return n
}

func TestAnAdoptedBundleKeepsEveryCertificate(t *testing.T) {
	t.Parallel()
	root, old, current := newRoot(t, "root"), newRoot(t, "old"), newRoot(t, "current")
	intermediate, err := root.NewIntermediate(pki.CARequest{CommonName: "cluster"})
	require.NoError(t, err)
	for name, c := range map[string]struct{ bundle, key []byte }{
		"an intermediate and its root": {slices.Concat(intermediate.CertPEM(), root.CertPEM()), keyOf(t, intermediate)},
		"two CAs that sign each other": {slices.Concat(current.CertPEM(), crossSign(t, old, current), crossSign(t, current, old), old.CertPEM()), keyOf(t, current)},
	} {
		t.Run(name, func(t *testing.T) {
			n := nodeWithCA(t, c.bundle, c.key)
			n.write(t, n.adopt(t).generate(t))
			assert.ElementsMatch(t, certificatesOf(t, c.bundle), certificatesOf(t, n.get(t, "pki/ca.crt")))
			serving := n.path("pki/apiserver.crt")
			out, err := exec.CommandContext(t.Context(), testenv.Program(t, "openssl"), "verify", "-CAfile", n.path("pki/ca.crt"), "-untrusted", serving, serving).CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
}

func TestFurtherEntriesAreNoRotation(t *testing.T) {
	t.Parallel()
	own, corporate := newRoot(t, "kubernetes"), newRoot(t, "corporate")
	n := nodeWithCA(t, slices.Concat(own.CertPEM(), corporate.CertPEM()), keyOf(t, own))
	_, further := adoptableKeyPair(t)
	n.put(t, "pki/sa.pub", slices.Concat(n.get(t, "pki/sa.pub"), further))
	s := n.adopt(t)
	before := s.generate(t)
	n.write(t, before)
	assert.Empty(t, before.Step(controlplane.CA).Phase)
	assert.Empty(t, before.Step(controlplane.ServiceAccountKey).Phase)

	var after *secretsmanager.Result
	for _, to := range allPhases {
		after = s.rotate(t, to, controlplane.CA, controlplane.ServiceAccountKey)
		n.write(t, after)
	}
	assert.Equal(t, slices.Concat(after.Data(controlplane.CA)["ca.crt"], corporate.CertPEM()), n.get(t, "pki/ca.crt"))
	assert.NotEqual(t, own.CertPEM(), after.Data(controlplane.CA)["ca.crt"])
	assert.False(t, slices.Equal(before.Data(controlplane.ServiceAccountKey)["signing.key"], n.get(t, "pki/sa.key")), "the same key signs")
	assert.Contains(t, string(n.get(t, "pki/sa.pub")), string(further))
}

func TestRotatingHyperShiftsSigners(t *testing.T) {
	t.Parallel()
	h, users := newHyperShift(t), pkitest.NewCA(t)
	h.bundles["client-ca"] = append(h.bundles["client-ca"], users.CertPEM()...)
	config, adoptions := h.read(t)

	t.Run("replaces them, and trusts the other clients as before", func(t *testing.T) {
		s := newAdoptedSet(t, config, adoptions)
		result := s.generate(t)
		for _, to := range allPhases {
			result = s.rotate(t, to, controlplane.ClientCA, controlplane.KubeletCA)
		}
		trusted := certificatesOf(t, result.Data("client-cas")["ca.crt"])
		for ours, theirs := range map[string]string{controlplane.ClientCA: "cluster-signer-ca", controlplane.KubeletCA: "kube-apiserver-to-kubelet-signer"} {
			assert.NotContains(t, trusted, h.cas[theirs].X509())
			assert.Contains(t, trusted, certificatesOf(t, result.Data(ours)["ca.crt"])[0])
		}
		assertAdoptedTrust(t, result, "client-cas", users.Client("jo"), true)
	})

	t.Run("by the clock keeps their lifetime, unless one is set", func(t *testing.T) {
		const longer = 30 * 24 * time.Hour
		config := config
		config.Roles = maps.Clone(config.Roles)
		config.Roles[breakGlassSigners[1]] = controlplane.Role{Validity: longer}
		s := newAdoptedSet(t, config, adoptions)
		var result *secretsmanager.Result
		for range 18 {
			s.clock.Step(12 * time.Hour)
			result = s.generate(t)
		}
		for i, want := range []time.Duration{breakGlassLife, longer} {
			ca := certificatesOf(t, result.Data(breakGlassSigners[i])["ca.crt"])[0]
			assert.NotEqual(t, h.cas[breakGlassSigners[i]].X509().PublicKey, ca.PublicKey)
			assert.WithinDuration(t, ca.NotBefore.Add(want), ca.NotAfter, time.Hour)
		}
	})
}
