package kubeconfig

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/planekeys/planekeys/pki"
)

// Info is what a kubeconfig embeds for its current context. What it only refers to, such as a file
// or an exec plugin, leaves the field empty.
type Info struct {
	ContextName, ClusterName string
	Server, TLSServerName    string
	Namespace                string
	CA                       []byte `json:"-"`
	// User is the context's own user entry.
	User User
	// Certificate is the parsed client certificate, if both it and its key are embedded.
	Certificate *pki.Certificate
	// NotAfter is the earliest expiry of the client certificate, its intermediates, and a token that
	// is a JWT. It is zero if none of them has one. Neither signature is verified.
	NotAfter time.Time
}

// Format prints the Info without its credentials, and without CA, which may also hold a key.
func (i Info) Format(f fmt.State, verb rune) {
	type info Info
	i.CA = nil
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), info(i))
}

// Inspect reads back the current context of a kubeconfig. It fails where client-go could make no
// client, and if embedded PEM is damaged. It opens no file and runs nothing.
func Inspect(data []byte) (*Info, error) {
	config, err := load(data)
	if err != nil {
		return nil, err
	}
	context, cluster, user, err := current(config)
	if err != nil {
		return nil, err
	}
	if err := checkUsable(context, *cluster, *user); err != nil {
		return nil, fmt.Errorf("kubeconfig: context %.100q: %w", config.CurrentContext, err)
	}
	info := &Info{
		ContextName: config.CurrentContext, ClusterName: context.Cluster, Namespace: context.Namespace,
		Server: cluster.Server, TLSServerName: cluster.TLSServerName, CA: cluster.CertificateAuthorityData,
		User: User{
			Name: context.AuthInfo, CertPEM: user.ClientCertificateData, KeyPEM: user.ClientKeyData,
			Token: user.Token, Username: user.Username, Password: user.Password,
		},
		NotAfter: tokenExpiry(user.Token),
	}
	if len(info.CA) > 0 {
		if _, err := pki.ParseCertificates(info.CA); err != nil {
			return nil, fmt.Errorf("kubeconfig: cluster %.100q: certificate-authority-data: %w", context.Cluster, err)
		}
	}
	if err := info.readCertificate(); err != nil {
		return nil, fmt.Errorf("kubeconfig: user %.100q: %w", context.AuthInfo, err)
	}
	return info, nil
}

func (i *Info) readCertificate() error {
	if len(i.User.CertPEM) == 0 {
		return nil
	}
	chain, err := pki.ParseCertificates(i.User.CertPEM)
	if err != nil {
		return fmt.Errorf("client-certificate-data: %w", err)
	}
	for _, cert := range chain {
		if i.NotAfter.IsZero() || cert.NotAfter.Before(i.NotAfter) {
			i.NotAfter = cert.NotAfter
		}
	}
	if len(i.User.KeyPEM) > 0 {
		if i.Certificate, err = pki.LoadCertificate(i.User.CertPEM, i.User.KeyPEM); err != nil {
			return fmt.Errorf("client-key-data: %w", err)
		}
	}
	return nil
}

// tokenExpiry returns the "exp" claim of a JWT, and zero for any other token.
func tokenExpiry(token string) time.Time {
	const year10000 = 253402300800
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return time.Time{}
	}
	var claims struct {
		Exp float64 `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Exp <= 0 || claims.Exp >= year10000 {
		return time.Time{}
	}
	return time.Unix(int64(claims.Exp), 0).UTC()
}
