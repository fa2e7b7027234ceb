package csrapprove_test

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/csrapprove"
	"github.com/planekeys/planekeys/pki"
)

const (
	seedPrefix = "gardener.cloud:system:seed:"
	seeds      = "gardener.cloud:system:seeds"
	nodes      = "system:nodes"
	token      = "system:bootstrap:abcdef"

	signature    = certificatesv1.UsageDigitalSignature
	encipherment = certificatesv1.UsageKeyEncipherment
	clientAuth   = certificatesv1.UsageClientAuth
	serverAuth   = certificatesv1.UsageServerAuth
)

type csrObject = certificatesv1.CertificateSigningRequest

// draft is a request that a test can still bend.
type draft struct {
	x509.CertificateRequest
	spec certificatesv1.CertificateSigningRequestSpec
	key  crypto.Signer
}

func clientDraft(signer, commonName, group string) *draft {
	d := &draft{spec: certificatesv1.CertificateSigningRequestSpec{
		SignerName: signer, Username: token, Usages: []certificatesv1.KeyUsage{signature, clientAuth},
	}}
	d.Subject = pkix.Name{CommonName: commonName, Organization: []string{group}}
	return d
}

func seed() *draft {
	return clientDraft(certificatesv1.KubeAPIServerClientSignerName, seedPrefix+"a", seeds)
}

func kubelet() *draft {
	return clientDraft(certificatesv1.KubeAPIServerClientKubeletSignerName, "system:node:a", nodes)
}

func serving(hosts ...string) *draft {
	d := clientDraft(certificatesv1.KubeletServingSignerName, "system:node:a", nodes).by("system:node:a", nodes)
	d.spec.Usages[1] = serverAuth
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			d.IPAddresses = append(d.IPAddresses, ip)
		} else {
			d.DNSNames = append(d.DNSNames, host)
		}
	}
	return d
}

// honest returns a request for each built-in kind, all of which allFacts let through.
func honest() []*draft { return []*draft{seed(), kubelet(), serving("a", "10.0.0.1")} }

func (d *draft) by(user string, groups ...string) *draft {
	d.spec.Username, d.spec.Groups = user, groups
	return d
}

func (d *draft) with(change func(*draft)) *draft {
	change(d)
	return d
}

func (d *draft) extend(arc int, value ...byte) {
	d.ExtraExtensions = append(d.ExtraExtensions, pkix.Extension{Id: []int{2, 5, 29, arc}, Value: value})
}

func generate(t require.TestingT, algorithm pki.KeyAlgorithm) crypto.Signer {
	key, err := pki.GenerateKey(algorithm)
	require.NoError(t, err)
	return key
}

func encode(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
}

func (d *draft) build(t require.TestingT) *csrObject {
	if d.key == nil {
		d.key = generate(t, pki.ECDSAP256)
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &d.CertificateRequest, d.key)
	require.NoError(t, err)
	csr := &csrObject{ObjectMeta: metav1.ObjectMeta{Name: "csr"}, Spec: d.spec}
	csr.Spec.Request = encode(der)
	return csr
}

func node(name string, hosts ...string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, host := range hosts {
		kind := corev1.NodeInternalDNS
		if strings.Contains(host, ":") || net.ParseIP(host) != nil {
			kind = corev1.NodeInternalIP
		}
		n.Status.Addresses = append(n.Status.Addresses, corev1.NodeAddress{Type: kind, Address: host})
	}
	return n
}

func apiServer() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"},
		Spec:       corev1.ServiceSpec{ClusterIP: "10.96.0.1", ClusterIPs: []string{"10.96.0.1", "fd00:96::1"}},
	}
}

func factsOf(nodes ...*corev1.Node) csrapprove.Facts {
	return csrapprove.Facts{
		Allowed: []string{"seedclient", "nodeclient", "selfnodeclient"}, APIServer: apiServer(), Nodes: csrapprove.IndexNodes(nodes...),
	}
}

func allFacts() csrapprove.Facts {
	return factsOf(node("a", "a", "10.0.0.1"), node("b", "b", "10.0.0.2"))
}

func allRules() []csrapprove.Rule {
	return []csrapprove.Rule{csrapprove.SeedClient(), csrapprove.KubeletClient(), csrapprove.KubeletServing(csrapprove.ServingPolicy{})}
}

func ruleSet(t require.TestingT, rules ...csrapprove.Rule) *csrapprove.RuleSet {
	if len(rules) == 0 {
		rules = allRules()
	}
	set, err := csrapprove.NewRuleSet(rules...)
	require.NoError(t, err)
	return set
}

func outcome(d csrapprove.Decision) string { return d.Verdict.String() + " " + string(d.Reason) }

const (
	approved     = "Approve AutoApproved"
	unrecognized = "NotOurs Unrecognized"
	unauthorized = "Pending NotAuthorized"
	unverified   = "Pending HostUnverified"
	forbidden    = "Deny HostForbidden"
)

// expect evaluates under the rules, or under allRules if there are none.
func expect(t testing.TB, want string, csr *csrObject, facts csrapprove.Facts, rules ...csrapprove.Rule) csrapprove.Decision {
	t.Helper()
	before := csr.DeepCopy()
	d := ruleSet(t, rules...).Evaluate(context.Background(), csr, facts)
	require.Equal(t, want, outcome(d), d.Message)
	require.NotEmpty(t, d.Message)
	require.Equal(t, before, csr)
	return d
}

func expectOfAll(t *testing.T, want string, change func(*draft)) {
	t.Helper()
	for _, d := range honest() {
		expect(t, want, d.with(change).build(t), allFacts())
	}
}
