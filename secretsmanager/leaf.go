package secretsmanager

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
)

// CertificateSpec declares a leaf certificate. It is renewed, with a new key, at 80% of its life.
//
// Its Secret has tls.crt (with any intermediates), tls.key, and ca.crt (the bundle to trust).
type CertificateSpec struct {
	Name string
	// CA names the issuer.
	CA string
	// TrustCA names the CA whose bundle goes into ca.crt, if the peers have another than CA.
	TrustCA string
	// CommonName, Organizations, Hosts, Usage, Validity and Key are as in [pki.Request].
	CommonName    string
	Organizations []string
	Hosts         []string
	Usage         pki.Usage
	Validity      time.Duration
	Key           pki.KeyAlgorithm
	Labels        map[string]string
}

// SecretName returns Name.
func (s CertificateSpec) SecretName() string { return s.Name }

func (s CertificateSpec) compile() (*node, error) {
	if s.CA == "" {
		return nil, required("CA")
	}
	c := &credential{}
	n := &node{name: s.Name, kind: KindCertificate, labels: s.Labels, judge: c}
	n.needing(need{field: "CA", name: s.CA, kind: KindCA})
	n.needing(need{field: "TrustCA", name: s.TrustCA, kind: KindCA})
	fields, err := c.certify(n, pki.Request{
		CommonName: s.CommonName, Organizations: s.Organizations, Hosts: s.Hosts, Usage: s.Usage, Validity: s.Validity, Key: s.Key,
	})
	if err != nil {
		return nil, err
	}
	return n.finish(fields)
}

// certify gives the credential a certificate, and returns the fingerprint of its request.
func (c *credential) certify(n *node, req pki.Request) (fingerprint, error) {
	req, err := req.Normalize()
	if err != nil {
		return nil, err
	}
	c.request, n.key = &req, cmp.Or(req.Key, pki.ECDSAP256)
	return newFingerprint().text(req.CommonName, string(req.Key)).text(req.Organizations...).text(req.Hosts...).
		number(int64(req.Usage)).number(int64(req.Validity)), nil
}

// TokenSpec declares a Secret with one user's static token, for a component that must not see the
// others. It has the key token and, with a CA, ca.crt.
type TokenSpec struct {
	Name string
	// Tokens names a [StaticTokensSpec], and User one of its users.
	Tokens, User string
	// CA optionally names the CA that verifies the server.
	CA     string
	Labels map[string]string
}

// SecretName returns Name.
func (s TokenSpec) SecretName() string { return s.Name }

func (s TokenSpec) compile() (*node, error) {
	if s.Tokens == "" {
		return nil, required("Tokens")
	}
	c := &credential{}
	n := &node{name: s.Name, kind: KindToken, labels: s.Labels, judge: c}
	n.needing(need{field: "CA", name: s.CA, kind: KindCA})
	if err := c.useToken(n, s.Tokens, "User", s.User); err != nil {
		return nil, err
	}
	return n.finish(newFingerprint())
}

func (c *credential) useToken(n *node, tokens, field, user string) error {
	if c.tokenUser = hostname.Trim(user); (tokens == "") != (c.tokenUser == "") {
		return fmt.Errorf("fields Tokens and %s: one is set without the other", field)
	}
	n.needing(need{field: "Tokens", name: tokens, kind: KindStaticTokens, user: c.tokenUser})
	return nil
}

// KubeconfigSpec declares a kubeconfig with everything embedded. Its user has a client certificate
// if CommonName is set, a static token if Tokens is, and a password if BasicAuth is.
//
// Its Secret has the key kubeconfig, and beside it the parts: ca.crt, and tls.crt and tls.key, token,
// or username and password.
type KubeconfigSpec struct {
	Name string
	// CA names the CA that signs the client certificate and verifies the server.
	CA string
	// TrustCA names the CA that verifies the server, if that is another.
	TrustCA string
	// Server is a host, host:port or URL. Servers are further ones, or all of them if it is empty.
	Server  string
	Servers []kubeconfig.Server

	// CommonName, Organizations, Validity and Key describe the client certificate.
	CommonName    string
	Organizations []string
	Validity      time.Duration
	Key           pki.KeyAlgorithm
	// Tokens names a [StaticTokensSpec], and TokenUser one of its users.
	Tokens, TokenUser string
	// BasicAuth names a [BasicAuthSpec].
	BasicAuth string

	// ClusterName, ContextName, UserName and Namespace have the defaults of [kubeconfig.Config].
	ClusterName, ContextName, UserName, Namespace string
	// DataKey holds the kubeconfig, and defaults to "kubeconfig".
	DataKey string
	Labels  map[string]string
}

// SecretName returns Name.
func (s KubeconfigSpec) SecretName() string { return s.Name }

func (s KubeconfigSpec) compile() (*node, error) {
	c := &credential{dataKey: cmp.Or(s.DataKey, DataKubeconfig)}
	n := &node{name: s.Name, kind: KindKubeconfig, labels: s.Labels, judge: c}
	var fields fingerprint
	var err error
	switch certified := s.CommonName != "" || len(s.Organizations) > 0; {
	case s.CA == "" && (certified || s.TrustCA == ""):
		err = required("CA")
	case certified:
		fields, err = c.certify(n, pki.Request{CommonName: s.CommonName, Organizations: s.Organizations, Validity: s.Validity, Key: s.Key})
	case s.Tokens == "" && s.BasicAuth == "":
		err = errors.New("field CommonName: the user needs a certificate, or Tokens or BasicAuth")
	}
	if err != nil {
		return nil, err
	}
	n.needing(need{field: "CA", name: s.CA, kind: KindCA})
	n.needing(need{field: "TrustCA", name: s.TrustCA, kind: KindCA})
	n.needing(need{field: "BasicAuth", name: s.BasicAuth, kind: KindBasicAuth})
	if err := c.useToken(n, s.Tokens, "TokenUser", s.TokenUser); err != nil {
		return nil, err
	}
	if s.DataKey != "" {
		if err := checkDataKey(s.DataKey); err != nil || slices.Contains(credentialKeys(), s.DataKey) {
			return nil, fmt.Errorf("field DataKey: %w", cmp.Or(err, fmt.Errorf("%q holds a part of the kubeconfig", s.DataKey)))
		}
	}
	if c.config, err = s.config(); err != nil {
		return nil, err
	}
	fields = fields.text(c.dataKey, c.config.Name, c.config.ContextName, c.config.User.Name, c.config.Namespace)
	for _, server := range c.config.Servers {
		fields = fields.text(server.Name, server.Address, server.TLSServerName)
	}
	return n.finish(fields)
}

// config returns the kubeconfig's own fields in normal form, so that a bad one is found before any write.
func (s KubeconfigSpec) config() (*kubeconfig.Config, error) {
	c := &kubeconfig.Config{Name: s.ClusterName, ContextName: s.ContextName, Namespace: s.Namespace, User: kubeconfig.User{Name: s.UserName}}
	if s.Server != "" || len(s.Servers) == 0 {
		url, err := kubeconfig.ServerURL(s.Server)
		if err != nil {
			return nil, fmt.Errorf("field Server: %w", err)
		}
		c.Servers = []kubeconfig.Server{{Address: url}}
	}
	c.Servers = append(c.Servers, s.Servers...)
	if err := errors.Join(cleanText("ClusterName", &c.Name, ""), cleanText("UserName", &c.User.Name, "")); err != nil {
		return nil, err
	}
	normal, err := c.Normalize()
	return &normal, err
}
