package declare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Kubeconfig returns a kubeconfig that has no credential yet.
func (p *Plane) Kubeconfig(name string, scope Scope) secretsmanager.KubeconfigSpec {
	spec := secretsmanager.KubeconfigSpec{Name: p.SecretName(name), TrustCA: CA, Server: p.serverURL(scope), ClusterName: p.ClusterName, Labels: p.scopeLabel(scope)}
	switch p.Identities {
	case Gardener:
		cluster := cmp.Or(p.ClusterName, p.Namespace, "kubernetes")
		spec.ClusterName, spec.ContextName, spec.UserName = cluster, cluster, cluster
	case OpenShift:
		spec.ClusterName, spec.ContextName, spec.UserName, spec.Namespace = cmp.Or(p.ClusterName, "cluster"), "admin", "admin", "default"
	default:
	}
	return spec
}

func (p *Plane) scopeLabel(scope Scope) map[string]string {
	if p.ScopeLabel == "" {
		return nil
	}
	return map[string]string{p.ScopeLabel: string(scope)}
}

// certified returns a kubeconfig with a client certificate.
func (p *Plane) certified(name, duty string, scope Scope, who subject) secretsmanager.KubeconfigSpec {
	spec := p.Kubeconfig(name, scope)
	if spec.CA = p.Signer(duty); spec.CA == CA {
		spec.TrustCA = ""
	}
	spec.CommonName, spec.Organizations, spec.Validity, spec.Key = who.Name, who.groups, p.Validity, p.Key
	return spec
}

func (b *builder) login(name, duty string, scope Scope, who subject) {
	b.add(b.certified(name, duty, scope, who))
}

// withToken gives a user a static token, and returns a kubeconfig with it and, if named, a password.
func (b *builder) withToken(name string, scope Scope, who subject, password string) secretsmanager.KubeconfigSpec {
	b.tokenUsers = append(b.tokenUsers, secretsmanager.TokenUser{Name: who.Name, Groups: who.groups})
	spec := b.Kubeconfig(name, scope)
	spec.Tokens, spec.TokenUser, spec.BasicAuth = StaticTokens, who.Name, password
	if b.Identities == Gardener && password == "" {
		spec.UserName += "-token" // as it is named beside a password
	}
	return spec
}

// token gives a user a static token, in a Secret of its own.
func (b *builder) token(name string, who subject, labels map[string]string) {
	b.tokenUsers = append(b.tokenUsers, secretsmanager.TokenUser{Name: who.Name, UID: name, Groups: who.groups})
	b.add(secretsmanager.TokenSpec{Name: name, Tokens: StaticTokens, User: who.Name, CA: CA, Labels: labels})
}

func (b *builder) addClients() error {
	for i, c := range b.Clients {
		if err := b.addClient(c); err != nil {
			return fmt.Errorf("field Clients[%d] (%.100q): %w", i, c.Name, err)
		}
	}
	return nil
}

func (b *builder) addClient(c Client) error {
	c.Name, c.DataKey = hostname.Trim(c.Name), hostname.Trim(c.DataKey)
	who, err := subjectOf(c)
	if err := errors.Join(
		err,
		choose("Scope", &c.Scope, ScopeExternal, ScopeInternal, ScopeService, ScopeLocal),
		choose("CA", &c.CA, b.ClientCAs()...),
	); err != nil {
		return err
	}
	var spec secretsmanager.KubeconfigSpec
	switch {
	case c.Token && c.CA != "":
		return errors.New("field CA: a token has no signer")
	case c.Token && c.Scope == "" && c.DataKey != "":
		return errors.New("field DataKey: a token has a kubeconfig only with a Scope")
	case c.Token && c.Scope == "":
		b.token(c.Name, who, c.Labels)
		return nil
	case c.Token:
		spec = b.withToken(c.Name, c.Scope, who, "")
	case hostname.Trim(c.ServiceAccount) != "":
		spec = b.certified(c.Name, cmp.Or(c.CA, ClientCA), cmp.Or(c.Scope, ScopeLocal), who)
	default:
		spec = b.certified(c.Name, cmp.Or(c.CA, ClientCA), cmp.Or(c.Scope, ScopeExternal), who)
	}
	if spec.DataKey = c.DataKey; spec.Labels == nil {
		spec.Labels = c.Labels
	} else {
		maps.Copy(spec.Labels, c.Labels)
	}
	b.add(spec)
	return nil
}

func subjectOf(c Client) (subject, error) {
	if err := ReadList("Groups", &c.Groups, Trimmed); err != nil {
		return subject{}, err
	}
	user, account := hostname.Trim(c.User), hostname.Trim(c.ServiceAccount)
	switch namespace, name, _ := strings.Cut(account, "/"); {
	case c.Name == "":
		return subject{}, errors.New("field Name: is required")
	case account == "":
		return as(cmp.Or(user, c.Name), c.Groups...), nil
	case user != "":
		return subject{}, errors.New("fields User and ServiceAccount: only one may be set")
	case len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0:
		return subject{}, fmt.Errorf("field ServiceAccount: %.400q is not namespace/name", account)
	default:
		who := serviceAccount(namespace, name)
		return as(who.Name, slices.Concat(who.groups, c.Groups)...), nil
	}
}
