package publish_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/publish"
)

// withKeys adds what All leaves out, under other names.
func withKeys(copies []publish.Copy) []publish.Copy {
	for _, ca := range []string{"ca", "intermediate"} {
		copies = append(copies, publish.Copy{Name: ca + "-signer", From: ca, Keys: []string{"ca.crt"}, Rename: map[string]string{"ca.key": "tls.key"}})
	}
	return copies
}

// restore adopts from the copies, runs a pass, and returns the names that were adopted.
func (w *world) restore(t *testing.T) (names []string) {
	adoptions, err := w.publisher.Adoptions(t.Context(), w.specs...)
	require.NoError(t, err)
	_, err = w.manager.Adopt(t.Context(), adoptions...)
	require.NoError(t, err)
	w.generate()
	for _, adoption := range adoptions {
		names = append(names, adoption.Spec.SecretName())
	}
	return names
}

func TestAWipedStoreComesBackFromItsCopies(t *testing.T) {
	for name, complete := range map[string]func([]publish.Copy) []publish.Copy{
		"with the CAs' keys": withKeys,
		"without them":       func(copies []publish.Copy) []publish.Copy { return copies },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.specs = append(w.specs, seedSpec(), &secretsmanager.TLSAuthSpec{Name: "vpn"},
				secretsmanager.StaticTokensSpec{Name: "tokens", Users: []secretsmanager.TokenUser{{Name: "probe"}}})
			w.generate()
			copies := complete(w.all(publish.Copy{}))
			before := w.publish(copies...)

			old := w.result
			w.onStore(secretsmanager.NewMemoryStore())
			w.restore(t)
			assert.Equal(t, old.Data("password")["password"], w.result.Data("password")["password"])
			assert.Equal(t, old.Data("ssh")["ssh-publickey"], w.result.Data("ssh")["ssh-publickey"])
			for _, entry := range w.publish(copies...).Entries {
				if entry.Name != "password" && entry.Name != "ssh" { // their encodings have random parts
					assert.Equal(t, before.Entry(entry.Name).Checksum, entry.Checksum, entry.Name)
				}
			}
			assert.Empty(t, w.restore(t))
		})
	}
}

func TestOnlyWhatIsLostOrDamagedComesBack(t *testing.T) {
	w := newWorld(t)
	copies := withKeys(w.all(publish.Copy{}))
	w.publish(copies...)
	before := w.result
	w.rotate("leak", secretsmanager.PhaseDone, "password", "web")
	revoked := w.data("password")["password"]
	damaged := w.result.Secret("sa")
	damaged.Data["signing.key"] = []byte("garbage")
	_, err := w.source.Update(t.Context(), damaged)
	require.NoError(t, err)
	for _, name := range []string{"ca", "encryption", "password", "web"} {
		require.NoError(t, w.source.Delete(t.Context(), w.result.Secret(name)))
	}

	assert.Equal(t, []string{"ca", "sa", "encryption"}, w.restore(t))
	for _, name := range []string{"ca", "sa", "encryption", "ssh", "intermediate"} {
		assert.Equal(t, before.Data(name), w.result.Data(name), name)
	}
	w.publish(copies...)
	assert.NotEqual(t, revoked, w.data("password")["password"])
}

func TestWhatWasTrustedInARotationStaysTrusted(t *testing.T) {
	phases := []secretsmanager.Phase{secretsmanager.PhaseTrust, secretsmanager.PhaseSwitch}
	for reached := range phases {
		w := newWorld(t)
		for _, phase := range phases[:reached+1] {
			w.rotate("1", phase, "ca", "sa", "ssh", "encryption")
		}
		copies := withKeys(w.all(publish.Copy{}))
		w.publish(copies...)
		before := w.result
		w.onStore(secretsmanager.NewMemoryStore())
		w.restore(t)
		w.publish(copies...)
		assert.Equal(t, before.Data("sa"), w.result.Data("sa"))
		assert.Equal(t, before.Data("ssh")["authorized_keys"], w.result.Data("ssh")["authorized_keys"])
		assert.Equal(t, before.Data("encryption")["encryption-config.yaml"], w.data("encryption")["encryption-config.yaml"])
		assert.Equal(t, before.Data("ca")["ca.key"], w.result.Data("ca")["ca.key"])
		trusted, err := pki.ParseCertificates(w.data("ca-bundle")["ca.crt"])
		require.NoError(t, err)
		assert.Len(t, trusted, 2)
	}
}

func TestTheKeyOfACAComesFromAnEarlierCopyIfItFits(t *testing.T) {
	w := newWorld(t)
	w.publish(withKeys(w.all(publish.Copy{}))...)
	w.rotate("1", secretsmanager.PhaseTrust, "ca")
	w.publish(w.all(publish.Copy{})...)
	key := w.result.Data("ca")["ca.key"]
	require.NoError(t, w.source.Delete(t.Context(), w.result.Secret("ca")))
	w.restore(t)
	assert.Equal(t, key, w.result.Data("ca")["ca.key"])
}

func TestARootThatCannotBeReadBackIsNamed(t *testing.T) {
	w := newWorld(t)
	w.publish(publish.Copy{From: "sa", Keys: []string{"signing.pub"}}, publish.Copy{From: "ssh"}, publish.Copy{From: "encryption"})
	w.onStore(secretsmanager.NewMemoryStore())
	_, err := w.manager.Generate(t.Context(), secretsmanager.SSHKeySpec{Name: "ssh"})
	require.NoError(t, err)

	adoptions, err := w.publisher.Adoptions(t.Context(), w.specs...)
	require.ErrorContains(t, err, `its latest copy "sa" has no "signing.key"`)
	require.ErrorContains(t, err, `other keys than the copy "ssh"`)
	require.Len(t, adoptions, 1)
	assert.Equal(t, "encryption", adoptions[0].Spec.SecretName())
}

func TestTheSameKeysInANewStoreMayBePublished(t *testing.T) {
	w := newWorld(t)
	w.specs = w.specs[:4:4]
	copies := []publish.Copy{
		publish.Copy{From: "ca"}, publish.Copy{From: "ca-bundle"},
		publish.Copy{From: "web", Without: []string{"ca.crt"}}, publish.Copy{From: "admin", Keys: []string{"kubeconfig"}},
	}
	w.publish(copies...)
	w.onStore(secretsmanager.NewMemoryStore())
	_, err := w.manager.Adopt(t.Context(), secretsmanager.Adoption{Spec: w.specs[0], Data: w.result.Data("ca")})
	require.NoError(t, err)
	w.generate()
	w.publish(copies...)
	assert.Equal(t, w.result.Data("web")["tls.key"], w.data("web")["tls.key"])
}

func TestARevokedKeyDoesNotComeBackFromACopyThatLags(t *testing.T) {
	w := newWorld(t)
	w.publish(withKeys(w.all(publish.Copy{}))...)
	var err error
	w.result, err = w.manager.Rotate(t.Context(), secretsmanager.Rotation{ID: "leak", Names: []string{"ca"}, Immediate: true}, w.specs...)
	require.NoError(t, err)
	lost := w.result.Secret("ca")

	// The store remembers the later version.
	require.NoError(t, w.source.Delete(t.Context(), lost))
	adoptions, err := w.publisher.Adoptions(t.Context(), w.specs...)
	require.NoError(t, err)
	_, err = w.manager.Adopt(t.Context(), adoptions...)
	require.ErrorIs(t, err, secretsmanager.ErrRefused)

	// Only another copy does.
	_, err = w.source.Create(t.Context(), lost)
	require.NoError(t, err)
	w.publish(publish.Copy{From: "web"})
	w.onStore(secretsmanager.NewMemoryStore())
	_, err = w.publisher.Adoptions(t.Context(), w.specs...)
	require.ErrorContains(t, err, `the copy "web" was made from a later version`)
}
