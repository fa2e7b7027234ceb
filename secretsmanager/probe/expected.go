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
	cas     []*authority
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
	e := &expected{result: result, secrets: map[string]secretsmanager.Status{}}
	for _, step := range result.Steps {
		secret := result.Secret(step.Name)
		if secret == nil {
			continue // it has failed
		}
		e.secrets[step.Name] = secretsmanager.Inspect(secret, time.Time{})
		if err := e.add(step.Kind, secret); err != nil {
			return nil, fmt.Errorf("secret %q: %w", step.Name, err)
		}
	}
	for _, l := range e.leaves {
		l.issuer = e.issuerOf(l.cert)
	}
	return e, nil
}

func (e *expected) add(kind secretsmanager.Kind, secret *corev1.Secret) error {
	switch kind {
	case secretsmanager.KindCA:
		signer, err := pki.ParseCertificates(secret.Data[secretsmanager.DataCACert])
		if err != nil {
			return err
		}
		bundle, err := pki.ParseCertificates(secret.Data[secretsmanager.DataBundle])
		e.cas = append(e.cas, &authority{name: secret.Name, signer: signer[0], bundle: bundle})
		return err
	case secretsmanager.KindCertificate:
		chain, err := pki.ParseCertificates(secret.Data[corev1.TLSCertKey])
		if err == nil {
			e.leaves = append(e.leaves, &leaf{name: secret.Name, cert: chain[0]})
		}
		return err
	}
	return nil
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

func (e *expected) ca(name string) *authority {
	if i := slices.IndexFunc(e.cas, func(ca *authority) bool { return ca.name == name }); i >= 0 {
		return e.cas[i]
	}
	return nil
}

// leavesOf returns the certificates of a role: the one of that name, and each machine's, ROLE.MACHINE.
func (e *expected) leavesOf(role string) []*leaf {
	return slices.DeleteFunc(slices.Clone(e.leaves), func(l *leaf) bool {
		return l.name != role && !strings.HasPrefix(l.name, role+".")
	})
}

// issuerOf returns the CA of which an accepted generation has signed cert, or nil.
func (e *expected) issuerOf(cert *x509.Certificate) *authority {
	for _, ca := range e.cas {
		if signedBy(cert, ca.signer) {
			return ca
		}
	}
	for _, ca := range e.cas {
		if slices.ContainsFunc(ca.bundle, func(issuer *x509.Certificate) bool { return signedBy(cert, issuer) }) {
			return ca
		}
	}
	return nil
}

// parentOf returns the stored CA that signs an intermediate, or nil.
func (e *expected) parentOf(ca *authority) *authority {
	for name := range e.secrets[ca.name].Inputs {
		if parent := e.ca(name); parent != nil && signedBy(ca.signer, parent.signer) {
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
