package adopt

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// bundle is the certificates that one verifier of the cluster trusts.
type bundle struct {
	origin string
	pem    []byte
	// cas are the CAs of the set whose bundles that verifier gets.
	cas []string
	// remedy is empty if the first of them may take in what they all lack. It may not where others
	// would then trust more than they did.
	remedy string
}

// carry notes a bundle whose further certificates go into the first of the CAs.
func (a *adopter) carry(origin string, pem []byte, cas ...string) {
	a.bundles = append(a.bundles, bundle{origin: origin, pem: pem, cas: cas})
}

// certificatesIn returns nothing for what is unreadable, which is reported where it is adopted.
func certificatesIn(pem []byte) []*x509.Certificate {
	certs, _ := pki.ParseCertificates(pem)
	return certs
}

func holds(pem []byte, cert *x509.Certificate) bool {
	return slices.ContainsFunc(certificatesIn(pem), cert.Equal)
}

// accepted returns the certificates of every generation of a CA.
func (f *found) accepted() (certs []*x509.Certificate) {
	if f == nil {
		return nil
	}
	for _, data := range append([]secretsmanager.Material{f.Data, f.Next}, f.Previous...) {
		certs = append(certs, certificatesIn(data[secretsmanager.DataCACert])...)
	}
	return certs
}

// trustedBy returns the certificates of the adopted CAs among those named.
func (a *adopter) trustedBy(cas ...string) (certs []*x509.Certificate) {
	for _, ca := range cas {
		certs = append(certs, a.taken[ca].accepted()...)
	}
	return certs
}

// lacking returns the certificates that are still valid and are not among have.
func lacking(have, wanted []*x509.Certificate) []*x509.Certificate {
	known := map[string]bool{}
	for _, cert := range have {
		known[string(cert.Raw)] = true
	}
	var missing []*x509.Certificate
	for _, cert := range wanted {
		if !known[string(cert.Raw)] && time.Now().Before(cert.NotAfter) {
			known[string(cert.Raw)] = true
			missing = append(missing, cert)
		}
	}
	return missing
}

// carryTrust adds to each CA's certificate what the verifiers trust beside it.
func (a *adopter) carryTrust() {
	for _, b := range a.bundles {
		certs, err := pki.ParseCertificates(b.pem)
		if err != nil {
			a.refuse("%s: %w", b.origin, err)
		}
		ca := a.taken[b.cas[0]]
		if ca == nil || b.remedy != "" {
			continue
		}
		own, further := certificatesIn(ca.Data[secretsmanager.DataCACert]), lacking(a.trustedBy(b.cas...), certs)
		if len(own) > 0 && len(further) > 0 {
			ca.Data[secretsmanager.DataCACert] = pki.EncodeCertificates(append(own, further...)...)
			ca.Data[secretsmanager.DataBundle] = ca.Data[secretsmanager.DataCACert]
		}
	}
}

// checkTrust compares what the source accepts with what the adopted roots do, by their stored data.
func (a *adopter) checkTrust(stored map[string]secretsmanager.Material) {
	for _, spec := range a.specs {
		if name := spec.SecretName(); stored[name][secretsmanager.DataBundle] != nil {
			for _, cert := range lacking(certificatesIn(stored[name][secretsmanager.DataBundle]), a.trustedBy(name)) {
				a.refuse("%s trusts %.200q, which the bundle of %q cannot keep: take it out if nothing relies on it", a.taken[name].origin, cert.Subject, name)
			}
		}
	}
	for _, b := range a.bundles {
		if b.remedy == "" || stored[b.cas[0]] == nil {
			continue
		}
		for _, cert := range lacking(a.trustedBy(b.cas...), certificatesIn(b.pem)) {
			a.refuse("%s trusts %.200q, and its successor would not: %s", b.origin, cert.Subject, b.remedy)
		}
	}
	if keys := stored[declare.ServiceAccountKey]; keys != nil {
		source := a.taken[declare.ServiceAccountKey]
		if machine.Lacks(machine.KeysIn(keys[secretsmanager.DataPublicKeys]), machine.KeysIn(source.Data[secretsmanager.DataPublicKeys])) {
			a.refuse("%s accepts a key that %q cannot keep: take it out if no token relies on it", source.origin, declare.ServiceAccountKey)
		}
	}
}
