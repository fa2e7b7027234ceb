// Package text holds what every package means by text: how a file's bytes become it, and which
// characters stay text in any format that we write.
package text

import (
	"bytes"
	"encoding/csv"
	"fmt"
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

// PlainLines returns a file as UTF-8 with no empty line, and each line trimmed and ended by a newline.
func PlainLines(file []byte) ([]byte, error) {
	decoded, err := Decode(file)
	if err != nil {
		return nil, fmt.Errorf("read as text: %w", err)
	}
	out := make([]byte, 0, len(decoded)+1)
	for line := range bytes.FieldsFuncSeq(decoded, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			out = append(append(out, line...), '\n')
		}
	}
	return out, nil
}

// Rows reads a CSV file whose rows may differ in length, such as the API server's token file.
func Rows(file []byte) ([][]string, error) {
	file, err := Decode(file)
	if err != nil {
		return nil, err
	}
	reader := csv.NewReader(bytes.NewReader(file))
	reader.FieldsPerRecord = -1
	return reader.ReadAll()
}

// Printable reports whether s is UTF-8 with no line break, control character or noncharacter.
func Printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Zl, unicode.Zp, unicode.Noncharacter_Code_Point)
	})
}
