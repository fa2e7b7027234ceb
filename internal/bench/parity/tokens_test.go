package parity

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"

	"github.com/planekeys/planekeys/secretsmanager"
)

func readTokens(t *testing.T, dir string, file []byte) (*tokenfile.TokenAuthenticator, error) {
	path := filepath.Join(dir, "tokens.csv")
	require.NoError(t, os.WriteFile(path, file, 0o600))
	return tokenfile.NewCSV(path)
}

// userOf returns whom a token stands for, or "".
func userOf(t *testing.T, tokens *tokenfile.TokenAuthenticator, token string) string {
	response, found, err := tokens.AuthenticateToken(t.Context(), token)
	require.NoError(t, err)
	if !found {
		return ""
	}
	return response.User.GetName()
}

func TestTokenFilesGetTheAPIServersVerdictAndKeepTheirTokens(t *testing.T) {
	tokens := []string{"31ada4fd-adec-460c-809a-9e56ceb75269", "abcdef.0123456789abcdef", "abc123", "x", "#old", "a,b", `a"b`, "pässwort", "<&>", "0123456789"}
	spec := secretsmanager.StaticTokensSpec{Name: "tokens", Users: []secretsmanager.TokenUser{{Name: "admin"}, {Name: "kubelet"}}}
	d, dir, accepted := newDice(6), t.TempDir(), 0
	row := func() string {
		token, user := `"`+strings.ReplaceAll(d.oneOf(tokens...), `"`, `""`)+`"`, d.oneOf("admin", "admin", "kubelet")
		usual := fmt.Sprintf("%s,%s,%s%s", token, user, d.oneOf(user, "10001", ""), d.oneOf("", ",", `,"a,b"`, ",a,b"))
		return d.usually(usual, "", ",gone,1", ",,", "two words,gone,1", "# a comment", token+","+user, `a"b,admin,1`, token+",admin,1, \"a\"")
	}
	const files = 1000
	for range files {
		file := []byte(d.several(8, d.oneOf("\n", "\r\n"), row) + "\n")
		before, theirs := readTokens(t, dir, file)
		manager, err := secretsmanager.New(secretsmanager.NewMemoryStore())
		require.NoError(t, err)
		_, ours := manager.Adopt(t.Context(), secretsmanager.Adoption{Spec: spec, Data: secretsmanager.Material{secretsmanager.DataStaticTokens: file}})
		require.Equal(t, theirs == nil, ours == nil, "the API server: %v\nwe: %v\n%s", theirs, ours, file)
		if ours != nil {
			continue
		}
		accepted++
		result, err := manager.Generate(t.Context(), spec)
		require.NoError(t, err)
		after, err := readTokens(t, dir, result.Data(spec.Name)[secretsmanager.DataStaticTokens])
		require.NoError(t, err)
		for _, token := range tokens {
			require.Equal(t, userOf(t, before, token), userOf(t, after, token), "token %q of\n%s", token, file)
		}
	}
	require.InDelta(t, files/2, accepted, files*0.4, "both verdicts are common")
}
