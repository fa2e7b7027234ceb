package kinds

import (
	"bytes"
	"crypto/x509"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// A trusted generation of a CA is one further certificate that its verifiers accepted when it was
// adopted: a corporate root, an ancestor, or a cross-signed twin. It has no payload, since we judge
// no more of a trust anchor than its verifiers do.

func openTrusted(g *caGeneration) error {
	certs, err := pki.ParseCertificates(g.Data[DataCACert])
	if err != nil {
		return err
	}
	g.Data = record.Data{DataCACert: pki.EncodeCertificates(certs[0])}
	g.Hashes, err = publicKeyHashes(certs[0].PublicKey)
	return err
}

// certificateOf returns the certificate of a generation that has been opened.
func certificateOf(g *caGeneration) *x509.Certificate {
	if g.Payload != nil {
		return g.Payload.X509()
	}
	certs, _ := pki.ParseCertificates(g.Data[DataCACert]) // Opening has checked it.
	return certs[0]
}

// handTrustToParent turns the trust in an adopted CA's parent into that in its ancestors, whoever they
// are. Otherwise the parent's old key would stay in this bundle after the parent's own rotation.
func handTrustToParent(k *caKeyring, children []*caGeneration, parent *record.Record) {
	above := slices.Concat(parent.Get(DataBundle), parent.Get(dataAncestors))
	for _, g := range k.With(record.Trusted) {
		if len(children) == 0 || !bytes.Contains(above, g.Data[DataCACert]) {
			continue
		}
		k.Drop(g)
		for _, child := range children {
			child.Ancestors = true
		}
	}
}
