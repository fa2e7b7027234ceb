package csrapprove_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
)

func TestOnlyHostsMayBeAlternativeNames(t *testing.T) {
	expectOfAll(t, unrecognized, func(d *draft) { d.URIs = []*url.URL{{Scheme: "spiffe", Host: "example.com"}} })
	expectOfAll(t, unrecognized, func(d *draft) { d.EmailAddresses = []string{"a@example.com"} })
	expect(t, unrecognized, seed().with(func(d *draft) { d.DNSNames = []string{"a"} }).build(t), allFacts())
	expect(t, unrecognized, kubelet().with(func(d *draft) { d.IPAddresses = []net.IP{{10, 0, 0, 1}} }).build(t), allFacts())
	expect(t, unrecognized, serving().build(t), allFacts())
}

func TestAlternativeNamesThatGoDropsAreNeverApproved(t *testing.T) {
	dnsName := []byte{0x82, 1, 'a'}
	sequence := func(entries ...[]byte) []byte {
		body := slices.Concat(entries...)
		return append([]byte{0x30, byte(len(body))}, body...)
	}
	withNames := func(d *draft, value []byte) *csrObject {
		return d.with(func(d *draft) { d.extend(17, value...) }).build(t)
	}
	expect(t, approved, withNames(serving(), sequence(dnsName)), allFacts())
	expect(t, unrecognized, withNames(serving(), append(sequence(dnsName), dnsName...)), allFacts())
	// otherName, directoryName, registeredID and a constructed dNSName.
	for _, entry := range [][]byte{{0xa0, 3, 6, 1, 42}, {0xa4, 2, 0x30, 0}, {0x88, 1, 42}, {0xa2, 3, 0x16, 1, 'b'}} {
		expect(t, unrecognized, withNames(seed(), sequence(entry)), allFacts())
		expect(t, unrecognized, withNames(kubelet(), sequence(entry)), allFacts())
		expect(t, unrecognized, withNames(serving(), sequence(dnsName, entry)), allFacts())
	}
}

func TestCARequestsAreDenied(t *testing.T) {
	expectOfAll(t, "Deny CARequested", func(d *draft) { d.extend(19, 0x30, 3, 1, 1, 0xff) })
	expectOfAll(t, "Deny CARequested", func(d *draft) { d.extend(19, 0x30, 3, 1, 1, 1) }) // true in BER
	expectOfAll(t, "Deny CARequested", func(d *draft) { d.extend(15, 3, 2, 2, 0x84) })
	expectOfAll(t, approved, func(d *draft) { d.extend(19, 0x30, 0); d.extend(15, 3, 2, 7, 0x80) })
}

// withPublicKey swaps a request's key, which breaks its signature.
func withPublicKey(t *testing.T, csr *csrObject, key crypto.PublicKey) *csrObject {
	var request struct {
		Info struct {
			Version                  int
			Subject, Key, Attributes asn1.RawValue
		}
		Algorithm, Signature asn1.RawValue
	}
	block, _ := pem.Decode(csr.Spec.Request)
	_, err := asn1.Unmarshal(block.Bytes, &request)
	require.NoError(t, err)
	request.Info.Key.FullBytes, err = x509.MarshalPKIXPublicKey(key)
	require.NoError(t, err)
	der, err := asn1.Marshal(request)
	require.NoError(t, err)
	csr.Spec.Request = encode(der)
	return csr
}

func TestWeakKeysAreDenied(t *testing.T) {
	p224, err := ecdsa.GenerateKey(elliptic.P224(), rand.Reader)
	require.NoError(t, err)
	rsa1024, err := rsa.GenerateKey(rand.Reader, 1024) //nolint:gosec // weak on purpose
	require.NoError(t, err)
	for _, key := range []crypto.Signer{p224, rsa1024} {
		expectOfAll(t, "Deny WeakKey", func(d *draft) { d.key = key })
	}
	for _, algorithm := range []pki.KeyAlgorithm{pki.ECDSAP384, pki.Ed25519, pki.RSA2048} {
		key := generate(t, algorithm)
		expectOfAll(t, approved, func(d *draft) { d.key = key })
	}
	modulus := func(bits int) *big.Int { return new(big.Int).SetBit(big.NewInt(1), bits-1, 1) }
	expect(t, "Deny WeakKey", withPublicKey(t, seed().build(t), &rsa.PublicKey{N: modulus(2048), E: 3}), allFacts())
	huge := expect(t, "Deny Malformed", withPublicKey(t, seed().build(t), &rsa.PublicKey{N: modulus(8193), E: 65537}), allFacts())
	require.Contains(t, huge.Message, "8192")
}

func TestForgedSignatureIsDenied(t *testing.T) {
	expect(t, "Deny Malformed", withPublicKey(t, seed().build(t), generate(t, pki.ECDSAP256).Public()), allFacts())
}

func TestHiddenIdentityInTheSubjectIsDenied(t *testing.T) {
	universal := asn1.RawValue{Tag: 28, Bytes: []byte{0, 0, 0, 'x'}}
	for _, hidden := range []pkix.AttributeTypeAndValue{
		{Type: []int{2, 5, 4, 3}, Value: "admin"},
		{Type: []int{2, 5, 4, 10}, Value: universal},
		{Type: []int{1, 3, 6, 1, 4, 1, 57683, 2}, Value: "uid"},
	} {
		expectOfAll(t, "Deny Malformed", func(d *draft) {
			var err error
			d.RawSubject, err = asn1.Marshal(append(pkix.RDNSequence{{hidden}}, d.Subject.ToRDNSequence()...))
			require.NoError(t, err)
		})
	}
}

func TestOnlyTheBlockThatTheSignerReadsIsJudged(t *testing.T) {
	csr := seed().build(t)
	good := csr.Spec.Request
	evil, _ := pkitest.CSR(t, pki.Request{CommonName: "admin", Organizations: []string{"kubeadm:cluster-admins"}})
	// Read as UTF-16, this is the good request and some noise. The signer finds the other.
	disguised := []byte{0xff, 0xfe}
	for _, c := range good {
		disguised = append(disguised, c, 0)
	}
	csr.Spec.Request = slices.Concat(disguised, []byte("\n"), evil)
	expect(t, unrecognized, csr, allFacts())

	for _, request := range [][]byte{
		nil, []byte("text"), encode([]byte("text")), slices.Concat(good, evil), slices.Concat(good, make([]byte, 1<<20)),
		bytes.ReplaceAll(good, []byte(" REQUEST"), nil),
	} {
		csr.Spec.Request = request
		expect(t, "NotOurs Malformed", csr, allFacts())
	}
	csr.Spec.Request = slices.Concat([]byte("Certificate Request:\r\n"), bytes.ReplaceAll(good, []byte("\n"), []byte("\r\n")))
	expect(t, approved, csr, allFacts())
}

func TestRequestsFromOpenSSL(t *testing.T) {
	openssl := testenv.Program(t, "openssl")
	for extension, want := range map[string]string{
		"basicConstraints=CA:FALSE":                   approved,
		"basicConstraints=critical,CA:TRUE":           "Deny CARequested",
		"keyUsage=digitalSignature,cRLSign":           "Deny CARequested",
		"subjectAltName=otherName:1.2.3.4;UTF8:admin": unrecognized,
	} {
		csr := seed().build(t)
		var err error
		csr.Spec.Request, err = exec.CommandContext(t.Context(), openssl, "req", "-new", "-text", "-newkey", "ed25519", "-nodes",
			"-keyout", filepath.Join(t.TempDir(), "key"), "-subj", "/C=DE/O="+seeds+"/CN="+seedPrefix+"a", "-addext", extension).Output()
		require.NoError(t, err)
		expect(t, want, csr, allFacts())
	}
}

// FuzzEvaluate signs what the fuzzer makes, since it would never get past the signature by itself.
func FuzzEvaluate(f *testing.F) {
	key, set, facts := generate(f, pki.Ed25519), ruleSet(f), allFacts()
	for kind, d := range honest() {
		parsed, err := pki.ParseCSR(d.build(f).Spec.Request)
		require.NoError(f, err)
		var names []byte
		for _, e := range parsed.Extensions {
			names = e.Value
		}
		f.Add(uint8(kind), parsed.RawSubject, names, []byte{0x30, 0}, parsed.Raw)
	}
	f.Fuzz(func(t *testing.T, kind uint8, subject, names, constraints, raw []byte) {
		d := honest()[kind%3]
		want := d.Subject
		d.RawSubject = subject
		for arc, value := range map[int][]byte{17: names, 19: constraints} {
			if len(value) > 0 {
				d.extend(arc, value...)
			}
		}
		signed, _ := x509.CreateCertificateRequest(rand.Reader, &d.CertificateRequest, key)
		for _, request := range [][]byte{encode(signed), encode(raw), raw} {
			csr := &csrObject{Spec: d.spec}
			csr.Spec.Request = request
			if set.Evaluate(t.Context(), csr, facts).Verdict == csrapprove.Approve {
				requireHarmless(t, request, want, kind%3 == 2)
			}
		}
	})
}

// requireHarmless judges an approved request by other means than the package's.
func requireHarmless(t *testing.T, request []byte, want pkix.Name, serves bool) {
	block, _ := pem.Decode(request)
	req, err := x509.ParseCertificateRequest(block.Bytes)
	require.NoError(t, err)
	require.NoError(t, req.CheckSignature())
	require.Equal(t, want.Organization, req.Subject.Organization)
	require.Regexp(t, "^"+want.CommonName[:len(want.CommonName)-1]+"[a-z0-9.-]+$", req.Subject.CommonName)
	for _, e := range req.Extensions {
		switch e.Id.String() {
		case "2.5.29.17":
			var names []asn1.RawValue
			_, err := asn1.Unmarshal(e.Value, &names)
			require.NoError(t, err)
			for _, name := range names {
				require.True(t, serves)
				require.Equal(t, want.CommonName, req.Subject.CommonName)
				require.Regexp(t, `^(82 [46]1(2e)?|87 (0{20}ffff)?0a000001)$`, fmt.Sprintf("%x %x", name.FullBytes[0], name.Bytes))
			}
		case "2.5.29.19":
			var constraints struct {
				CA bool `asn1:"optional"`
			}
			_, err := asn1.Unmarshal(e.Value, &constraints)
			require.NoError(t, err)
			require.False(t, constraints.CA)
		}
	}
}
