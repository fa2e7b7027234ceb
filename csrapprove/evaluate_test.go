package csrapprove_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/pki"
)

func TestKeyEnciphermentIsOptional(t *testing.T) {
	expectOfAll(t, approved, func(*draft) {})
	expectOfAll(t, approved, func(d *draft) {
		d.spec.Usages = []certificatesv1.KeyUsage{d.spec.Usages[1], encipherment, signature, signature}
	})
}

func TestOtherUsagesAreNotRecognized(t *testing.T) {
	expectOfAll(t, unrecognized, func(d *draft) { d.spec.Usages[0] = encipherment })
	expectOfAll(t, unrecognized, func(d *draft) { d.spec.Usages = d.spec.Usages[:1] })
	expectOfAll(t, unrecognized, func(d *draft) { d.spec.Usages = append(d.spec.Usages, clientAuth, serverAuth) })
	expectOfAll(t, unrecognized, func(d *draft) { d.spec.Usages = append(d.spec.Usages, certificatesv1.UsageCertSign) })
}

func TestEveryRulePinsItsSigner(t *testing.T) {
	for _, d := range honest() {
		own := d.spec.SignerName
		for _, other := range append(allRules(), csrapprove.Rule{}, csrapprove.Rule{Signer: "example.com/other"}) {
			if d.spec.SignerName = other.Signer; other.Signer != own {
				expect(t, unrecognized, d.build(t), allFacts())
			}
		}
	}
}

func TestPrivilegedOrOtherGroupsAreNeverApproved(t *testing.T) {
	expectOfAll(t, unrecognized, func(d *draft) { d.Subject.Organization = append(d.Subject.Organization, "system:masters") })
	expectOfAll(t, unrecognized, func(d *draft) { d.Subject.Organization = []string{"kubeadm:cluster-admins"} })
	expectOfAll(t, unrecognized, func(d *draft) { d.Subject.Organization = nil })
}

func TestCommonNameNeedsAValidNameAfterThePrefix(t *testing.T) {
	for _, name := range []string{"", " a", "a\n", "a:b", "<ambiguous>"} {
		expectOfAll(t, unrecognized, func(d *draft) { d.Subject.CommonName = d.Subject.CommonName[:len(d.Subject.CommonName)-1] + name })
	}
	expectOfAll(t, unrecognized, func(d *draft) { d.Subject.CommonName = "admin" })
}

func TestNoNodeOrSeedGetsAnothersName(t *testing.T) {
	expect(t, "Deny WrongRequester", seed().by(seedPrefix+"b", seeds).build(t), allFacts())
	expect(t, "Deny WrongRequester", kubelet().by("system:node:b", nodes).build(t), allFacts())
	expect(t, "Deny WrongRequester", serving("a").by("system:node:b", nodes).build(t), allFacts())
}

func TestRenewalRulesTakeOnlyTheHolderOfTheName(t *testing.T) {
	for _, d := range []*draft{seed(), kubelet()} {
		rules := []csrapprove.Rule{csrapprove.SeedRenewal(), csrapprove.KubeletRenewal()}
		expect(t, unrecognized, d.build(t), allFacts(), rules...)
		renewal := d.by(d.Subject.CommonName).build(t)
		expect(t, approved, renewal, allFacts(), rules...)
		expect(t, unauthorized, renewal, csrapprove.Facts{Allowed: []string{"nodeclient"}}, rules...)
	}
}

func TestKubeletRenewalFallsThroughToNodeClient(t *testing.T) {
	only := func(subresource string) csrapprove.Facts { return csrapprove.Facts{Allowed: []string{subresource}} }
	renewal := kubelet().by("system:node:a", nodes).build(t)
	expect(t, approved, renewal, only("selfnodeclient"))
	expect(t, approved, renewal, only("nodeclient"))
	expect(t, unauthorized, renewal, only("seedclient"))
	expect(t, unauthorized, kubelet().build(t), only("selfnodeclient"))
}

func TestCheckTiesTheNameToTheRequester(t *testing.T) {
	rule := csrapprove.SeedClient()
	rule.Check = func(_ context.Context, req *csrapprove.Request) error {
		switch req.Name {
		case "a":
			return nil
		case "b":
			return fmt.Errorf("%w: not the seed of %s", csrapprove.ErrDeny, req.CSR.Spec.Username)
		}
		return errors.New("no record yet")
	}
	named := func(name string) *csrObject {
		return seed().with(func(d *draft) { d.Subject.CommonName = seedPrefix + name }).build(t)
	}
	expect(t, approved, named("a"), allFacts(), rule)
	expect(t, unauthorized, named("a"), csrapprove.Facts{}, rule)
	assert.Contains(t, expect(t, "Deny CheckFailed", named("b"), allFacts(), rule).Message, token)
	expect(t, "Pending CheckFailed", named("c"), allFacts(), rule)
}

func TestDurationIsLimited(t *testing.T) {
	const day = 24 * 60 * 60
	expectOfAll(t, approved, func(d *draft) { d.spec.ExpirationSeconds = new(int32(367 * day)) })
	expectOfAll(t, "Deny TooLong", func(d *draft) { d.spec.ExpirationSeconds = new(int32(367*day + 1)) })
	rule := csrapprove.SeedClient()
	rule.MaxDuration = 24 * time.Hour
	csr := seed().build(t)
	expect(t, "Deny TooLong", csr, allFacts(), rule)
	csr.Spec.ExpirationSeconds = new(int32(day))
	expect(t, approved, csr, allFacts(), rule)
}

func TestDenialNeedsEveryRuleToGiveUp(t *testing.T) {
	strict, other := csrapprove.SeedClient(), csrapprove.SeedRenewal()
	strict.Name, strict.MaxDuration = "strict", time.Hour
	csr := seed().build(t)
	assert.Equal(t, "strict", expect(t, "Deny TooLong", csr, allFacts(), other, strict).Rule)
	for _, rules := range [][]csrapprove.Rule{{strict, csrapprove.SeedClient()}, {csrapprove.SeedClient(), strict}} {
		assert.Equal(t, "seed-client", expect(t, approved, csr, allFacts(), rules...).Rule)
		expect(t, unauthorized, csr, csrapprove.Facts{}, rules...)
	}
}

func TestOwnRules(t *testing.T) {
	shoots := csrapprove.Rule{
		Name: "shoots", Signer: " example.com/shoots\n", CommonNamePrefix: "shoot:", Organizations: []string{"b", "a"}, Subresource: "shootclient",
	}
	d := clientDraft("example.com/shoots", "shoot:garden:web", "a")
	expect(t, unrecognized, d.build(t), csrapprove.Facts{}, shoots)
	d.Subject.Organization = []string{"a", "b"}
	expect(t, approved, d.build(t), csrapprove.Facts{Allowed: []string{"shootclient"}}, shoots)
	d.Subject.CommonName = "shoot:web\u202e"
	expect(t, unrecognized, d.build(t), csrapprove.Facts{}, shoots)

	var hosts []string
	servers := csrapprove.Rule{
		Name: "servers", Signer: certificatesv1.KubeletServingSignerName, Organizations: []string{nodes}, Usage: pki.ServerAuth,
		Check: func(_ context.Context, req *csrapprove.Request) error { hosts = req.Hosts; return nil },
	}
	expect(t, approved, serving("Web.Example.com", "10.1.1.1").build(t), allFacts(), servers)
	assert.Equal(t, []string{"web.example.com", "10.1.1.1"}, hosts)
	expect(t, forbidden, serving("10.96.0.1").build(t), allFacts(), servers)
	expect(t, forbidden, serving("kubernetes").build(t), allFacts(), servers)
}

func TestUnsafeRulesAreRefused(t *testing.T) {
	type rule = csrapprove.Rule
	for _, c := range []struct {
		want   string
		change func(*rule)
	}{
		{"Name", func(r *rule) { r.Name = "" }},
		{"Signer", func(r *rule) { r.Signer = "" }},
		{"Signer", func(r *rule) { r.Signer = "example.com/*" }},
		{"Usage", func(r *rule) { r.Usage = 8 }},
		{"CommonNamePrefix", func(r *rule) { r.CommonNamePrefix = "" }},
		{"CommonNamePrefix", func(r *rule) { r.CommonNamePrefix = "system:" }},
		{"privileged", func(r *rule) { r.Organizations = []string{"a", "system:masters "} }},
		{"privileged", func(r *rule) { r.Organizations = []string{"kubeadm:cluster-admins"} }},
		{"MaxDuration", func(r *rule) { r.MaxDuration = 3600 }},
		{"Serving", func(r *rule) { r.Serving.AllowedDomains = []string{"example.com"} }},
		{"Check: is required", func(r *rule) { r.Usage = pki.ServerAuth }},
		{"anyone would be approved", func(r *rule) { r.Subresource = " " }},
	} {
		r := csrapprove.SeedClient()
		c.change(&r)
		_, err := csrapprove.NewRuleSet(csrapprove.KubeletClient(), r)
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, "rule 1")
	}
	_, err := csrapprove.NewRuleSet()
	require.Error(t, err)

	client := csrapprove.KubeletServing(csrapprove.ServingPolicy{})
	client.Usage = pki.ClientAuth
	_, err = csrapprove.NewRuleSet(client)
	require.ErrorContains(t, err, "anyone would be approved")
}
