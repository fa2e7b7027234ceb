package pass

import (
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// handOutRequest gives the job's request to the tasks that it names.
func (p *pass) handOutRequest() error {
	req := p.job.Request
	if req == nil {
		return nil
	}
	for _, name := range p.job.Rotate {
		t := p.byName[name]
		if t == nil || t.spec == nil {
			return outcome.Refusal(name, "it is not among the specs")
		}
		_, hasSuccessor := req.Successors[name]
		if err := t.spec.CheckRequest(hasSuccessor); err != nil {
			return outcome.Refusal(name, "%w", err)
		}
		t.request = req
	}
	for name := range req.Successors {
		if t := p.byName[name]; t == nil || t.request == nil {
			return outcome.Refusal(name, "it has a successor, but is not among the names")
		}
	}
	return nil
}

// stopEarlyAdvances fails each step of a rotation that a stored dependant is not ready for.
func (p *pass) stopEarlyAdvances() {
	var dependants map[string][]*set.Entry
	for _, t := range p.order {
		if !t.decision.Advances {
			continue
		}
		if dependants == nil {
			dependants = p.dependants()
		}
		if behind := p.lagging(t.Entry, dependants); len(behind) > 0 {
			t.Fail(fmt.Errorf("%q cannot enter %s: %w: %d dependants are behind it, such as %q; run Generate with their specs, or Cleanup",
				t.Name, t.request.To, outcome.ErrLagging, len(behind), behind[:min(len(behind), 5)]))
			t.decision = new(failed(t.Err))
		}
	}
}

// dependants returns, for each name, the stored secrets that were made from it or are meant to be.
func (p *pass) dependants() map[string][]*set.Entry {
	dependants := p.set.Dependants()
	for _, t := range p.order {
		for _, user := range t.neededBy {
			if !user.Absent() {
				dependants[t.Name] = append(dependants[t.Name], user.Entry)
			}
		}
	}
	return dependants
}

// lagging returns the names of the secrets that are made from a root, directly or not, and were made
// from an earlier version of their input.
func (p *pass) lagging(root *set.Entry, dependants map[string][]*set.Entry) []string {
	var behind []string
	visited := map[*set.Entry]bool{root: true}
	for queue := []*set.Entry{root}; len(queue) > 0; queue = queue[1:] {
		input := queue[0]
		for _, e := range dependants[input.Name] {
			if input.Record == nil || p.set.Inputs(e)[input.Name] != input.Record.Version {
				behind = append(behind, e.Name)
			}
			if !visited[e] {
				visited[e] = true
				queue = append(queue, e)
			}
		}
	}
	slices.Sort(behind)
	return slices.Compact(behind)
}
