package adopt

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// Encrypted returns the material of an EncryptionConfiguration.
func Encrypted(config []byte) secretsmanager.Material {
	return secretsmanager.Material{secretsmanager.DataEncryptionConfig: config}
}

// found is what a source holds for one secret. Its Spec is not yet set.
type found struct {
	// origin names the files or Secrets, for errors.
	origin string
	secretsmanager.Adoption
}

func finding(origin string, data secretsmanager.Material) *found {
	return &found{origin, secretsmanager.Adoption{Data: data}}
}

func foundCA(origin string, cert, key []byte) *found {
	return finding(origin, secretsmanager.Material{secretsmanager.DataCACert: cert, secretsmanager.DataCAKey: key})
}

func foundLeaf(origin string, cert, key []byte) *found {
	return finding(origin, secretsmanager.Material{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key})
}

func foundSigningKey(origin string, key, accepted []byte) *found {
	return finding(origin, secretsmanager.Material{secretsmanager.DataSigningKey: key, secretsmanager.DataPublicKeys: accepted})
}

// adopter matches what a source holds to the specs of a Config. It collects every fault, so that
// one error says all that is to be fixed.
type adopter struct {
	*declare.Plane
	specs []secretsmanager.Spec
	taken map[string]*found
	errs  []error
}

func newAdopter(config declare.Config) (*adopter, error) {
	specs, err := declare.Specs(config)
	if err != nil {
		return nil, err
	}
	p, err := config.Normalize()
	return &adopter{Plane: p, specs: specs, taken: map[string]*found{}}, err
}

func (a *adopter) refuse(format string, args ...any) {
	a.errs = append(a.errs, fmt.Errorf(format, args...))
}

func (a *adopter) spec(name string) secretsmanager.Spec {
	if i := slices.IndexFunc(a.specs, func(s secretsmanager.Spec) bool { return s.SecretName() == name }); i >= 0 {
		return a.specs[i]
	}
	return nil
}

// offer takes something that the set may do without.
func (a *adopter) offer(name string, f *found) {
	if f != nil && a.spec(name) != nil {
		f.Spec, a.taken[name] = a.spec(name), f
	}
}

// require takes a root that the cluster relies on. where says where it should have been.
func (a *adopter) require(name, where string, f *found) {
	if f == nil {
		a.refuse("%s is missing, and a new %q would cut off whatever relies on the old one", where, name)
		a.taken[name] = nil
	}
	a.place(name, f)
}

// place takes a root, if the source has it, for the role of that name.
func (a *adopter) place(name string, f *found) {
	switch {
	case f == nil || a.spec(name) != nil:
		a.offer(name, f)
	case name == declare.VPNCA:
		a.refuse("%s has no place in the set: set Config.Tunnel to %q or %q, or add %q to Config.KeptCAs", f.origin, declare.ReversedVPN, declare.LegacyVPN, name)
	case name == declare.KonnectivityCA:
		a.refuse("%s has no place in the set: set Config.Tunnel to %q, or add %q to Config.KeptCAs", f.origin, declare.Konnectivity, name)
	default:
		a.refuse("%s has no place in the set: add %q to Config.ExtraCAs", f.origin, name)
	}
}

// keep takes a CA that has no role here, under its own name. It must be trusted for clients just if
// it was before.
func (a *adopter) keep(name string, f *found, signsClients bool) {
	field, listed := "KeptCAs", a.KeptCAs
	if signsClients {
		field, listed = "KeptClientCAs", a.KeptClientCAs
	}
	if _, used := a.taken[name]; used {
		a.refuse("%s has the name of another root of the set", f.origin)
	} else if slices.Contains(listed, name) {
		a.offer(name, f)
	} else {
		a.refuse("%s has no place in the set: add %q to Config.%s", f.origin, name, field)
	}
}

// clientTrust has the API server go on trusting every CA of its old bundle. Those that no adopted
// root holds stay until the next rotation of the clients' CA is done.
func (a *adopter) clientTrust(origin string, bundle []byte) {
	certs, err := pki.ParseCertificates(bundle)
	signer := a.taken[a.Signer(declare.ClientCA)]
	if err != nil {
		a.refuse("%s: %w", origin, err)
	}
	for _, cert := range certs {
		held := func(ca string) bool {
			return a.taken[ca] != nil && holds(a.taken[ca].Data[secretsmanager.DataCACert], cert)
		}
		if signer != nil && !slices.ContainsFunc(a.ClientCAs(), held) {
			signer.Previous = append(signer.Previous, secretsmanager.Material{secretsmanager.DataCACert: pki.EncodeCertificates(cert)})
		}
	}
}

func holds(bundle []byte, cert *x509.Certificate) bool {
	certs, _ := pki.ParseCertificates(bundle) // what is unreadable holds nothing, and is reported where it is adopted
	return slices.ContainsFunc(certs, cert.Equal)
}

// keyless reports whether a CA was adopted without its key.
func (a *adopter) keyless(ca string) bool {
	return a.taken[ca] != nil && len(a.taken[ca].Data[secretsmanager.DataCAKey]) == 0
}

// leaves takes the source's leaves of each CA that has no key, since they cannot be issued again.
// The others are issued anew, to their specs.
func (a *adopter) leaves(find func(secretsmanager.Spec) *found) {
	for _, spec := range a.specs {
		var ca string
		switch s := spec.(type) {
		case secretsmanager.CertificateSpec:
			ca = s.CA
		case secretsmanager.KubeconfigSpec:
			ca = s.CA
		}
		if a.keyless(ca) {
			a.offer(spec.SecretName(), find(spec))
		}
	}
	if a.keyless(declare.EtcdCA) && !a.ExternalEtcd && a.taken[declare.EtcdClient] != nil && a.taken[declare.EtcdServer] == nil {
		a.refuse("%s has no key, and etcd's own certificates are not there: set Config.ExternalEtcd", a.taken[declare.EtcdCA].origin)
	}
}

// tokens takes a token file, whose users must keep their groups.
func (a *adopter) tokens(origin string, file []byte) {
	users := map[string][]string{}
	for _, user := range a.spec(declare.StaticTokens).(secretsmanager.StaticTokensSpec).Users {
		users[user.Name] = user.Groups
	}
	rows, err := text.Rows(file)
	if err == nil && rows == nil {
		return
	}
	for i, row := range rows {
		if len(row) < 3 {
			continue // the manager reports a malformed file
		}
		var groups []string
		if len(row) > 3 {
			groups = strings.Split(row[3], ",")
		}
		if want, known := users[strings.TrimSpace(row[1])]; !known || !slices.Equal(groupSet(want), groupSet(groups)) {
			// The row is not quoted: with its columns in another order, that would show the token.
			a.refuse("%s: the user of row %d would lose its token or its groups: add it to Config.Clients with Token set, and the same User and Groups", origin, i+1)
			return
		}
	}
	a.offer(declare.StaticTokens, finding(origin, secretsmanager.Material{secretsmanager.DataStaticTokens: file}))
}

func groupSet(groups []string) []string {
	_ = declare.ReadList("", &groups, declare.Trimmed) // a list that is too long stays as it is, and matches nothing
	slices.Sort(groups)
	return slices.Compact(groups)
}

// encryption returns the cluster's configuration: the caller's, or else the source's own, which may
// be nil. It returns nil after a refusal.
func (a *adopter) encryption(given secretsmanager.Material, own *found) *found {
	a.taken[declare.EncryptionKey] = nil
	switch {
	case given == nil && own == nil:
		a.refuse("the cluster's encryption configuration is needed: pass Encrypted with the file that --encryption-provider-config names, " +
			"or secretsmanager.Unencrypted() if the API server has no such flag")
		return nil
	case given == nil:
		return own
	}
	f := finding("the given encryption configuration", given)
	if own == nil {
		return f
	}
	readable, ok := a.parseEncryption(f)
	inUse, ownOK := a.parseEncryption(own)
	if !ok || !ownOK {
		return nil
	}
	ids := readable.KeyIDs()
	if encrypts(inUse) && slices.ContainsFunc(inUse.KeyIDs(), func(id string) bool { return !slices.Contains(ids, id) }) {
		a.refuse("%s has a key that %s lacks, so data would become unreadable", own.origin, f.origin)
		return nil
	}
	return f
}

func (a *adopter) parseEncryption(f *found) (encryptionconfig.Config, bool) {
	config, err := encryptionconfig.Parse(f.Data[secretsmanager.DataEncryptionConfig])
	if err != nil {
		a.refuse("%s: %w", f.origin, err)
	}
	return config, err == nil
}

func encrypts(config encryptionconfig.Config) bool { return config.KeyIDs()[0] != "identity" }

// finish returns the adoptions in the order of the specs, once a manager has accepted each of them.
func (a *adopter) finish() ([]secretsmanager.Adoption, error) {
	// These take over a duty at once, so a new one would lock out the holders of old certificates.
	for _, ca := range []string{declare.ClientCA, declare.KubeletCA, declare.EtcdPeerCA} {
		if _, seen := a.taken[ca]; a.Has(ca) && !seen {
			a.refuse("the cluster has no %q, and a new one would cut off its peers: leave it out of Config.ExtraCAs, and choose Config.Identities that do not bring it", ca)
		}
	}
	trial, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		return nil, err
	}
	var adoptions []secretsmanager.Adoption
	for _, spec := range a.specs {
		if f := a.taken[spec.SecretName()]; f != nil {
			if _, err := trial.Adopt(context.Background(), f.Adoption); err != nil {
				a.refuse("%s: %w", f.origin, err)
			}
			adoptions = append(adoptions, f.Adoption)
		}
	}
	if err := errors.Join(a.errs...); err != nil {
		return nil, fmt.Errorf("adoption %w: %w", secretsmanager.ErrRefused, err)
	}
	return adoptions, nil
}
