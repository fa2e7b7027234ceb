package storetest

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"

	"github.com/stretchr/testify/require"
)

// checkPrinting looks for a secret in what fmt and slog make of the store.
func checkPrinting(s *subject) {
	const value = "a-private-key"
	s.lists(identity, s.create(newSecret("printed", value)))

	var printed strings.Builder
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		_, _ = fmt.Fprintf(&printed, verb, s.store) // a Builder cannot fail
	}
	slog.New(slog.NewTextHandler(&printed, nil)).Info("", "store", s.store)
	slog.New(slog.NewJSONHandler(&printed, nil)).Info("", "store", s.store)

	asNumbers := strings.Trim(fmt.Sprintf("%d", []byte(value)), "[]")
	for _, form := range []string{value, asNumbers, base64.StdEncoding.EncodeToString([]byte(value))} {
		require.NotContains(s, printed.String(), form, "printing the store must show no secret; give it a Format method")
	}
}
