package secretsmanager_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

func kmsConfig(resource, socket string) sm.Material {
	return sm.Material{sm.DataEncryptionConfig: fmt.Appendf(nil, `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [
		{"resources": [%q], "providers": [{"kms": {"apiVersion": "v2", "name": "vault", "endpoint": "unix:///%s"}}]}]}`, resource, socket)}
}

func TestTrustIsRefusedIfAPhaseWouldNameAKMSTwice(t *testing.T) {
	for name, successor := range map[string]sm.Material{"a local key for fewer resources": nil, "another KMS of the same name": kmsConfig("*.*", "new")} {
		t.Run(name, func(t *testing.T) {
			spec := sm.EncryptionKeySpec{Name: "encryption", Provider: "secretbox", Resources: []string{"secrets"}}
			r, before := adoptedOnce(t, spec, kmsConfig("*.*", "old"))
			rotation := sm.Rotation{ID: "a", Names: []string{"encryption"}, To: sm.PhaseTrust}
			if successor != nil {
				rotation.Successors = map[string]sm.Material{"encryption": successor}
			}
			_, err := r.manager().Rotate(t.Context(), rotation, spec)
			require.ErrorContains(t, err, `"vault" stands twice`)
			assert.Equal(t, before.Secret("encryption").Data, r.generate().Secret("encryption").Data)
		})
	}
}

func TestMisspelledResourceIsRefusedInASpecAndKeptIfAdopted(t *testing.T) {
	_, err := newRig(t, sm.EncryptionKeySpec{Name: "encryption", Resources: []string{"secret"}}).try()
	require.ErrorContains(t, err, `write "secrets"`)

	_, result := adoptedOnce(t, sm.EncryptionKeySpec{Name: "encryption"}, kmsConfig("secret", "kms"))
	assert.Contains(t, string(result.Data("encryption")[sm.DataEncryptionConfig]), "- secret\n")
}

func encryptingMany(count int) sm.EncryptionKeySpec {
	spec := sm.EncryptionKeySpec{Name: "encryption"}
	for i := range count {
		spec.Resources = append(spec.Resources, fmt.Sprintf("widgets%d.example.com", i))
	}
	return spec
}

// rotateEncryption takes the key through a whole rotation, and returns its Secret.
func rotateEncryption(r *rig, id int) (secret *corev1.Secret) {
	for _, phase := range []sm.Phase{sm.PhaseTrust, sm.PhaseSwitch, sm.PhaseDone} {
		rotation := sm.Rotation{ID: strconv.Itoa(id), Names: []string{"encryption"}, To: phase, Rewritten: phase == sm.PhaseDone}
		result, err := r.manager().Rotate(r.t.Context(), rotation, r.specs...)
		require.NoError(r.t, err)
		secret = result.Secret("encryption")
	}
	return secret
}

func bytesIn(secret *corev1.Secret) (size int) {
	for key, value := range secret.Data {
		size += len(key) + len(value)
	}
	return size
}

func TestRetiredEncryptionKeysTakeLittleRoomAndComeBackWhole(t *testing.T) {
	r, result := generated(t, encryptingMany(256))
	secret := result.Secret("encryption")
	var files [][]byte
	var sizes []int
	for i := range 8 {
		if i == 5 {
			r.specs = []sm.Spec{sm.EncryptionKeySpec{Name: "encryption", Provider: "aesgcm", Resources: []string{"secrets"}}}
		}
		files = append(files, secret.Data[sm.DataEncryptionConfig])
		secret = rotateEncryption(r, i)
		sizes = append(sizes, bytesIn(secret))
	}
	assert.Less(t, sizes[4]-sizes[3], 300)

	retired, err := sm.Retired(secret)
	require.NoError(t, err)
	require.Len(t, retired, len(files))
	for i, file := range files {
		assert.Equal(t, sm.Material{"encryption-key.yaml": file}, retired[i], i)
	}

	again := sm.Rotation{ID: "again", Names: []string{"encryption"}, To: sm.PhaseTrust, Successors: map[string]sm.Material{"encryption": retired[3]}}
	_, err = r.manager().Rotate(t.Context(), again, r.specs...)
	assert.ErrorContains(t, err, "reuses the key name")
}

func TestStoredShortKeysOpen(t *testing.T) {
	sample, err := os.ReadFile("testdata/format-2-short-keys.json")
	require.NoError(t, err)
	var secret corev1.Secret
	require.NoError(t, json.Unmarshal(sample, &secret))
	short := strings.Fields(string(secret.Data["planekeys.gen-2.short-key"]))
	require.Len(t, short, 3)

	retired, err := sm.Retired(&secret)
	require.NoError(t, err)
	require.Len(t, retired, 2)
	config, err := encryptionconfig.Parse(retired[1]["encryption-key.yaml"])
	require.NoError(t, err)
	provider := encryptionconfig.NewProvider("secretbox", encryptionconfig.Key{Name: short[0], Secret: short[1]})
	assert.Equal(t, []encryptionconfig.Entry{{Resources: encryptingMany(2).Resources, Providers: []encryptionconfig.Provider{provider}}}, config.Entries)
}

// BenchmarkEncryptionKeyRotations shows how the cost of a rotation grows with the retired keys.
func BenchmarkEncryptionKeyRotations(b *testing.B) {
	for _, resources := range []int{1, 256} {
		b.Run(fmt.Sprint("resources=", resources), func(b *testing.B) {
			for b.Loop() {
				r, _ := generated(b, encryptingMany(resources))
				start := b.Elapsed()
				for i := 1; i <= 500; i++ {
					if secret := rotateEncryption(r, i); i%250 == 0 {
						b.ReportMetric((b.Elapsed() - start).Seconds(), fmt.Sprintf("s/rotations-%d-%d", i-249, i))
						b.ReportMetric(float64(bytesIn(secret)), "record-bytes")
						start = b.Elapsed()
					}
				}
			}
		})
	}
}
