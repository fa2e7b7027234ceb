package probe

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// trust is what one verifier must accept.
type trust struct {
	// certs are all that it must accept, and wanted has them by stored CA.
	certs  []*x509.Certificate
	wanted []wantedCA
	// secrets are all the CAs that it is made from.
	secrets []string
	// missing names a bundle that the result lacks.
	missing string
}

// wantedCA is the part of a trust that comes from one stored CA.
type wantedCA struct {
	*authority
	certs   []*x509.Certificate
	secrets []string
}

// trustIn returns the trust of a verifier that reads the ca.crt of some secrets.
func (e *expected) trustIn(bundles ...string) *trust {
	t := &trust{secrets: e.withInputs(bundles...)}
	for _, name := range bundles {
		parsed, err := pki.ParseCertificates(e.result.Data(name)[secretsmanager.DataCACert])
		if err != nil {
			t.missing = name
		}
		t.certs = append(t.certs, parsed...)
	}
	for _, name := range t.secrets {
		ca := e.cas[name]
		if ca == nil {
			continue
		}
		notWanted := func(cert *x509.Certificate) bool { return !slices.ContainsFunc(t.certs, cert.Equal) }
		if own := slices.DeleteFunc(slices.Clone(ca.bundle), notWanted); len(own) > 0 {
			t.wanted = append(t.wanted, wantedCA{ca, own, e.withInputs(name)})
		}
	}
	return t
}

// judgeTrust compares the subjects of the CAs that a part accepts with those that it must. Each
// generation of a CA has a subject of its own, so the subjects tell the generations apart.
func (p *prober) judgeTrust(part Finding, t *trust, subjects [][]byte, cure string) []Finding {
	if t.missing != "" {
		return []Finding{part.about(Accepts, t.secrets...).lacking(t.missing)}
	}
	var findings []Finding
	for _, ca := range t.wanted {
		f := part.about(Accepts, ca.secrets...)
		absent := slices.IndexFunc(ca.certs, func(cert *x509.Certificate) bool { return !hasSubject(subjects, cert) })
		if absent >= 0 {
			f = f.behind(fmt.Sprintf("it does not accept %q of %q", ca.certs[absent].Subject, ca.name), cure)
		} else {
			f = f.current(fmt.Sprintf("it accepts the bundle of %q", ca.name))
		}
		findings = append(findings, f)
	}
	reported := map[string]bool{} // one finding for each group of suspects, however long the list
	for _, subject := range subjects {
		// Another CA of the set is not enough: after a split, that is the one to be dropped.
		if isSubjectOf(t.certs, subject) || isSubjectOf(p.ForeignCAs, subject) {
			continue
		}
		name := parseName(subject)
		f := part.about(Refuses, t.suspects(name)...)
		if group := fmt.Sprint(f.Secrets); !reported[group] {
			reported[group] = true
			findings = append(findings, f.behind(fmt.Sprintf("it accepts %.200q, which is neither in its bundle nor among ForeignCAs", name), cure))
		}
	}
	if len(reported) == 0 {
		findings = append(findings, part.about(Refuses, t.secrets...).current("it accepts no CA that was dropped"))
	}
	return findings
}

// suspects returns the CAs of which an unknown subject may be a dropped generation.
func (t *trust) suspects(dropped pkix.Name) []string {
	var secrets []string
	for _, ca := range t.wanted {
		if ca.signer.Subject.CommonName == dropped.CommonName {
			secrets = append(secrets, ca.secrets...)
		}
	}
	if secrets == nil {
		return t.secrets
	}
	return secrets
}

func (f Finding) lacking(secret string) Finding {
	return f.unproven(fmt.Sprintf("the result has no %q to compare it with", secret), "pass the result of the whole set, and repair what has failed")
}

func hasSubject(subjects [][]byte, cert *x509.Certificate) bool {
	return slices.ContainsFunc(subjects, func(subject []byte) bool { return bytes.Equal(subject, cert.RawSubject) })
}

func isSubjectOf(certs []*x509.Certificate, subject []byte) bool {
	return slices.ContainsFunc(certs, func(cert *x509.Certificate) bool { return bytes.Equal(subject, cert.RawSubject) })
}

// parseName returns the empty name for a subject that cannot be read.
func parseName(subject []byte) (name pkix.Name) {
	var sequence pkix.RDNSequence
	if _, err := asn1.Unmarshal(subject, &sequence); err == nil {
		name.FillFromRDNSequence(&sequence)
	}
	return name
}
