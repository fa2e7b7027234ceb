package set

import (
	"context"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Get reads one secret live, and returns it if it can be used without its spec.
func Get(ctx context.Context, at Location, name string) (*record.Record, error) {
	answer, err := at.Store.Get(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case answer.Unreadable != nil:
		return nil, answer.Unreadable
	case answer.Secret == nil:
		return nil, fmt.Errorf("%q: %w", name, outcome.ErrNotFound)
	}
	r := record.Read(answer.Secret, at.Catalog)
	if err := r.UsableBy(at.Identity); err != nil {
		return nil, err
	}
	return r, r.CheckData()
}

// Finding is what an inventory says of one name.
type Finding struct {
	Name string
	Root bool
	// Record is nil if Err is set.
	Record *record.Record
	Err    error
}

// Inventory lists a set by name. It reads live only the roots that the list lacks.
func Inventory(ctx context.Context, at Location) ([]Finding, error) {
	s, err := Load(ctx, at)
	if err != nil {
		return nil, err
	}
	var unseen []*Entry
	for name := range s.Inputs(s.Roots) {
		if e := s.Entry(name); e.Absent() {
			unseen = append(unseen, e)
		}
	}
	if len(unseen) > 0 {
		s.Read(ctx, s.Roots)
		s.Read(ctx, unseen...)
	}
	findings := make([]Finding, 0, len(s.all))
	for _, e := range s.Sorted() {
		f := Finding{Name: e.Name, Root: s.IsRoot(e), Err: s.Unusable(e)}
		switch {
		case f.Err != nil:
		case e.Unreadable != nil:
			f.Err = e.Unreadable
		case e.Record != nil:
			f.Record = e.Record
		case f.Root:
			f.Err = LostRoot(e.Name, s.Roots.Name)
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings, nil
}
