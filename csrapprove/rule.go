package csrapprove

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/pki"
)

// Rule describes one kind of request and when to approve it. A rule needs a Subresource, a
// SelfSubresource or a Check, since the shape of a request proves nothing.
type Rule struct {
	// Name appears in decisions and conditions.
	Name string
	// Signer is the one spec.signerName that the rule answers for.
	Signer string
	// CommonNamePrefix must start the common name, and something must follow it. It may be empty
	// only without ClientAuth. A requester whose own name has the prefix gets no other name.
	CommonNamePrefix string
	// Organizations are exactly the groups of the subject.
	Organizations []string
	// Usage defaults to pki.ClientAuth. The request's usages must be these and "digital signature",
	// with or without "key encipherment". With pki.ServerAuth it needs hosts; without, it may have none.
	Usage pki.Usage
	// Serving limits the hosts. It is for rules with pki.ServerAuth, whose Check must establish that
	// the hosts are the requester's.
	Serving ServingPolicy
	// MaxDuration limits spec.expirationSeconds, and defaults to 367 days. A request without that
	// field counts as one for 365 days, which is what the signers of Kubernetes give it by default.
	MaxDuration time.Duration

	// Subresource names the access review: the requester must be allowed to create
	// certificatesigningrequests/<Subresource>.
	Subresource string
	// SelfSubresource is a review that suffices for a requester who asks for its own name. If it is
	// the only review, the rule recognises no other requester.
	SelfSubresource string
	// Check runs last, once all else has passed. An error that wraps [ErrDeny] denies the request and
	// is shown to the requester. Any other leaves it pending. It must be safe for concurrent use.
	Check func(ctx context.Context, req *Request) error

	objectNames bool // what follows the prefix is the name of an API object
	node        bool // the hosts are those of the requesting Node
}

// ErrDeny is what the error of a [Rule]'s Check wraps to deny a request for good.
var ErrDeny = errors.New("denied")

// Request is what a [Rule]'s Check judges. It must not be changed.
type Request struct {
	// CSR is the API object. Its spec holds the requester.
	CSR *certificatesv1.CertificateSigningRequest
	// X509 is the parsed request, whose signature is valid.
	X509 *x509.CertificateRequest
	// Name is what follows the rule's prefix in the common name.
	Name string
	// Hosts are the requested DNS names and IP addresses, in normal form.
	Hosts []string
}

const (
	nodePrefix = "system:node:"
	nodesGroup = "system:nodes"

	defaultMaxDuration = 367 * 24 * time.Hour
	signersDuration    = 365 * 24 * time.Hour
	minDuration        = 10 * time.Minute // the API server takes no less
)

// SeedClient approves a gardenlet's client certificate if the requester may create
// certificatesigningrequests/seedclient. A gardenlet gets only its own name. Anyone else with that
// right, such as a bootstrap token, gets any seed's name unless you add a Check.
func SeedClient() Rule {
	return Rule{
		Name:             "seed-client",
		Signer:           certificatesv1.KubeAPIServerClientSignerName,
		CommonNamePrefix: "gardener.cloud:system:seed:",
		Organizations:    []string{"gardener.cloud:system:seeds"},
		Subresource:      "seedclient",
		objectNames:      true,
	}
}

// SeedRenewal is [SeedClient] for renewals alone: the requester already has the name it asks for.
func SeedRenewal() Rule {
	r := SeedClient()
	r.Name, r.Subresource, r.SelfSubresource = "seed-renewal", "", r.Subresource
	return r
}

// KubeletClient approves a kubelet's client certificate: a renewal if the requester may create
// certificatesigningrequests/selfnodeclient, and otherwise if it may create .../nodeclient. A node
// gets only its own name. A bootstrap token gets any node's name unless you add a Check.
func KubeletClient() Rule {
	r := KubeletRenewal()
	r.Name, r.Subresource = "kubelet-client", "nodeclient"
	return r
}

// KubeletRenewal is [KubeletClient] for renewals alone.
func KubeletRenewal() Rule {
	r := kubelet("kubelet-renewal", certificatesv1.KubeAPIServerClientKubeletSignerName)
	r.SelfSubresource = "selfnodeclient"
	return r
}

// KubeletServing approves a kubelet's serving certificate if the node asks for itself, and each host
// is an address of its Node and of no other, is not the API server's, and lies within the policy.
func KubeletServing(policy ServingPolicy) Rule {
	r := kubelet("kubelet-serving", certificatesv1.KubeletServingSignerName)
	r.Usage, r.Serving, r.node = pki.ServerAuth, policy, true
	return r
}

func kubelet(name, signer string) Rule {
	return Rule{Name: name, Signer: signer, CommonNamePrefix: nodePrefix, Organizations: []string{nodesGroup}, objectNames: true}
}

// rule is a Rule that has been validated, with its defaults filled in.
type rule struct {
	Rule
	hosts    hostPolicy
	approval string
}

func (r *rule) serves() bool { return r.Usage&pki.ServerAuth != 0 }

func (r Rule) compile() (*rule, error) {
	r.Organizations = slices.Clone(r.Organizations)
	for i := range r.Organizations {
		r.Organizations[i] = hostname.Trim(r.Organizations[i])
	}
	slices.Sort(r.Organizations)
	r.Organizations = slices.Compact(r.Organizations)
	for _, s := range []*string{&r.Name, &r.Signer, &r.CommonNamePrefix, &r.Subresource, &r.SelfSubresource} {
		*s = hostname.Trim(*s)
	}
	if r.Usage == 0 {
		r.Usage = pki.ClientAuth
	}
	if r.MaxDuration == 0 {
		r.MaxDuration = defaultMaxDuration
	}
	c := &rule{Rule: r, approval: "approved by the rule " + r.Name}
	err := c.validate()
	if err == nil {
		c.hosts, err = r.Serving.compile()
	}
	return c, err
}

func (r *rule) validate() error {
	domain, path, _ := strings.Cut(r.Signer, "/")
	client, prefix := r.Usage&pki.ClientAuth != 0, r.CommonNamePrefix
	switch {
	case r.Name == "":
		return errors.New("field Name: is required")
	case path == "" || strings.Contains(path, "*") || len(validation.IsDNS1123Subdomain(domain)) > 0:
		return fmt.Errorf("field Signer: %q is not the name of one signer, such as example.com/clients", r.Signer)
	case r.Usage > pki.ServerAuth|pki.ClientAuth:
		return errors.New("field Usage: must be pki.ClientAuth, pki.ServerAuth or both")
	case client && (strings.HasPrefix("system:kube-", prefix) || strings.HasPrefix(prefix, "system:kube-")):
		return fmt.Errorf("field CommonNamePrefix: %q would admit the users of the control plane", prefix)
	case slices.Contains(r.Organizations, "system:masters") || slices.Contains(r.Organizations, "kubeadm:cluster-admins"):
		return errors.New("field Organizations: holds a privileged group")
	case r.MaxDuration < minDuration:
		return fmt.Errorf("field MaxDuration: must be at least %v", minDuration)
	case !r.serves() && len(r.Serving.AllowedDomains)+len(r.Serving.AllowedRanges)+len(r.Serving.APIServerHosts)+len(r.Serving.ControlPlaneNodes) > 0:
		return errors.New("field Serving: is only for a rule with pki.ServerAuth")
	case (r.node && !client) || r.Check != nil:
		return nil
	case r.serves():
		return errors.New("field Check: is required with pki.ServerAuth, to tie the hosts to the requester")
	case r.Subresource == "" && r.SelfSubresource == "":
		return errors.New("field Subresource, SelfSubresource or Check: one is required, or anyone would be approved")
	}
	return nil
}
