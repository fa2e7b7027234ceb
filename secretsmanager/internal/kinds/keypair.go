package kinds

import (
	"bytes"
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// The data keys of key pairs.
const (
	DataSigningKey     = "signing.key"
	DataPublicKeys     = "signing.pub"
	DataSSHPublicKey   = "ssh-publickey"
	DataAuthorizedKeys = "authorized_keys"
)

// SigningKey has the fields of secretsmanager.SigningKeySpec.
type SigningKey struct {
	Name   string
	Key    pki.KeyAlgorithm
	Labels map[string]string
}

// Compile returns the spec in normal form.
func (s SigningKey) Compile() (*Spec, error) {
	return keyPair{want: s.Key}.spec(s.Name, KindSigningKey, pki.RSA2048, s.Labels)
}

// SSHKey has the fields of secretsmanager.SSHKeySpec.
type SSHKey struct {
	Name   string
	Key    pki.KeyAlgorithm
	Labels map[string]string
}

// Compile returns the spec in normal form.
func (s SSHKey) Compile() (*Spec, error) {
	return keyPair{want: s.Key, ssh: true}.spec(s.Name, KindSSHKey, pki.Ed25519, s.Labels)
}

// keyPair is the keyKind of a bare key pair. A generation has its private key or, if it was adopted
// without that, only its public key.
type keyPair struct {
	want pki.KeyAlgorithm
	ssh  bool
}

func (k keyPair) spec(name string, kind record.Kind, fallback pki.KeyAlgorithm, labels map[string]string) (_ *Spec, err error) {
	if k.want, err = pki.ParseKeyAlgorithm(string(k.want)); err != nil {
		return nil, fmt.Errorf("field Key: %w", err)
	}
	if k.want == pki.Ed25519 && !k.ssh {
		return nil, fmt.Errorf("field Key: %w", errEdSigning)
	}
	private, _ := k.names()
	spec := newSpec(name, kind, labels, rotating[crypto.PublicKey]{keyKind: k, privateKey: private})
	spec.Key = cmp.Or(k.want, fallback)
	return spec.finish(record.NewFields().Text(string(k.want)))
}

var errEdSigning = errors.New("the API server cannot sign service-account tokens with Ed25519")

func (k keyPair) names() (private, public string) {
	if k.ssh {
		return corev1.SSHAuthPrivateKey, DataAuthorizedKeys
	}
	return DataSigningKey, DataPublicKeys
}

func (k keyPair) CurrentKeys() []string {
	private, _ := k.names()
	return []string{private}
}

func (k keyPair) encode(key crypto.Signer) (data record.Data, err error) {
	name, _ := k.names()
	data = record.Data{}
	if k.ssh {
		data[name], _, err = pki.EncodeSSHKey(key)
	} else {
		data[name], err = pki.EncodePrivateKey(key)
	}
	return data, err
}

func (k keyPair) encodePublic(key crypto.PublicKey) ([]byte, error) {
	if !k.ssh {
		return pki.EncodePublicKey(key)
	}
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		return nil, err
	}
	return ssh.MarshalAuthorizedKey(public), nil
}

func (k keyPair) parsePublic(file []byte) ([]crypto.PublicKey, error) {
	if k.ssh {
		return parseAuthorizedKeys(file)
	}
	return pki.ParsePublicKeys(file)
}

// parseAuthorizedKeys fails on a line that it cannot read, where the library would pass over it.
func parseAuthorizedKeys(file []byte) ([]crypto.PublicKey, error) {
	if len(file) > corev1.MaxSecretSize {
		return nil, errors.New("the public keys are over the limit of 1 MiB")
	}
	var keys []crypto.PublicKey
	for i, line := range strings.Split(string(file), "\n") {
		if line = hostname.Trim(line); line == "" || line[0] == '#' {
			continue
		}
		key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
		plain, ok := key.(ssh.CryptoPublicKey)
		// A security key's would be written back as another type.
		if err != nil || !ok || len(options) > 0 || strings.HasPrefix(key.Type(), "sk-") {
			return nil, fmt.Errorf("line %d is not a plain SSH public key", i+1)
		}
		keys = append(keys, plain.CryptoPublicKey())
	}
	if keys == nil {
		return nil, errors.New("there is no SSH public key")
	}
	return keys, nil
}

func (k keyPair) Generate(_ *keyring[crypto.PublicKey], _ *Situation, tools *Tools) (*generation[crypto.PublicKey], error) {
	key, err := tools.NewKey()
	if err != nil {
		return nil, err
	}
	g := &generation[crypto.PublicKey]{Payload: key.Public()}
	if g.Data, err = k.encode(key); err != nil {
		return nil, err
	}
	g.Hashes, err = publicKeyHashes(g.Payload)
	return g, err
}

func (k keyPair) Open(g *generation[crypto.PublicKey], _ *Situation) (err error) {
	private, public := k.names()
	if _, has := g.Data[private]; has || !g.Role.OnlyVerifies() {
		key, err := pki.ParsePrivateKey(g.Data[private])
		if err != nil {
			return fmt.Errorf("%s: %w", private, err)
		}
		g.Payload = key.Public()
	} else {
		keys, err := k.parsePublic(g.Data[public])
		if err != nil {
			return fmt.Errorf("%s: %w", public, err)
		}
		g.Payload = keys[0]
	}
	if !k.ssh && !g.Role.OnlyVerifies() && pki.AlgorithmOf(g.Payload) == pki.Ed25519 {
		return errEdSigning
	}
	g.Hashes, err = publicKeyHashes(g.Payload)
	return err
}

func (k keyPair) Derive(ring *keyring[crypto.PublicKey], _ *Situation) (record.Data, record.Facts, error) {
	_, public := k.names()
	data := record.Data{}
	for _, g := range ring.Accepted() {
		encoded, err := k.encodePublic(g.Payload)
		if err != nil {
			return nil, record.Facts{}, err
		}
		if k.ssh && g.Role == record.Current {
			data[DataSSHPublicKey] = encoded
		}
		data[public] = append(data[public], encoded...)
	}
	var d differences
	d.addIf(k.want != "" && pki.AlgorithmOf(ring.Newest().Payload) != k.want, "Key "+string(k.want))
	return data, record.Facts{Pending: d.String()}, nil
}

// Split takes a private key and, if there are any, the public keys that are accepted with it.
func (k keyPair) Split(data record.Data, _ *Situation) (first record.Data, others []record.Data, err error) {
	private, public := k.names()
	pem, err := firstOf(data, private)
	if err != nil {
		return nil, nil, err
	}
	key, err := pki.ParsePrivateKey(pem)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", private, err)
	}
	if len(data[public]) == 0 && !k.ssh {
		// The API server can take the keys to accept from the same file, where older ones follow the first.
		data = record.Data{public: pem}
	}
	if first, err = k.encode(key); err != nil || len(data[public]) == 0 {
		return first, nil, err
	}
	keys, err := k.parsePublic(data[public])
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", public, err)
	}
	own, err := k.encodePublic(key.Public())
	if err != nil {
		return nil, nil, err
	}
	for _, accepted := range keys {
		encoded, err := k.encodePublic(accepted)
		if err != nil {
			return nil, nil, err
		}
		others = append(others, record.Data{public: encoded})
	}
	others = slices.DeleteFunc(others, func(m record.Data) bool { return bytes.Equal(m[public], own) })
	if len(others) == len(keys) {
		return nil, nil, fmt.Errorf("%s: %w: none of the public keys is that of %s", public, pki.ErrKeyMismatch, private)
	}
	return first, others, nil
}

// sshKeyHashes names the keys in a file of private keys, or of authorized keys.
func sshKeyHashes(file []byte) ([]string, error) {
	if hashes, err := pemKeyHashes(file); err == nil {
		return hashes, nil
	}
	keys, err := parseAuthorizedKeys(file)
	if err != nil {
		return nil, err
	}
	return publicKeyHashes(keys...)
}
