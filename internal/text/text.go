// Package text holds what every package means by text: how a file's bytes become it, and which
// characters stay text in any format that we write.
package text

import (
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file as UTF-8 with no byte order mark. A file that has none is returned as it is.
func Decode(file []byte) ([]byte, error) {
	decoded, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), file)
	return decoded, err
}

// Printable reports whether s is UTF-8 with no line break, control character or noncharacter.
func Printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Zl, unicode.Zp, unicode.Noncharacter_Code_Point)
	})
}
