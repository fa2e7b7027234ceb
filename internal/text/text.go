// Package text holds what every package means by text: how a file's bytes become it, and which
// characters stay text in any format that we write.
package text

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"slices"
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

// TokenRow is a row of the API server's token file.
type TokenRow struct {
	// Number counts the file's rows from 1.
	Number           int
	Token, User, UID string
	Groups           []string
}

// Tokens returns the rows of a token file with which a client can log in, with spaces trimmed from the
// token and the user. As in the API server, the last of several rows with one token counts, and a row
// with too few columns is an error. No client can present a token that is empty or has a space or a
// control character in it.
func Tokens(file []byte) ([]TokenRow, error) {
	records, err := Rows(file)
	if err != nil {
		return nil, err
	}
	var rows []TokenRow
	last := map[string]int{}
	for i, record := range records {
		if len(record) < 3 {
			return nil, fmt.Errorf("row %d has fewer than three columns", i+1)
		}
		row := TokenRow{Number: i + 1, Token: strings.TrimSpace(record[0]), User: strings.TrimSpace(record[1]), UID: record[2]}
		if len(record) > 3 {
			row.Groups = strings.Split(record[3], ",")
		}
		rows, last[row.Token] = append(rows, row), row.Number
	}
	return slices.DeleteFunc(rows, func(row TokenRow) bool {
		return row.Token == "" || strings.ContainsFunc(row.Token, endsAToken) || last[row.Token] != row.Number
	}), nil
}

func endsAToken(r rune) bool { return r <= ' ' && r != '\t' || r == unicode.MaxASCII }

// Rows reads a CSV file whose rows may differ in length.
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
