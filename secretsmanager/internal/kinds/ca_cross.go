package kinds

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

const (
	// DataCross has the certificates that the leaves of a CA carry after their chain during a switch,
	// so that they also verify against the bundle from before the rotation.
	DataCross = "cross.crt"
	// dataSuccessor is, in a previous generation, the certificate that it has signed for the new key.
	dataSuccessor = "successor.crt"
)

// SignsAtSwitch reports whether the present CA can and may sign a certificate for its successor.
func (a *authority) SignsAtSwitch(k *caKeyring, in *Situation) bool {
	old := k.Current()
	if a.skipCross || !hasKey(old, in) {
		return false
	}
	// A trial without the key tells the CA's own limits from a failure of its signer.
	trial, err := pki.LoadCASigner(old.Payload.ChainPEM(), absentKey{old.Payload.X509().PublicKey})
	if err == nil {
		_, err = crossSign(trial, k.Newest(), in)
	}
	return errors.Is(err, errNoSigner)
}

func (*authority) SignSuccessor(k *caKeyring, in *Situation) error {
	old := k.Current()
	cross, err := crossSign(old.Payload, k.Newest(), in)
	if err != nil {
		return fmt.Errorf("cross-sign the new CA: %w", err)
	}
	old.Data[dataSuccessor] = cross.CertPEM()
	return nil
}

func crossSign(old *pki.CA, successor *caGeneration, in *Situation) (*pki.CA, error) {
	return old.Resign(successor.Payload, min(successor.Payload.NotAfter().Sub(in.Now), maxInherited), in.Now)
}

// crossCertificates returns those that lead to the current key from a previous one, and from the
// previous ones of the CAs that it hangs on.
func (a *authority) crossCertificates(k *caKeyring, in *Situation) (pem []byte) {
	signer := k.Current()
	for _, g := range k.With(record.Previous) {
		certs, err := pki.ParseCertificates(g.Data[dataSuccessor])
		if err != nil {
			continue
		}
		hashes, err := publicKeyHashes(certs[0].PublicKey)
		if err == nil && hashes[0] == signer.Hashes[0] && signedBy(certs[0], g.Payload.X509()) {
			pem = append(pem, pki.EncodeCertificates(certs[0])...)
		}
	}
	if signer.Parent == a.parent {
		pem = append(pem, in.input("Parent").Get(DataCross)...)
	}
	if signer.Lender != "" {
		pem = append(pem, in.input(fieldLender).Get(DataCross)...)
	}
	return pem
}

// withCross returns a leaf's chain with its issuer's cross certificates in place of those that it was
// given before, and the short hashes of the ones that it has added.
func withCross(cert *pki.Certificate, issuer, own *record.Record) (pem []byte, added []string, err error) {
	pem = cert.CertPEM()
	hadSome := own != nil && len(own.Cross) > 0
	if !hadSome && issuer.Get(DataCross) == nil {
		return pem, nil, nil
	}
	chain, err := pki.ParseCertificates(pem)
	if err != nil {
		return nil, nil, err
	}
	if hadSome {
		chain = slices.DeleteFunc(chain, func(c *x509.Certificate) bool { return slices.Contains(own.Cross, record.ShortHash(c.Raw)) })
	}
	cross, err := certificatesIn(issuer.Secret.Data, DataCross)
	for _, c := range cross {
		if !slices.ContainsFunc(chain, c.Equal) {
			chain, added = append(chain, c), append(added, record.ShortHash(c.Raw))
		}
	}
	return pki.EncodeCertificates(chain...), added, err
}
