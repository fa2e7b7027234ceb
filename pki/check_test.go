package pki_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/pki"
)

func reason(t *testing.T, err error) pki.MismatchReason {
	t.Helper()
	mismatch, ok := errors.AsType[*pki.Mismatch](err)
	require.True(t, ok, "not a mismatch: %v", err)
	return mismatch.Reason
}

func TestCheckSaysWhy(t *testing.T) {
	ca := must(pki.NewCA(pki.CARequest{CommonName: "ca", Now: epoch}))
	base := pki.Request{CommonName: "a", Organizations: []string{"x", "y"}, Hosts: []string{"a.test", "10.0.0.1"}, Validity: day, Now: epoch}
	leaf := must(ca.Issue(base))
	for _, c := range []struct {
		want   pki.MismatchReason
		detail string
		change func(*pki.Request)
	}{
		{pki.WrongSubject, `common name "a", not "A"`, func(r *pki.Request) { r.CommonName = "A" }},
		{pki.WrongSubject, `should not have ["y"]`, func(r *pki.Request) { r.Organizations = []string{"x"} }},
		{pki.WrongHosts, `should not have ["10.0.0.1"]`, func(r *pki.Request) { r.Hosts = []string{"a.test"} }},
		{pki.WrongHosts, `and 15 more`, func(r *pki.Request) { r.Hosts = hosts(20) }},
		{pki.WrongUsage, `"server", not "server and client"`, func(r *pki.Request) { r.Usage = pki.ServerAuth | pki.ClientAuth }},
		{pki.WrongKey, "ecdsa-p256, not rsa-2048", func(r *pki.Request) { r.Key = pki.RSA2048 }},
		{pki.WrongKey, "another key", func(r *pki.Request) { r.Signer = must(pki.GenerateKey("")) }},
		{pki.WrongValidity, "24h0m0s, not 48h0m0s", func(r *pki.Request) { r.Validity = 2 * day }},
		{pki.Expired, "2030-01-03T03:04:05Z", func(r *pki.Request) { r.Now = epoch.Add(day) }},
		{pki.NotYetValid, "2030-01-02T02:59:05Z", func(r *pki.Request) { r.Now = epoch.Add(-time.Hour) }},
	} {
		req := base
		c.change(&req)
		err := ca.Check(leaf, req)
		assert.Equal(t, c.want, reason(t, err))
		assert.ErrorContains(t, err, c.detail)
	}
	base.Validity = 0
	require.NoError(t, ca.Check(leaf, base), "a zero field accepts any value")
}

func TestCheckJudgesTheIssuerBySignature(t *testing.T) {
	root, req := newCA("same"), pki.Request{CommonName: "jane"}
	child := below(root, "child")
	assert.Equal(t, pki.WrongIssuer, reason(t, newCA("same").Check(client(root), req)))
	assert.Equal(t, pki.WrongIssuer, reason(t, root.Check(client(child), req)))
	assert.Equal(t, pki.WrongIssuer, reason(t, must(root.Resign(child, 0, time.Time{})).Check(client(child), req)))
	asLeaf := must(pki.LoadCertificate(child.CertPEM(), must(child.KeyPEM())))
	assert.Equal(t, pki.WrongUsage, reason(t, root.Check(asLeaf, pki.Request{CommonName: "child"})))
}

func TestWhatIsIssuedMeetsItsRequestHoweverSpelled(t *testing.T) {
	root := must(pki.NewCA(pki.CARequest{CommonName: "root", Now: epoch}))
	cas := []*pki.CA{root, must(root.NewIntermediate(pki.CARequest{CommonName: "child", Now: epoch, Validity: 30 * day}))}
	name := rapid.StringMatching(`[ \x{feff}]{0,2}[a-zA-Zü日:*@&,=+"]{1,70} ?`)
	host := rapid.StringMatching(`(\*\.)?[a-zA-Zü]{1,8}(\.[a-z]{1,5}){0,2}\.?|(::ffff:)?172\.31\.0\.[1-9]|2001:db8:2::[0-9A-F]{1,4}`)
	rapid.Check(t, func(t *rapid.T) {
		ca := rapid.SampledFrom(cas).Draw(t, "ca")
		req := pki.Request{
			CommonName:    name.Draw(t, "name"),
			Organizations: rapid.SliceOfN(name, 0, 4).Draw(t, "groups"),
			Hosts:         rapid.SliceOfN(host, 1, 8).Draw(t, "hosts"),
			Usage:         rapid.SampledFrom([]pki.Usage{0, pki.ClientAuth, pki.ServerAuth | pki.ClientAuth}).Draw(t, "usage"),
			Validity:      time.Duration(rapid.Int64Range(int64(time.Second), 1<<63-1).Draw(t, "validity")),
			Now:           epoch.Add(time.Duration(rapid.Int64Range(0, int64(day)).Draw(t, "now"))),
		}
		normal := must(req.Normalize())
		require.Equal(t, normal, must(normal.Normalize()))
		issued := must(ca.Issue(req))
		leaf := must(pki.LoadCertificate(issued.CertPEM(), must(issued.KeyPEM())))
		require.NoError(t, leaf.Verify(root.CertPEM(), req.Now))

		req.Organizations = rapid.Permutation(req.Organizations).Draw(t, "reordered")
		req.Hosts = append(rapid.Permutation(normal.Hosts).Draw(t, "respelled"), strings.ToUpper(req.Hosts[0]))
		require.NoError(t, ca.Check(leaf, req))
		req.Hosts = append(req.Hosts, "one-more.test")
		require.ErrorContains(t, ca.Check(leaf, req), `lacks ["one-more.test"]`)
	})
}

// A twin with the same key and subject, and no constraints, signs what the constrained CA refuses.
func TestConstraintsAgreeWithGosVerifier(t *testing.T) {
	key := must(pki.GenerateKey(""))
	twin := must(pki.NewCA(pki.CARequest{CommonName: "ca", Signer: key}))
	constraints := rapid.SliceOfN(rapid.StringMatching(`\.?(a?[ab]\.){0,2}test|10\.[01]\.0\.0/(8|16)|::/0`), 0, 2)
	host := rapid.StringMatching(`(\*\.)?(a?[ab]\.){1,2}test|1[01]\.[01]\.0\.1|fd00::1`)
	rapid.Check(t, func(t *rapid.T) {
		ca := must(pki.NewCA(pki.CARequest{
			CommonName: "ca", Signer: key, PermittedNames: constraints.Draw(t, "permitted"), ExcludedNames: constraints.Draw(t, "excluded"),
		}))
		req := pki.Request{Hosts: []string{host.Draw(t, "host")}}
		ours, theirs := errOf(ca.Issue(req)), must(twin.Issue(req)).Verify(ca.CertPEM(), time.Time{})
		require.Equal(t, theirs == nil, ours == nil, "Issue: %v; Verify: %v", ours, theirs)
	})
}
