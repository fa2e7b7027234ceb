package pki

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/internal/text"
)

const (
	tlsAuthBytes = 256
	tlsAuthBegin = "-----BEGIN OpenVPN Static key V1-----"
	tlsAuthEnd   = "-----END OpenVPN Static key V1-----"
)

// NewTLSAuthKey makes a key for OpenVPN's tls-auth and tls-crypt options, in OpenVPN's file format.
func NewTLSAuthKey() []byte {
	key := make([]byte, tlsAuthBytes)
	_, _ = rand.Read(key) // never fails
	out := []byte(tlsAuthBegin + "\n")
	for line := range slices.Chunk(key, 16) {
		out = append(hex.AppendEncode(out, line), '\n')
	}
	return append(out, tlsAuthEnd+"\n"...)
}

// CheckTLSAuthKey returns an error unless data is a static key of 256 bytes that OpenVPN can read
// as it stands.
func CheckTLSAuthKey(data []byte) error {
	if len(data) > maxPEM {
		return fmt.Errorf("the TLS-auth key has %d bytes, over the limit of 1 MiB", len(data))
	}
	before, rest, found := bytes.Cut(data, []byte(tlsAuthBegin))
	if !found || len(before) > 0 && before[len(before)-1] != '\n' {
		return errors.New("the TLS-auth key has no line that starts with " + tlsAuthBegin)
	}
	body, _, found := bytes.Cut(rest, []byte("\n"+tlsAuthEnd))
	if !found {
		return errors.New("the TLS-auth key has no line that starts with " + tlsAuthEnd)
	}
	onBeginLine, body, _ := bytes.Cut(body, []byte("\n"))
	digits := bytes.Join(bytes.FieldsFunc(body, func(r rune) bool { return r == ' ' || '\t' <= r && r <= '\r' }), nil)
	key, err := hex.AppendDecode(nil, digits)
	if err != nil || len(bytes.TrimSpace(onBeginLine)) > 0 {
		return errors.New("the TLS-auth key holds something other than lines of hex digits in pairs")
	}
	if len(key) != tlsAuthBytes {
		return fmt.Errorf("the TLS-auth key has %d bytes, not %d", len(key), tlsAuthBytes)
	}
	return nil
}

// NormalizeTLSAuthKey returns a file that OpenVPN can read for a key as an editor may have saved it:
// in UTF-16, with a byte order mark, indented, or with any line ends. A file that passes
// [CheckTLSAuthKey] is returned as it is.
func NormalizeTLSAuthKey(data []byte) ([]byte, error) {
	if err := CheckTLSAuthKey(data); err == nil {
		return data, nil
	} else if len(data) > maxPEM {
		return nil, err
	}
	file, err := text.PlainLines(data)
	if err != nil {
		return nil, fmt.Errorf("the TLS-auth key: %w", err)
	}
	if err := CheckTLSAuthKey(file); err != nil {
		return nil, err
	}
	return file, nil
}
