package publish

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	// maxCopies has room for All of 10,000 CAs, each with its bundle, and for 10,000 more.
	maxCopies = 30_000
	// hiddenPrefix starts the data keys that are the manager's own.
	hiddenPrefix = "planekeys."
)

// Copy declares one Secret or ConfigMap in the target. It is never modified.
type Copy struct {
	// Name defaults to From.
	Name string
	// From names a secret of the source. Data takes its place for what no manager keeps, such as a
	// user's cloud credentials. Data has no version, so the last publisher to write it wins.
	From string
	Data secretsmanager.Material

	// Keys chooses data keys. It defaults to all that consumers read, except ca.key: a CA's private
	// key is copied only if Keys or Rename names it. Without leaves keys out, and Rename maps the
	// source's names to the copy's. Naming a key that the source lacks is an error.
	Keys, Without []string
	Rename        map[string]string

	// Type defaults to Opaque.
	Type                corev1.SecretType
	Labels, Annotations map[string]string
	// ChecksumAnnotation names an annotation, such as "checksum/data", that gets [Entry.Checksum].
	ChecksumAnnotation string
	// Owner must be in the target's cluster, and in its namespace if it has one.
	Owner *metav1.OwnerReference
	// Immutable makes an immutable copy for each content, named Name and a hash: see [Entry.Object].
	Immutable bool
}

// All returns a copy of each secret of a result under its own name, to deploy a whole set to another
// store or namespace. The other fields are those of like. A secret that failed is among them, so
// that its copy is reported and not pruned.
func All(result *secretsmanager.Result, like Copy) ([]Copy, error) {
	if result == nil {
		return nil, errors.New("publish: the result is nil")
	}
	copies := make([]Copy, len(result.Steps))
	for i, step := range result.Steps {
		copies[i] = like
		copies[i].Name, copies[i].From = step.Name, step.Name
	}
	return copies, nil
}

// Mirror returns a copy of the name, type and data of the one Secret that a search has found, such
// as a hosting cluster's wildcard certificate. It returns none for none, and an error for several.
func Mirror(found ...corev1.Secret) ([]Copy, error) {
	switch len(found) {
	case 0:
		return nil, nil
	case 1:
		return []Copy{{Name: found[0].Name, Type: found[0].Type, Data: found[0].Data}}, nil
	}
	return nil, fmt.Errorf("publish: expected at most one Secret to mirror, and got %d, among them %q and %q", len(found), found[0].Name, found[1].Name)
}

func (c Copy) name() string { return cmp.Or(c.Name, c.From) }

// validateAll finds the mistakes that do not depend on the sources.
func validateAll(copies []Copy) error {
	if len(copies) == 0 || len(copies) > maxCopies {
		return fmt.Errorf("publish: got %d copies, and takes 1 to %d; Withdraw deletes all", len(copies), maxCopies)
	}
	seen := make(map[string]bool, len(copies))
	for _, c := range copies {
		err := c.validate()
		if seen[c.name()] {
			err = errors.New("field Name: two copies have it")
		}
		if err != nil {
			return &secretsmanager.SpecError{Name: c.name(), Err: err}
		}
		seen[c.name()] = true
	}
	return nil
}

func (c Copy) validate() error {
	if (c.From == "") == (len(c.Data) == 0) {
		return errors.New("fields From and Data: exactly one must be set and not empty")
	}
	var errs field.ErrorList
	invalid := func(path, value string, problems ...string) {
		if len(problems) > 0 {
			errs = append(errs, field.Invalid(field.NewPath(path), fmt.Sprintf("%.100s", value), strings.Join(problems, "; ")))
		}
	}
	name := c.name()
	if c.Immutable && name != "" {
		name = hashedName(name, "", nil)
	}
	invalid("Name", c.name(), validation.IsDNS1123Subdomain(name)...)
	for _, key := range slices.Concat(c.Keys, slices.Collect(maps.Keys(c.Rename)), slices.Collect(maps.Values(c.Rename))) {
		if strings.HasPrefix(key, hiddenPrefix) {
			invalid("Keys or Rename", key, "keys that start with "+hiddenPrefix+" are never published")
		}
	}
	annotations := c.annotations("")
	errs = append(errs, metavalidation.ValidateLabels(c.Labels, field.NewPath("Labels"))...)
	errs = append(errs, apivalidation.ValidateAnnotations(annotations, field.NewPath("Annotations"))...)
	if _, ok := c.Labels[secretsmanager.IdentityLabel]; ok {
		invalid("Labels", secretsmanager.IdentityLabel, "the publisher sets it")
	}
	if _, ok := annotations[recordAnnotation]; ok {
		invalid("Annotations", recordAnnotation, "the publisher sets it")
	}
	if c.Owner != nil {
		errs = append(errs, apivalidation.ValidateOwnerReferences([]metav1.OwnerReference{*c.Owner}, field.NewPath("Owner"))...)
	}
	if len(errs) > 0 {
		return fmt.Errorf("field %w", errs[0])
	}
	return nil
}

func (c Copy) annotations(checksum string) map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, c.Annotations)
	if c.ChecksumAnnotation != "" {
		annotations[c.ChecksumAnnotation] = checksum
	}
	return annotations
}
