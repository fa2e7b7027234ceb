package adopt

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// credential is a certificate or a kubeconfig of the source, whose place a secret of the set will take.
type credential struct {
	origin, secret string
	// chain is nil for a kubeconfig that embeds no certificate.
	chain []*x509.Certificate
	// server is empty for a certificate.
	server kubeconfig.Server
}

// noteCertificate and noteKubeconfig pass over what is missing or damaged, since nobody can rely on it.
func (a *adopter) noteCertificate(secret, origin string, pem []byte) {
	if chain := machine.ChainIn(pem); chain != nil {
		a.credentials = append(a.credentials, credential{origin: origin, secret: secret, chain: chain})
	}
}

// noteKubeconfig notes the user, the address and the trust of a kubeconfig. remedy is as in [bundle].
func (a *adopter) noteKubeconfig(secret, origin string, file []byte, remedy string) {
	info := inspect(file)
	if info.Server == "" || a.spec(secret) == nil {
		return
	}
	server := kubeconfig.Server{Address: info.Server, TLSServerName: info.TLSServerName}
	a.credentials = append(a.credentials, credential{origin, secret, machine.ChainIn(file), server})
	if len(info.CA) > 0 {
		a.bundles = append(a.bundles, bundle{origin, info.CA, []string{declare.CA}, remedy})
	}
}

// noteAddress notes where a kubeconfig must dial, for a source that shows it elsewhere.
func (a *adopter) noteAddress(secret, origin, address string) {
	a.credentials = append(a.credentials, credential{origin: origin, secret: secret, server: kubeconfig.Server{Address: address}})
}

// inspect returns an empty Info for a kubeconfig that is missing or damaged.
func inspect(file []byte) *kubeconfig.Info {
	if info, err := kubeconfig.Inspect(file); err == nil {
		return info
	}
	return &kubeconfig.Info{}
}

// leaf is what a spec asks of a certificate or a kubeconfig. It is empty for any other spec.
type leaf struct {
	ca, user      string
	groups, hosts []string
	usage         pki.Usage
	server        kubeconfig.Server
}

func leafOf(spec secretsmanager.Spec) leaf {
	switch s := spec.(type) {
	case secretsmanager.CertificateSpec:
		return leaf{ca: s.CA, user: s.CommonName, groups: s.Organizations, hosts: s.Hosts, usage: s.Usage}
	case secretsmanager.KubeconfigSpec:
		return leaf{ca: s.CA, user: s.CommonName, groups: s.Organizations, usage: pki.ClientAuth, server: declare.ServerOf(s)}
	}
	return leaf{}
}

func (a *adopter) checkCredential(c credential) {
	next := leafOf(a.spec(c.secret))
	if c.server.Address != "" && next.server.Address != "" {
		a.checkAddress(c, next)
	}
	if c.chain == nil || next.ca == "" {
		return
	}
	a.checkIssuer(c, next)
	// A server's subject is no identity: its clients go by its hosts.
	if next.usage&pki.ClientAuth != 0 {
		a.checkSubject(c, next)
	}
	if next.usage&pki.ServerAuth != 0 {
		a.checkHosts(c, next)
	}
}

// differs refuses a Config under which a certificate would change. One that is adopted as it is
// loses nothing, and the manager shows the difference as pending.
func (a *adopter) differs(c credential, remedy fix, format string, args ...any) {
	if a.taken[c.secret] != nil {
		a.fixes = append(a.fixes, remedy)
	} else {
		a.refuseUntil(remedy, format, args...)
	}
}

func changeRole(secret string, change func(*declare.Role)) fix {
	return func(c *declare.Config) {
		if c.Roles == nil {
			c.Roles = map[string]declare.Role{}
		}
		role := c.Roles[secret]
		change(&role)
		c.Roles[secret] = role
	}
}

func (a *adopter) checkAddress(c credential, next leaf) {
	old, err := hostname.ParseEndpoint(c.server.Address)
	if err != nil {
		a.refuse("%s: %w", c.origin, err)
		return
	}
	remedy := changeRole(c.secret, func(r *declare.Role) { r.Server = old.URL() })
	switch {
	case sameAddress(c.server.Address, next.server.Address):
	case a.mayKeepAddress(c, next):
		a.fixes, a.keptAddresses = append(a.fixes, remedy), append(a.keptAddresses, c)
	default:
		a.refuseUntil(remedy, "%s dials %s, and its successor would dial %s: correct Config.Endpoint, or set Server in Config.Roles[%q] to %[2]q",
			c.origin, old.URL(), next.server.Address, c.secret)
	}
	if name, err := hostname.Host(c.server.TLSServerName); err == nil && name != next.server.TLSServerName {
		a.refuseUntil(changeRole(c.secret, func(r *declare.Role) { r.TLSServerName = name }),
			"%s expects the server %q, and its successor would not: set TLSServerName in Config.Roles[%q] to that", c.origin, name, c.secret)
	}
}

// mayKeepAddress reports whether the store can keep a component's address in place of the Config. It
// does so only while it has the kubeconfig, so the spec's address must work too: another kubeconfig
// of the source must dial it.
func (a *adopter) mayKeepAddress(c credential, next leaf) bool {
	return declare.PerMachine(declare.RoleOf(c.secret)) && slices.ContainsFunc(a.credentials, func(other credential) bool {
		return other.server.Address != "" && sameAddress(other.server.Address, next.server.Address)
	})
}

// carryAddresses adopts the addresses that the store is to keep.
func (a *adopter) carryAddresses() {
	for _, c := range a.keptAddresses {
		f := cmp.Or(a.taken[c.secret], finding(c.origin, secretsmanager.Material{}))
		f.Data[secretsmanager.DataServer] = []byte(c.server.Address)
		a.offer(c.secret, f)
	}
}

func sameAddress(one, other string) bool {
	normal := func(address string) hostname.Endpoint {
		endpoint, _ := hostname.ParseEndpoint(address) // both have been read before
		if endpoint.Port == declare.HTTPSPort {
			endpoint.Port = 0
		}
		return endpoint
	}
	return normal(one) == normal(other)
}

// checkIssuer refuses a certificate from a CA that the set does not have for it. Its peers may trust no other.
func (a *adopter) checkIssuer(c credential, next leaf) {
	cas := []string{next.ca}
	if slices.Contains(a.ClientCAs(), next.ca) && next.usage == pki.ClientAuth {
		cas = a.ClientCAs()
	}
	trusted := a.trustedBy(cas...)
	if len(trusted) == 0 {
		return
	}
	for _, b := range a.bundles {
		if b.remedy == "" && slices.Contains(cas, b.cas[0]) {
			trusted = append(trusted, certificatesIn(b.pem)...)
		}
	}
	if !machine.IssuedUnder(pki.EncodeCertificates(trusted...), c.chain) {
		a.refuse("%s is issued by %.200q, and its successor would be by %q: check that the CA is this cluster's, and leave the certificate out if nothing relies on it",
			c.origin, c.chain[0].Issuer, next.ca)
	}
}

func (a *adopter) checkSubject(c credential, next leaf) {
	user, groups := c.chain[0].Subject.CommonName, groupSet(c.chain[0].Subject.Organization)
	if user != next.user || !slices.Equal(groups, groupSet(next.groups)) {
		a.differs(c, changeRole(c.secret, func(r *declare.Role) { r.User, r.Groups = user, groups }),
			"%s is the user %.300q in the groups %.300q, and its successor would be %q in %q: set User and Groups in Config.Roles[%q] to the former",
			c.origin, user, groups, next.user, next.groups, c.secret)
	}
}

func groupSet(groups []string) []string {
	_ = declare.ReadList("", &groups, declare.Trimmed) // a list that is too long stays as it is, and matches nothing
	return slices.Compact(slices.Sorted(slices.Values(groups)))
}

// hostsOf returns a certificate's hosts in normal form, and its other names, which no spec can have.
func hostsOf(cert *x509.Certificate) (hosts, others []string) {
	for _, name := range cert.DNSNames {
		if host, err := hostname.Pattern(name); err == nil {
			hosts = append(hosts, host)
		} else if name != "" { // HyperShift writes an empty name for an address that it lacks
			others = append(others, name)
		}
	}
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	for _, uri := range cert.URIs {
		others = append(others, uri.Redacted())
	}
	return hosts, others
}

func (a *adopter) checkHosts(c credential, next leaf) {
	hosts, others := hostsOf(c.chain[0])
	if len(others) > 0 && a.taken[c.secret] == nil {
		a.refuse("%s is for %.300q, which a certificate of the set cannot be: leave the certificate out if nothing relies on that", c.origin, others)
	}
	lost := slices.DeleteFunc(hosts, func(host string) bool { return slices.Contains(next.hosts, host) })
	if len(lost) == 0 {
		return
	}
	field, remedy := fmt.Sprintf("Hosts in Config.Roles[%q]", c.secret), changeRole(c.secret, func(r *declare.Role) { addTo(&r.Hosts, lost...) })
	switch c.secret {
	case declare.APIServer:
		field, remedy = "Config.Hosts, or correct Endpoint, ServiceCIDRs or ClusterDomain", func(c *declare.Config) { addTo(&c.Hosts, lost...) }
	case declare.EtcdServer, declare.EtcdPeer:
		field, remedy = "Config.EtcdHosts", func(c *declare.Config) { addTo(&c.EtcdHosts, lost...) }
	}
	a.differs(c, remedy, "%s is for %q, and its successor would not be: add that to %s", c.origin, lost, field)
}

// shareSubjects moves a subject that all machines have to their role, so that a new machine gets it too.
func shareSubjects(config *declare.Config) {
	if len(config.Machines) == 0 {
		return
	}
	for _, secret := range slices.Sorted(maps.Keys(config.Roles)) {
		role, shared := declare.RoleOf(secret), config.Roles[secret]
		hasAnother := func(m declare.Machine) bool {
			own := config.Roles[declare.SecretName(role, m.Name)]
			return own.User != shared.User || !slices.Equal(own.Groups, shared.Groups)
		}
		if role == secret || shared.User == "" || slices.ContainsFunc(config.Machines, hasAnother) {
			continue
		}
		config.Roles[role] = declare.Role{User: shared.User, Groups: shared.Groups}
		for _, m := range config.Machines {
			changeRole(declare.SecretName(role, m.Name), func(r *declare.Role) { r.User, r.Groups = "", nil })(config)
		}
	}
	maps.DeleteFunc(config.Roles, func(_ string, r declare.Role) bool {
		return r.User == "" && r.Hosts == nil && r.Server == "" && r.TLSServerName == "" && r.Validity == 0 && !r.Omit
	})
}
