package join

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	bootstrapsecrets "k8s.io/cluster-bootstrap/util/secrets"
)

// ReuseToken is [NewToken] for a loop that keeps no state. It returns the token with this description
// that [Apply] has stored, as long as that has half of validity left. Otherwise it makes one, which
// you pass to Apply. So however often the loop runs, at most three such tokens are stored.
func ReuseToken(ctx context.Context, client kubernetes.Interface, description string, validity time.Duration) (Token, error) {
	fresh, err := NewToken(validity)
	if err != nil {
		return Token{}, err
	}
	fresh.Description = description
	stored, err := listTokens(ctx, client.CoreV1().Secrets(metav1.NamespaceSystem))
	if err != nil {
		return Token{}, err
	}
	halfway := fresh.Expires.Add(-cmp.Or(validity, defaultValidity) / 2)
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		token, signs := signingToken(stored[name])
		if signs && isOwn(stored[name]) && token.Description == description && token.Expires.After(halfway) {
			return token, nil
		}
	}
	return fresh, nil
}

// secretsOf returns the Secrets of the tokens, by name.
func secretsOf(tokens []Token) (map[string]*corev1.Secret, error) {
	secrets := map[string]*corev1.Secret{}
	for _, token := range tokens {
		secret, err := token.Secret()
		if err != nil {
			return nil, err
		}
		if earlier := secrets[secret.Name]; earlier != nil && !maps.EqualFunc(earlier.Data, secret.Data, bytes.Equal) {
			return nil, fmt.Errorf("two different tokens have the ID %s", token.id)
		}
		secrets[secret.Name] = secret
	}
	return secrets, nil
}

// listTokens returns the Secrets of all bootstrap tokens, by name.
func listTokens(ctx context.Context, secrets coreclient.SecretInterface) (map[string]*corev1.Secret, error) {
	list, err := secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(bootstrapapi.SecretTypeBootstrapToken)})
	if err != nil {
		return nil, fmt.Errorf("list bootstrap tokens: %w", err)
	}
	byName := map[string]*corev1.Secret{}
	for i := range list.Items {
		byName[list.Items[i].Name] = &list.Items[i]
	}
	return byName, nil
}

// storeTokens writes the wanted Secrets and deletes expired ones. It returns the tokens that sign cluster-info.
func storeTokens(ctx context.Context, secrets coreclient.SecretInterface, wanted map[string]*corev1.Secret) ([]Token, error) {
	stored, err := listTokens(ctx, secrets)
	if err != nil {
		return nil, err
	}
	for name, want := range wanted {
		const key = bootstrapapi.BootstrapTokenSecretKey
		if have := stored[name]; have != nil && !bytes.Equal(have.Data[key], want.Data[key]) {
			return nil, fmt.Errorf("nothing is written, since Secret kube-system/%s holds another token with that ID: make a new token", name)
		}
	}
	current := maps.Clone(stored)
	maps.Copy(current, wanted)
	var signers []Token
	for _, name := range slices.Sorted(maps.Keys(current)) {
		have, want := stored[name], wanted[name]
		switch expired := bootstrapsecrets.HasExpired(current[name], time.Now()); {
		case expired && have != nil && isOwn(current[name]):
			err = deleteToken(ctx, secrets, have)
		case !expired && want != nil:
			err = writeToken(ctx, secrets, have, want)
		}
		if err != nil {
			return nil, fmt.Errorf("write Secret kube-system/%s: %w", name, err)
		}
		if token, signs := signingToken(current[name]); signs {
			signers = append(signers, token)
		}
	}
	return signers, nil
}

func deleteToken(ctx context.Context, secrets coreclient.SecretInterface, secret *corev1.Secret) error {
	err := secrets.Delete(ctx, secret.Name, *metav1.NewRVDeletionPrecondition(secret.ResourceVersion))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func writeToken(ctx context.Context, secrets coreclient.SecretInterface, have, want *corev1.Secret) error {
	if have == nil {
		_, err := secrets.Create(ctx, want, metav1.CreateOptions{})
		return err
	}
	next := have.DeepCopy()
	maps.Copy(next.Data, want.Data)
	if maps.EqualFunc(have.Data, next.Data, bytes.Equal) {
		return nil
	}
	_, err := secrets.Update(ctx, next, metav1.UpdateOptions{})
	return err
}

func isOwn(secret *corev1.Secret) bool { return secret.Labels[managedByLabel] == managedBy }

// signingToken returns the token of a Secret, if it is well-formed, meant for signing, and not expired.
func signingToken(secret *corev1.Secret) (token Token, signs bool) {
	field := func(key string) string { return bootstrapsecrets.GetData(secret, key) }
	token, err := ParseToken(bootstraputil.TokenFromIDAndSecret(field(bootstrapapi.BootstrapTokenIDKey), field(bootstrapapi.BootstrapTokenSecretKey)))
	if err != nil || secret.Name != bootstraputil.BootstrapTokenSecretName(token.id) {
		return Token{}, false
	}
	token.Description = field(bootstrapapi.BootstrapTokenDescriptionKey)
	token.Expires, _ = time.Parse(time.RFC3339, field(bootstrapapi.BootstrapTokenExpirationKey)) // zero for one that never expires
	for group := range strings.SplitSeq(field(bootstrapapi.BootstrapTokenExtraGroupsKey), ",") {
		if group != "" && group != Group {
			token.Groups = append(token.Groups, group)
		}
	}
	return token, field(bootstrapapi.BootstrapTokenUsageSigningKey) == "true" && !bootstrapsecrets.HasExpired(secret, time.Now())
}
