package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrEncryptedKey is wrapped by the error for a private key that is protected by a passphrase.
var ErrEncryptedKey = errors.New("the private key is encrypted")

// maxKeyBytes has room for an RSA key of maxRSABits in any format. It is checked before parsing,
// which does arithmetic on the key.
const maxKeyBytes = 6 << 10

// ParseCertificates reads every certificate, in order. There must be at least one. Text between
// blocks and blocks of other kinds, such as a key or a CRL, are passed over. A damaged block is an error.
func ParseCertificates(pem []byte) ([]*x509.Certificate, error) {
	blocks, err := read(pem, certificateBlock)
	if err != nil {
		return nil, err
	}
	return parseEach(blocks, parseCertificate)
}

func parseEach[T any](blocks []block, parse func(*pem.Block) (T, error)) ([]T, error) {
	values := make([]T, len(blocks))
	for i, b := range blocks {
		var err error
		if values[i], err = parse(b.Block); err != nil {
			return nil, b.wrap(err)
		}
	}
	return values, nil
}

func parseCertificate(b *pem.Block) (*x509.Certificate, error) {
	cert, err := x509.ParseCertificate(b.Bytes)
	if err != nil && b.Type == "TRUSTED CERTIFICATE" {
		return nil, fmt.Errorf(`remove OpenSSL's trust settings with "openssl x509 -in FILE": %w`, err)
	}
	if err != nil {
		return nil, err
	}
	return cert, checkKeySize(cert.PublicKey)
}

// ParsePrivateKey reads an ECDSA, Ed25519 or RSA key in PKCS#8, PKCS#1, SEC 1 or OpenSSH format. Of
// several it takes the first, as Kubernetes does, and it passes over blocks of other kinds. A key
// with a passphrase gives [ErrEncryptedKey].
func ParsePrivateKey(pem []byte) (crypto.Signer, error) {
	blocks, err := read(pem, privateKeyBlock)
	if err != nil {
		return nil, err
	}
	key, err := parsePrivateKey(blocks[0].Block)
	if err != nil {
		return nil, blocks[0].wrap(err)
	}
	return key, nil
}

func parsePrivateKey(b *pem.Block) (crypto.Signer, error) {
	if b.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(b.Headers["Proc-Type"], "ENCRYPTED") {
		return nil, fmt.Errorf(`%w; decrypt it with "openssl pkey -in FILE -out NEW"`, ErrEncryptedKey)
	}
	if len(b.Bytes) > maxKeyBytes {
		return nil, fmt.Errorf("the key is too large: the limit for RSA is %d bits", maxRSABits)
	}
	if b.Type == "OPENSSH PRIVATE KEY" {
		return parseSSHKey(b)
	}
	// Some tools put one format under another's label, so the label is not asked.
	if key, err := x509.ParsePKCS8PrivateKey(b.Bytes); err == nil {
		return asSigner(key)
	}
	if key, err := x509.ParsePKCS1PrivateKey(b.Bytes); err == nil {
		return asSigner(key)
	}
	if key, err := x509.ParseECPrivateKey(b.Bytes); err == nil {
		return asSigner(key)
	}
	return nil, errUnreadableKey
}

// errUnreadableKey stands in for the parsers' errors, which can quote parts of the key.
var errUnreadableKey = errors.New("the key is damaged, or is not RSA, Ed25519 or ECDSA on a named NIST curve")

func asSigner(key crypto.PrivateKey) (crypto.Signer, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a key of type %T cannot sign", key)
	}
	return signer, checkKeySize(signer.Public())
}

// ParsePublicKeys reads every public key, in order. Like the API server's reader of
// service-account keys, it also takes them from certificates and private keys.
func ParsePublicKeys(pem []byte) ([]crypto.PublicKey, error) {
	blocks, err := read(pem, publicKeyBlock|certificateBlock|privateKeyBlock)
	if err != nil {
		return nil, err
	}
	return parseEach(blocks, parsePublicKey)
}

func parsePublicKey(b *pem.Block) (crypto.PublicKey, error) {
	switch kindOf(b.Type) {
	case certificateBlock:
		cert, err := parseCertificate(b)
		if err != nil {
			return nil, err
		}
		if cert.PublicKey == nil {
			return nil, errUnreadableKey
		}
		return cert.PublicKey, nil
	case privateKeyBlock:
		key, err := parsePrivateKey(b)
		if err != nil {
			return nil, err
		}
		return key.Public(), nil
	default:
		if key, err := x509.ParsePKIXPublicKey(b.Bytes); err == nil {
			return key, checkKeySize(key)
		}
		if key, err := x509.ParsePKCS1PublicKey(b.Bytes); err == nil {
			return key, checkKeySize(key)
		}
		return nil, errUnreadableKey
	}
}

// EncodeCertificates writes certificates as PEM, in order.
func EncodeCertificates(certs ...*x509.Certificate) []byte {
	var out bytes.Buffer
	for _, cert := range certs {
		out.Grow(len(cert.Raw)*3/2 + 64)
		_ = pem.Encode(&out, &pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}) // a Buffer cannot fail
	}
	return out.Bytes()
}

// EncodePrivateKey writes a key as PKCS#8 PEM. It fails for a key that lives in a KMS or an HSM.
func EncodePrivateKey(key crypto.Signer) ([]byte, error) {
	if key == nil {
		return nil, errors.New("there is no private key to encode")
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("the private key cannot be exported: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// EncodePublicKey writes a key as a PKIX "PUBLIC KEY" block.
func EncodePublicKey(key crypto.PublicKey) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode public key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), nil
}

// Bundle joins certificates into a trust bundle. It keeps their order, and leaves out duplicates,
// private keys, inputs of length zero, and certificates that have expired at now (zero means
// time.Now()). A bundle is never empty: if all have expired, the error wraps [ErrExpired].
func Bundle(now time.Time, pems ...[]byte) ([]byte, error) {
	now = instant(now)
	var kept []*x509.Certificate
	seen := map[string]bool{}
	for i, data := range pems {
		if len(data) == 0 {
			continue
		}
		certs, err := ParseCertificates(data)
		if err != nil {
			return nil, fmt.Errorf("bundle input %d: %w", i+1, err)
		}
		for _, cert := range certs {
			if !seen[string(cert.Raw)] && !expired(cert, now) {
				kept = append(kept, cert)
			}
			seen[string(cert.Raw)] = true
		}
	}
	switch {
	case len(seen) == 0:
		return nil, errors.New("a bundle needs at least one certificate")
	case len(kept) == 0:
		return nil, fmt.Errorf("every certificate of the bundle has %w", ErrExpired)
	}
	bundle := EncodeCertificates(kept...)
	if len(bundle) > maxPEM {
		return nil, fmt.Errorf("the bundle would have %d bytes, over the limit of 1 MiB", len(bundle))
	}
	return bundle, nil
}
