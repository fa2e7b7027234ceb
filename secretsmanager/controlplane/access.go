package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/machine"
)

// HealthCheckToken returns the bearer token for the API server's probes. Its user is in no group.
func HealthCheckToken(result *secretsmanager.Result) (string, error) {
	tokens := result.Secret(StaticTokens)
	if tokens == nil {
		return "", fmt.Errorf("the result has no %q", StaticTokens)
	}
	return secretsmanager.StaticToken(tokens, declare.HealthCheckUser)
}

// Revoke ends the credentials of the user's kubeconfig. It replaces every static token and the API
// server's password at once, and rebuilds the secrets that embed them. No certificate changes. Pass
// the whole set of specs.
//
// The old credentials work until the API server restarts, so the rollout always asks for that. One
// id revokes once: repeat the call until it succeeds, roll out, and only then clear whatever asked
// for it.
func Revoke(ctx context.Context, manager *secretsmanager.Manager, id string, specs ...secretsmanager.Spec) (*secretsmanager.Result, Rollout, error) {
	names := []string{StaticTokens}
	if declare.Among(specs, declare.BasicAuth) {
		names = append(names, declare.BasicAuth)
	}
	result, err := manager.Rotate(ctx, secretsmanager.Rotation{ID: id, Names: names, Immediate: true}, specs...)
	if result == nil {
		return nil, Rollout{}, err
	}
	return result, Rollout(machine.RolloutOfRevocation(result, specs)), err
}

// AdminRequest describes a short-lived administrator.
type AdminRequest struct {
	// User is the name in the audit log, and is required.
	User string
	// Groups default to kubeadm:cluster-admins, which has no rights until you bind it to a role.
	// system:masters is refused: it passes every authorizer, so nothing could take its rights away.
	Groups []string
	// Validity defaults to one hour, and may be up to 24.
	Validity time.Duration
	// Now is the time of issue, and defaults to time.Now().
	Now time.Time
}

const maxAdminValidity = 24 * time.Hour

// AdminKubeconfig returns a new kubeconfig for the endpoint. It is not stored.
func AdminKubeconfig(ctx context.Context, manager *secretsmanager.Manager, config Config, req AdminRequest) ([]byte, error) {
	p, err := declare.Config(config).Normalize()
	if err != nil {
		return nil, err
	}
	request, err := req.certificate(p.Key)
	if err != nil {
		return nil, err
	}
	signer, _, err := manager.CA(ctx, p.Signer(AdminCA))
	if err != nil {
		return nil, err
	}
	// The servers' CA is read as a Secret, since its key may be elsewhere.
	servers, err := manager.Get(ctx, CA)
	if err != nil {
		return nil, err
	}
	cert, err := signer.Issue(request)
	if err != nil {
		return nil, err
	}
	key, err := cert.KeyPEM()
	if err != nil {
		return nil, err
	}
	names := p.Kubeconfig("", ScopeExternal)
	return kubeconfig.Build(kubeconfig.Config{
		Name: names.ClusterName, ContextName: names.ContextName, Namespace: names.Namespace,
		Servers: []kubeconfig.Server{{Address: names.Server}},
		CA:      servers.Data[secretsmanager.DataBundle],
		User:    kubeconfig.User{Name: names.UserName, CertPEM: cert.CertPEM(), KeyPEM: key},
	})
}

func (r AdminRequest) certificate(key pki.KeyAlgorithm) (pki.Request, error) {
	if err := declare.ReadList("Groups", &r.Groups, declare.Trimmed); err != nil {
		return pki.Request{}, err
	}
	switch {
	case hostname.Trim(r.User) == "":
		return pki.Request{}, errors.New("field User: is required")
	case r.Validity < 0 || r.Validity > maxAdminValidity:
		return pki.Request{}, fmt.Errorf("field Validity: %v is not between 0 and %v", r.Validity, maxAdminValidity)
	case slices.Contains(r.Groups, declare.Masters):
		return pki.Request{}, fmt.Errorf("field Groups: %s is refused, since its rights cannot be taken away", declare.Masters)
	case len(r.Groups) == 0:
		r.Groups = []string{declare.ClusterAdmins}
	}
	return pki.Request{CommonName: r.User, Organizations: r.Groups, Validity: cmp.Or(r.Validity, time.Hour), Key: key, Now: r.Now}, nil
}
