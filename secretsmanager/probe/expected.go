package probe

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// expected is a result, parsed once for all the servers that are compared with it.
type expected struct {
	result  *secretsmanager.Result
	secrets map[string]secretsmanager.Status
	cas     map[string]*authority
	leaves  []*leaf
}

// authority is a stored CA.
type authority struct {
	name string
	// signer is the generation that signs now, and bundle is all that verifiers accept.
	signer *x509.Certificate
	bundle []*x509.Certificate
}

// leaf is a stored certificate.
type leaf struct {
	name string
	cert *x509.Certificate
	// issuer is nil if the CA is not in the result.
	issuer *authority
}

func readResult(result *secretsmanager.Result) (*expected, error) {
	e := &expected{result: result, secrets: map[string]secretsmanager.Status{}, cas: map[string]*authority{}}
	for _, step := range result.Steps {
		secret := result.Secret(step.Name)
		if secret == nil {
			continue // it has failed
		}
		e.secrets[step.Name] = secretsmanager.Inspect(secret, time.Time{})
		var err error
		switch step.Kind {
		case secretsmanager.KindCA:
			err = e.addCAWithInputs(step.Name)
		case secretsmanager.KindCertificate:
			err = e.addLeaf(step.Name)
		}
		if err == nil && step.FormerCA != "" {
			err = e.addCA(step.FormerCA) // it may have no spec, and so no step
		}
		if err != nil {
			return nil, fmt.Errorf("secret %q: %w", step.Name, err)
		}
	}
	for _, l := range e.leaves {
		l.issuer = e.issuerOf(l.cert, slices.Sorted(maps.Keys(e.secrets[l.name].Inputs)))
	}
	return e, nil
}

// addCAWithInputs also adds the CAs that one absorbs, which have no spec and so no step.
func (e *expected) addCAWithInputs(name string) error {
	err := e.addCA(name)
	for input := range e.secrets[name].Inputs {
		if err == nil && e.result.Checksum(input) != "" {
			err = e.addCA(input)
		}
	}
	return err
}

func (e *expected) addCA(name string) error {
	if e.cas[name] != nil {
		return nil
	}
	data := e.result.Data(name)
	signer, err := pki.ParseCertificates(data[secretsmanager.DataCACert])
	if err != nil {
		return err
	}
	bundle, err := pki.ParseCertificates(data[secretsmanager.DataBundle])
	e.cas[name] = &authority{name: name, signer: signer[0], bundle: bundle}
	return err
}

func (e *expected) addLeaf(name string) error {
	chain, err := pki.ParseCertificates(e.result.Data(name)[corev1.TLSCertKey])
	if err == nil {
		e.leaves = append(e.leaves, &leaf{name: name, cert: chain[0]})
	}
	return err
}

func (e *expected) has(name string) bool {
	_, found := e.secrets[name]
	return found
}

// firstOf returns the first of the names that the result has, or else the last.
func (e *expected) firstOf(names ...string) string {
	if i := slices.IndexFunc(names, e.has); i >= 0 {
		return names[i]
	}
	return names[len(names)-1]
}

// leavesOf returns the certificates of a role: the one of that name, and each machine's, ROLE.MACHINE.
func (e *expected) leavesOf(role string) []*leaf {
	return slices.DeleteFunc(slices.Clone(e.leaves), func(l *leaf) bool {
		return l.name != role && !strings.HasPrefix(l.name, role+".")
	})
}

// issuerOf returns the first of some CAs whose present key has signed cert, or else the first of which
// another accepted key has, or nil. The names matter, since a CA that is split off shares a key for a while.
func (e *expected) issuerOf(cert *x509.Certificate, names []string) (issuer *authority) {
	for _, name := range names {
		switch ca := e.cas[name]; {
		case ca == nil:
		case signedBy(cert, ca.signer):
			return ca
		case issuer == nil && slices.ContainsFunc(ca.bundle, func(accepted *x509.Certificate) bool { return signedBy(cert, accepted) }):
			issuer = ca
		}
	}
	return issuer
}

// parentOf returns the stored CA that signs an intermediate, or nil.
func (e *expected) parentOf(ca *authority) *authority {
	for name := range e.secrets[ca.name].Inputs {
		if parent := e.cas[name]; parent != nil && !parent.signer.Equal(ca.signer) && signedBy(ca.signer, parent.signer) {
			return parent
		}
	}
	return nil
}

// withInputs returns the names and all secrets that those are made from, sorted.
func (e *expected) withInputs(names ...string) []string {
	found := map[string]bool{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if !found[queue[0]] {
			found[queue[0]] = true
			queue = slices.AppendSeq(queue, maps.Keys(e.secrets[queue[0]].Inputs))
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// related returns the secrets whose findings matter when a secret rotates. A leaf that moves to another
// CA depends on the verifiers of its CAs.
func (e *expected) related(name string) []string {
	if status := e.secrets[name]; !status.Root && rotating(status) {
		return e.withInputs(name)
	}
	return []string{name}
}

func rotating(status secretsmanager.Status) bool {
	return status.Phase == secretsmanager.PhaseTrust || status.Phase == secretsmanager.PhaseSwitch
}

func signedBy(cert, issuer *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, issuer.RawSubject) && cert.CheckSignatureFrom(issuer) == nil
}

// sameServer reports whether two certificates have one subject and the same hosts.
func sameServer(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubject, b.RawSubject) && slices.Equal(a.DNSNames, b.DNSNames) &&
		slices.EqualFunc(a.IPAddresses, b.IPAddresses, net.IP.Equal)
}
