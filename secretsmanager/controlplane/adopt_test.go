package controlplane_test

import (
	"crypto"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

const adoptedEncryption = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- providers:
  - aescbc:
      keys:
      - name: key1
        secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=
  - identity: {}
  resources:
  - secrets
`

// adoptAll adopts into a new store and generates the rest. Doing both again must change nothing.
func adoptAll(t *testing.T, config controlplane.Config, adoptions []secretsmanager.Adoption) *secretsmanager.Result {
	t.Helper()
	specs, err := controlplane.Specs(config)
	require.NoError(t, err)
	manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	require.NoError(t, err)
	_, err = manager.Adopt(t.Context(), adoptions...)
	require.NoError(t, err)
	result, err := manager.Generate(t.Context(), specs...)
	require.NoError(t, err)

	plan, err := manager.Adopt(t.Context(), adoptions...)
	require.NoError(t, err)
	again, err := manager.Generate(t.Context(), specs...)
	require.NoError(t, err)
	for _, step := range append(plan.Steps, again.Steps...) {
		assert.Equal(t, secretsmanager.ActionKeep, step.Action, step.Name)
	}
	return result
}

func requireAdoptionRefused(t *testing.T, err error, texts ...string) {
	t.Helper()
	require.ErrorIs(t, err, secretsmanager.ErrRefused)
	for _, text := range texts {
		assert.ErrorContains(t, err, text)
	}
	assert.NotContains(t, err.Error(), "MDEyMzQ1")
	assert.NotContains(t, err.Error(), "-----")
}

// assertAdoptedTrust checks a certificate against a bundle of the result.
func assertAdoptedTrust(t *testing.T, result *secretsmanager.Result, bundle string, leaf *pkitest.Leaf, want bool) {
	t.Helper()
	cert, err := pki.LoadCertificate(leaf.PEM())
	require.NoError(t, err)
	require.NotEmpty(t, result.Data(bundle)["ca.crt"])
	assert.Equal(t, want, cert.Verify(result.Data(bundle)["ca.crt"], time.Time{}) == nil, "%s in %s", cert.X509().Subject, bundle)
}

func assertAdoptedKey(t *testing.T, want, got []byte) {
	t.Helper()
	a, err := pki.ParsePrivateKey(want)
	require.NoError(t, err)
	b, err := pki.ParsePrivateKey(got)
	require.NoError(t, err)
	assert.True(t, a.Public().(interface{ Equal(crypto.PublicKey) bool }).Equal(b.Public()), "it is another key")
}

func adoptableKeyPair(t *testing.T) (private, public []byte) {
	key, err := pki.GenerateKey(pki.ECDSAP256)
	require.NoError(t, err)
	private, err = pki.EncodePrivateKey(key)
	require.NoError(t, err)
	public, err = pki.EncodePublicKey(key.Public())
	require.NoError(t, err)
	return private, public
}

// adoptableSecrets is the Secrets of another tool.
type adoptableSecrets map[string]map[string][]byte

func (s adoptableSecrets) addCA(t *testing.T, name, certKey, keyKey string) *pkitest.CA {
	ca := pkitest.NewCA(t)
	cert, key := ca.PEM()
	s[name] = map[string][]byte{certKey: cert, keyKey: key}
	return ca
}

func (s adoptableSecrets) list() (list []corev1.Secret) {
	for name, data := range s {
		list = append(list, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "demo"}, Data: data})
	}
	return list
}
