package set

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// A record that is set aside belongs to no set, since an identity has no dot. Its annotation has the
// identity and the name that it had.
const (
	asideIdentity   = "set.aside"
	asideAnnotation = "planekeys.dev/set-aside-from"
)

// SetAside keeps the data of a record that is about to be overwritten or deleted under a name of its
// own, since it may be the last copy of some key. It returns that name, or "" if there is no data.
// It leaves any error in the entry.
func (s *Set) SetAside(ctx context.Context, e *Entry) string {
	data := e.content()
	if len(data) == 0 {
		return ""
	}
	// The name follows from the content, so a repeated call finds the copy made already.
	name := record.AsidePrefix + record.ShortHash(record.Fields(nil).Text(s.Identity, e.Name, record.Sum(data, data.Keys())))
	_, err := s.Store.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{record.IdentityLabel: asideIdentity},
			Annotations: map[string]string{asideAnnotation: s.Identity + "/" + e.Name},
		},
		Type: corev1.SecretTypeOpaque,
		Data: data,
	})
	if err != nil && !errors.Is(err, outcome.ErrConflict) {
		e.Fail(fmt.Errorf("set %q aside: %w", e.Name, err))
	}
	return name
}

// content returns all that the store holds under the entry's name, readable or not.
func (e *Entry) content() record.Data {
	switch {
	case e.Record == nil:
		return nil
	case e.Unreadable != nil:
		return e.Unreadable.Remains()
	}
	return e.Record.Secret.Data
}

// Asides returns the records that were set aside from this set.
func (s *Set) Asides(ctx context.Context) ([]*Entry, error) {
	answers, err := s.Store.List(ctx, asideIdentity)
	if err != nil {
		return nil, fmt.Errorf("list what was set aside: %w", err)
	}
	var asides []*Entry
	for _, answer := range answers {
		if answer.Unreadable == nil && strings.HasPrefix(answer.Secret.Annotations[asideAnnotation], s.Identity+"/") {
			asides = append(asides, &Entry{Name: answer.Secret.Name, Record: record.Unread(answer.Secret)})
		}
	}
	return asides, nil
}
