package pki

import (
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
)

// MismatchReason is a stable code for the way in which a certificate fails a request.
type MismatchReason string

// The reasons, in the order in which [CA.Check] tests them.
const (
	WrongIssuer   MismatchReason = "WrongIssuer"   // not signed by the CA, or without its current intermediates
	WrongSubject  MismatchReason = "WrongSubject"  // another common name or set of organizations
	WrongHosts    MismatchReason = "WrongHosts"    // a host too few or too many
	WrongUsage    MismatchReason = "WrongUsage"    // a usage too few or too many
	WrongKey      MismatchReason = "WrongKey"      // another algorithm than Key, or another key than Signer
	WrongValidity MismatchReason = "WrongValidity" // another lifetime, and not because the CA capped it
	Expired       MismatchReason = "Expired"       // the certificate or its CA's chain
	NotYetValid   MismatchReason = "NotYetValid"
)

// Mismatch is the error that says why a certificate does not meet a request.
type Mismatch struct {
	Reason MismatchReason
	Detail string // a sentence for people
}

// Error returns the detail.
func (m *Mismatch) Error() string { return m.Detail }

func mismatch(reason MismatchReason, format string, args ...any) error {
	return &Mismatch{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// Check returns nil if cert is what ca would issue for req and is valid at req.Now. Otherwise it
// returns a *[Mismatch] for the first difference, or another error if req itself is invalid.
// A zero Key or Validity accepts any.
func (ca *CA) Check(cert *Certificate, req Request) error {
	req, err := req.Normalize()
	if err != nil {
		return err
	}
	if err := ca.checkIssuer(cert); err != nil {
		return err
	}
	for _, check := range []func(*x509.Certificate, Request) error{checkSubject, checkHosts, checkUsage, checkKey, ca.checkDates} {
		if err := check(cert.X509(), req); err != nil {
			return err
		}
	}
	return nil
}

func (ca *CA) checkIssuer(cert *Certificate) error {
	if leaf := cert.X509(); !issuedBy(leaf, ca.X509()) {
		return mismatch(WrongIssuer, "not signed by the key of CA %q; it names the issuer %q", ca.X509().Subject, leaf.Issuer)
	}
	for _, want := range ca.intermediates() {
		if !slices.ContainsFunc(cert.chain[1:], want.Equal) {
			return mismatch(WrongIssuer, "does not carry the current certificate of intermediate CA %q", want.Subject)
		}
	}
	return nil
}

func checkSubject(leaf *x509.Certificate, req Request) error {
	if leaf.Subject.CommonName != req.CommonName {
		return mismatch(WrongSubject, "has the common name %q, not %q", leaf.Subject.CommonName, req.CommonName)
	}
	if d := difference(slices.Clone(leaf.Subject.Organization), req.Organizations); d != "" {
		return mismatch(WrongSubject, "organizations differ: %s", d)
	}
	return nil
}

func checkHosts(leaf *x509.Certificate, req Request) error {
	if len(leaf.EmailAddresses)+len(leaf.URIs) > 0 {
		return mismatch(WrongHosts, "has an email address or a URI among its names")
	}
	// Verifiers ignore letter case, but never match an address against a DNS name.
	names := make([]string, len(leaf.DNSNames))
	for i, name := range leaf.DNSNames {
		names[i] = strings.ToLower(name)
		if net.ParseIP(name) != nil {
			names[i] = "DNS:" + name
		}
	}
	if d := difference(appendIPs(names, leaf.IPAddresses), req.Hosts); d != "" {
		return mismatch(WrongHosts, "hosts differ: %s", d)
	}
	return nil
}

func appendIPs(hosts []string, ips []net.IP) []string {
	for _, ip := range ips {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// difference describes how got, which it sorts, differs as a set from the sorted want.
func difference(got, want []string) string {
	slices.Sort(got)
	got = slices.Compact(got)
	var parts []string
	if missing := without(want, got); missing != "" {
		parts = append(parts, "lacks "+missing)
	}
	if extra := without(got, want); extra != "" {
		parts = append(parts, "should not have "+extra)
	}
	return strings.Join(parts, ", and ")
}

// without lists the first few members of a that the sorted b lacks.
func without(a, b []string) string {
	const shown = 5
	var rest []string
	for _, s := range a {
		if _, found := slices.BinarySearch(b, s); !found {
			rest = append(rest, s)
		}
	}
	switch {
	case len(rest) == 0:
		return ""
	case len(rest) > shown:
		return fmt.Sprintf("%q and %d more", rest[:shown], len(rest)-shown)
	}
	return fmt.Sprintf("%q", rest)
}

func checkUsage(leaf *x509.Certificate, req Request) error {
	other := func(u x509.ExtKeyUsage) bool {
		return u != x509.ExtKeyUsageServerAuth && u != x509.ExtKeyUsageClientAuth
	}
	switch {
	case leaf.IsCA:
		return mismatch(WrongUsage, "is a CA, not a leaf")
	case usageOf(leaf) != req.Usage:
		return mismatch(WrongUsage, "has the usage %q, not %q", usageOf(leaf), req.Usage)
	case len(leaf.UnknownExtKeyUsage) > 0 || slices.ContainsFunc(leaf.ExtKeyUsage, other):
		return mismatch(WrongUsage, "has a usage beyond %q", req.Usage)
	case leaf.KeyUsage != 0 && leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0:
		return mismatch(WrongUsage, "lacks the key usage digitalSignature")
	}
	return nil
}

func usageOf(cert *x509.Certificate) (usage Usage) {
	if slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		usage |= ServerAuth
	}
	if slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		usage |= ClientAuth
	}
	return usage
}

func checkKey(leaf *x509.Certificate, req Request) error {
	if got := AlgorithmOf(leaf.PublicKey); req.Key != "" && got != req.Key {
		return mismatch(WrongKey, "has a key of type %s, not %s", got, req.Key)
	}
	if req.Signer != nil && !sameKey(leaf.PublicKey, req.Signer.Public()) {
		return mismatch(WrongKey, "is for another key than the request's")
	}
	return nil
}

func (ca *CA) checkDates(leaf *x509.Certificate, req Request) error {
	now, issued := instant(req.Now), leaf.NotBefore.Add(Backdate)
	wanted := issued.Add(req.Validity)
	capped := leaf.NotAfter.Before(wanted) && leaf.NotAfter.Equal(ca.NotAfter())
	switch {
	case req.Validity != 0 && !leaf.NotAfter.Equal(wanted) && !capped:
		return mismatch(WrongValidity, "has a lifetime of %s, not %s", leaf.NotAfter.Sub(issued), req.Validity)
	case expired(leaf, now):
		return mismatch(Expired, "expired at %s", stamp(leaf.NotAfter))
	case !now.Before(ca.NotAfter()):
		return mismatch(Expired, "its CA's chain expired at %s", stamp(ca.NotAfter()))
	case now.Before(leaf.NotBefore):
		return mismatch(NotYetValid, "is not valid until %s", stamp(leaf.NotBefore))
	}
	return nil
}
