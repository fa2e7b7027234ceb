package secretsmanager

import (
	"time"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
)

// CASpec declares a certificate authority. It is a root.
//
// Its Secret has ca.crt (the one certificate that signs), ca.key, bundle.crt (all that verifiers
// must trust) and, for an intermediate, chain.crt. A second Secret, NAME-bundle, has that bundle as
// ca.crt and no key. It is the one for consumers to mount.
//
// A self-signed CA rotates by itself before it expires. A changed field takes effect at the next
// rotation, except IncludeAncestors and Labels.
type CASpec struct {
	Name string
	// CommonName defaults to Name.
	CommonName    string
	Organizations []string
	// Validity defaults to ten years.
	Validity time.Duration
	Key      pki.KeyAlgorithm
	// Parent names the CA that signs this one. The intermediate keeps its key and subject, and is
	// signed again when it is due and when its parent switches.
	Parent string
	// IncludeAncestors adds the CAs above an intermediate to its bundle, as OpenSSL's verifiers need.
	// Such a bundle also admits the clients of every sibling CA.
	IncludeAncestors bool
	// SkipCrossSigning keeps the old CA from signing a certificate for the new key at PhaseSwitch. By
	// default that certificate is in cross.crt until PhaseDone, and each leaf carries it after its own, so
	// that a verifier which has missed PhaseTrust still accepts the leaf.
	SkipCrossSigning bool
	// SplitFrom names the CA whose duty this one takes over. If that one is in use when this one is made,
	// this one starts in PhaseTrust of a rotation away from it: it signs with that CA's key, and its
	// bundle has both. Finish that rotation like any other.
	SplitFrom string
	// Absorbs names the CAs whose duty this one takes back. Its bundle also has such a CA for as long as
	// stored certificates are moving to this one, if any of the set's were made from it.
	Absorbs []string
	// MaxPathLen, PermittedNames and ExcludedNames are as in [pki.CARequest].
	MaxPathLen                    *int
	PermittedNames, ExcludedNames []string
	Labels                        map[string]string
}

// SecretName returns Name.
func (s CASpec) SecretName() string { return s.Name }

func (s CASpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.CA(s)) }

// BundleName returns the name of the key-free Secret that comes with every CA.
func BundleName(ca string) string { return kinds.BundleName(ca) }

// BundleSpec declares one trust bundle for several CAs, such as all that may sign an API server's
// clients. Its Secret has ca.crt. A single CA needs none: see [BundleName].
type BundleSpec struct {
	Name   string
	CAs    []string
	Labels map[string]string
}

// SecretName returns Name.
func (s BundleSpec) SecretName() string { return s.Name }

func (s BundleSpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.Bundle(s)) }

// CertificateSpec declares a leaf certificate. It is renewed, with a new key, at 80% of its life.
//
// Its Secret has tls.crt (with any intermediates), tls.key, and ca.crt (the bundle to trust).
type CertificateSpec struct {
	Name string
	// CA names the issuer. If it changes, the certificate moves through the phases: the former CA signs
	// it until [Manager.Rotate] takes it to PhaseSwitch, and stays in every bundle and ca.crt that had it
	// until PhaseDone.
	CA string
	// TrustCA names the CA whose bundle goes into ca.crt, if the peers have another than CA.
	TrustCA string
	// CommonName, Organizations, Hosts, Usage, Validity and Key are as in [pki.Request].
	CommonName    string
	Organizations []string
	Hosts         []string
	Usage         pki.Usage
	Validity      time.Duration
	Key           pki.KeyAlgorithm
	Labels        map[string]string
}

// SecretName returns Name.
func (s CertificateSpec) SecretName() string { return s.Name }

func (s CertificateSpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.Certificate(s)) }

// KubeconfigSpec declares a kubeconfig with everything embedded. Its user has a client certificate
// if CommonName is set, a static token if Tokens is, and a password if BasicAuth is.
//
// Its Secret has the key kubeconfig, and beside it the parts: ca.crt, and tls.crt and tls.key, token,
// or username and password.
type KubeconfigSpec struct {
	Name string
	// CA names the CA that signs the client certificate and verifies the server.
	CA string
	// TrustCA names the CA that verifies the server, if that is another.
	TrustCA string
	// Server is a host, host:port or URL. Servers are further ones, or all of them if it is empty.
	Server  string
	Servers []kubeconfig.Server

	// CommonName, Organizations, Validity and Key describe the client certificate.
	CommonName    string
	Organizations []string
	Validity      time.Duration
	Key           pki.KeyAlgorithm
	// Tokens names a [StaticTokensSpec], and TokenUser one of its users.
	Tokens, TokenUser string
	// BasicAuth names a [BasicAuthSpec].
	BasicAuth string

	// ClusterName, ContextName, UserName and Namespace have the defaults of [kubeconfig.Config].
	ClusterName, ContextName, UserName, Namespace string
	// DataKey holds the kubeconfig, and defaults to "kubeconfig".
	DataKey string
	Labels  map[string]string
}

// SecretName returns Name.
func (s KubeconfigSpec) SecretName() string { return s.Name }

func (s KubeconfigSpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.Kubeconfig(s)) }
