package adopt

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// secretList is the Secrets of one namespace, by name.
type secretList map[string]*corev1.Secret

// secretsOf keeps the Secrets that are wanted. Those of several namespaces are of several clusters.
func secretsOf(secrets []corev1.Secret, wanted func(*corev1.Secret) bool) (secretList, error) {
	list := secretList{}
	var first *corev1.Secret
	for i := range secrets {
		s := &secrets[i]
		if !wanted(s) {
			continue
		}
		if first == nil {
			first = s
		}
		if s.Namespace != first.Namespace {
			return nil, fmt.Errorf("the Secrets are of the namespaces %q and %q: pass those of one control plane", first.Namespace, s.Namespace)
		}
		list[s.Name] = s
	}
	return list, nil
}

func secretNamed(name string) string { return fmt.Sprintf("Secret %q", name) }

// pair returns what as makes of two data keys of a Secret, or nil if there is no such Secret.
func (l secretList) pair(name, first, second string, as func(origin string, first, second []byte) *found) *found {
	if l[name] == nil {
		return nil
	}
	return as(secretNamed(name), l[name].Data[first], l[name].Data[second])
}

// data returns one value of a Secret, or nil.
func (l secretList) data(name, key string) []byte {
	if l[name] == nil {
		return nil
	}
	return l[name].Data[key]
}

// namespace returns that of the Secrets, or "" if there are none.
func (l secretList) namespace() string {
	for _, s := range l {
		return s.Namespace
	}
	return ""
}
