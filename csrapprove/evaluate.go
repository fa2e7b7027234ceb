package csrapprove

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/pki"
)

// RuleSet is a list of rules that has been validated. It never changes, so goroutines may share it.
type RuleSet struct{ rules []*rule }

// NewRuleSet validates and copies the rules. They are alternatives: one approval suffices, and a
// request is denied only if no rule could approve it later.
func NewRuleSet(rules ...Rule) (*RuleSet, error) {
	if len(rules) == 0 {
		return nil, errors.New("at least one rule is required")
	}
	s := &RuleSet{}
	for i, r := range rules {
		compiled, err := r.compile()
		if err != nil {
			return nil, fmt.Errorf("rule %d (%q): %w", i, r.Name, err)
		}
		s.rules = append(s.rules, compiled)
	}
	return s, nil
}

// Evaluate decides on a request from the facts alone. It changes nothing, and uses ctx only to pass
// it to a rule's Check.
func (s *RuleSet) Evaluate(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, facts Facts) Decision {
	return s.evaluate(ctx, csr, &facts).Decision
}

func (s *RuleSet) evaluate(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, from source) *finding {
	if f := settled(csr); f != nil {
		return f
	}
	var req *x509.CertificateRequest
	var best *finding
	for _, r := range s.rules {
		if r.Signer != csr.Spec.SignerName {
			continue
		}
		if req == nil {
			var err error
			if req, err = parse(csr.Spec.Request); err != nil {
				return found(NotOurs, Malformed, "the request is unreadable: %.300v", err)
			}
		}
		f := r.judge(ctx, csr, req, from)
		f.Rule = r.Name
		if best == nil || f.Verdict > best.Verdict {
			best = f
		}
		if best.Verdict == Approve {
			break
		}
	}
	if best == nil {
		return found(NotOurs, Unrecognized, "no rule is for the signer %.600q", csr.Spec.SignerName)
	}
	return best
}

func settled(csr *certificatesv1.CertificateSigningRequest) *finding {
	switch {
	case csr == nil || csr.DeletionTimestamp != nil:
		return found(NotOurs, Settled, "the request is deleted")
	case len(csr.Status.Certificate) > 0:
		return found(NotOurs, Settled, "the certificate is issued")
	}
	for _, c := range csr.Status.Conditions {
		switch c.Type {
		case certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed:
			return found(NotOurs, Settled, "the request has the condition %s", c.Type)
		}
	}
	return nil
}

// judge asks the cluster nothing until the request has passed every check that needs no facts.
func (r *rule) judge(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, parsed *x509.CertificateRequest, from source) *finding {
	req := &Request{CSR: csr, X509: parsed}
	if mismatch := r.recognize(req); mismatch != "" {
		return found(NotOurs, Unrecognized, "%s", mismatch)
	}
	f := r.checkTerms(req)
	if f == nil {
		f = vet(parsed)
	}
	if f == nil {
		req.Hosts, f = r.admitHosts(req)
	}
	if f == nil {
		f = r.authorize(ctx, req, from)
	}
	if f == nil && r.serves() {
		f = r.verifyHosts(ctx, req, from)
	}
	if f == nil && r.Check != nil {
		f = r.runCheck(ctx, req)
	}
	if f == nil {
		f = &finding{Decision: Decision{Verdict: Approve, Reason: AutoApproved, Message: r.approval}}
	}
	return f
}

// recognize sets req.Name, and says how the request differs from the rule's kind, if it does.
func (r *rule) recognize(req *Request) (mismatch string) {
	spec, subject := &req.CSR.Spec, &req.X509.Subject
	name, prefixed := strings.CutPrefix(subject.CommonName, r.CommonNamePrefix)
	req.Name = name
	hosts := len(req.X509.DNSNames) + len(req.X509.IPAddresses)
	switch {
	case len(subject.Organization) != len(r.Organizations) ||
		slices.ContainsFunc(r.Organizations, func(o string) bool { return !slices.Contains(subject.Organization, o) }):
		return fmt.Sprintf("the organizations are not exactly %q", r.Organizations)
	case !prefixed || !r.validName(name):
		return fmt.Sprintf("the common name %.300q is not %q and a valid name", subject.CommonName, r.CommonNamePrefix)
	case !onlyHosts(req.X509):
		return "a subject alternative name is neither a DNS name nor an IP address"
	case hosts > 0 && !r.serves():
		return "a client certificate takes no subject alternative names"
	case hosts == 0 && r.serves():
		return "a serving certificate needs a DNS name or an IP address"
	case usageOf(spec.Usages) != r.Usage:
		return fmt.Sprintf("the usages are not digital signature and %v auth, with or without key encipherment", r.Usage)
	case r.node && (!strings.HasPrefix(spec.Username, nodePrefix) || !slices.Contains(spec.Groups, nodesGroup)):
		return "the requester is not a node"
	case r.Subresource == "" && r.SelfSubresource != "" && spec.Username != subject.CommonName:
		return "it is not a renewal by the holder of the name"
	}
	return ""
}

func (r *rule) validName(name string) bool {
	if r.objectNames {
		return len(name) <= validation.DNS1123SubdomainMaxLength && len(validation.IsDNS1123Subdomain(name)) == 0
	}
	return name != "" && name == strings.TrimSpace(name) && !strings.ContainsFunc(name, func(c rune) bool { return !unicode.IsPrint(c) })
}

// usageOf returns 0 for usages that no rule takes.
func usageOf(usages []certificatesv1.KeyUsage) (usage pki.Usage) {
	for _, u := range usages {
		switch u {
		case certificatesv1.UsageClientAuth:
			usage |= pki.ClientAuth
		case certificatesv1.UsageServerAuth:
			usage |= pki.ServerAuth
		case certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment:
		default:
			return 0
		}
	}
	if !slices.Contains(usages, certificatesv1.UsageDigitalSignature) {
		return 0
	}
	return usage
}

func (r *rule) checkTerms(req *Request) *finding {
	user, commonName := req.CSR.Spec.Username, req.X509.Subject.CommonName
	if user != commonName && (r.node || (r.CommonNamePrefix != "" && strings.HasPrefix(user, r.CommonNamePrefix))) {
		return found(Deny, WrongRequester, "%.300q may not ask for the name %.300q", user, commonName)
	}
	duration := signersDuration
	if seconds := req.CSR.Spec.ExpirationSeconds; seconds != nil {
		duration = time.Duration(*seconds) * time.Second
	}
	if duration > r.MaxDuration {
		return found(Deny, TooLong, "spec.expirationSeconds must be set, to at most %d", r.MaxDuration/time.Second)
	}
	return nil
}

func (r *rule) authorize(ctx context.Context, req *Request, from source) *finding {
	var refusal *finding
	for i, subresource := range []string{r.SelfSubresource, r.Subresource} {
		if subresource == "" || (i == 0 && req.CSR.Spec.Username != req.X509.Subject.CommonName) {
			continue
		}
		allowed, why, err := from.review(ctx, req.CSR, subresource)
		if err != nil {
			return apiFailed("review access to "+subresource, err)
		}
		if allowed {
			return nil
		}
		refusal = found(Pending, NotAuthorized, "%.300q may not create certificatesigningrequests/%s", req.CSR.Spec.Username, subresource)
		if why != "" {
			refusal.Message += fmt.Sprintf(": %.500s", why)
		}
	}
	return refusal
}

func (r *rule) runCheck(ctx context.Context, req *Request) *finding {
	err := r.Check(ctx, req)
	if err == nil {
		return nil
	}
	f := found(Pending, CheckFailed, "%.1000v", err)
	if errors.Is(err, ErrDeny) {
		f.Verdict = Deny
	} else {
		f.err = err
	}
	return f
}

// source answers questions about the cluster, from Facts or from the API server. An object that
// does not exist is nil.
type source interface {
	review(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, subresource string) (allowed bool, why string, err error)
	// apiServer returns the facts that tell where clients reach the API server.
	apiServer(ctx context.Context) (*Facts, error)
	// node returns an index that holds at least the named Node, and allNodes one that holds all.
	node(ctx context.Context, name string) (*NodeIndex, error)
	allNodes(ctx context.Context) (*NodeIndex, error)
}
