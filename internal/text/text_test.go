package text_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/text"
)

func TestDecode(t *testing.T) {
	for _, file := range []string{"é\n", "\ufeffé\n", "\xff\xfe\xe9\x00\n\x00", "\xfe\xff\x00\xe9\x00\n"} {
		decoded, err := text.Decode([]byte(file))
		require.NoError(t, err)
		assert.Equal(t, "é\n", string(decoded), "%q", file)
	}
}

func TestPrintable(t *testing.T) {
	for _, s := range []string{"", "system:node:a b", "Zoë\u00a0日本"} {
		assert.True(t, text.Printable(s), "%q", s)
	}
	for _, s := range []string{"a\nb", "\t", "\x00", "\x7f", "\u0085", "\u2028", "\u2029", "\uffff", "\xff"} {
		assert.False(t, text.Printable(s), "%q", s)
	}
}
