package join

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/planekeys/planekeys/internal/hostname"
)

// Group is the group of every [Token], to which [RBAC] gives the right to join. It is kubeadm's, so
// the tokens also have what kubeadm has granted in a cluster that it made.
const Group = "system:bootstrappers:kubeadm:default-node-token"

const (
	defaultValidity = 24 * time.Hour

	// The label marks the objects that this package has made.
	managedByLabel = "app.kubernetes.io/managed-by"
	managedBy      = "planekeys-join"
)

// Token is a bootstrap token. Until it expires, its holder can join as any node. Printing or encoding
// one leaves out its secret, which only [Token.Reveal] gives.
type Token struct {
	// Expires is when the cluster stops accepting the token. [Apply] requires it.
	Expires time.Time
	// Description says what the token is for.
	Description string
	// Groups are its groups beside [Group]. Each starts with "system:bootstrappers:".
	Groups []string

	id     string
	secret func() string // behind a func, which fmt cannot look into
}

// NewToken makes a random token that expires after validity, or after 24 hours if that is zero.
// It works once [Apply] has stored it, so it can be made before the cluster exists.
func NewToken(validity time.Duration) (Token, error) {
	if validity < 0 {
		return Token{}, fmt.Errorf("the token's validity %v is negative", validity)
	}
	text, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return Token{}, fmt.Errorf("generate a bootstrap token: %w", err)
	}
	token, err := ParseToken(text)
	token.Expires = time.Now().Add(cmp.Or(validity, defaultValidity)).Truncate(time.Second)
	return token, err
}

// ParseToken reads what [Token.Reveal] or kubeadm has printed. Space around it and letter case do
// not matter. The text has no expiry, so set Expires before you pass the token to [Apply].
func ParseToken(text string) (Token, error) {
	text = hostname.Trim(text)
	const length = bootstrapapi.BootstrapTokenIDBytes + 1 + bootstrapapi.BootstrapTokenSecretBytes
	if len(text) != length || !bootstraputil.IsValidBootstrapToken(strings.ToLower(text)) {
		return Token{}, errors.New("this is not a bootstrap token, which is 6 letters or digits, a dot, and 16 more")
	}
	id, secret, _ := strings.Cut(strings.ToLower(text), ".")
	return Token{id: id, secret: func() string { return secret }}, nil
}

// ID returns the public part, before the dot. The token's user is system:bootstrap:ID.
func (t Token) ID() string { return t.id }

// Reveal returns the whole token, to be handed to a node. It is empty for the zero Token.
func (t Token) Reveal() string {
	if t.isZero() {
		return ""
	}
	return bootstraputil.TokenFromIDAndSecret(t.id, t.secret())
}

// String returns the token with stars for its secret.
func (t Token) String() string { return t.id + ".****************" }

// Secret returns the object in kube-system by which the API server knows the token. [Apply] stores it.
func (t Token) Secret() (*corev1.Secret, error) {
	if t.isZero() {
		return nil, errZeroToken
	}
	if t.Expires.IsZero() {
		return nil, fmt.Errorf("token %s: field Expires: is required, so that no token works for ever", t.id)
	}
	groups := []string{Group}
	for i, group := range t.Groups {
		group = strings.ToLower(hostname.Trim(group))
		if bootstraputil.ValidateBootstrapGroupName(group) != nil {
			return nil, fmt.Errorf("token %s: field Groups[%d]: %.100q is not %s: followed by letters, digits, colons and hyphens",
				t.id, i, group, bootstrapapi.BootstrapDefaultGroup)
		}
		groups = append(groups, group)
	}
	slices.Sort(groups)
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: ownMeta(metav1.NamespaceSystem, bootstraputil.BootstrapTokenSecretName(t.id)),
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		Data: map[string][]byte{
			bootstrapapi.BootstrapTokenIDKey:               []byte(t.id),
			bootstrapapi.BootstrapTokenSecretKey:           []byte(t.secret()),
			bootstrapapi.BootstrapTokenExpirationKey:       []byte(t.Expires.UTC().Format(time.RFC3339)),
			bootstrapapi.BootstrapTokenDescriptionKey:      []byte(t.Description),
			bootstrapapi.BootstrapTokenExtraGroupsKey:      []byte(strings.Join(slices.Compact(groups), ",")),
			bootstrapapi.BootstrapTokenUsageAuthentication: []byte("true"),
			bootstrapapi.BootstrapTokenUsageSigningKey:     []byte("true"),
		},
	}, nil
}

var errZeroToken = errors.New("the token is empty: make one with NewToken or ParseToken")

func (t Token) isZero() bool { return t.secret == nil }

// usable returns an error if no node could join with the token.
func (t Token) usable() error {
	switch {
	case t.isZero():
		return errZeroToken
	case !t.Expires.IsZero() && !t.Expires.After(time.Now()):
		return fmt.Errorf("token %s expired at %s: make a new one", t.id, t.Expires.UTC().Format(time.RFC3339))
	}
	return nil
}

func ownMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{managedByLabel: managedBy}}
}
