package kinds

import (
	"crypto"
	"crypto/x509"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// publicKeyHashes names keys for a history.
func publicKeyHashes(keys ...crypto.PublicKey) ([]string, error) {
	hashes := make([]string, len(keys))
	for i, key := range keys {
		der, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, err
		}
		hashes[i] = record.ShortHash(der)
	}
	return hashes, nil
}

// pemKeyHashes names the keys in a file of certificates, private keys or public keys.
func pemKeyHashes(file []byte) ([]string, error) {
	keys, err := pki.ParsePublicKeys(file)
	if err != nil {
		return nil, err
	}
	return publicKeyHashes(keys...)
}
