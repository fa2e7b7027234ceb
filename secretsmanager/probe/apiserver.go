package probe

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/reencrypt"
)

const (
	jwksPath = "/openid/v1/jwks"
	// The token that shows the signing key is for an account with no rights, for an audience that no
	// server has, and for the shortest time that an API server allows.
	tokenAccount  = "default"
	tokenAudience = "planekeys.dev/probe"
	tokenSeconds  = 600
)

// login is how the probe authenticates, and whom it believes to be an API server.
type login struct {
	certificate tls.Certificate
	token       string
	roots       *x509.CertPool
}

func (e *expected) readLogin(name string) (l login, err error) {
	l.roots = x509.NewCertPool()
	if !l.roots.AppendCertsFromPEM(e.result.Data(controlplane.CA)[secretsmanager.DataBundle]) {
		return l, fmt.Errorf("field APIServers: the result has no CA %q with which to verify them", controlplane.CA)
	}
	data := e.result.Data(name)
	l.token = string(data[secretsmanager.DataToken])
	switch {
	case data[corev1.TLSCertKey] != nil:
		l.certificate, err = tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	case l.token == "":
		err = fmt.Errorf("field Login: the result has no kubeconfig, certificate or token %.100q", name)
	}
	return l, err
}

// restConfig returns a configuration that dials one API server and nothing else, also after a redirect.
func (p *prober) restConfig(address string) (_ *rest.Config, closeConnections func()) {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, p.Timeout)
			defer cancel()
			return p.Dial(ctx, network, address)
		},
		TLSHandshakeTimeout: p.Timeout,
		ForceAttemptHTTP2:   true,
		TLSClientConfig: &tls.Config{
			ServerName:           p.apiServers.serverName(address),
			RootCAs:              p.login.roots,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &p.login.certificate, nil },
		},
	}
	return &rest.Config{
		Host: "https://" + address, Transport: transport, BearerToken: p.login.token,
		QPS: -1, Timeout: p.Timeout, UserAgent: "planekeys-probe", WarningHandlerWithContext: rest.NoWarnings{},
	}, transport.CloseIdleConnections
}

// withClient calls ask with a client for one API server, and closes its connections afterwards.
func (p *prober) withClient(address string, ask func(*rest.Config, kubernetes.Interface)) {
	config, closeConnections := p.restConfig(address)
	defer closeConnections()
	// It fails only for a bad host or bad TLS files. The host is in normal form, and there are no files.
	ask(config, kubernetes.NewForConfigOrDie(config))
}

func (p *prober) askAPIServer(ctx context.Context, address string) []Finding {
	findings, answered := p.askServer(ctx, p.apiServers, address)
	if !answered {
		return findings
	}
	part := Finding{Part: APIServer, Name: address}
	p.withClient(address, func(config *rest.Config, client kubernetes.Interface) {
		findings = append(findings, p.publicKeys(ctx, part, client)...)
		findings = append(findings, p.signingKey(ctx, part, client), p.staticTokens(ctx, part, client), p.encryption(ctx, config))
	})
	return findings
}

// failed returns the finding for a request that got no usable answer.
func (f Finding) failed(request string, err error) Finding {
	cure := "see that the API server is healthy and on the present files"
	if apierrors.IsForbidden(err) {
		cure = "give the login the rights of probe.RBAC and probe.TokenRBAC"
	}
	return f.unproven(fmt.Sprintf("cannot %s: %.300s", request, cause(err)), cure)
}

// keyIDs returns the IDs that an API server gives the service-account keys in a file.
func keyIDs(pem []byte) ([]string, error) {
	keys, err := pki.ParsePublicKeys(pem)
	if err != nil {
		return nil, err
	}
	// An API server passes over such a key.
	keys = slices.DeleteFunc(keys, func(key crypto.PublicKey) bool { return pki.AlgorithmOf(key) == pki.Ed25519 })
	ids := make([]string, len(keys))
	for i, key := range keys {
		der, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, err
		}
		sum := sha256.Sum256(der)
		ids[i] = base64.RawURLEncoding.EncodeToString(sum[:])
	}
	return ids, nil
}

// keyReference is a JSON web key, or the header of a token.
type keyReference struct {
	ID string `json:"kid"`
}

func (p *prober) publicKeys(ctx context.Context, part Finding, client kubernetes.Interface) []Finding {
	f := part.about(Accepts, controlplane.ServiceAccountKey)
	wanted, err := keyIDs(p.result.Data(controlplane.ServiceAccountKey)[secretsmanager.DataPublicKeys])
	if err != nil {
		return []Finding{f.lacking(controlplane.ServiceAccountKey)}
	}
	var set struct{ Keys []keyReference }
	body, err := client.CoreV1().RESTClient().Get().AbsPath(jwksPath).SetHeader("Accept", "*/*").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &set)
	}
	switch {
	case apierrors.IsNotFound(err):
		return []Finding{f.unseen("it does not publish its service-account keys", "give it an issuer that is an https URL, or vouch that it was restarted")}
	case err != nil:
		return []Finding{f.failed("get "+jwksPath, err)}
	}

	accepts := f.current("it accepts the service-account keys")
	for _, id := range wanted {
		if !slices.Contains(set.Keys, keyReference{id}) {
			accepts = f.behind("it does not accept the service-account key "+id, cureRestart)
		}
	}
	f.Check = Refuses
	refuses := f.current("it accepts no service-account key that was dropped")
	for _, key := range set.Keys {
		if !slices.Contains(wanted, key.ID) {
			refuses = f.behind(fmt.Sprintf("it accepts the service-account key %.50q, which the result does not", key.ID), cureRestart)
		}
	}
	return []Finding{accepts, refuses}
}

func (p *prober) signingKey(ctx context.Context, part Finding, client kubernetes.Interface) Finding {
	f := part.about(Signs, controlplane.ServiceAccountKey)
	wanted, err := keyIDs(p.result.Data(controlplane.ServiceAccountKey)[secretsmanager.DataSigningKey])
	if err != nil {
		return f.lacking(controlplane.ServiceAccountKey)
	}
	request, err := client.CoreV1().ServiceAccounts(TokenNamespace).CreateToken(ctx, tokenAccount, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{tokenAudience}, ExpirationSeconds: new(int64(tokenSeconds))},
	}, metav1.CreateOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return f.unseen("there is no service account "+TokenNamespace+"/"+tokenAccount+" to ask a token for", "create it, as a controller manager does")
	case err != nil:
		return f.failed("get a token", err)
	}
	encoded, _, _ := strings.Cut(request.Status.Token, ".")
	var header keyReference
	if json.NewDecoder(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(encoded))).Decode(&header) != nil {
		return f.failed("get a token", errors.New("the answer is not a JSON web token"))
	}
	if !slices.Contains(wanted, header.ID) {
		return f.behind(fmt.Sprintf("it signs tokens with the key %.50q, and not with the present one", header.ID), cureRestart)
	}
	return f.current("it signs tokens with the present key")
}

func (p *prober) staticTokens(ctx context.Context, part Finding, client kubernetes.Interface) Finding {
	f := part.about(Accepts, controlplane.StaticTokens)
	rows, err := text.Rows(p.result.Data(controlplane.StaticTokens)[secretsmanager.DataStaticTokens])
	if err != nil || len(rows) == 0 {
		return f.lacking(controlplane.StaticTokens)
	}
	for _, row := range rows {
		token, user := row[0], row[1]
		review, err := client.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{
			Spec: authenticationv1.TokenReviewSpec{Token: token},
		}, metav1.CreateOptions{})
		if err != nil {
			return f.failed("have a token reviewed", err)
		}
		if !review.Status.Authenticated || review.Status.User.Username != user {
			return f.behind(fmt.Sprintf("it does not accept a static token of %q", user), cureRestart)
		}
	}
	return f.current("it accepts the static tokens")
}

func (p *prober) encryption(ctx context.Context, server *rest.Config) Finding {
	f := Finding{Part: APIServer, Name: strings.TrimPrefix(server.Host, "https://")}.about(Encrypts, controlplane.EncryptionKey)
	err := reencrypt.Check(ctx, p.result.Secret(controlplane.EncryptionKey), []*rest.Config{server}, reencrypt.Options{})
	var lagging *reencrypt.LaggingError
	switch {
	case err == nil:
		return f.current("it has loaded the encryption configuration")
	case !errors.As(err, &lagging):
		return f.lacking(controlplane.EncryptionKey)
	case errors.Is(err, reencrypt.ErrOldServer):
		return f.unseen("its release does not tell which encryption configuration it has loaded", "restart it on the present file, and vouch for that")
	case lagging.Err != nil:
		return f.failed("learn its encryption configuration", lagging.Err)
	}
	return f.behind("it has loaded another encryption configuration", "give it the present file, and restart it or wait a minute for its reload")
}
