package secretsmanager_test

import (
	"bytes"
	"crypto"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

// adoptedOnce returns a rig that has adopted one secret, and the result of its next pass.
func adoptedOnce(t *testing.T, spec sm.Spec, data sm.Material) (*rig, *sm.Result) {
	r := newRig(t, spec)
	_, err := r.manager().Adopt(t.Context(), sm.Adoption{Spec: spec, Data: data})
	require.NoError(t, err)
	return r, r.generate()
}

// alterData changes one value of a stored secret, as someone else would.
func alterData(r *rig, name, key string, change func([]byte) []byte) {
	secret, err := r.inner.Get(r.t.Context(), name)
	require.NoError(r.t, err)
	secret = secret.DeepCopy()
	secret.Data[key] = change(secret.Data[key])
	_, err = r.inner.Update(r.t.Context(), secret)
	require.NoError(r.t, err)
}

func TestTokenFileIsReadAsTheAPIServerReadsIt(t *testing.T) {
	spec := sm.StaticTokensSpec{Name: "tokens", Users: []sm.TokenUser{{Name: "a"}, {Name: "b"}}}
	r, result := adoptedOnce(t, spec, sm.Material{sm.DataStaticTokens: []byte("abc123,a,a\n,gone,gone\nshared-token,a,a\nshared-token,b,b\n")})
	const want = "abc123,a,a\nshared-token,b,b\n"
	require.Equal(t, want, string(result.Data("tokens")[sm.DataStaticTokens]))

	alterData(r, "tokens", sm.DataStaticTokens, func(file []byte) []byte { return slices.Concat(file, []byte("added,c,c\n")) })
	require.Equal(t, want, string(r.generate().Data("tokens")[sm.DataStaticTokens]), "a repair keeps the short token")

	alterData(r, "tokens", "tokens.json", func(file []byte) []byte { return bytes.Replace(file, []byte("shared-token"), []byte("sh"), 1) })
	assert.NotContains(t, string(r.generate().Data("tokens")[sm.DataStaticTokens]), "sh,b", "a token that was cut off is never served")
}

func TestFirstOfTwoSigningKeysSignsAndBothVerify(t *testing.T) {
	var file []byte
	var public []crypto.PublicKey
	for range 2 {
		key, err := pki.GenerateKey(pki.ECDSAP256)
		require.NoError(t, err)
		encoded, err := pki.EncodePrivateKey(key)
		require.NoError(t, err)
		file, public = append(file, encoded...), append(public, key.Public())
	}
	for _, data := range []sm.Material{{sm.DataSigningKey: file}, {sm.DataSigningKey: file, sm.DataPublicKeys: file}} {
		_, result := adoptedOnce(t, sm.SigningKeySpec{Name: "signing"}, data)
		for key, want := range map[string][]crypto.PublicKey{sm.DataSigningKey: public[:1], sm.DataPublicKeys: public} {
			got, err := pki.ParsePublicKeys(result.Data("signing")[key])
			require.NoError(t, err)
			assert.Equal(t, want, got, key)
		}
	}
}

func TestWrongSignatureOfARootIsAdoptedButNoticedAsDamage(t *testing.T) {
	withWrongSignature := func(file []byte) []byte {
		certs, err := pki.ParseCertificates(file)
		require.NoError(t, err)
		certs[0].Raw[len(certs[0].Raw)-1] ^= 1
		return pki.EncodeCertificates(certs...)
	}
	r, result := generated(t, sm.CASpec{Name: "ca"})
	cert, key := withWrongSignature(result.Data("ca")[sm.DataCACert]), result.Data("ca")[sm.DataCAKey]

	adopter, _ := adoptedOnce(t, sm.CASpec{Name: "ca"}, sm.Material{sm.DataCACert: cert, sm.DataCAKey: key})
	adopter.specs = append(adopter.specs, sm.CertificateSpec{Name: "client", CA: "ca", CommonName: "jane"})
	assert.Equal(t, cert, adopter.generate().Data("client")[sm.DataCACert])

	alterData(r, "ca", sm.DataCACert, withWrongSignature)
	_, err := r.try()
	assert.ErrorContains(t, err, "signature does not verify")
}

func TestPasswordAndTLSAuthKeyAreAdoptedFromUTF16(t *testing.T) {
	utf16 := func(file []byte) []byte {
		saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")))
		require.NoError(t, err)
		return saved
	}
	key := pki.NewTLSAuthKey()
	_, result := adoptedOnce(t, sm.TLSAuthSpec{Name: "tlsauth"}, sm.Material{sm.DataTLSAuth: utf16(key)})
	assert.Equal(t, key, result.Data("tlsauth")[sm.DataTLSAuth])

	_, result = adoptedOnce(t, sm.BasicAuthSpec{Name: "password"}, sm.Material{"username": utf16([]byte("admin\n")), "password": utf16([]byte("a long password\n"))})
	assert.Equal(t, "a long password", string(result.Data("password")["password"]))
}
