package kinds

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// The data keys of a credential, beside those of a CA's bundle and of a password.
const (
	DataKubeconfig = "kubeconfig"
	DataServer     = "server"
	DataToken      = "token"
	dataLeafCert   = corev1.TLSCertKey
	dataLeafKey    = corev1.TLSPrivateKeyKey
)

// Unchecked is what is pending for a certificate between its adoption and the next pass.
const Unchecked = "the check against its spec"

// credential is the logic of certificates, tokens and kubeconfigs. They differ only in the parts
// that they have.
type credential struct {
	request   *pki.Request
	tokenUser string
	config    *kubeconfig.Config
	dataKey   string

	// These are set only for one decision during a move to another CA.
	rotation    record.Rotation
	underFormer bool
	reissue     bool
}

func credentialKeys() []string {
	return []string{
		dataLeafCert, dataLeafKey, dataKeptServer, DataCACert, DataToken, corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey,
	}
}

func (c *credential) Decide(in *Situation) Decision {
	if in.Own != nil && in.input(fieldFormerCA) != nil {
		return c.decideMove(in)
	}
	return c.decide(in)
}

func (c *credential) decide(in *Situation) Decision {
	if c.request == nil {
		return stays(c.assemble(in, nil, nil))
	}
	ca, err := SignerOf(in.input(c.issuerField()), in.Signers)
	if err != nil {
		return fail(err)
	}
	cert, why, err := c.examine(in, ca)
	switch {
	case err != nil:
		return fail(err)
	case why == nil:
		return stays(c.assemble(in, ca, cert))
	}
	if err := checkCanSign(in.input(c.issuerField()), in); err != nil {
		return c.cannotIssue(in, ca, *why, err)
	}
	req := *c.request
	req.Now = in.Now
	return Decision{Verdict: *why, TakesKey: true, Make: func(tools *Tools) (*record.Content, error) {
		if req.Signer, err = tools.NewKey(); err != nil {
			return nil, err
		}
		cert, err := ca.Issue(req)
		if err != nil {
			return nil, err
		}
		return c.assemble(in, ca, cert)
	}}
}

// examine returns the stored certificate, or why another must be issued. The CA is nil if it is about
// to change.
func (c *credential) examine(in *Situation, ca *pki.CA) (*pki.Certificate, *outcome.Verdict, error) {
	if why, err := in.replacement(); why != nil || err != nil {
		return nil, why, err
	}
	if c.reissue {
		return nil, new(onRequest("is replaced at once").Verdict), nil
	}
	if in.Own.Get(dataLeafCert) == nil && in.Own.Get(dataLeafKey) == nil {
		return nil, new(outcome.Because(outcome.Renew, outcome.Missing, "it has no certificate")), nil
	}
	cert, err := pki.LoadCertificate(in.Own.Get(dataLeafCert), in.Own.Get(dataLeafKey))
	if err == nil && ca == nil {
		return nil, new(signerIsChanging()), nil
	}
	if err == nil {
		req := *c.request
		req.Now = in.Now
		err = ca.Check(cert, req)
	}
	if err != nil {
		return nil, new(outcome.Because(outcome.Renew, reasonForMismatch(err), "%v", err)), nil
	}
	if f := leafFacts(ca, cert); in.Now.Unix() >= f.Due {
		return nil, new(outcome.Because(outcome.Renew, outcome.Due, "it was due at %s", record.Timestamp(f.Due))), nil
	}
	return cert, nil, nil
}

// cannotIssue decides about a certificate that must be issued by a CA that cannot sign.
func (c *credential) cannotIssue(in *Situation, ca *pki.CA, why outcome.Verdict, cause error) Decision {
	if !errors.Is(cause, errNoSigner) {
		return fail(cause)
	}
	const cure = "have it issued elsewhere and pass it to Adopt, or supply the CA's key"
	cert, err := pki.LoadCertificate(in.Own.Get(dataLeafCert), in.Own.Get(dataLeafKey))
	if err != nil {
		return fail(fmt.Errorf("%w; %s", cause, cure))
	}
	facts := leafFacts(ca, cert)
	overdue := fmt.Errorf("%q %w before it expires at %s: %w; %s", in.Spec.Name, outcome.ErrDue, record.Timestamp(facts.NotAfter), cause, cure)
	neverMetSpec := why.Reason == outcome.SpecChanged && in.Own.Pending != ""
	tolerable := neverMetSpec || why.Reason == outcome.Due
	switch {
	case in.Now.Unix() >= facts.NotAfter:
		return fail(overdue)
	case !tolerable || cert.Verify(ca.CertPEM(), in.Now) != nil:
		return fail(fmt.Errorf("%w; %s", cause, cure))
	}
	// It was adopted as it is, or is only due. It serves until it expires, and its ca.crt keeps up.
	d := stays(c.assemble(in, ca, cert))
	if d.Err == nil && neverMetSpec {
		d.Content.Pending = why.Detail
	}
	if in.Now.Unix() >= facts.Due {
		d.Warning = overdue
	}
	return d
}

func (c *credential) forecast(in *Situation) Decision {
	moving := in.Own != nil && in.Spec.nameIn(fieldFormerCA) != ""
	if moving && slices.Contains(in.Inputs, nil) {
		return c.forecastMove(in)
	}
	issuer := "CA"
	if moving && in.Own.Rotation.Phase != record.Switch {
		issuer = fieldFormerCA
	}
	if c.request != nil && in.coming(issuer).changesSigner() {
		_, why, err := c.examine(in, nil)
		if err != nil {
			return fail(err)
		}
		return Decision{Verdict: *why, TakesKey: true}
	}
	dataChanges := in.coming("Tokens").changesSigner() || in.coming("BasicAuth").changesSigner()
	trusted := cmp.Or(in.Spec.nameIn("TrustCA"), in.Spec.nameIn("CA"))
	for i, need := range in.Spec.Needs {
		isTrusted := need.kept || need.Name == trusted
		dataChanges = dataChanges || (isTrusted && in.Coming[i].changesTrust())
	}
	d := c.Decide(in)
	// The old inputs can fail where the new ones will not, as with a user who is about to get a token.
	assemblyFailed := d.Err != nil && !errors.Is(d.Err, outcome.ErrRefused) && !errors.Is(d.Err, errNoSigner)
	if assemblyFailed {
		return Decision{}
	}
	if dataChanges {
		d.Content = nil
	}
	return d
}

func reasonForMismatch(err error) outcome.Reason {
	mismatch, ok := errors.AsType[*pki.Mismatch](err)
	if !ok {
		return outcome.Damaged
	}
	return cmp.Or(map[pki.MismatchReason]outcome.Reason{
		pki.WrongIssuer: outcome.WrongIssuer, pki.Expired: outcome.Expired, pki.NotYetValid: outcome.NotYetValid,
	}[mismatch.Reason], outcome.SpecChanged)
}

func leafFacts(ca *pki.CA, cert *pki.Certificate) record.Facts {
	f := validity(cert.X509().NotBefore, cert.X509().NotAfter)
	if end := ca.NotAfter().Unix(); f.NotAfter >= end {
		// Another certificate from this CA would end no later.
		f.NotAfter, f.Due = end, end
	}
	return f
}

// assemble puts the parts together. The certificate is nil for a credential that has none.
func (c *credential) assemble(in *Situation, ca *pki.CA, cert *pki.Certificate) (_ *record.Content, err error) {
	out := &record.Content{Data: record.Data{}, History: in.History}
	var user kubeconfig.User
	if cert != nil {
		if user.KeyPEM, err = cert.KeyPEM(); err != nil {
			return nil, err
		}
		out.Facts = leafFacts(ca, cert)
		if user.CertPEM, out.Cross, err = withCross(cert, in.input(c.issuerField()), in.Own); err != nil {
			return nil, err
		}
		out.Data[dataLeafCert], out.Data[dataLeafKey] = user.CertPEM, user.KeyPEM
	}
	c.noteMove(&out.Facts, in)
	if trust := cmp.Or(in.input("TrustCA"), in.input("CA")); trust != nil {
		out.Data[DataCACert] = trust.Get(DataBundle)
		if kept := in.keptTrust(); len(kept) > 0 {
			if out.Data[DataCACert], err = joinCertificates(slices.Concat(trust.Get(DataBundle), kept)); err != nil {
				return nil, err
			}
		}
	}
	if tokens := in.input("Tokens"); tokens != nil {
		if user.Token, err = TokenOf(tokens, c.tokenUser); err != nil {
			return nil, err
		}
		out.Data[DataToken] = []byte(user.Token)
	}
	if auth := in.input("BasicAuth"); auth != nil {
		username, password := auth.Get(corev1.BasicAuthUsernameKey), auth.Get(corev1.BasicAuthPasswordKey)
		user.Username, user.Password = string(username), string(password)
		out.Data[corev1.BasicAuthUsernameKey], out.Data[corev1.BasicAuthPasswordKey] = username, password
	}
	if c.config != nil {
		config := *c.config
		if user.Name = config.User.Name; cert == nil {
			user.Name = cmp.Or(user.Name, c.tokenUser)
		}
		config.Servers = keepServer(config.Servers, in.Own, out.Data)
		config.User, config.CA = user, out.Data[DataCACert]
		out.Data[c.dataKey], err = kubeconfig.Build(config)
	}
	return out, err
}

func (c *credential) CheckRequest(successor bool) error {
	switch {
	case c.request == nil:
		return fmt.Errorf("%w; rotate what it is made from", errNoCredential)
	case c.config != nil:
		return checkOneStepRequest(KindKubeconfig, successor)
	}
	return checkOneStepRequest(KindCertificate, successor)
}

func (c *credential) ReadOffer(offer Offer, in *Situation) (Adoption, error) {
	if c.request == nil {
		return readOneValue(offer, in, nothingToAdopt)
	}
	return readOneValue(offer, in, func(data record.Data) (oneValue, error) {
		value := oneValue{data: record.Data{}, pending: Unchecked}
		cert, key := data[dataLeafCert], data[dataLeafKey]
		if c.config != nil && len(data[DataServer]) > 0 {
			kept, err := keptServer(c.config.Servers[0].Address, string(data[DataServer]))
			value.data[dataKeptServer] = kept
			if err != nil || len(cert)+len(key) == 0 {
				return value, err
			}
		}
		value.data[dataLeafCert], value.data[dataLeafKey] = cert, key
		_, err := pki.LoadCertificate(cert, key)
		return value, err
	})
}
