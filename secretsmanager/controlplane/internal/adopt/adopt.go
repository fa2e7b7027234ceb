package adopt

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/internal/encryptionconfig"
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

// foundCA takes the certificate file for the one that verifiers read, so that ancestors in it stay trusted.
func foundCA(origin string, cert, key []byte) *found {
	return finding(origin, secretsmanager.Material{secretsmanager.DataCACert: cert, secretsmanager.DataBundle: cert, secretsmanager.DataCAKey: key})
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
	// bundles and credentials are what else the cluster runs on, for the check that nothing is lost.
	bundles     []bundle
	credentials []credential
	// keptAddresses are the kubeconfigs that go on dialling another address than their specs have.
	keptAddresses []credential
	// fixes would each make the Config describe the source better.
	fixes []fix
	// configLacks means that one of the fixes would lift a refusal.
	configLacks bool
}

// fix changes a Config. Applying it twice is the same as applying it once.
type fix func(*declare.Config)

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

// refuseUntil refuses a Config that lacks something, which the source can tell.
func (a *adopter) refuseUntil(remedy fix, format string, args ...any) {
	a.fixes, a.configLacks = append(a.fixes, remedy), true
	a.refuse(format, args...)
}

// addTo appends the entries that a list does not have yet.
func addTo(list *[]string, entries ...string) {
	for _, entry := range entries {
		if !slices.Contains(*list, entry) {
			*list = append(*list, entry)
		}
	}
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
		a.refuseUntil(func(c *declare.Config) { c.Tunnel = declare.ReversedVPN },
			"%s has no place in the set: set Config.Tunnel to %q or %q, or add %q to Config.KeptCAs", f.origin, declare.ReversedVPN, declare.LegacyVPN, name)
	case name == declare.KonnectivityCA:
		a.refuseUntil(func(c *declare.Config) { c.Tunnel = declare.Konnectivity },
			"%s has no place in the set: set Config.Tunnel to %q, or add %q to Config.KeptCAs", f.origin, declare.Konnectivity, name)
	default:
		a.refuseUntil(func(c *declare.Config) { addTo(&c.ExtraCAs, name) },
			"%s has no place in the set: add %q to Config.ExtraCAs", f.origin, name)
	}
}

// keep takes a CA that has no role here, under its own name. It must be trusted for clients just if
// it was before.
func (a *adopter) keep(name string, f *found, signsClients bool) {
	field, listed := "KeptCAs", a.KeptCAs
	remedy := func(c *declare.Config) { addTo(&c.KeptCAs, name) }
	if signsClients {
		field, listed = "KeptClientCAs", a.KeptClientCAs
		remedy = func(c *declare.Config) { addTo(&c.KeptClientCAs, name) }
	}
	if _, used := a.taken[name]; used {
		a.refuse("%s has the name of another root of the set", f.origin)
	} else if slices.Contains(listed, name) {
		a.offer(name, f)
		a.keepShortLife(name, f)
	} else {
		a.refuseUntil(remedy, "%s has no place in the set: add %q to Config.%s", f.origin, name, field)
	}
}

// keepShortLife gives a CA that lives less than a year a lifetime of its own. Such a life is a safeguard, as for
// HyperShift's break-glass signers, and a CAValidity that is meant for the cluster's CAs must not lift it.
func (a *adopter) keepShortLife(name string, f *found) {
	certs := certificatesIn(f.Data[secretsmanager.DataCACert])
	if len(certs) == 0 || a.Roles[name].Validity != 0 {
		return
	}
	life := certs[0].NotAfter.Sub(certs[0].NotBefore) - pki.Backdate
	if life <= 0 || life >= pki.DefaultValidity {
		return
	}
	a.fixes = append(a.fixes, changeRole(name, func(r *declare.Role) { r.Validity = life }))
	if a.CAValidity > life {
		a.refuse("%s lives for %s, and Config.CAValidity would give its successor %s: set Validity in Config.Roles[%q]", f.origin, life, a.CAValidity, name)
	}
}

// keyless reports whether a CA was adopted without its key.
func (a *adopter) keyless(ca string) bool {
	return a.taken[ca] != nil && len(a.taken[ca].Data[secretsmanager.DataCAKey]) == 0
}

// leaves takes the source's leaves of each CA that has no key, since they cannot be issued again.
// The others are issued anew, to their specs.
func (a *adopter) leaves(find func(secretsmanager.Spec) *found) {
	for _, spec := range a.specs {
		if a.keyless(leafOf(spec).ca) {
			a.offer(spec.SecretName(), find(spec))
		}
	}
	took := func(role string) bool {
		return slices.ContainsFunc(a.specs, func(s secretsmanager.Spec) bool {
			return declare.RoleOf(s.SecretName()) == role && a.taken[s.SecretName()] != nil
		})
	}
	if a.keyless(declare.EtcdCA) && !a.ExternalEtcd && took(declare.EtcdClient) && !took(declare.EtcdServer) {
		a.refuseUntil(func(c *declare.Config) { c.ExternalEtcd = true },
			"%s has no key, and etcd's own certificates are not there: set Config.ExternalEtcd", a.taken[declare.EtcdCA].origin)
	}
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
