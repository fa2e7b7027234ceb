// Package set holds one operation's picture of a store: a list that may be stale, corrected by live
// reads in a safe order. It keeps the record of roots, and judges the health of a root.
// It knows neither kinds nor specs.
package set

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Store is secretsmanager.Store, with the records that it cannot read set apart from its failures.
type Store interface {
	List(ctx context.Context, identity string) ([]Answer, error)
	Get(ctx context.Context, name string) (Answer, error)
	Create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error)
	Update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error)
	Delete(ctx context.Context, secret *corev1.Secret) error
}

// Answer is what a store has under one name.
type Answer struct {
	// Secret is nil if there is none. With Unreadable, it is a stub with which the record can be
	// replaced, or nil if the store is not sure that the content is destroyed.
	Secret     *corev1.Secret
	Unreadable *outcome.UnreadableError
}

// Location says where a set is, and how to read it.
type Location struct {
	Store    Store
	Identity string
	Catalog  record.Catalog
}

// Entry is what one operation knows of one name.
type Entry struct {
	Name string
	// Record is nil if there is none. With Unreadable, it is the store's stub.
	Record     *record.Record
	Unreadable *outcome.UnreadableError
	// Err is a failed read or write. It lasts for the operation.
	Err error
	// ReadAt orders live reads and writes. It is zero for what only the list has shown.
	ReadAt int
	// Changes rises whenever something that was concluded from the entry may no longer hold.
	Changes int
}

// Absent reports whether the store has nothing under the name.
func (e *Entry) Absent() bool { return e.Record == nil && e.Unreadable == nil }

// Fail gives up on the entry for the rest of the operation.
func (e *Entry) Fail(err error) {
	e.Err = err
	e.Changes++
}

// Set is one operation's picture of a set.
type Set struct {
	Location
	// Roots is the record of roots.
	Roots *Entry
	// ListedEmpty means that the list showed nothing at all.
	ListedEmpty bool

	byName map[string]*Entry
	all    []*Entry
	clock  int // The ReadAt of the latest reads or writes.
}

// Blank returns a picture that knows nothing yet.
func Blank(at Location) *Set { return sized(at, 1) }

func sized(at Location, size int) *Set {
	s := &Set{Location: at, byName: make(map[string]*Entry, size), all: make([]*Entry, 0, size)}
	s.Roots = &Entry{Name: record.RootsPrefix + at.Identity}
	s.byName[s.Roots.Name] = s.Roots
	return s
}

// Load lists a set.
func Load(ctx context.Context, at Location) (*Set, error) {
	answers, err := at.Store.List(ctx, at.Identity)
	if err != nil {
		return nil, fmt.Errorf("list secrets: %w", err)
	}
	s := sized(at, len(answers)+1)
	s.ListedEmpty = len(answers) == 0
	for _, answer := range answers {
		if answer.Unreadable != nil {
			s.take(s.Entry(answer.Unreadable.Name), answer)
		} else {
			s.take(s.Entry(answer.Secret.Name), answer)
		}
	}
	return s, nil
}

// Entry returns the entry for a name, and adds it to the picture if need be.
func (s *Set) Entry(name string) *Entry {
	e := s.byName[name]
	if e == nil {
		e = &Entry{Name: name}
		s.byName[name] = e
		s.all = append(s.all, e)
	}
	return e
}

// Lookup returns the entry for a name, or nil if the picture has none.
func (s *Set) Lookup(name string) *Entry { return s.byName[name] }

// All returns the entries in any order, without the record of roots. The caller must not change the list.
func (s *Set) All() []*Entry { return s.all }

// Sorted returns the entries by name, without the record of roots.
func (s *Set) Sorted() []*Entry {
	return slices.SortedFunc(slices.Values(s.all), func(a, b *Entry) int { return strings.Compare(a.Name, b.Name) })
}

func (s *Set) withRoots() []*Entry { return append([]*Entry{s.Roots}, s.all...) }

// take puts a store's answer into an entry, unless the entry has it already.
func (s *Set) take(e *Entry, answer Answer) {
	if answer.Unreadable == nil && e.Unreadable == nil && e.shows(answer.Secret) {
		return
	}
	e.Record, e.Unreadable = nil, answer.Unreadable
	if answer.Secret != nil {
		e.Record = record.Read(answer.Secret, s.Catalog)
	}
	e.Changes++
}

func (e *Entry) shows(secret *corev1.Secret) bool {
	if e.Record == nil || secret == nil {
		return e.Record == nil && secret == nil
	}
	return e.Record.Secret.UID == secret.UID && e.Record.Secret.ResourceVersion == secret.ResourceVersion
}

// Unusable returns the error that keeps an operation from reading or replacing an entry's record.
// A record that is certainly destroyed has none.
func (s *Set) Unusable(e *Entry) error {
	switch {
	case e.Err != nil:
		return e.Err
	case e.Unreadable != nil && e.Record == nil:
		return e.Unreadable
	case e.Unreadable == nil && e.Record != nil:
		return e.Record.UsableBy(s.Identity)
	}
	return nil
}

// Inputs returns the versions of other secrets that an entry's record was made from.
func (s *Set) Inputs(e *Entry) map[string]record.Version {
	if e.Record == nil || !e.Record.OwnedBy(s.Identity) {
		return nil
	}
	return e.Record.Inputs
}

// Dependants returns, for each name, the stored secrets that were made from it.
func (s *Set) Dependants() map[string][]*Entry {
	dependants := map[string][]*Entry{}
	for _, e := range s.all {
		for name := range s.Inputs(e) {
			dependants[name] = append(dependants[name], e)
		}
	}
	return dependants
}

// NextLayer parts entries into those that can be dealt with now and those that must wait for others.
func NextLayer(entries []*Entry, waits func(*Entry) bool) (now, rest []*Entry) {
	for _, e := range entries {
		if waits(e) {
			rest = append(rest, e)
		} else {
			now = append(now, e)
		}
	}
	if len(now) == 0 { // Specs of different times can leave a cycle.
		return rest, nil
	}
	return now, rest
}

// Errors joins the failed reads and writes of some entries.
func Errors(entries []*Entry) error {
	var errs []error
	for _, e := range entries {
		errs = append(errs, e.Err)
	}
	return errors.Join(errs...)
}

// Retry starts an operation over while it loses races.
func Retry(operation func() error) (err error) {
	for range 20 {
		if err = operation(); !errors.Is(err, outcome.ErrConflict) {
			break
		}
	}
	return err
}
