package vpnshoot

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/pki"
)

const (
	maxFile = 1 << 20

	tlsAuthBegin = "-----BEGIN OpenVPN Static key V1-----\n"
	tlsAuthEnd   = "-----END OpenVPN Static key V1-----\n"

	// ffdhe2048 is the group of RFC 7919, appendix A.1.
	ffdhe2048 = `-----BEGIN DH PARAMETERS-----
MIIBCAKCAQEA//////////+t+FRYortKmq/cViAnPTzx2LnFg84tNpWp4TZBFGQz
+8yTnc4kmz75fS/jY2MMddj2gbICrsRhetPfHtXV/WVhJDP1H18GbtCFY2VVPe0a
87VXE15/V8k1mE8McODmi3fipona8+/och3xWKE2rec1MKzKT0g6eXq8CrGCsyT7
YdEIqUuyyOP7uWrat2DX9GgdT0Kj3jlN9K5W7edjcrsZCwenyO4KbXCeAvzhzffi
7MA0BM0oNC9hkXL+nOmFg/+OTxIy7vKBg8P+OxtMb61zO7X8vC7CIAXFjvGDfRaD
ssbzSibBsu/6iGtCOGEoXJf//////////wIBAg==
-----END DH PARAMETERS-----
`
)

// plainLines returns a file as UTF-8, with each line trimmed and ended by a newline.
func plainLines(data []byte) ([]byte, error) {
	if len(data) > maxFile {
		return nil, fmt.Errorf("has %d bytes, over the limit of 1 MiB", len(data))
	}
	return text.PlainLines(data)
}

// cleanTLSAuth returns the key alone, laid out as OpenVPN writes it.
func cleanTLSAuth(data []byte) ([]byte, error) {
	text, err := plainLines(data)
	if err != nil {
		return nil, err
	}
	if err := pki.CheckTLSAuthKey(text); err != nil {
		return nil, err
	}
	_, body, _ := bytes.Cut(text, []byte(tlsAuthBegin))
	body, after, _ := bytes.Cut(body, []byte(tlsAuthEnd[:len(tlsAuthEnd)-1]))
	if bytes.Contains(after, []byte(tlsAuthBegin)) {
		return nil, errors.New("holds a second TLS-auth key, where one is expected")
	}
	out := []byte(tlsAuthBegin)
	for line := range slices.Chunk(bytes.ToLower(bytes.Join(bytes.Fields(body), nil)), 32) {
		out = append(append(out, line...), '\n')
	}
	return append(out, tlsAuthEnd...), nil
}

// cleanDiffieHellman returns the parameters alone, or the default ones.
func cleanDiffieHellman(data []byte) ([]byte, error) {
	if len(data) == 0 {
		return []byte(ffdhe2048), nil
	}
	text, err := plainLines(data)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "DH PARAMETERS" || bytes.Count(text, []byte("-----BEGIN ")) > 1 {
		return nil, errors.New(`must be one "DH PARAMETERS" block, as "openssl dhparam" writes it`)
	}
	var group struct {
		Prime, Generator *big.Int
		PrivateBits      int `asn1:"optional"`
	}
	if _, err := asn1.Unmarshal(block.Bytes, &group); err != nil {
		return nil, errors.New("the DH PARAMETERS block is damaged")
	}
	if bits := group.Prime.BitLen(); bits < 2048 || bits > 8192 {
		return nil, fmt.Errorf("the prime has %d bits, but must have from 2048 to 8192", bits)
	}
	der, err := asn1.Marshal(group)
	return pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: der}), err
}
