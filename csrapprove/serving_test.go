package csrapprove_test

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/planekeys/planekeys/csrapprove"
)

type policy = csrapprove.ServingPolicy

// expectOfListed has node a ask for hosts that it has written into its own status.
func expectOfListed(t *testing.T, want string, p policy, hosts ...string) {
	t.Helper()
	facts := factsOf(node("a", hosts...), node("b", "b.example.com", "10.0.0.2", "127.0.0.1"))
	expect(t, want, serving(hosts...).build(t), facts, csrapprove.KubeletServing(p))
}

func TestServingHostsMustBeTheNodes(t *testing.T) {
	facts := factsOf(node("a", "A.example.com.", "10.0.0.1", "fd00:0::1", "not a host"), node("b", "10.0.0.2"))
	expect(t, approved, serving("a.EXAMPLE.com", "10.0.0.1", "fd00::1").build(t), facts)
	expect(t, approved, serving("10.0.0.1").build(t), facts)
	expect(t, unverified, serving("a.example.com", "10.0.0.2").build(t), facts)
}

func TestNamePrefixOrIPsAloneProveNothing(t *testing.T) {
	expect(t, unverified, serving("a0.example.com").build(t), allFacts())
	expect(t, unverified, serving("10.9.9.9").build(t), allFacts())
}

func TestServingRequesterMustBeANode(t *testing.T) {
	expect(t, unrecognized, serving("a").by("admin", nodes).build(t), allFacts())
	expect(t, unrecognized, serving("a").by("system:node:a").build(t), allFacts())
}

func TestPassingTroubleStaysPending(t *testing.T) {
	csr := serving("a", "10.0.0.1").build(t)
	expect(t, unverified, csr, factsOf())
	expect(t, unverified, csr, factsOf(node("a")))
	expect(t, unverified, csr, csrapprove.Facts{APIServer: apiServer()})
	expect(t, unverified, csr, csrapprove.Facts{Nodes: allFacts().Nodes})
	expect(t, unverified, csr, csrapprove.Facts{Nodes: allFacts().Nodes, APIServer: &corev1.Service{}})
}

func TestAPIServersHostsAreDeniedEvenIfTheNodeListsThem(t *testing.T) {
	wide := policy{AllowedRanges: []string{"0.0.0.0/0", "::/0"}, AllowSharedHosts: true}
	for _, host := range []string{
		"10.96.0.1", "fd00:96::1", "kubernetes", "KUBERNETES.default.", "kubernetes.default.svc",
		"kubernetes.default.svc.cluster.local", "kubernetes.default.svc.corp.example", "*.default.svc", "10.96.0.1.", " a",
	} {
		expectOfListed(t, forbidden, policy{}, "a", host)
		expectOfListed(t, forbidden, wide, host)
	}
	added := policy{APIServerHosts: []string{"https://API.example.com:6443/", "[fd00::7]:443", " 192.0.2.1\r\n", "198.51.100.0/24", "*.k8s.example.com"}}
	for _, host := range []string{"api.example.com", "fd00::7", "192.0.2.1", "198.51.100.9", "x.k8s.example.com"} {
		expectOfListed(t, forbidden, added, host)
		expectOfListed(t, approved, policy{}, host)
	}
	expectOfListed(t, approved, added, "kubernetes-node-1", "k8s.example.com", "192.0.2.2")
}

func TestSelfReportedHostOfAnotherNodeIsNotApproved(t *testing.T) {
	for _, host := range []string{"10.0.0.2", "b.example.com", "b"} {
		expectOfListed(t, unverified, policy{}, "a", host)
		expectOfListed(t, approved, policy{AllowSharedHosts: true}, "a", host)
	}
	expectOfListed(t, approved, policy{}, "127.0.0.1")
	expect(t, approved, serving("a").build(t), factsOf(node("a", "a"), node("b", "a")))
}

func TestEachPolicyFieldSwitchesOnlyItsOwnCheck(t *testing.T) {
	ranges, domains := policy{AllowedRanges: []string{"10.0.0.9/24"}}, policy{AllowedDomains: []string{"Example.com.", "*.example.net"}}
	expectOfListed(t, approved, ranges, "other.example.org", "10.0.0.1")
	expectOfListed(t, forbidden, ranges, "10.0.1.1")
	expectOfListed(t, forbidden, ranges, "fd00::1")
	expectOfListed(t, approved, domains, "a", "example.com", "a.example.com", "a.example.net", "10.0.1.1")
	for _, host := range []string{"other.example.org", "badexample.com", "example.net", "c"} {
		expectOfListed(t, forbidden, domains, host)
	}
	for _, p := range []policy{{}, ranges, domains, {AllowSharedHosts: true}} {
		expect(t, approved, serving("a", "10.0.0.1").build(t), allFacts(), csrapprove.KubeletServing(p))
		expect(t, unverified, serving("other.example.com").build(t), allFacts(), csrapprove.KubeletServing(p))
		expect(t, unverified, serving("10.0.0.3").build(t), allFacts(), csrapprove.KubeletServing(p))
	}
}

func TestMappedAddressesAreUnmapped(t *testing.T) {
	mapped := func(ip string) *csrObject {
		return serving().with(func(d *draft) { d.extend(17, append([]byte{0x30, 18, 0x87, 16}, net.ParseIP(ip).To16()...)...) }).build(t)
	}
	expect(t, approved, mapped("10.0.0.1"), allFacts())
	expect(t, forbidden, mapped("10.96.0.1"), factsOf(node("a", "::ffff:10.96.0.1")))
	expect(t, unverified, serving("10.0.0.2").build(t), factsOf(node("a", "10.0.0.2"), node("b", "::ffff:10.0.0.2")))
	expectOfListed(t, approved, policy{AllowedRanges: []string{"::ffff:10.0.0.0/120"}}, "::ffff:10.0.0.1")
}

func manyHosts(n int) []string {
	hosts := make([]string, n)
	for i := range hosts {
		if hosts[i] = fmt.Sprintf("a-%d.example.com", i); i%2 == 1 {
			hosts[i] = fmt.Sprintf("10.1.%d.%d", i/256, i%256)
		}
	}
	return hosts
}

func TestHostsAreLimited(t *testing.T) {
	expectOfListed(t, approved, policy{}, manyHosts(1000)...)
	expectOfListed(t, "Deny Malformed", policy{}, manyHosts(1001)...)
}

func TestBadPolicyIsRefused(t *testing.T) {
	for field, policies := range map[string][]policy{
		"AllowedRanges":  {{AllowedRanges: []string{"10.0.0.0/33"}}, {AllowedRanges: []string{""}}, {AllowedRanges: []string{"::ffff:10.0.0.0/8"}}},
		"AllowedDomains": {{AllowedDomains: []string{""}}, {AllowedDomains: []string{"10.0.0.1"}}},
		"APIServerHosts": {{APIServerHosts: []string{"a b"}}, {APIServerHosts: []string{"10.0.0.0/33"}}},
	} {
		for _, p := range policies {
			_, err := csrapprove.NewRuleSet(csrapprove.KubeletServing(p))
			require.ErrorContains(t, err, field, "%v", p)
		}
	}
}

func TestApprovedExactlyWhenEveryHostIsTheNodesAlone(t *testing.T) {
	host, set := rapid.SampledFrom([]string{"10.0.0.1", "10.0.0.2", "fd00::1", "x.example", "y.example", "10.96.0.1", "kubernetes"}), ruleSet(t)
	rapid.Check(t, func(r *rapid.T) {
		own, b, c := rapid.SliceOf(host).Draw(r, "a"), rapid.SliceOfN(host, 0, 2).Draw(r, "b"), rapid.SliceOfN(host, 0, 2).Draw(r, "c")
		asked := rapid.SliceOfN(host, 1, 2).Draw(r, "asked")
		all := rapid.Permutation([]*corev1.Node{node("a", own...), node("b", b...), node("c", c...)}).Draw(r, "order")
		closed := slices.Concat(b, c, []string{"10.96.0.1", "kubernetes"})
		bad := slices.ContainsFunc(asked, func(h string) bool { return !slices.Contains(own, h) || slices.Contains(closed, h) })
		d := set.Evaluate(t.Context(), serving(asked...).build(r), factsOf(all...))
		require.Equal(r, !bad, d.Verdict == csrapprove.Approve, d.Message)
	})
}
