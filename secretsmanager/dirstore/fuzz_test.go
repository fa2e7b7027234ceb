package dirstore

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/planekeys/planekeys/secretsmanager"
)

// Any bytes are either damage, or a Secret that can be updated and written again without loss.
func FuzzDecode(f *testing.F) {
	raw, err := os.ReadFile("testdata/format1/sample.json")
	require.NoError(f, err)
	for _, seed := range []string{string(raw), "\ufeff" + string(raw), "\xff\xfe{\x00", `{"format":1}`, `{"format":2}`, "null"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		secret, err := decode("sample", raw)
		if err != nil {
			require.ErrorAs(t, err, new(*secretsmanager.DamagedError))
			return
		}
		require.NotEmpty(t, secret.ResourceVersion)
		require.NotEmpty(t, secret.UID)
		raw, err = encode(secret, string(secret.UID), secret.ResourceVersion)
		require.NoError(t, err)
		again, err := decode("sample", raw)
		require.NoError(t, err)
		require.True(t, equality.Semantic.DeepEqual(secret, again))
	})
}
