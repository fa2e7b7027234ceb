package join

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// Cluster is what a node must know of its cluster in the present phase. It holds no secret, but a
// node believes it, so send it there by a way that you trust. Server and CAs are required.
type Cluster struct {
	// Server is where nodes reach the API server: a host, host:port or https URL.
	Server string `json:"server"`
	// CAs verify the API server.
	CAs Certificates `json:"cas"`
	// CallerCAs verify those who call a kubelet, such as the API server. They default to CAs.
	CallerCAs Certificates `json:"callerCAs,omitempty"`
	// ClientSigner and ServingSigner start with the CA by which the controller manager signs
	// kubelets' client and serving certificates. Any further entries are sent along with those
	// certificates, as a cross certificate is. Both default to the first of CAs.
	ClientSigner  Certificates `json:"clientSigner,omitempty"`
	ServingSigner Certificates `json:"servingSigner,omitempty"`
	// Versions are those of the CAs in the store. By them [Apply] and [UpdateKubelet] refuse a Cluster
	// that is older than one they have had, with [secretsmanager.ErrRefused].
	Versions map[string]secretsmanager.Version `json:"versions,omitempty"`
}

// ClusterOf returns the Cluster of a control plane, from a result for its specs.
func ClusterOf(config controlplane.Config, result *secretsmanager.Result) (Cluster, error) {
	nodes, err := controlplane.NodesOf(config, result)
	if err != nil {
		return Cluster{}, err
	}
	versions := map[string]secretsmanager.Version{}
	read := func(ca string, keys ...string) (certs Certificates) {
		if err == nil {
			certs, err = certificatesOf(result, ca, keys)
		}
		if err == nil {
			versions[ca] = secretsmanager.Inspect(result.Secret(ca), time.Time{}).Version
		}
		return certs
	}
	cluster := Cluster{
		Server:        nodes.Server,
		CAs:           read(controlplane.CA, secretsmanager.DataBundle),
		CallerCAs:     read(nodes.Callers, secretsmanager.DataBundle),
		ClientSigner:  read(nodes.ClientSigner, secretsmanager.DataCACert, secretsmanager.DataCross),
		ServingSigner: read(nodes.ServingSigner, secretsmanager.DataCACert, secretsmanager.DataCross),
		Versions:      versions,
	}
	if err != nil {
		return Cluster{}, err
	}
	return cluster, nil
}

// certificatesOf returns the certificates under those of the data keys that a CA has.
func certificatesOf(result *secretsmanager.Result, ca string, keys []string) (Certificates, error) {
	data := result.Data(ca)
	if data == nil {
		return nil, fmt.Errorf("the result has no usable CA %q: pass one that was generated from the same Config", ca)
	}
	var pem []byte
	for _, key := range keys {
		pem = append(pem, data[key]...)
	}
	certs, err := pki.ParseCertificates(pem)
	if err != nil {
		return nil, fmt.Errorf("read the CA %q: %w", ca, err)
	}
	return certs, nil
}

// normalize validates the cluster, and returns it with its defaults filled in.
func (c Cluster) normalize() (Cluster, error) {
	var err error
	if c.Server, err = kubeconfig.ServerURL(c.Server); err != nil {
		return Cluster{}, fmt.Errorf("field Server: %w", err)
	}
	if len(c.CAs) == 0 {
		return Cluster{}, errors.New("field CAs: is required")
	}
	if slices.Contains(slices.Concat(c.CAs, c.CallerCAs, c.ClientSigner, c.ServingSigner), (*x509.Certificate)(nil)) {
		return Cluster{}, errors.New("one of the cluster's certificates is nil")
	}
	if len(c.CallerCAs) == 0 {
		c.CallerCAs = c.CAs
	}
	if len(c.ClientSigner) == 0 {
		c.ClientSigner = c.CAs[:1]
	}
	if len(c.ServingSigner) == 0 {
		c.ServingSigner = c.CAs[:1]
	}
	return c, nil
}

// Pins returns the hash of each CA's public key, as kubeadm's --discovery-token-ca-cert-hash takes it.
// kubeadm is content if one of its pins matches, so a pin works for as long as its CA is trusted.
func (c Cluster) Pins() []string {
	pins := make([]string, len(c.CAs))
	for i, ca := range c.CAs {
		pins[i] = fmt.Sprintf("sha256:%x", sha256.Sum256(ca.RawSubjectPublicKeyInfo))
	}
	return pins
}
