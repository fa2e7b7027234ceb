package pass

import (
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
)

// arrange makes a task for each spec, and for each secret that a spec names. What is stored can put
// another spec in the place of the job's, so each round asks again.
func (p *pass) arrange() {
	specs := p.specsInForce()
	if p.order != nil && slices.Equal(specs, p.specs) {
		return
	}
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

// specsInForce returns the job's specs in order, with those that stored records put in their place.
func (p *pass) specsInForce() []*kinds.Spec {
	if p.job.Adoptions != nil {
		return p.job.Specs
	}
	var specs []*kinds.Spec
	for i, spec := range p.job.Specs {
		if later := p.laterSpec(spec); later != nil {
			if specs == nil {
				specs = slices.Clone(p.job.Specs)
			}
			specs[i] = later
		}
	}
	if specs == nil {
		return p.job.Specs
	}
	sorted, err := sortSpecs(specs)
	if err != nil {
		return p.job.Specs // The specs of two revisions do not fit together.
	}
	return sorted
}
