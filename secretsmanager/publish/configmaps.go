package publish

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

// NewForConfigMaps is [New] for a publisher whose copies are ConfigMaps in a namespace. They can hold
// only what is public: the source's keys ca.crt, bundle.crt, chain.crt, tls.crt, signing.pub,
// ssh-publickey and authorized_keys. Any other is refused, and so is a Type.
func NewForConfigMaps(name string, source Source, client corev1client.ConfigMapsGetter, namespace string) (*Publisher, error) {
	if client == nil {
		return nil, errors.New("publish: the client is nil")
	}
	if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
		return nil, fmt.Errorf("publish: namespace %.100q: %s", namespace, strings.Join(problems, "; "))
	}
	p, err := New(name, source, configMaps{client.ConfigMaps(namespace), namespace})
	if err != nil {
		return nil, err
	}
	p.public = true
	return p, nil
}

// configMaps shows ConfigMaps as Opaque Secrets. It is not exported, lest a manager keep keys in it.
type configMaps struct {
	client    corev1client.ConfigMapInterface
	namespace string
}

func (c configMaps) List(ctx context.Context, identity string) ([]*corev1.Secret, error) {
	list, err := c.client.List(ctx, metav1.ListOptions{LabelSelector: secretsmanager.IdentityLabel + "=" + identity})
	if err != nil {
		return nil, fmt.Errorf("list ConfigMaps in %s: %w", c.namespace, err)
	}
	secrets := make([]*corev1.Secret, len(list.Items))
	for i := range list.Items {
		secrets[i] = asSecret(&list.Items[i])
	}
	return secrets, nil
}

func (c configMaps) Get(ctx context.Context, name string) (*corev1.Secret, error) {
	configMap, err := c.client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, c.failed("get", name, err)
	}
	return asSecret(configMap), nil
}

func (c configMaps) Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	fresh := asConfigMap(secret, nil)
	fresh.ResourceVersion, fresh.UID = "", ""
	configMap, err := c.client.Create(ctx, fresh, metav1.CreateOptions{})
	if err != nil {
		return nil, c.failed("create", secret.Name, err)
	}
	return asSecret(configMap), nil
}

func (c configMaps) Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	// Only the stored object tells which keys someone put under binaryData.
	configMap, err := c.client.Get(ctx, secret.Name, metav1.GetOptions{})
	if err == nil {
		configMap, err = c.client.Update(ctx, asConfigMap(secret, configMap.BinaryData), metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, c.failed("update", secret.Name, err)
	}
	return asSecret(configMap), nil
}

func (c configMaps) Delete(ctx context.Context, secret *corev1.Secret) error {
	seen := metav1.Preconditions{UID: &secret.UID, ResourceVersion: &secret.ResourceVersion}
	if err := c.client.Delete(ctx, secret.Name, metav1.DeleteOptions{Preconditions: &seen}); err != nil {
		return c.failed("delete", secret.Name, err)
	}
	return nil
}

func (c configMaps) failed(verb, name string, err error) error {
	switch {
	case apierrors.IsNotFound(err) && verb != "create": // there it is the namespace that is missing
		err = fmt.Errorf("%w: %w", secretsmanager.ErrNotFound, err)
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		err = fmt.Errorf("%w: %w", secretsmanager.ErrConflict, err)
	}
	return fmt.Errorf("%s ConfigMap %s/%s: %w", verb, c.namespace, name, err)
}

func asSecret(configMap *corev1.ConfigMap) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: configMap.ObjectMeta, Type: corev1.SecretTypeOpaque, Immutable: configMap.Immutable, Data: map[string][]byte{}}
	maps.Copy(secret.Data, configMap.BinaryData)
	for key, value := range configMap.Data {
		secret.Data[key] = []byte(value)
	}
	return secret
}

func asConfigMap(secret *corev1.Secret, binary map[string][]byte) *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{ObjectMeta: secret.ObjectMeta, Immutable: secret.Immutable, Data: map[string]string{}, BinaryData: map[string][]byte{}}
	for key, value := range secret.Data {
		if _, was := binary[key]; was || !utf8.Valid(value) {
			configMap.BinaryData[key] = value
		} else {
			configMap.Data[key] = string(value)
		}
	}
	return configMap
}
