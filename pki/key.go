package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"strconv"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
)

// KeyAlgorithm names a kind and size of key. The empty value means the default, [ECDSAP256].
type KeyAlgorithm string

// The algorithms that [GenerateKey] supports.
const (
	ECDSAP256 KeyAlgorithm = "ecdsa-p256"
	ECDSAP384 KeyAlgorithm = "ecdsa-p384"
	Ed25519   KeyAlgorithm = "ed25519"
	RSA2048   KeyAlgorithm = "rsa-2048"
	RSA3072   KeyAlgorithm = "rsa-3072"
	RSA4096   KeyAlgorithm = "rsa-4096"
)

const (
	minRSABits = 2048
	maxRSABits = 8192
)

// ParseKeyAlgorithm reads an algorithm as people write it, such as "RSA2048", "P-256" or "ecdsa".
// Letter case, spaces, hyphens and underscores do not matter. An empty name stays empty.
func ParseKeyAlgorithm(name string) (KeyAlgorithm, error) {
	switch a := KeyAlgorithm(hostname.Trim(name)); a {
	case "", ECDSAP256, ECDSAP384, Ed25519, RSA2048, RSA3072, RSA4096:
		return a, nil
	}
	words := strings.FieldsFunc(strings.ToLower(hostname.Trim(name)), func(r rune) bool {
		return strings.ContainsRune(" \t-_:", r)
	})
	switch strings.Join(words, "") {
	case "ec", "ecdsa", "p256", "ec256", "ecp256", "ecdsa256", "ecdsap256", "prime256v1", "secp256r1":
		return ECDSAP256, nil
	case "p384", "ec384", "ecp384", "ecdsa384", "ecdsap384", "secp384r1":
		return ECDSAP384, nil
	case "ed25519":
		return Ed25519, nil
	case "rsa", "rsa2048":
		return RSA2048, nil
	case "rsa3072":
		return RSA3072, nil
	case "rsa4096":
		return RSA4096, nil
	}
	return "", fmt.Errorf("unknown key algorithm %.40q: use %s, %s, %s, %s, %s or %s",
		name, ECDSAP256, ECDSAP384, Ed25519, RSA2048, RSA3072, RSA4096)
}

// AlgorithmOf names the algorithm of a public key. Sizes that this package does not generate get
// names of the same form, such as "rsa-1024" or "ecdsa-p521". Any other key is "unknown".
func AlgorithmOf(key crypto.PublicKey) KeyAlgorithm {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return KeyAlgorithm("ecdsa-p" + strconv.Itoa(key.Params().BitSize))
	case *rsa.PublicKey:
		return KeyAlgorithm("rsa-" + strconv.Itoa(key.N.BitLen()))
	case ed25519.PublicKey:
		return Ed25519
	}
	return "unknown"
}

// GenerateKey makes a new private key.
func GenerateKey(algorithm KeyAlgorithm) (crypto.Signer, error) {
	algorithm, err := ParseKeyAlgorithm(string(algorithm))
	if err != nil {
		return nil, err
	}
	var key crypto.Signer
	switch algorithm {
	case "", ECDSAP256:
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case ECDSAP384:
		key, err = ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case Ed25519:
		_, key, err = ed25519.GenerateKey(rand.Reader)
	case RSA2048:
		key, err = rsa.GenerateKey(rand.Reader, 2048)
	case RSA3072:
		key, err = rsa.GenerateKey(rand.Reader, 3072)
	case RSA4096:
		key, err = rsa.GenerateKey(rand.Reader, 4096)
	}
	if err != nil {
		return nil, fmt.Errorf("generate %s key: %w", algorithm, err)
	}
	return key, nil
}

// keyFor returns the caller's key if there is one, and otherwise a new one.
func keyFor(algorithm KeyAlgorithm, signer crypto.Signer) (crypto.Signer, error) {
	if signer == nil {
		return GenerateKey(algorithm)
	}
	if err := checkCertifiable(signer.Public(), algorithm); err != nil {
		return nil, fmt.Errorf("field Signer: %w", err)
	}
	return signer, nil
}

// checkCertifiable refuses a key that is weak, that TLS cannot use, or that is not the one wanted.
func checkCertifiable(key crypto.PublicKey, want KeyAlgorithm) error {
	got := AlgorithmOf(key)
	if want != "" && got != want {
		return fmt.Errorf("the key is %s, but the request asks for %s", got, want)
	}
	if key, ok := key.(*rsa.PublicKey); ok && key.N.BitLen() >= minRSABits {
		return checkKeySize(key)
	}
	if got == ECDSAP256 || got == ECDSAP384 || got == "ecdsa-p521" || got == Ed25519 {
		return nil
	}
	return fmt.Errorf("the key is %s: use ECDSA from P-256, Ed25519, or RSA from %d bits", got, minRSABits)
}

func checkKeySize(key crypto.PublicKey) error {
	if key, ok := key.(*rsa.PublicKey); ok && key.N.BitLen() > maxRSABits {
		return fmt.Errorf("the RSA key has %d bits, over the limit of %d", key.N.BitLen(), maxRSABits)
	}
	return nil
}

func sameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

// hiddenKey holds a private key where fmt and other reflecting printers cannot reach it.
type hiddenKey func() crypto.Signer

func hide(key crypto.Signer) hiddenKey { return func() crypto.Signer { return key } }
