package secretsmanager

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
)

var errNoSigner = errors.New("its key is not in the store, and WithSigners has none that matches")

// absentKey stands in for a key that we cannot reach, so that its CA can still verify.
type absentKey struct{ public crypto.PublicKey }

func (k absentKey) Public() crypto.PublicKey { return k.public }

func (absentKey) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) { return nil, errNoSigner }

func signerFor(cert *x509.Certificate, signers []crypto.Signer) crypto.Signer {
	public, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	for _, signer := range signers {
		if ok && public.Equal(signer.Public()) {
			return signer
		}
	}
	return nil
}

// loadCA reads the data of one generation.
func loadCA(data Material, signers []crypto.Signer) (*pki.CA, error) {
	pem := slices.Concat(data[DataCACert], []byte("\n"), data[DataChain])
	if key, ok := data[DataCAKey]; ok {
		return pki.LoadCA(pem, key)
	}
	certs, err := pki.ParseCertificates(pem)
	if err != nil {
		return nil, err
	}
	for _, cert := range certs {
		if signer := signerFor(cert, signers); signer != nil {
			return pki.LoadCASigner(pem, signer)
		}
	}
	return pki.LoadCASigner(pem, absentKey{certs[0].PublicKey})
}

// authority returns the CA that signs for a record. It is parsed once, however many leaves ask.
func (r *record) authority(signers []crypto.Signer) (*pki.CA, error) {
	r.once.Do(func() {
		if r.ca, r.parseErr = loadCA(r.visible(), signers); r.parseErr != nil {
			r.parseErr = damagedRoot(r.secret.Name, r.parseErr)
		}
	})
	return r.ca, r.parseErr
}

// canSign returns an error if a CA's record cannot issue anything now.
func (r *record) canSign(in *situation) error {
	ca, err := r.authority(in.signers)
	switch {
	case err != nil:
		return err
	case !in.now.Before(ca.NotAfter()):
		return rootError(r.secret.Name, ReasonExpired, "%w at %s", pki.ErrExpired, stamp(ca.NotAfter().Unix()))
	case r.get(DataCAKey) == nil && signerFor(ca.X509(), in.signers) == nil:
		return fmt.Errorf("CA %q cannot sign %q: %w", r.secret.Name, in.node.name, errNoSigner)
	}
	return nil
}

// split takes ca.crt and ca.key, or a TLS pair, whose ca.crt then holds the ancestors. Certificates
// beside the signing one and its ancestors are further CAs that are trusted.
func (k *authority) split(data Material, in *situation) (first Material, others []Material, err error) {
	certKey, keyKey := DataCACert, DataCAKey
	if len(data[DataCAKey]) == 0 && len(data[corev1.TLSCertKey]) > 0 {
		certKey, keyKey = corev1.TLSCertKey, corev1.TLSPrivateKeyKey
	}
	if _, err := firstOf(data, DataCACert, corev1.TLSCertKey); err != nil {
		return nil, nil, err
	}
	var certs []*x509.Certificate
	for _, key := range []string{certKey, DataChain, DataCACert} {
		if len(data[key]) > 0 {
			found, err := pki.ParseCertificates(data[key])
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", key, err)
			}
			certs = append(certs, found...)
		}
	}
	source := Material{DataCACert: pki.EncodeCertificates(certs...)}
	if len(data[keyKey]) > 0 {
		source[DataCAKey] = data[keyKey]
	}
	g := &generation{data: source}
	if err := k.open(g, in); err != nil {
		return nil, nil, err
	}
	known := g.marks
	for _, cert := range certs {
		marks, err := publicMarks(cert.PublicKey)
		if err != nil {
			return nil, nil, err
		}
		if !slices.Contains(known, marks[0]) {
			known = append(slices.Clip(known), marks[0])
			others = append(others, Material{DataCACert: pki.EncodeCertificates(cert)})
		}
	}
	return g.data, others, nil
}
