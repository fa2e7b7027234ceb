package secretsmanager

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// StaticTokensSpec declares the API server's static tokens, one for each user. Users can come and
// go while the others keep their tokens. The API server reads the file only when it starts.
//
// Its Secret has static_tokens.csv. [StaticToken] and [TokenSpec] give out single tokens.
type StaticTokensSpec struct {
	Name string
	// Users may number up to 1,000.
	Users  []TokenUser
	Labels map[string]string
}

// SecretName returns Name.
func (s StaticTokensSpec) SecretName() string { return s.Name }

func (s StaticTokensSpec) compile() (*kinds.Spec, error) {
	if err := kinds.CheckUserCount(len(s.Users)); err != nil {
		return nil, err
	}
	users := make([]kinds.TokenUser, len(s.Users))
	for i, user := range s.Users {
		users[i] = kinds.TokenUser(user)
	}
	return kinds.Compile(kinds.StaticTokens{Name: s.Name, Users: users, Labels: s.Labels})
}

// TokenUser is the identity that a static token stands for.
type TokenUser struct {
	Name string
	// UID defaults to Name.
	UID string
	// Groups may not hold commas, which the file's format cannot express.
	Groups []string
}

// StaticToken returns the token that a user presents now, from the Secret of a [StaticTokensSpec].
func StaticToken(tokens *corev1.Secret, user string) (string, error) {
	if tokens == nil {
		return "", fmt.Errorf("static tokens: %w", ErrNotFound)
	}
	return kinds.TokenOf(record.Unread(tokens), user)
}

// TokenSpec declares a Secret with one user's static token, for a component that must not see the
// others. It has the key token and, with a CA, ca.crt.
type TokenSpec struct {
	Name string
	// Tokens names a [StaticTokensSpec], and User one of its users.
	Tokens, User string
	// CA optionally names the CA that verifies the server.
	CA     string
	Labels map[string]string
}

// SecretName returns Name.
func (s TokenSpec) SecretName() string { return s.Name }

func (s TokenSpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.Token(s)) }

// BasicAuthSpec declares a user name with a random password.
//
// Its Secret has username, password, and auth (a line for an htpasswd file, with bcrypt).
type BasicAuthSpec struct {
	Name string
	// Username defaults to "admin".
	Username string
	// CSV adds basic_auth.csv, the password file of API servers before 1.19, with the user in Groups.
	CSV    bool
	Groups []string
	Labels map[string]string
}

// SecretName returns Name.
func (s BasicAuthSpec) SecretName() string { return s.Name }

func (s BasicAuthSpec) compile() (*kinds.Spec, error) { return kinds.Compile(kinds.BasicAuth(s)) }
