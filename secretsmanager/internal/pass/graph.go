package pass

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
)

const (
	maxDepth = 16
	// notedSize is what the record of roots takes for a root beside its name.
	notedSize = 32
)

// Order adds the specs' companions, checks the references, and returns each spec after those that it needs.
func Order(declared []*kinds.Spec) ([]*kinds.Spec, error) {
	specs := make([]*kinds.Spec, 0, len(declared)+8)
	for _, spec := range declared {
		specs = append(specs, spec)
		if spec.Companion != nil {
			specs = append(specs, spec.Companion)
		}
	}
	if err := checkNotedSize(specs); err != nil {
		return nil, err
	}
	return sortSpecs(specs)
}

func checkNotedSize(specs []*kinds.Spec) error {
	size := 0
	for _, spec := range specs {
		if spec.Root || spec.Credential {
			size += len(spec.Name) + notedSize
		}
		if size > corev1.MaxSecretSize {
			return &outcome.SpecError{Name: spec.Name, Err: errors.New("field Name: the record of roots would be over the limit of 1 MiB; use fewer roots, tokens and passwords, or shorter names")}
		}
	}
	return nil
}

func sortSpecs(specs []*kinds.Spec) ([]*kinds.Spec, error) {
	g := graph{byName: make(map[string]*vertex, len(specs)), order: make([]*kinds.Spec, 0, len(specs))}
	vertices := make([]vertex, len(specs))
	for i, spec := range specs {
		if g.byName[spec.Name] != nil {
			return nil, &outcome.SpecError{Name: spec.Name, Err: errors.New("field Name: another spec, or a CA's bundle, has the same name")}
		}
		vertices[i].spec = spec
		g.byName[spec.Name] = &vertices[i]
	}
	for i := range vertices {
		if err := g.visit(&vertices[i]); err != nil {
			return nil, err
		}
	}
	return g.order, nil
}

type graph struct {
	byName map[string]*vertex
	order  []*kinds.Spec
}

type vertex struct {
	spec     *kinds.Spec
	visiting bool
	depth    int // It is zero until the vertex has been visited.
}

func (g *graph) visit(v *vertex) error {
	if v.depth > 0 {
		return nil
	}
	v.visiting = true
	depth := 1
	for _, need := range v.spec.Needs {
		target := g.byName[need.Name]
		if err := checkNeed(need, target); err != nil {
			return v.spec.BadNeed(need, err)
		}
		if target == nil {
			continue
		}
		if err := g.visit(target); err != nil {
			return err
		}
		depth = max(depth, target.depth+1)
		if depth > maxDepth {
			return v.spec.BadNeed(need, fmt.Errorf("the chain of references is over the limit of %d", maxDepth))
		}
	}
	v.visiting, v.depth = false, depth
	g.order = append(g.order, v.spec)
	return nil
}

func checkNeed(need kinds.Need, target *vertex) error {
	switch {
	case target == nil:
		return kinds.CheckName(need.Name)
	case target.visiting:
		return fmt.Errorf("%q leads back to this spec", need.Name)
	}
	return need.CheckSpec(target.spec)
}
