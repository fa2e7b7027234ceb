package set

import (
	"context"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Get reads one secret live, and returns it if it can be used without its spec.
func Get(ctx context.Context, at Location, name string) (*record.Record, error) {
	findings, err := GetAll(ctx, at, []string{name})
	if err != nil {
		return nil, err
	}
	return findings[0].Record, findings[0].Err
}

// GetAll is Get for several names, with at most one list. A finding has a record or an error.
func GetAll(ctx context.Context, at Location, names []string) ([]Finding, error) {
	s := sized(at, len(names))
	for _, name := range names {
		s.Entry(name)
	}
	asked := slices.Clone(s.all)
	s.Read(ctx, s.Roots)
	s.Read(ctx, asked...)

	needsSurvey := map[*Entry]bool{}
	for _, e := range asked {
		if e.Err == nil && !s.isPlainDependant(e) {
			needsSurvey[e] = true
		}
	}
	var v *Survey
	if len(needsSurvey) > 0 {
		// Any other record may be the only one that shows a root to be lost or rolled back.
		if err := s.list(ctx); err != nil {
			return nil, err
		}
		v = s.Confirm(ctx, func(e *Entry) bool { return needsSurvey[e] })
		if err := v.CheckID(); err != nil {
			return nil, err
		}
	}

	findings := make([]Finding, len(names))
	for i, name := range names {
		e := s.Lookup(name)
		f := Finding{Name: name, Err: e.Err}
		if needsSurvey[e] {
			f.Err = v.judgeByName(e)
		} else if e.Err == nil {
			f.Err = e.Record.CheckData()
		}
		if f.Err == nil {
			f.Record = e.Record
		}
		findings[i] = f
	}
	return findings, nil
}

// judgeByName is Judge for a name that a caller has asked for, and so believes to exist.
func (v *Survey) judgeByName(e *Entry) error {
	_, isCredential := v.facts.Credentials[e.Name]
	if e.Absent() && v.Incomplete() && !isCredential {
		if err := v.JudgeRoot(e); err != nil {
			return err
		}
	}
	return v.Judge(e)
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
