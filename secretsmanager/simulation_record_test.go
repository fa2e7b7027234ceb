package secretsmanager_test

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	sm "github.com/planekeys/planekeys/secretsmanager"
)

// simRecord is a Secret as an outsider reads it, from the stored format and the bytes of its keys.
type simRecord struct {
	secret *corev1.Secret
	simState
	step     int  // at which it was stored
	until    int  // at which it was replaced or deleted, or 0
	forced   bool // an outsider stored it
	tampered bool // its data is not what a manager left there

	leaf *x509.Certificate
	keys map[string]simKey
}

type simState struct {
	Format   int
	Kind     sm.Kind
	Root     bool
	Revision int64
	Version  sm.Version
	Inputs   map[string]sm.Version
	Set      sm.Version
	Due      int64
	// These three are in the record of roots alone.
	Credentials map[string]sm.Version
	Abandoned   []string
	Former      []string
	Rotation    struct {
		ID    string
		Phase sm.Phase
		Since int64
	}
}

// simKey is one generation of a secret that rotates in phases.
type simKey struct {
	signs, trusted bool
	cert           *x509.Certificate
	private, shown []byte // as it is kept, and as verifiers read it
}

func simRead(secret *corev1.Secret) *simRecord {
	r := &simRecord{secret: secret}
	state := secret.Data[stateKey]
	if published, ok := secret.Annotations["planekeys.dev/copy"]; ok {
		state = []byte(published)
	}
	if json.Unmarshal(state, &r.simState) != nil {
		r.simState = simState{}
	}
	return r
}

func simCert(file []byte) *x509.Certificate {
	block, _ := pem.Decode(file)
	if block == nil {
		return nil
	}
	cert, _ := x509.ParseCertificate(block.Bytes)
	return cert
}

// simShare returns the time at which a certificate has lived that many percent of its life.
func simShare(cert *x509.Certificate, percent int) time.Time {
	issued := cert.NotBefore.Add(pki.Backdate)
	return issued.Add(cert.NotAfter.Sub(issued) / 100 * time.Duration(percent))
}

func (r *simRecord) cert() *x509.Certificate {
	if r.leaf == nil {
		r.leaf = simCert(r.secret.Data["tls.crt"])
	}
	return r.leaf
}

// readable reports whether the record has a state of a format that this release knows.
func (r *simRecord) readable() bool { return r.Format == 1 || r.Format == 2 }

// misplaced reports whether the record of roots was swapped with this one.
func (r *simRecord) misplaced() bool { return (r.Kind == "roots") != (r.secret.Name == ledgerName) }

func (r *simRecord) rotating() bool {
	return r.Rotation.Phase == sm.PhaseTrust || r.Rotation.Phase == sm.PhaseSwitch
}

// files returns the data keys of the private part and of what verifiers read, for a kind that
// rotates in phases.
func (r *simRecord) files() (private, public string) {
	switch r.Kind {
	case sm.KindCA:
		return "ca.key", "bundle.crt"
	case sm.KindSigningKey:
		return "signing.key", "signing.pub"
	case sm.KindSSHKey:
		return "ssh-privatekey", "authorized_keys"
	case sm.KindEncryptionKey:
		return "encryption-key.yaml", "encryption-config.yaml"
	case sm.KindStaticTokens:
		return "tokens.json", "static_tokens.csv"
	}
	return "", ""
}

// generations returns the keys that the record holds, each under bytes that no other key has. The
// token of the user "probe" stands for a generation of static tokens. The record may be nil.
func (r *simRecord) generations() map[string]simKey {
	if r == nil {
		return nil
	}
	private, public := r.files()
	if r.keys != nil || private == "" {
		return r.keys
	}
	r.keys = map[string]simKey{}
	for name, value := range r.secret.Data {
		if fields := bytes.Fields(value); strings.HasSuffix(name, ".short-key") && len(fields) == 3 {
			// A retired encryption key in its short form: its name, its secret and a hash.
			if _, twice := r.keys[string(fields[1])]; !twice {
				r.keys[string(fields[1])] = simKey{trusted: bytes.Contains(r.secret.Data[public], fields[1]), private: value, shown: fields[1]}
			}
		}
		prefix, ok := strings.CutSuffix(name, private)
		if !ok || len(value) == 0 {
			continue
		}
		for i, shown := range r.shownOf(prefix, value) {
			key := simKey{signs: prefix == "" && i == 0, private: value, shown: shown}
			key.trusted = len(shown) > 0 && bytes.Contains(r.secret.Data[public], shown)
			id := string(shown)
			if r.Kind == sm.KindCA {
				id, key.cert = string(value), simCert(shown) // an intermediate's certificate changes
			}
			// What Adopt has displaced can be a second copy of a key.
			if other, twice := r.keys[id]; !twice || key.signs || key.trusted && !other.trusted {
				r.keys[id] = key
			}
		}
	}
	return r.keys
}

// shownOf returns each key of a generation as verifiers read it.
func (r *simRecord) shownOf(prefix string, private []byte) (shown [][]byte) {
	switch r.Kind {
	case sm.KindCA:
		return [][]byte{r.secret.Data[prefix+"ca.crt"]}
	case sm.KindEncryptionKey:
		for _, rest := range bytes.Split(private, []byte("secret: "))[1:] {
			secret, _, _ := bytes.Cut(rest, []byte("\n"))
			shown = append(shown, secret)
		}
		return shown
	case sm.KindStaticTokens:
		var tokens struct{ Probe string }
		_ = json.Unmarshal(private, &tokens)
		return [][]byte{[]byte(tokens.Probe)}
	}
	signer, err := pki.ParsePrivateKey(private)
	if err != nil {
		return nil
	}
	public, _ := pki.EncodePublicKey(signer.Public())
	if r.Kind == sm.KindSSHKey {
		_, public, _ = pki.EncodeSSHKey(signer)
	}
	return [][]byte{public}
}

func (r *simRecord) signer() (string, simKey) {
	for id, key := range r.generations() {
		if key.signs {
			return id, key
		}
	}
	return "", simKey{}
}

// simUsable returns an error unless consumers can work with the result: each spec has data, each
// certificate chains to the bundle that verifiers mount, and each token is in the server's file.
func simUsable(res *sm.Result, specs []sm.Spec, now time.Time) error {
	chains := func(name, ca string) error {
		data, bundle := res.Data(name), res.Data(sm.BundleName(ca))["ca.crt"]
		if !bytes.Equal(data["ca.crt"], bundle) {
			return errors.New("it has another bundle than its CA")
		}
		if data["tls.crt"] == nil {
			return nil
		}
		return verifies(data, bundle, now)
	}
	for _, spec := range specs {
		var err error
		name := spec.SecretName()
		data := res.Data(name)
		switch spec := spec.(type) {
		case sm.CASpec:
			if !bytes.Equal(data["bundle.crt"], res.Data(sm.BundleName(name))["ca.crt"]) {
				err = errors.New("its bundle is behind")
			} else if spec.Parent != "" && !strings.Contains(res.Step(name).Pending, "Parent") {
				err = verifies(sm.Material{"tls.crt": data["chain.crt"], "tls.key": data["ca.key"]}, res.Data(spec.Parent)["bundle.crt"], now)
			}
		case sm.CertificateSpec:
			err = chains(name, spec.CA)
		case sm.KubeconfigSpec:
			err = chains(name, spec.CA)
		case sm.TokenSpec:
			if !bytes.Contains(res.Data(spec.Tokens)["static_tokens.csv"], fmt.Appendf(nil, "%s,%s,", data["token"], spec.User)) {
				err = errors.New("its token is not in the file")
			}
		}
		if len(data) == 0 {
			err = errors.New("it has no data")
		}
		if err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	return nil
}
