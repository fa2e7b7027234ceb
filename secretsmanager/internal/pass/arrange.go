package pass

import (
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
	"github.com/planekeys/planekeys/secretsmanager/internal/set"
)

// arrange makes a task for each spec, and for each secret that a spec names.
func (p *pass) arrange(specs []*kinds.Spec) {
	earlier := p.byName
	p.specs, p.order, p.byName = specs, make([]*task, 0, len(specs)), make(map[string]*task, len(specs))
	add := func(name string) *task {
		t := p.byName[name]
		if t != nil {
			return t
		}
		t = &task{Entry: p.set.Entry(name), adoption: p.job.Adoptions[name]}
		if was := earlier[name]; was != nil {
			t.progress = was.progress
		}
		p.byName[name] = t
		p.order = append(p.order, t)
		return t
	}
	for _, spec := range specs {
		inputs := make([]*task, len(spec.Needs))
		for i, need := range spec.Needs {
			inputs[i] = add(need.Name)
		}
		t := add(spec.Name)
		t.spec, t.inputs = spec, inputs
		for _, input := range inputs {
			input.neededBy = append(input.neededBy, t)
		}
	}
}

// specsInForce returns the job's specs in order, as what is stored amends them: a later revision puts
// its own spec in the place of ours, and a move between CAs adds inputs. Each round asks again.
func (p *pass) specsInForce() []*kinds.Spec {
	specs := p.job.Specs
	if p.job.Adoptions != nil {
		return specs
	}
	specs = sortedOr(p.withLaterSpecs(specs), specs)
	return sortedOr(kinds.Bridge(specs, storedSet{p.survey}, p.job.Now.Unix()), specs)
}

// withLaterSpecs returns nil if no later revision has changed a spec.
func (p *pass) withLaterSpecs(ours []*kinds.Spec) (specs []*kinds.Spec) {
	for i, spec := range ours {
		if later := p.laterSpec(spec); later != nil {
			if specs == nil {
				specs = slices.Clone(ours)
			}
			specs[i] = later
		}
	}
	return specs
}

// sortedOr returns amended specs in order, or the others if there are none or they do not fit together.
func sortedOr(amended, others []*kinds.Spec) []*kinds.Spec {
	if amended == nil {
		return others
	}
	sorted, err := sortSpecs(amended)
	if err != nil {
		return others
	}
	return sorted
}

func sameSpec(a, b *kinds.Spec) bool {
	return a == b || (a.SpecHash == b.SpecHash && slices.Equal(a.Needs, b.Needs))
}

// storedSet shows a survey to package kinds.
type storedSet struct{ survey *set.Survey }

func (s storedSet) Record(name string) *record.Record {
	e := s.survey.Lookup(name)
	if e == nil || e.Unreadable != nil || s.survey.Unusable(e) != nil {
		return nil
	}
	return e.Record
}

func (s storedSet) IsFaultyRoot(name string) bool {
	e := s.survey.Lookup(name)
	return e != nil && s.survey.MayBeRoot(e) && s.survey.JudgeRoot(e) != nil
}

func (s storedSet) HasDependants(name string) bool { return s.survey.HasDependants(name) }

func (s storedSet) Dependants(name string) (records []*record.Record) {
	for _, e := range s.survey.Dependants(name) {
		if e.Record != nil {
			records = append(records, e.Record)
		}
	}
	return records
}
