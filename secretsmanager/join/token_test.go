package join_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bootstrapsecrets "k8s.io/cluster-bootstrap/util/secrets"

	"github.com/planekeys/planekeys/secretsmanager/join"
)

const sampleToken = "abcdef.0123456789ghijkl"

func TestTokenExpires(t *testing.T) {
	for validity, want := range map[time.Duration]time.Duration{0: 24 * time.Hour, time.Hour: time.Hour} {
		token, err := join.NewToken(validity)
		require.NoError(t, err)
		secret, err := token.Secret()
		require.NoError(t, err)
		assert.False(t, bootstrapsecrets.HasExpired(secret, time.Now().Add(want-10*time.Minute)))
		assert.True(t, bootstrapsecrets.HasExpired(secret, time.Now().Add(want)))
	}
	_, err := join.NewToken(-time.Hour)
	require.ErrorContains(t, err, "negative")

	parsed, err := join.ParseToken(sampleToken)
	require.NoError(t, err)
	_, err = parsed.Secret()
	require.ErrorContains(t, err, "field Expires: is required")
	_, err = join.Token{Expires: time.Now()}.Secret()
	require.ErrorContains(t, err, "the token is empty")
}

func TestTokenGroups(t *testing.T) {
	token := newToken(t)
	token.Groups = []string{" System:Bootstrappers:GPU\n", join.Group}
	secret, err := token.Secret()
	require.NoError(t, err)
	groups, err := bootstrapsecrets.GetGroups(secret)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"system:bootstrappers", "system:bootstrappers:gpu", join.Group}, groups)

	for _, group := range []string{"system:masters", "system:bootstrappers:a,system:masters", ""} {
		token.Groups = []string{group}
		_, err = token.Secret()
		assert.ErrorContains(t, err, "field Groups[0]")
	}
}

func TestParseTokenTakesPastedText(t *testing.T) {
	for _, text := range []string{sampleToken, " " + sampleToken + "\r\n", "\ufeff" + strings.ToUpper(sampleToken)} {
		token, err := join.ParseToken(text)
		require.NoError(t, err)
		assert.Equal(t, sampleToken, token.Reveal())
		assert.Equal(t, "abcdef", token.ID())
	}
	for _, text := range []string{"", "abcdef", sampleToken + "m", "abcdef:0123456789ghijkl", "abcde.f0123456789ghijkl"} {
		_, err := join.ParseToken(text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "0123456789")
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(sampleToken)
	f.Add("abcdef.0123456789ghi\u212a")
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := join.ParseToken(text); err == nil {
			require.Regexp(t, `\A[a-z0-9]{6}\.[a-z0-9]{16}\z`, token.Reveal())
			require.Contains(t, strings.ToLower(text), token.Reveal())
		}
	})
}

func TestTokenStaysOutOfLogs(t *testing.T) {
	token, err := join.ParseToken(sampleToken)
	require.NoError(t, err)
	kubelet := emptyNode(t).Kubelet
	kubelet.Token = token
	for _, value := range []any{token, &token, kubelet, struct{ hidden join.Token }{token}} {
		var out bytes.Buffer
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		require.NoError(t, json.NewEncoder(&out).Encode(value))
		assert.Contains(t, out.String(), "abcdef")
		assert.NotContains(t, out.String(), "0123456789ghijkl")
	}
}
