package secretsmanager

import (
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
)

// SigningKeySpec declares a key that signs service-account tokens. It is a root.
//
// Its Secret has signing.key (the one key that signs) and signing.pub (all public keys to accept).
type SigningKeySpec struct {
	Name string
	// Key defaults to RSA-2048, which every OIDC consumer accepts. The API server cannot use Ed25519.
	Key    pki.KeyAlgorithm
	Labels map[string]string
}

// SecretName returns Name.
func (s SigningKeySpec) SecretName() string { return s.Name }

func (s SigningKeySpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.SigningKey(s)) }

// SSHKeySpec declares an SSH key pair. It is a root.
//
// Its Secret has ssh-privatekey (in OpenSSH's format), ssh-publickey, and authorized_keys (all public
// keys to accept).
type SSHKeySpec struct {
	Name string
	// Key defaults to Ed25519.
	Key    pki.KeyAlgorithm
	Labels map[string]string
}

// SecretName returns Name.
func (s SSHKeySpec) SecretName() string { return s.Name }

func (s SSHKeySpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.SSHKey(s)) }

// EncryptionKeySpec declares the key with which the API server encrypts data in etcd. It is a root.
//
// Its Secret has encryption-config.yaml, the EncryptionConfiguration. A changed Provider or
// Resources takes effect at the next rotation. A new key's configuration does not read unencrypted
// data: for a cluster that has some, adopt [Unencrypted] and rotate.
type EncryptionKeySpec struct {
	Name string
	// Provider is "secretbox" (the default), "aescbc" or "aesgcm". An aesgcm key must be rotated
	// every 200,000 writes.
	Provider string
	// Resources are such as "secrets", "deployments.apps", "*.apps" or "*.*". They default to those of
	// the present key, or else to "secrets".
	Resources []string
	Labels    map[string]string
}

// SecretName returns Name.
func (s EncryptionKeySpec) SecretName() string { return s.Name }

func (s EncryptionKeySpec) compile() (*kinds.Spec, error) {
	return kinds.Compile(kinds.EncryptionKey(s))
}

// Unencrypted returns the [Adoption.Data] of a cluster that runs with no encryption configuration.
func Unencrypted() Material { return Material(kinds.Unencrypted()) }

// TLSAuthSpec declares the static key that both ends of an OpenVPN tunnel share. Its Secret has
// vpn.tlsauth. The ends cannot hold two keys, so the tunnel is down until both have a new one.
type TLSAuthSpec struct {
	Name   string
	Labels map[string]string
}

// SecretName returns Name.
func (s TLSAuthSpec) SecretName() string { return s.Name }

func (s TLSAuthSpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.TLSAuth(s)) }
