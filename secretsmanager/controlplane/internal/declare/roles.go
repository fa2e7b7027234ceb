package declare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Role is controlplane.Role. Both name the same unnamed struct, so that the Configs convert.
type Role = struct {
	User          string
	Groups        []string
	Hosts         []string
	Server        string
	TLSServerName string
	Validity      time.Duration
	Omit          bool
}

// applyRoles changes the finished specs as Config.Roles asks. In sorted order a role comes before
// ROLE.MACHINE, so a machine's own entry wins.
func (b *builder) applyRoles() error {
	for _, name := range slices.Sorted(maps.Keys(b.Roles)) {
		if err := b.applyRole(name, b.Roles[name]); err != nil {
			return fmt.Errorf("field Roles[%.100q]: %w", name, err)
		}
	}
	b.specs = slices.DeleteFunc(b.specs, func(spec secretsmanager.Spec) bool {
		return b.Roles[spec.SecretName()].Omit || b.Roles[RoleOf(spec.SecretName())].Omit
	})
	return nil
}

func (b *builder) applyRole(name string, role Role) error {
	role, err := readRole(role)
	if err != nil {
		return err
	}
	if server, err := hostname.ParseEndpoint(role.Server); err == nil && PerMachine(name) && len(b.Machines) > 1 {
		if i := slices.IndexFunc(b.Machines, func(m Machine) bool { return m.Address == server.Host }); i >= 0 {
			return fmt.Errorf("field Server: every machine would depend on %q: remove it, or move it to the role %q", b.Machines[i].Name, SecretName(name, b.Machines[i].Name))
		}
	}
	found := false
	for i, spec := range b.specs {
		if spec.SecretName() != name && RoleOf(spec.SecretName()) != name {
			continue
		}
		found = true
		if b.specs[i], err = withRole(spec, role); err != nil {
			return err
		}
	}
	if !found {
		return errors.New("the set has no secret of that name: correct the name, or remove the entry")
	}
	return nil
}

// FrontProxyUser returns the name with which the plane's API server vouches for users.
func (p *Plane) FrontProxyUser() string {
	own, shared := p.Roles[p.SecretName(FrontProxyClient)], p.Roles[FrontProxyClient]
	return cmp.Or(hostname.Trim(own.User), hostname.Trim(shared.User), p.Set.FrontProxyClient.Name)
}

func readRole(role Role) (Role, error) {
	role.User = hostname.Trim(role.User)
	err := errors.Join(
		ReadList("Groups", &role.Groups, Trimmed),
		ReadList("Hosts", &role.Hosts, hostname.Pattern),
		read("Server", &role.Server, "", kubeconfig.ServerURL),
		read("TLSServerName", &role.TLSServerName, "", hostname.Host),
	)
	switch {
	case err != nil:
		return role, err
	case role.User == "" && len(role.Groups) > 0:
		return role, errors.New("field Groups: needs User, since the two replace the subject together")
	case role.Validity < 0:
		return role, errors.New("field Validity: may not be negative")
	}
	return role, nil
}

// withRole refuses a field that means nothing for the spec, which would otherwise be ignored.
func withRole(spec secretsmanager.Spec, role Role) (secretsmanager.Spec, error) {
	setsSubject, setsHosts := role.User != "", len(role.Hosts) > 0
	setsAddress := role.Server != "" || role.TLSServerName != ""
	switch s := spec.(type) {
	case secretsmanager.CASpec:
		if setsSubject || setsHosts || setsAddress || role.Omit {
			return nil, errors.New("a CA takes only Validity")
		}
		s.Validity = cmp.Or(role.Validity, s.Validity)
		return s, nil
	case secretsmanager.CertificateSpec:
		if setsAddress {
			return nil, errors.New("only a kubeconfig takes Server and TLSServerName")
		}
		if setsHosts && s.Usage&pki.ServerAuth == 0 {
			return nil, errors.New("only a server takes Hosts")
		}
		if setsSubject {
			s.CommonName, s.Organizations = role.User, role.Groups
		}
		s.Hosts, s.Validity = slices.Concat(s.Hosts, role.Hosts), cmp.Or(role.Validity, s.Validity)
		return s, nil
	case secretsmanager.KubeconfigSpec:
		if setsHosts {
			return nil, errors.New("only a server takes Hosts")
		}
		if s.CommonName == "" && (setsSubject || role.Validity != 0) {
			return nil, errors.New("a kubeconfig with a token takes only Server and TLSServerName")
		}
		if setsSubject {
			s.CommonName, s.Organizations = role.User, role.Groups
		}
		s.Validity = cmp.Or(role.Validity, s.Validity)
		return withAddress(s, role), nil
	}
	return nil, errors.New("only a CA, a certificate or a kubeconfig has a role")
}

func withAddress(spec secretsmanager.KubeconfigSpec, role Role) secretsmanager.KubeconfigSpec {
	server := ServerOf(spec)
	server.Address = cmp.Or(role.Server, server.Address)
	server.TLSServerName = cmp.Or(role.TLSServerName, server.TLSServerName)
	if server.TLSServerName == "" {
		spec.Server = server.Address
	} else {
		spec.Server, spec.Servers = "", []kubeconfig.Server{server}
	}
	return spec
}

// ServerOf returns the one server of a kubeconfig of the set.
func ServerOf(spec secretsmanager.KubeconfigSpec) kubeconfig.Server {
	if len(spec.Servers) > 0 {
		return spec.Servers[0]
	}
	return kubeconfig.Server{Address: spec.Server}
}
