package secretsmanager_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	sm "github.com/planekeys/planekeys/secretsmanager"
)

// sampleSpecs are those of the stored samples, which were written at epoch. Their keys guard nothing.
func sampleSpecs() []sm.Spec {
	cookie := cookieSpec()
	cookie.Validity = 30 * day
	return append(everyKind(), cookie)
}

func loadSample(t testing.TB, file string) (secrets []*corev1.Secret) {
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &secrets))
	return secrets
}

func rigWith(t testing.TB, secrets []*corev1.Secret) *rig {
	r := newRig(t, sampleSpecs()...)
	for _, secret := range secrets {
		r.put(secret)
	}
	return r
}

func TestFormat1OpensWhole(t *testing.T) {
	sample := loadSample(t, "testdata/format-1.json")
	r := rigWith(t, sample)
	res := r.generate()
	for _, secret := range sample {
		for key, value := range secret.Data {
			if !slices.Contains([]string{stateKey, "planekeys.digest"}, key) {
				assert.Equal(t, value, r.raw(secret.Name).Data[key], "%s %s", secret.Name, key)
			}
		}
	}
	assert.Equal(t, sm.PhaseTrust, res.Step("ca").Phase)
	assert.Equal(t, sm.PhaseSwitch, res.Step("tokens").Phase)
	assert.Equal(t, 1, sm.Inspect(r.raw("encryption"), epoch()).Retired)
	assert.Empty(t, r.phase("first", sm.PhaseDone, "encryption", "server").Changed(), "an ID was forgotten")

	for _, phase := range phases()[1:] {
		next := r.phase("second", phase, phased()...)
		requireCompatible(t, res, next, epoch())
		res = next
	}
	r.remove("ssh")
	_, err := r.try()
	requireRootError(t, err, "ssh", sm.ReasonLost)
}

// FuzzStoredRecord replaces one value of one record. Whatever it is, nothing may panic, and a pass
// may not lose a key that a root still holds.
func FuzzStoredRecord(f *testing.F) {
	sample := loadSample(f, "testdata/format-1.json")
	type place struct{ name, key string }
	var places []place
	for _, secret := range sample {
		keys := make([]string, 0, len(secret.Data))
		for key := range secret.Data {
			keys = append(keys, key)
		}
		slices.Sort(keys)
		for _, key := range keys {
			if _, root := rootKeys()[secret.Name]; key == stateKey || root || secret.Name == "tokens" {
				f.Add(uint(len(places)), secret.Data[key])
			}
			if key == stateKey {
				f.Add(uint(len(places)), []byte(`{"format":1,"kind":"kubeconfig","version":"a/1"}`))
			}
			places = append(places, place{secret.Name, key})
		}
	}
	f.Fuzz(func(t *testing.T, where uint, value []byte) {
		at := places[where%uint(len(places))]
		r := rigWith(t, sample)
		r.set(at.name, at.key, value)
		_, _ = r.manager().Status(t.Context())
		_, _ = sm.Retired(r.raw(at.name))
		_ = sm.Held(r.raw(at.name), value)
		_, _ = r.manager().PlanRotation(t.Context(), sm.Rotation{ID: "second", To: sm.PhaseSwitch, Names: phased()}, r.specs...)
		_, _ = sm.Copy(t.Context(), sm.NewMemoryStore(), r.inner, "")
		if _, err := r.try(); err == nil {
			r.requireSettled()
		} else {
			require.NotContains(t, err.Error(), "did not settle")
		}
		for _, secret := range sample {
			own, root := rootKeys()[secret.Name]
			for key, was := range secret.Data {
				if root && strings.HasSuffix(key, own) && at != (place{secret.Name, key}) {
					var held [][]byte
					for _, is := range r.raw(secret.Name).Data {
						held = append(held, is)
					}
					require.Contains(t, held, was, "%s lost %s", secret.Name, key)
				}
			}
		}
	})
}

func FuzzAdoption(f *testing.F) {
	_, source := generated(f, everyKind()...)
	adoptions := adoptionsOf(source, append(phased(), "server", "password", "tlsauth")...)
	for i, adoption := range adoptions {
		for key, value := range adoption.Data {
			f.Add(uint(i), key, value)
		}
	}
	f.Fuzz(func(t *testing.T, which uint, key string, value []byte) {
		adoption := adoptions[which%uint(len(adoptions))]
		adoption.Data = source.Data(adoption.Spec.SecretName())
		adoption.Data[key] = value
		r := newRig(t)
		if r.tryAdopt(adoption) == nil {
			_, err := r.manager().Get(t.Context(), adoption.Spec.SecretName())
			require.NoError(t, err)
			require.NoError(t, r.tryAdopt(adoption))
		}
	})
}
