package dirstore

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	format = 1
	// maxFileSize leaves room for a secret of 1 MiB in base64, and for its metadata.
	maxFileSize = 4 << 20
	// maxFileName is the longest name that common file systems take.
	maxFileName = 255
)

var (
	errTooLarge = errors.New("the file is over the limit of 4 MiB")
	// errStray marks what is certainly no record, so that List passes over it. It still takes its name.
	errStray = errors.New("it is not a file of this store")
)

// record is the content of a file. The secret's name is in the file's name alone.
type record struct {
	Format          int                     `json:"format"`
	UID             string                  `json:"uid"`
	Version         string                  `json:"version"`
	Labels          map[string]string       `json:"labels,omitempty"`
	Annotations     map[string]string       `json:"annotations,omitempty"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
	Type            corev1.SecretType       `json:"type,omitempty"`
	Immutable       *bool                   `json:"immutable,omitempty"`
	Data            map[string][]byte       `json:"data,omitempty"`
}

// checkName admits the names that Kubernetes does. They hold no separator, do not start with a
// dot, and stay distinct on a file system that ignores case.
func checkName(name string) error {
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return fmt.Errorf("secret name %.40q... is over the limit of 253 characters", name)
	}
	if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
		return fmt.Errorf("secret name %q: %s", name, problems[0])
	}
	if !filepath.IsLocal(fileName(name)) {
		return fmt.Errorf("secret name %q is reserved on this operating system", name)
	}
	return nil
}

func fileName(name string) string {
	if len(name)+len(".json") > maxFileName {
		return name + ".j"
	}
	return name + ".json"
}

// secretName undoes fileName. The result has yet to pass checkName.
func secretName(file string) (string, bool) {
	name := strings.TrimSuffix(file, filepath.Ext(file))
	return name, fileName(name) == file
}

func encode(secret *corev1.Secret, uid, version string) ([]byte, error) {
	raw, err := json.MarshalIndent(record{
		Format: format, UID: uid, Version: version,
		Labels: secret.Labels, Annotations: secret.Annotations, OwnerReferences: secret.OwnerReferences,
		Type: secret.Type, Immutable: secret.Immutable, Data: secret.Data,
	}, "", "  ")
	if len(raw) >= maxFileSize {
		return nil, errTooLarge
	}
	return append(raw, '\n'), err
}

// decode parses a file. Its error is a *DamagedError, and never quotes the content as those of
// package json do.
func decode(name string, raw []byte) (*corev1.Secret, error) {
	var r record
	decoded, err := text.Decode(raw)
	if err == nil {
		err = json.Unmarshal(decoded, &r) // fills in Format even if another member does not fit
	}
	damaged := &secretsmanager.DamagedError{Name: name}
	var syntax *json.SyntaxError
	switch {
	case errors.As(err, &syntax):
		damaged.Err = fmt.Errorf("%s is not valid JSON at byte %d", fileName(name), syntax.Offset)
		damaged.Stub, damaged.Remains = stub(name, raw), secretsmanager.Material{"file": bytes.Clone(raw)}
	case r.Format > format:
		damaged.Err = fmt.Errorf("%s has the newer format %d and this program reads format %d: upgrade it", fileName(name), r.Format, format)
	case r.Format != format && len(decoded) > 0 && !bytes.Contains(decoded, []byte(secretsmanager.IdentityLabel)):
		damaged.Err = fmt.Errorf("%s has no format number, so %w", fileName(name), errStray)
	case r.Format != format:
		damaged.Err = fmt.Errorf("%s has no format number", fileName(name))
	case err != nil:
		damaged.Err = fmt.Errorf("%s has a value of the wrong type, or data that is not base64", fileName(name))
		damaged.Stub, damaged.Remains = stub(name, raw), secretsmanager.Material{"file": bytes.Clone(raw)}
	default:
		if r.UID == "" || r.Version == "" { // edited out by hand; the secret itself is whole
			r.UID, r.Version = cmp.Or(r.UID, digest(raw)), cmp.Or(r.Version, digest(raw))
		}
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name: name, UID: types.UID(r.UID), ResourceVersion: r.Version,
				Labels: r.Labels, Annotations: r.Annotations, OwnerReferences: r.OwnerReferences,
			},
			Type: r.Type, Immutable: r.Immutable, Data: r.Data,
		}, nil
	}
	return nil, damaged
}

// stub is good for replacing these very bytes, and no longer once someone has restored the file.
func stub(name string, raw []byte) *corev1.Secret {
	id := digest(raw)
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(id), ResourceVersion: id}}
}

func digest(raw []byte) string { return fmt.Sprintf("%.16x", sha256.Sum256(raw)) }
