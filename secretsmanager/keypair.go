package secretsmanager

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

func (s SigningKeySpec) compile() (*node, error) {
	return keyPair{want: s.Key}.node(s.Name, KindSigningKey, pki.RSA2048, s.Labels)
}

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

func (s SSHKeySpec) compile() (*node, error) {
	return keyPair{want: s.Key, ssh: true}.node(s.Name, KindSSHKey, pki.Ed25519, s.Labels)
}

// keyPair is the keeper of a bare key pair. A generation has its private key or, if it was adopted
// without that, only its public key.
type keyPair struct {
	want pki.KeyAlgorithm
	ssh  bool
}

func (k keyPair) node(name string, kind Kind, fallback pki.KeyAlgorithm, labels map[string]string) (n *node, err error) {
	if k.want, err = pki.ParseKeyAlgorithm(string(k.want)); err != nil {
		return nil, fmt.Errorf("field Key: %w", err)
	}
	if k.want == pki.Ed25519 && !k.ssh {
		return nil, fmt.Errorf("field Key: %w", errEdSigning)
	}
	n = &node{name: name, kind: kind, labels: labels, key: cmp.Or(k.want, fallback), judge: ringJudge{k}}
	return n.finish(newFingerprint().text(string(k.want)))
}

var errEdSigning = errors.New("the API server cannot sign service-account tokens with Ed25519")

func (k keyPair) names() (private, public string) {
	if k.ssh {
		return corev1.SSHAuthPrivateKey, DataAuthorizedKeys
	}
	return DataSigningKey, DataPublicKeys
}

func (k keyPair) ownKeys() []string {
	private, _ := k.names()
	return []string{private}
}

func (k keyPair) encode(key crypto.Signer) (data Material, err error) {
	name, _ := k.names()
	data = Material{}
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

func (k keyPair) generate(_ *ring, _ *situation, mk *maker) (*generation, error) {
	key, err := mk.key()
	if err != nil {
		return nil, err
	}
	g := &generation{public: key.Public()}
	if g.data, err = k.encode(key); err != nil {
		return nil, err
	}
	g.marks, err = publicMarks(g.public)
	return g, err
}

func (k keyPair) open(g *generation, _ *situation) (err error) {
	private, public := k.names()
	if _, has := g.data[private]; has || g.Role != previous {
		key, err := pki.ParsePrivateKey(g.data[private])
		if err != nil {
			return fmt.Errorf("%s: %w", private, err)
		}
		g.public = key.Public()
	} else {
		keys, err := k.parsePublic(g.data[public])
		if err != nil {
			return fmt.Errorf("%s: %w", public, err)
		}
		g.public = keys[0]
	}
	if !k.ssh && g.Role != previous && pki.AlgorithmOf(g.public) == pki.Ed25519 {
		return errEdSigning
	}
	g.marks, err = publicMarks(g.public)
	return err
}

func (k keyPair) derive(r *ring, _ *situation) (Material, facts, error) {
	_, public := k.names()
	data := Material{}
	for _, g := range r.accepted() {
		encoded, err := k.encodePublic(g.public)
		if err != nil {
			return nil, facts{}, err
		}
		if k.ssh && g.Role == current {
			data[DataSSHPublicKey] = encoded
		}
		data[public] = append(data[public], encoded...)
	}
	var d differences
	d.addIf(k.want != "" && pki.AlgorithmOf(r.first(next, current).public) != k.want, "Key "+string(k.want))
	return data, facts{Pending: d.String()}, nil
}

func (keyPair) tend(*ring, *situation) (*move, error) { return nil, nil }

// split takes a private key and, if there are any, the public keys that are accepted with it.
func (k keyPair) split(data Material, _ *situation) (first Material, others []Material, err error) {
	private, public := k.names()
	pem, err := firstOf(data, private)
	if err != nil {
		return nil, nil, err
	}
	key, err := pki.ParsePrivateKey(pem)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", private, err)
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
		others = append(others, Material{public: encoded})
	}
	others = slices.DeleteFunc(others, func(m Material) bool { return bytes.Equal(m[public], own) })
	if len(others) == len(keys) {
		return nil, nil, fmt.Errorf("%s: %w: none of the public keys is that of %s", public, pki.ErrKeyMismatch, private)
	}
	return first, others, nil
}
