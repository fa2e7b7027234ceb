package secretsmanager

import (
	"cmp"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
)

// credential is the judge of certificates, tokens and kubeconfigs. They differ only in the parts
// that they have.
type credential struct {
	request   *pki.Request
	tokenUser string
	config    *kubeconfig.Config
	dataKey   string
}

func credentialKeys() []string {
	return []string{
		corev1.TLSCertKey, corev1.TLSPrivateKeyKey, DataCACert, DataToken, corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey,
	}
}

func (c *credential) judge(in *situation) verdict {
	if c.request == nil {
		return confirmed(c.assemble(in, nil, nil))
	}
	issuer := in.input("CA")
	ca, err := issuer.authority(in.signers)
	if err != nil {
		return fail(err)
	}
	req := *c.request
	req.Now = in.now
	why, err := in.replacement()
	if err != nil {
		return fail(err)
	}
	if why == nil {
		var cert *pki.Certificate
		if cert, why = examine(in, ca, req); why == nil {
			return confirmed(c.assemble(in, ca, cert))
		}
	}
	if err := issuer.canSign(in); err != nil {
		if cert := tolerated(in, ca); cert != nil && why.reason == ReasonSpecChanged && errors.Is(err, errNoSigner) {
			kept, err := c.assemble(in, ca, cert)
			if err == nil {
				kept.Pending = why.detail
			}
			return confirmed(kept, err)
		}
		return fail(err)
	}
	return why.making(true, func(mk *maker) (*content, error) {
		if req.Signer, err = mk.key(); err != nil {
			return nil, err
		}
		cert, err := ca.Issue(req)
		if err != nil {
			return nil, err
		}
		return c.assemble(in, ca, cert)
	})
}

// examine returns the stored certificate, or why another must be issued.
func examine(in *situation, ca *pki.CA, req pki.Request) (*pki.Certificate, *verdict) {
	if in.own.get(corev1.TLSCertKey) == nil && in.own.get(corev1.TLSPrivateKeyKey) == nil {
		return nil, new(decision(ActionRenew, ReasonMissing, "it has no certificate"))
	}
	cert, err := pki.LoadCertificate(in.own.get(corev1.TLSCertKey), in.own.get(corev1.TLSPrivateKeyKey))
	if err == nil {
		err = ca.Check(cert, req)
	}
	if err != nil {
		return nil, new(decision(ActionRenew, reasonForMismatch(err), "%v", err))
	}
	if f := leafFacts(ca, cert); in.now.Unix() >= f.Due {
		return nil, new(decision(ActionRenew, ReasonDue, "it was due at %s", stamp(f.Due)))
	}
	return cert, nil
}

// tolerated returns the stored certificate if it was adopted, has never met its spec, and still works.
func tolerated(in *situation, ca *pki.CA) *pki.Certificate {
	if in.own == nil || in.own.Pending == "" {
		return nil
	}
	cert, err := pki.LoadCertificate(in.own.get(corev1.TLSCertKey), in.own.get(corev1.TLSPrivateKeyKey))
	if err != nil || cert.Verify(ca.CertPEM(), in.now) != nil || in.now.Unix() >= leafFacts(ca, cert).Due {
		return nil
	}
	return cert
}

func reasonForMismatch(err error) Reason {
	mismatch, ok := errors.AsType[*pki.Mismatch](err)
	if !ok {
		return ReasonDamaged
	}
	return cmp.Or(map[pki.MismatchReason]Reason{
		pki.WrongIssuer: ReasonWrongIssuer, pki.Expired: ReasonExpired, pki.NotYetValid: ReasonNotYetValid,
	}[mismatch.Reason], ReasonSpecChanged)
}

func leafFacts(ca *pki.CA, cert *pki.Certificate) facts {
	f := validity(cert.X509().NotBefore, cert.X509().NotAfter)
	if end := ca.NotAfter().Unix(); f.NotAfter >= end {
		// Another certificate from this CA would end no later.
		f.NotAfter, f.Due = end, end
	}
	return f
}

// assemble puts the parts together. The certificate is nil for a credential that has none.
func (c *credential) assemble(in *situation, ca *pki.CA, cert *pki.Certificate) (_ *content, err error) {
	out := &content{data: Material{}, history: in.history}
	var user kubeconfig.User
	if cert != nil {
		if user.KeyPEM, err = cert.KeyPEM(); err != nil {
			return nil, err
		}
		user.CertPEM = cert.CertPEM()
		out.data[corev1.TLSCertKey], out.data[corev1.TLSPrivateKeyKey] = user.CertPEM, user.KeyPEM
		out.facts = leafFacts(ca, cert)
	}
	if trust := cmp.Or(in.input("TrustCA"), in.input("CA")); trust != nil {
		out.data[DataCACert] = trust.get(DataBundle)
	}
	if tokens := in.input("Tokens"); tokens != nil {
		if user.Token, err = tokens.token(c.tokenUser); err != nil {
			return nil, err
		}
		out.data[DataToken] = []byte(user.Token)
	}
	if auth := in.input("BasicAuth"); auth != nil {
		username, password := auth.get(corev1.BasicAuthUsernameKey), auth.get(corev1.BasicAuthPasswordKey)
		user.Username, user.Password = string(username), string(password)
		out.data[corev1.BasicAuthUsernameKey], out.data[corev1.BasicAuthPasswordKey] = username, password
	}
	if c.config != nil {
		config := *c.config
		if user.Name = config.User.Name; cert == nil {
			user.Name = cmp.Or(user.Name, c.tokenUser)
		}
		config.User, config.CA = user, out.data[DataCACert]
		out.data[c.dataKey], err = kubeconfig.Build(config)
	}
	return out, err
}
