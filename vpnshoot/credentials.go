package vpnshoot

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The data keys of the Secrets, as read and as rendered.
const (
	bundleKey  = "bundle.crt"
	caKey      = "ca.crt"
	tlsAuthKey = "vpn.tlsauth"
	dhKey      = "dh2048.pem"
)

// Credentials are the files of our end, as PEM. Printing them shows no key.
type Credentials struct {
	// CABundle holds each CA to trust: two during a rotation. Use a CA that serves the tunnel
	// alone, since the tunnel admits every certificate that it has signed.
	CABundle []byte `json:"-"`
	// TLSAuth is the OpenVPN static key that both ends share.
	TLSAuth []byte `json:"-"`
	// Leaves has one entry, or one for each highly available client, in any order. The other end
	// finds its routes by common name, which must be "vpn-shoot-server" for Legacy, and otherwise
	// "vpn-shoot-client" or "vpn-shoot-client-0", "vpn-shoot-client-1" and so on.
	Leaves []KeyPair
	// DiffieHellman holds the parameters of a Legacy server, and defaults to RFC 7919's ffdhe2048.
	// Clients need none.
	DiffieHellman []byte `json:"-"`
}

// KeyPair is a certificate, followed by its intermediates, and its key. Printing it shows neither.
type KeyPair struct {
	Cert, Key []byte `json:"-"`
}

// Format prints the credentials without their content.
func (c Credentials) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "vpnshoot.Credentials(%d leaves)", len(c.Leaves))
}

// Format prints the pair without its content.
func (KeyPair) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "vpnshoot.KeyPair") }

// CredentialsFromSecrets takes "bundle.crt", or else "ca.crt", from ca, "vpn.tlsauth" from tlsAuth,
// and "tls.crt" and "tls.key" from each leaf. It reads no other key, so ca may be the CA itself.
func CredentialsFromSecrets(ca, tlsAuth *corev1.Secret, leaves ...*corev1.Secret) (Credentials, error) {
	var errs []error
	read := func(role string, secret *corev1.Secret, keys ...string) []byte {
		if secret == nil {
			errs = append(errs, fmt.Errorf("the %s Secret is missing", role))
			return nil
		}
		for _, key := range keys {
			// As on the API server, stringData wins.
			if text := secret.StringData[key]; text != "" {
				return []byte(text)
			}
			if data := secret.Data[key]; len(data) > 0 {
				return data
			}
		}
		errs = append(errs, fmt.Errorf("the %s Secret %q has no %s", role, secret.Name, strings.Join(keys, " or ")))
		return nil
	}
	credentials := Credentials{CABundle: read("CA", ca, bundleKey, caKey), TLSAuth: read("TLS-auth", tlsAuth, tlsAuthKey)}
	for _, leaf := range leaves {
		credentials.Leaves = append(credentials.Leaves, KeyPair{
			Cert: read("certificate", leaf, corev1.TLSCertKey),
			Key:  read("key", leaf, corev1.TLSPrivateKeyKey),
		})
	}
	if len(errs) > 0 {
		return Credentials{}, errors.Join(errs...)
	}
	return credentials, nil
}

// LoadCredentials fetches the Secrets that values needs, under the names that the controlplane
// package gives them: "ca-vpn-bundle", "vpn-tlsauth", and each leaf's common name. A secrets
// manager's Get method serves as get.
func LoadCredentials(ctx context.Context, get func(ctx context.Context, name string) (*corev1.Secret, error), values Values) (Credentials, error) {
	c, err := newConfig(values)
	if err != nil {
		return Credentials{}, err
	}
	var secrets []*corev1.Secret
	for _, name := range append([]string{"ca-vpn-bundle", "vpn-tlsauth"}, c.leafNames()...) {
		secret, err := get(ctx, name)
		if err == nil && secret == nil {
			err = errors.New("not found")
		}
		if err != nil {
			return Credentials{}, fmt.Errorf("the tunnel needs the Secret %q, which a control plane has only if its Config.Tunnel and Config.VPNClients match these values: %w", name, err)
		}
		secrets = append(secrets, secret)
	}
	return CredentialsFromSecrets(secrets[0], secrets[1], secrets[2:]...)
}
