package kinds

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

var errNoSigner = errors.New("its key is not in the store, and WithSigners has none that matches")

// absentKey stands in for a key that we cannot reach, so that its CA can still verify.
type absentKey struct{ public crypto.PublicKey }

func (k absentKey) Public() crypto.PublicKey { return k.public }

func (absentKey) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) { return nil, errNoSigner }

// externalKey returns the one of the caller's signers that belongs to a certificate, or nil.
func externalKey(cert *x509.Certificate, signers []crypto.Signer) crypto.Signer {
	public, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	for _, signer := range signers {
		if ok && public.Equal(signer.Public()) {
			return signer
		}
	}
	return nil
}

// hasKey reports whether a generation can sign, with its own key or an external one.
func hasKey(g *caGeneration, in *Situation) bool {
	return holdsKey(g) || externalKey(g.Payload.X509(), in.Signers) != nil
}

// loadCA reads the data of one generation.
func loadCA(data record.Data, signers []crypto.Signer) (*pki.CA, error) {
	pem := slices.Concat(data[DataCACert], []byte("\n"), data[DataChain])
	if key, ok := data[DataCAKey]; ok {
		return pki.LoadCA(pem, key)
	}
	certs, err := pki.ParseCertificates(pem)
	if err != nil {
		return nil, err
	}
	for _, cert := range certs {
		if signer := externalKey(cert, signers); signer != nil {
			return pki.LoadCASigner(pem, signer)
		}
	}
	return pki.LoadCASigner(pem, absentKey{certs[0].PublicKey})
}

// SignerOf returns the generation of a stored CA that signs now.
func SignerOf(r *record.Record, signers []crypto.Signer) (*pki.CA, error) {
	return record.Parsed(r, func() (*pki.CA, error) {
		if r.HasState() {
			if err := (Need{Name: r.Name(), kind: KindCA}).checkKind(r.Kind); err != nil {
				return nil, err
			}
		}
		ca, err := loadCA(r.Visible(), signers)
		if err != nil {
			return nil, outcome.DamagedRoot(r.Name(), err)
		}
		return ca, nil
	})
}

// checkCanSign returns an error if a stored CA cannot issue anything now.
func checkCanSign(r *record.Record, in *Situation) error {
	ca, err := SignerOf(r, in.Signers)
	switch {
	case err != nil:
		return err
	case !in.Now.Before(ca.NotAfter()):
		return outcome.BadRoot(r.Name(), outcome.Expired, "%w at %s", pki.ErrExpired, record.Timestamp(ca.NotAfter().Unix()))
	case in.Now.Before(ca.X509().NotBefore):
		return outcome.BadRoot(r.Name(), outcome.NotYetValid, "is not valid until %s, and the clock says %s",
			record.Timestamp(ca.X509().NotBefore.Unix()), record.Timestamp(in.Now.Unix()))
	case r.Get(DataCAKey) == nil && externalKey(ca.X509(), in.Signers) == nil:
		return fmt.Errorf("CA %q cannot sign %q: %w", r.Name(), in.Spec.Name, errNoSigner)
	}
	return nil
}

func signedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}

// bundleAccepts reports whether a CA in a stored CA's bundle has signed a certificate.
func bundleAccepts(r *record.Record, cert *x509.Certificate) bool {
	issuers, _ := pki.ParseCertificates(r.Get(DataBundle)) // An input's bundle has been checked.
	return slices.ContainsFunc(issuers, func(issuer *x509.Certificate) bool { return signedBy(cert, issuer) })
}
