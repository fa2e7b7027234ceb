package pki

import (
	"crypto"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"
)

// EncodeSSHKey writes a key in OpenSSH's own format, the only one in which OpenSSH reads every
// algorithm, and its line for authorized_keys, which ends in a newline. [ParsePrivateKey] reads the
// first back. Its bytes differ from call to call, since the format holds a random number.
func EncodeSSHKey(key crypto.Signer) (privatePEM, authorizedKey []byte, err error) {
	b, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, nil, fmt.Errorf("encode SSH key: %w", err)
	}
	public, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return nil, nil, fmt.Errorf("encode SSH public key: %w", err)
	}
	return pem.EncodeToMemory(b), ssh.MarshalAuthorizedKey(public), nil
}

func parseSSHKey(b *pem.Block) (crypto.Signer, error) {
	key, err := ssh.ParseRawPrivateKey(pem.EncodeToMemory(b))
	if _, encrypted := errors.AsType[*ssh.PassphraseMissingError](err); encrypted {
		return nil, fmt.Errorf(`%w; decrypt it with "ssh-keygen -p -N '' -f FILE"`, ErrEncryptedKey)
	}
	if err != nil {
		return nil, errUnreadableKey
	}
	if stored, ok := key.(*ed25519.PrivateKey); ok {
		// The format keeps the public half beside the seed, and the parser does not compare them.
		if !stored.Equal(ed25519.NewKeyFromSeed(stored.Seed())) {
			return nil, errUnreadableKey
		}
		return *stored, nil
	}
	return asSigner(key)
}
