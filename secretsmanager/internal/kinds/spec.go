package kinds

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/internal/text"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

const (
	// maxNeeds bounds a list of references in one spec.
	maxNeeds = 1000
	maxText  = 1024
)

// Spec is a spec of any kind, validated and in normal form.
type Spec struct {
	record.Header
	Needs []Need
	// Key is the algorithm of a new key. It is empty if the kind makes none.
	Key pki.KeyAlgorithm
	// Credential means that the secret is no root and is made from nothing else, as tokens are. The
	// record of roots has its version too, so that a revoked one is known if it comes back.
	Credential bool
	// Companion is a further secret that comes with this one, or nil.
	Companion *Spec
	Logic
}

// Logic is the part of a pass that is particular to a kind.
type Logic interface {
	// Decide is pure: whatever takes randomness or a signature goes into the decision's Make.
	Decide(in *Situation) Decision
	// CheckRequest returns an error unless a rotation, with or without a successor, can be asked of the secret.
	CheckRequest(successor bool) error
	// ReadOffer checks the material of an adoption.
	ReadOffer(offer Offer, in *Situation) (Adoption, error)
}

// Need is one spec's reference to another secret.
type Need struct {
	Field, Name string
	// Signs means that the other secret signs this one.
	Signs bool

	kind record.Kind // An empty kind accepts any.
	kept bool        // The other is a CA that is trusted only while leaves are leaving it.
	user string      // A user that static tokens must have.
}

// userList is implemented by the logic of a kind that has users.
type userList interface{ hasUser(name string) bool }

// CheckSpec returns an error unless the other secret's spec is what the reference asks for.
func (n Need) CheckSpec(other *Spec) error {
	if err := n.checkKind(other.Kind); err != nil {
		return err
	}
	if users, ok := other.Logic.(userList); ok && n.user != "" && !users.hasUser(n.user) {
		return fmt.Errorf("%q has no user %q", n.Name, n.user)
	}
	return nil
}

// CheckRecord is CheckSpec for a secret that is only stored.
func (n Need) CheckRecord(other *record.Record) error {
	if err := n.checkKind(other.Kind); err != nil || n.user == "" {
		return err
	}
	_, err := TokenOf(other, n.user)
	return err
}

func (n Need) checkKind(kind record.Kind) error {
	if n.kind != "" && n.kind != kind {
		return fmt.Errorf("%q is of the kind %s, not %s", n.Name, kind, n.kind)
	}
	return nil
}

// BadNeed returns the error of a spec one of whose references is at fault.
func (s *Spec) BadNeed(need Need, err error) error {
	return &outcome.SpecError{Name: s.Name, Err: fmt.Errorf("field %s: %w", need.Field, err)}
}

func newSpec(name string, kind record.Kind, labels map[string]string, logic Logic) *Spec {
	t, _ := traitsOf(kind)
	return &Spec{Header: record.Header{Name: name, Kind: kind, Root: t.root, Labels: labels}, Logic: logic}
}

// need adds a reference, unless its name is empty.
func (s *Spec) need(need Need) {
	if need.Name != "" {
		s.Needs = append(s.Needs, need)
	}
}

// needAll adds references to a set of names.
func (s *Spec) needAll(field string, names []string, kind record.Kind) {
	names = slices.Clone(names)
	slices.Sort(names)
	for i, name := range slices.Compact(names) {
		s.Needs = append(s.Needs, Need{Field: field + "[" + strconv.Itoa(i) + "]", Name: name, kind: kind})
	}
}

// finish validates what all specs have in common, and hashes the spec with the kind's own fields.
func (s *Spec) finish(fields record.Fields) (*Spec, error) {
	if err := CheckName(s.Name); err != nil {
		return nil, fmt.Errorf("field Name: %w", err)
	}
	if err := CheckLabels(s.Labels); err != nil {
		return nil, fmt.Errorf("field Labels: %w", err)
	}
	s.Credential = !s.Root && len(s.Needs) == 0
	s.setHash(fields)
	return s, nil
}

func (s *Spec) setHash(fields record.Fields) {
	for _, need := range s.Needs {
		fields = fields.Text(need.Field, need.Name, need.user)
	}
	s.SpecHash = sha256.Sum256(fields.Text(s.Name, string(s.Kind)).Pairs(s.Labels))
}

// CheckName returns an error unless a spec may have the name.
func CheckName(name string) error {
	if len(name) > validation.DNS1123SubdomainMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%.300q is not a Secret name: up to 253 lower-case letters, digits, hyphens and dots", name)
	}
	if strings.HasPrefix(name, record.RootsPrefix) || strings.HasPrefix(name, record.AsidePrefix) {
		return fmt.Errorf("names that start with %q or %q are reserved", record.RootsPrefix, record.AsidePrefix)
	}
	return nil
}

// CheckLabels returns an error unless a caller may set the labels.
func CheckLabels(labels map[string]string) error {
	for key, value := range labels {
		if key == record.IdentityLabel || key == record.KindLabel {
			return fmt.Errorf("%q is reserved", key)
		}
		if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
			return fmt.Errorf("%.400q: %s", key+"="+value, problems[0])
		}
	}
	return nil
}

func checkDataKey(key string) error {
	if len(validation.IsConfigMapKey(key)) > 0 || strings.HasPrefix(key, record.HiddenPrefix) {
		return fmt.Errorf("%.300q is not a data key of letters, digits and -_. that does not start with %q", key, record.HiddenPrefix)
	}
	return nil
}

// CleanText trims text that goes into another format, and refuses what could not stay text there.
func CleanText(field string, value *string, forbidden string) error {
	*value = hostname.Trim(*value)
	switch {
	case len(*value) > maxText:
		return fmt.Errorf("field %s: has %d bytes, over the limit of %d", field, len(*value), maxText)
	case !text.Printable(*value):
		return fmt.Errorf("field %s: %q holds a line break or a control character, or is not UTF-8", field, *value)
	case strings.ContainsAny(*value, forbidden):
		return fmt.Errorf("field %s: %q may not hold any of %q", field, *value, forbidden)
	}
	return nil
}

func required(field string) error { return errors.New("field " + field + ": is required") }

// differences collects the ways in which stored material is off its spec.
type differences []string

func (d *differences) addIf(differs bool, what string) {
	if differs {
		*d = append(*d, what)
	}
}

func (d differences) String() string { return strings.Join(d, ", ") }
