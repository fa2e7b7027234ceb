package hostname

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var errEscape = errors.New(`has a "\" that is not followed by the three octal digits of a byte`)

// Listed is [Record] for a name as a DNS provider lists it. Route 53 writes each unusual byte as a
// backslash and three octal digits, such as \052 for "*", and a reverse zone may have a "/"
// (RFC 2317). In the normal form those two stand as they are, and other unusual bytes stay escaped.
func Listed(s string) (string, error) {
	if len(s) > maxInput || !strings.ContainsAny(s, `\/`) {
		return Record(s)
	}
	trimmed := strings.ToLower(strings.TrimSuffix(Trim(s), "."))
	labels := strings.Split(trimmed, ".")
	for i, label := range labels {
		var err error
		if labels[i], err = listedLabel(label, i == 0, strings.HasSuffix(trimmed, ".arpa")); err != nil {
			return "", fmt.Errorf("host %q: %w", s, err)
		}
	}
	normal := strings.Join(labels, ".")
	if len(normal) > maxName {
		return "", fmt.Errorf("host %q: %w", s, errLong)
	}
	return normal, nil
}

func listedLabel(label string, leftmost, reverse bool) (string, error) {
	var normal []byte
	for size := 0; label != "" || size == 0; size++ {
		if label == "" || size == maxLabel {
			return "", errLabel
		}
		c := label[0]
		switch {
		case c == '\\' && len(label) >= 4:
			code, err := strconv.ParseUint(label[1:4], 8, 8)
			if err != nil {
				return "", errEscape
			}
			normal, label = appendByte(normal, byte(code)), label[4:]
		case c == '\\':
			return "", errEscape
		case isPlain(c), c == '/' && reverse, c == '*' && leftmost:
			normal, label = append(normal, c), label[1:]
		default:
			return "", errCharacter
		}
	}
	return string(normal), nil
}

func appendByte(label []byte, c byte) []byte {
	if 'A' <= c && c <= 'Z' {
		c += 'a' - 'A'
	}
	if isPlain(c) || c == '*' || c == '/' {
		return append(label, c)
	}
	return fmt.Appendf(label, `\%03o`, c)
}

func isPlain(c byte) bool { return c-'a' < 26 || c-'0' < 10 || c == '-' || c == '_' }
