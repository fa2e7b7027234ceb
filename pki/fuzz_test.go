package pki_test

import (
	"bytes"
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/pki"
)

// fuzzPEM gives check each input as it is and, so that mutations get past base64, as the content of
// a block of each seed's type.
func fuzzPEM(f *testing.F, check func(*testing.T, []byte), seeds ...[]byte) {
	types := map[string]bool{}
	for _, seed := range seeds {
		b, _ := pem.Decode(seed)
		types[b.Type] = true
		f.Add(seed)
		f.Add(replace(seed, "\n", "\r\n  "))
		f.Add(b.Bytes)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		check(t, data)
		for blockType := range types {
			check(t, block(blockType, data))
		}
	})
}

func FuzzParseCertificates(f *testing.F) {
	fuzzPEM(f, func(t *testing.T, data []byte) {
		certs, err := pki.ParseCertificates(data)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, len(certs), max(1, bytes.Count(data, []byte("-----BEGIN CERTIFICATE-----"))))
		clean := pki.EncodeCertificates(certs...)
		require.Equal(t, clean, pki.EncodeCertificates(must(pki.ParseCertificates(clean))...))
	}, below(newCA("root"), "child").ChainPEM())
}

func FuzzParsePrivateKey(f *testing.F) {
	var seeds [][]byte
	for _, algorithm := range algorithms {
		key := must(pki.GenerateKey(algorithm))
		ssh, _, err := pki.EncodeSSHKey(key)
		require.NoError(f, err)
		seeds = append(seeds, must(pki.EncodePrivateKey(key)), ssh)
	}
	fuzzPEM(f, func(t *testing.T, data []byte) {
		if key, err := pki.ParsePrivateKey(data); err == nil {
			clean := must(pki.EncodePrivateKey(key))
			require.Equal(t, clean, must(pki.EncodePrivateKey(must(pki.ParsePrivateKey(clean)))))
		}
	}, seeds...)
}

func FuzzParsePublicKeys(f *testing.F) {
	ca := newCA("ca")
	fuzzPEM(f, func(t *testing.T, data []byte) {
		keys, _ := pki.ParsePublicKeys(data)
		for _, key := range keys {
			require.NotNil(t, key)
			if clean, err := pki.EncodePublicKey(key); err == nil { // DSA can only be read
				require.Equal(t, clean, must(pki.EncodePublicKey(must(pki.ParsePublicKeys(clean))[0])))
			}
		}
	}, ca.CertPEM(), must(ca.KeyPEM()), must(pki.EncodePublicKey(ca.X509().PublicKey)))
}

func FuzzParseCSR(f *testing.F) {
	seed, _, err := pki.NewCSR(pki.Request{CommonName: "a", Hosts: hosts(4)})
	require.NoError(f, err)
	fuzzPEM(f, func(t *testing.T, data []byte) {
		if csr, err := pki.ParseCSR(data); err == nil {
			require.NoError(t, csr.CheckSignature())
		}
	}, seed)
}

func FuzzCheckTLSAuthKey(f *testing.F) {
	f.Add(pki.NewTLSAuthKey())
	f.Add(replace(pki.NewTLSAuthKey(), "\n", "\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if pki.CheckTLSAuthKey(data) == nil {
			require.Regexp(t, `(?m)^-----BEGIN OpenVPN Static key V1-----([\s\v]*[0-9a-fA-F]){512}[\s\v]*^-----END`, string(data))
		}
	})
}
