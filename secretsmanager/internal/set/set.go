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

func (a Answer) name() string {
	if a.Unreadable != nil {
		return a.Unreadable.Name
	}
	return a.Secret.Name
}

// Location says where a set is, and how to read it.
type Location struct {
	Store    Store
	Identity string
	Catalog  record.Catalog
	// WantID is the ID that the caller knows the set by, or empty.
	WantID string
	// Memory may be nil.
	Memory *Memory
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

	// knownSince is the ReadAt of the first live read or write that found the present content.
	knownSince int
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

func sized(at Location, size int) *Set {
	s := &Set{Location: at, byName: make(map[string]*Entry, size), all: make([]*Entry, 0, size)}
	s.Roots = &Entry{Name: record.RootsPrefix + at.Identity}
	s.byName[s.Roots.Name] = s.Roots
	return s
}

// Load lists a set.
func Load(ctx context.Context, at Location) (*Set, error) {
	s := sized(at, 32)
	return s, s.list(ctx)
}

// list adds what the store lists to the picture. What was read live stays as it is.
func (s *Set) list(ctx context.Context) error {
	answers, err := s.Store.List(ctx, s.Identity)
	if err != nil {
		return fmt.Errorf("list secrets: %w", err)
	}
	s.ListedEmpty = len(answers) == 0
	for _, answer := range answers {
		if e := s.Entry(answer.name()); e.ReadAt == 0 {
			s.take(e, answer)
		}
	}
	s.Memory.afterList(s)
	s.addNamed(s.withRoots())
	return nil
}

// addNamed adds an entry for each secret that some records name.
func (s *Set) addNamed(entries []*Entry) {
	for _, e := range entries {
		if r := s.own(e); r != nil {
			for name := range r.Inputs {
				s.Entry(name)
			}
			for name := range r.Credentials {
				s.Entry(name)
			}
		}
	}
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
		e.Record = s.Memory.read(answer.Secret, s.Catalog)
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

// own returns an entry's record if it is one of this set's identity, or else nil.
func (s *Set) own(e *Entry) *record.Record {
	if e.Record == nil || e.Unreadable != nil || !e.Record.OwnedBy(s.Identity) {
		return nil
	}
	return e.Record
}

// Inputs returns the versions of other secrets that an entry's record was made from.
func (s *Set) Inputs(e *Entry) map[string]record.Version {
	// A record of roots under another name was made from nothing.
	if r := s.own(e); r != nil && r.Kind != record.RootsKind {
		return r.Inputs
	}
	return nil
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

// Errors returns the first failed read or write of some entries, by name. In an outage, all say the same.
func Errors(entries []*Entry) error {
	var first *Entry
	for _, e := range entries {
		if e.Err != nil && (first == nil || e.Name < first.Name) {
			first = e
		}
	}
	if first == nil {
		return nil
	}
	return first.Err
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
