package kinds

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// split takes ca.crt and ca.key, or a TLS pair, whose ca.crt then holds the ancestors. Certificates
// beside the signing one and its ancestors are further CAs that are trusted.
func (a *authority) split(data record.Data, in *Situation) (first record.Data, others []record.Data, err error) {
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
	if err := a.open(g, in); err != nil {
		return nil, nil, err
	}
	known := slices.Clone(g.Hashes)
	for _, cert := range certs {
		hashes, err := publicKeyHashes(cert.PublicKey)
		if err != nil {
			return nil, nil, err
		}
		if !slices.Contains(known, hashes[0]) {
			known = append(known, hashes[0])
			others = append(others, record.Data{DataCACert: pki.EncodeCertificates(cert)})
		}
	}
	return g.Data, others, nil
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

func (*authority) expired(g *caGeneration, in *Situation) bool { return in.Now.Unix() >= expiry(g) }

func (*authority) complete(stored, offered *caGeneration) string {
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
	return bytes.Equal(a.Payload.X509().RawSubject, b.Payload.X509().RawSubject)
}

func (a *authority) checkSuccessor(k *caKeyring, successor *caGeneration, in *Situation) error {
	signer := k.Current()
	if successor == nil {
		return a.checkCanMakeSuccessor(signer, in)
	}
	if now := in.Now.Unix(); now >= expiry(successor) || now < start(successor) {
		return fmt.Errorf("the successor is valid from %s to %s, and not now", record.Timestamp(start(successor)), record.Timestamp(expiry(successor)))
	}
	if hasKey(signer, in) && !hasKey(successor, in) {
		return fmt.Errorf("the successor cannot sign: %w", errNoSigner)
	}
	for _, g := range k.Accepted() {
		if !in.Request.Immediate && sameSubject(g, successor) {
			return fmt.Errorf("the successor has the subject of the present CA, %q, and OpenVPN refuses a bundle with two alike", g.Payload.X509().Subject)
		}
	}
	return nil
}

func (a *authority) checkCanMakeSuccessor(signer *caGeneration, in *Situation) error {
	parent := in.input("Parent")
	parentIsReplaced := in.Request.Immediate && in.Request.Successors[a.parent] != nil
	if parent != nil && !parentIsReplaced && errors.Is(checkCanSign(parent, in), errNoSigner) {
		return fmt.Errorf("it needs a successor, since %q cannot sign: %w", a.parent, errNoSigner)
	}
	issuedElsewhere := !signer.Payload.SelfSigned() && signer.Parent == "" && a.parent == ""
	if !holdsKey(signer) || issuedElsewhere {
		return errors.New("someone else issued this CA or holds its key, so it needs a successor")
	}
	return nil
}
