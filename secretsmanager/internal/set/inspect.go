package set

import (
	"context"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Get reads one secret live, and returns it if it can be used without its spec.
func Get(ctx context.Context, at Location, name string) (*record.Record, error) {
	s := sized(at, 1)
	e := s.Entry(name)
	s.Read(ctx, s.Roots)
	s.Read(ctx, e)
	if e.Err != nil {
		return nil, e.Err
	}
	if s.isPlainDependant(e) {
		return e.Record, e.Record.CheckData()
	}

	// Any other record may be the only one that shows a root to be lost or rolled back.
	if err := s.list(ctx); err != nil {
		return nil, err
	}
	v := s.Confirm(ctx, func(other *Entry) bool { return other == e })
	if err := v.CheckID(); err != nil {
		return nil, err
	}
	if e.Absent() && v.Incomplete() {
		if _, isCredential := v.facts.Credentials[name]; !isCredential && v.JudgeRoot(e) != nil {
			return nil, v.JudgeRoot(e)
		}
	}
	if err := v.Judge(e); err != nil {
		return nil, err
	}
	return e.Record, nil
}

// isPlainDependant reports whether an entry is one that the rest of the set has nothing to say about.
func (s *Set) isPlainDependant(e *Entry) bool {
	r, roots := s.own(e), s.own(s.Roots)
	if r == nil || roots == nil || r.Root || len(r.Inputs) == 0 || r.Untouchable != nil {
		return false
	}
	_, isRoot := roots.Inputs[e.Name]
	rightSet := s.WantID == "" || roots.Set.Lineage == s.WantID
	return !isRoot && rightSet
}

// Finding is what an inventory says of one name.
type Finding struct {
	Name string
	Root bool
	// Record is nil if there is none that this release may read.
	Record *record.Record
	Err    error
}

// Inventory lists a set by name. It reads live only to confirm a fault.
func Inventory(ctx context.Context, at Location) ([]Finding, error) {
	s, err := Load(ctx, at)
	if err != nil {
		return nil, err
	}
	v := s.Confirm(ctx, nil)
	if err := v.CheckID(); err != nil {
		return nil, err
	}
	findings := make([]Finding, 0, len(s.all))
	for _, e := range s.Sorted() {
		f := Finding{Name: e.Name, Root: v.MayBeRoot(e)}
		if e.Absent() && e.Err == nil && !f.Root {
			continue
		}
		f.Err = v.Judge(e)
		if s.Unusable(e) == nil && e.Unreadable == nil {
			f.Record = e.Record
		}
		findings = append(findings, f)
	}
	return findings, nil
}
