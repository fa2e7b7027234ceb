package kinds

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Split takes ca.crt and ca.key, or a TLS pair. All in bundle.crt stays trusted. So does all in a
// ca.crt that holds more than the signer's chain, since that is a trust bundle. A mere chain is not,
// because trusting an ancestor admits the clients of every sibling CA.
func (a *authority) Split(data record.Data, in *Situation) (first record.Data, others []record.Data, err error) {
	certKey, keyKey := DataCACert, DataCAKey
	if len(data[DataCAKey]) == 0 && len(data[dataLeafCert]) > 0 {
		certKey, keyKey = dataLeafCert, dataLeafKey
	}
	if _, err := firstOf(data, DataCACert, dataLeafCert); err != nil {
		return nil, nil, err
	}
	certs, err := certificatesIn(data, certKey, DataChain, DataCACert)
	if err != nil {
		return nil, nil, err
	}
	g := &caGeneration{Data: record.Data{DataCACert: pki.EncodeCertificates(certs...)}}
	if len(data[keyKey]) > 0 {
		g.Data[DataCAKey] = data[keyKey]
	}
	if err := a.Open(g, in); err != nil {
		return nil, nil, err
	}
	anchorKeys := []string{DataBundle}
	outsideChain := func(cert *x509.Certificate) bool {
		return !cert.Equal(g.Payload.X509()) && !bytes.Contains(g.Data[DataChain], pki.EncodeCertificates(cert))
	}
	if slices.ContainsFunc(certs, outsideChain) {
		anchorKeys = []string{certKey, DataCACert, DataBundle}
	}
	anchors, err := certificatesIn(data, anchorKeys...)
	for _, cert := range anchors {
		others = append(others, record.Data{DataCACert: pki.EncodeCertificates(cert)})
	}
	return g.Data, others, err
}

// certificatesIn returns the certificates under those of some keys that the data has.
func certificatesIn(data record.Data, keys ...string) (certs []*x509.Certificate, err error) {
	for _, key := range keys {
		if len(data[key]) == 0 {
			continue
		}
		found, err := pki.ParseCertificates(data[key])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		certs = append(certs, found...)
	}
	return certs, nil
}

func (*authority) Expired(g *caGeneration, in *Situation) bool { return in.Now.Unix() >= expiry(g) }

func (*authority) SameCertificate(a, b *caGeneration) bool {
	return bytes.Equal(a.Data[DataCACert], b.Data[DataCACert])
}

func (*authority) Adopt(g *caGeneration) {
	g.Lifetime = int64(lifetimeOf(g.Payload.X509()) / time.Second)
}

// lifetimeOf returns the validity that gives a certificate as long a life as this one has.
func lifetimeOf(cert *x509.Certificate) time.Duration {
	whole := cert.NotAfter.Sub(cert.NotBefore).Truncate(time.Second)
	return min(max(whole-pki.Backdate, whole/2, time.Second), maxInherited)
}

// maxInherited bounds the lifetime that passes on from a CA which was made never to expire.
const maxInherited = 100 * 365 * 24 * time.Hour

// inheritedLifetime returns the lifetime of an adopted CA, or of the one that it succeeds, or zero.
func inheritedLifetime(g *caGeneration) time.Duration {
	// The first version noted no lifetime. Every CA that it made has a serial number in its subject.
	if cert := g.Payload.X509(); g.Lifetime == 0 && cert.Subject.SerialNumber == "" {
		return lifetimeOf(cert)
	}
	return time.Duration(g.Lifetime) * time.Second
}

func (*authority) Complete(stored, offered *caGeneration) string {
	if !sameSubject(stored, offered) {
		return ""
	}
	key, hadKey := stored.Data[DataCAKey]
	// Our own parent may have signed it again, for a shorter time.
	renewed := stored.Parent == "" || issuedLater(offered.Data[DataCACert], stored.Data[DataCACert])
	switch {
	case expiry(offered) > expiry(stored) && renewed:
		stored.Data = maps.Clone(offered.Data)
		if hadKey {
			stored.Data[DataCAKey] = key
		}
		return "gets the renewed certificate"
	case holdsKey(offered) && !hadKey:
		stored.Data[DataCAKey] = offered.Data[DataCAKey]
		return "gets its key"
	}
	return ""
}

func sameSubject(a, b *caGeneration) bool {
	return bytes.Equal(certificateOf(a).RawSubject, certificateOf(b).RawSubject)
}
