package kinds

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Certificate has the fields of secretsmanager.CertificateSpec.
type Certificate struct {
	Name          string
	CA            string
	TrustCA       string
	CommonName    string
	Organizations []string
	Hosts         []string
	Usage         pki.Usage
	Validity      time.Duration
	Key           pki.KeyAlgorithm
	Labels        map[string]string
}

// Compile returns the spec in normal form.
func (s Certificate) Compile() (*Spec, error) {
	if s.CA == "" {
		return nil, required("CA")
	}
	c := &credential{}
	spec := newSpec(s.Name, KindCertificate, s.Labels, c)
	spec.need(Need{Field: "CA", Name: s.CA, Signs: true, kind: KindCA})
	spec.need(Need{Field: "TrustCA", Name: s.TrustCA, kind: KindCA})
	fields, err := c.certify(spec, pki.Request{
		CommonName: s.CommonName, Organizations: s.Organizations, Hosts: s.Hosts, Usage: s.Usage, Validity: s.Validity, Key: s.Key,
	})
	if err != nil {
		return nil, err
	}
	return spec.finish(fields)
}

// certify gives the credential a certificate, and returns the fields of its request.
func (c *credential) certify(spec *Spec, req pki.Request) (record.Fields, error) {
	req, err := req.Normalize()
	if err != nil {
		return nil, err
	}
	c.request, spec.Key = &req, cmp.Or(req.Key, pki.ECDSAP256)
	return record.NewFields().Text(req.CommonName, string(req.Key)).Text(req.Organizations...).Text(req.Hosts...).
		Number(int64(req.Usage)).Number(int64(req.Validity)), nil
}

// Token has the fields of secretsmanager.TokenSpec.
type Token struct {
	Name         string
	Tokens, User string
	CA           string
	Labels       map[string]string
}

// Compile returns the spec in normal form.
func (s Token) Compile() (*Spec, error) {
	if s.Tokens == "" {
		return nil, required("Tokens")
	}
	c := &credential{}
	spec := newSpec(s.Name, KindToken, s.Labels, c)
	spec.need(Need{Field: "CA", Name: s.CA, kind: KindCA})
	if err := c.useToken(spec, s.Tokens, "User", s.User); err != nil {
		return nil, err
	}
	return spec.finish(record.NewFields())
}

func (c *credential) useToken(spec *Spec, tokens, field, user string) error {
	if c.tokenUser = hostname.Trim(user); (tokens == "") != (c.tokenUser == "") {
		return fmt.Errorf("fields Tokens and %s: one is set without the other", field)
	}
	spec.need(Need{Field: "Tokens", Name: tokens, kind: KindStaticTokens, user: c.tokenUser})
	return nil
}

// Kubeconfig has the fields of secretsmanager.KubeconfigSpec.
type Kubeconfig struct {
	Name                                          string
	CA                                            string
	TrustCA                                       string
	Server                                        string
	Servers                                       []kubeconfig.Server
	CommonName                                    string
	Organizations                                 []string
	Validity                                      time.Duration
	Key                                           pki.KeyAlgorithm
	Tokens, TokenUser                             string
	BasicAuth                                     string
	ClusterName, ContextName, UserName, Namespace string
	DataKey                                       string
	Labels                                        map[string]string
}

// Compile returns the spec in normal form.
func (s Kubeconfig) Compile() (*Spec, error) {
	c := &credential{dataKey: cmp.Or(s.DataKey, DataKubeconfig)}
	spec := newSpec(s.Name, KindKubeconfig, s.Labels, c)
	var fields record.Fields
	var err error
	switch certified := s.CommonName != "" || len(s.Organizations) > 0; {
	case s.CA == "" && (certified || s.TrustCA == ""):
		err = required("CA")
	case certified:
		fields, err = c.certify(spec, pki.Request{CommonName: s.CommonName, Organizations: s.Organizations, Validity: s.Validity, Key: s.Key})
	case s.Tokens == "" && s.BasicAuth == "":
		err = errors.New("field CommonName: the user needs a certificate, or Tokens or BasicAuth")
	}
	if err != nil {
		return nil, err
	}
	spec.need(Need{Field: "CA", Name: s.CA, Signs: c.request != nil, kind: KindCA})
	spec.need(Need{Field: "TrustCA", Name: s.TrustCA, kind: KindCA})
	spec.need(Need{Field: "BasicAuth", Name: s.BasicAuth, kind: KindBasicAuth})
	if err := c.useToken(spec, s.Tokens, "TokenUser", s.TokenUser); err != nil {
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
	fields = fields.Text(c.dataKey, c.config.Name, c.config.ContextName, c.config.User.Name, c.config.Namespace)
	for _, server := range c.config.Servers {
		fields = fields.Text(server.Name, server.Address, server.TLSServerName)
	}
	return spec.finish(fields)
}

// config returns the kubeconfig's own fields in normal form, so that a bad one is found before any write.
func (s Kubeconfig) config() (*kubeconfig.Config, error) {
	c := &kubeconfig.Config{Name: s.ClusterName, ContextName: s.ContextName, Namespace: s.Namespace, User: kubeconfig.User{Name: s.UserName}}
	if s.Server != "" || len(s.Servers) == 0 {
		c.Servers = []kubeconfig.Server{{Address: s.Server}}
	}
	c.Servers = append(c.Servers, s.Servers...)
	if err := errors.Join(CleanText("ClusterName", &c.Name, ""), CleanText("UserName", &c.User.Name, "")); err != nil {
		return nil, err
	}
	normal, err := c.Normalize()
	if err != nil && len(c.Servers) > len(s.Servers) {
		if _, err := kubeconfig.ServerURL(s.Server); err != nil {
			return nil, fmt.Errorf("field Server: %w", err)
		}
	}
	return &normal, err
}
