package set

import (
	"context"
	"slices"
)

// Reads collects the live reads that are still missing before a finding can be believed.
type Reads struct {
	wanted []*Entry
	// isWanted has the entries of wanted, and mustWait those that have to be read after another.
	isWanted, mustWait map[*Entry]bool
}

// Once asks for an entry to have been read.
func (o *Reads) Once(e *Entry) {
	if e.ReadAt == 0 {
		o.want(e)
	}
}

// InOrder asks for the second entry to have been read after the first had its present content.
func (o *Reads) InOrder(first, second *Entry) {
	switch {
	case first.Err != nil:
	case first.ReadAt == 0:
		o.want(first)
		o.mustWait[second] = true
	case second.ReadAt <= first.knownSince:
		o.want(second)
	}
}

// around asks for the inner entry to have been read between two reads that found the outer the same.
func (o *Reads) around(outer, inner *Entry) {
	o.InOrder(outer, inner)
	if inner.ReadAt > outer.knownSince && inner.knownSince >= outer.ReadAt {
		o.want(outer)
	}
}

func (o *Reads) want(e *Entry) {
	if e.Err != nil || o.isWanted[e] {
		return
	}
	if o.isWanted == nil {
		o.isWanted, o.mustWait = map[*Entry]bool{}, map[*Entry]bool{}
	}
	o.wanted = append(o.wanted, e)
	o.isWanted[e] = true
}

// Next returns the reads that wait for no other, or all of them if each does.
func (o *Reads) Next() []*Entry {
	now := slices.DeleteFunc(slices.Clone(o.wanted), func(e *Entry) bool { return o.mustWait[e] })
	if len(now) == 0 {
		return o.wanted
	}
	return now
}

// Prove asks for the reads that tell a fault of an entry from a race. A secret must have been read
// after any that names a version of it. Then a dependant that is ahead of its input proves a loss.
// Noted says whether the record of roots has a say about the entry.
func (v *Survey) Prove(e *Entry, noted bool, reads *Reads) {
	reads.Once(e)
	for _, witness := range v.witnesses[e] {
		reads.InOrder(witness, e)
	}
	switch {
	case !noted:
	case v.IsStranger(e):
		// Another manager may have given the lineage up, and started a new one.
		reads.around(v.Roots, e)
	default:
		reads.InOrder(v.Roots, e)
	}
}

// ProveRoots asks for the reads that tell a lost or outdated record of roots from a race.
func (v *Survey) ProveRoots(reads *Reads) {
	reads.Once(v.Roots)
	if v.earlierLife != nil && v.earlierLife != v.Roots {
		reads.InOrder(v.earlierLife, v.Roots)
	}
}

// maxProofs bounds the rounds of reading in Confirm, in case other writers never pause.
const maxProofs = 32

// Confirm reads until every fault that the survey finds rests on live reads, and returns the survey
// that holds then. Among says which entries matter. It may be nil for all.
func (s *Set) Confirm(ctx context.Context, among func(*Entry) bool) *Survey {
	for range maxProofs {
		v := s.Survey()
		var reads Reads
		if v.CheckID() != nil || v.earlierLife != nil {
			v.ProveRoots(&reads)
		}
		for _, e := range s.all {
			if among != nil && !among(e) {
				continue
			}
			isReplacedRoot := v.IsRoot(e) && v.IsStranger(e)
			if len(v.witnesses[e]) > 0 || isReplacedRoot || v.isStrangeCredential(e) {
				v.Prove(e, true, &reads)
			}
		}
		next := reads.Next()
		if len(next) == 0 {
			return v
		}
		s.Read(ctx, next...)
	}
	return s.Survey()
}
