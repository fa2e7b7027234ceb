package secretsmanager

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

const (
	maxSpecs = 10_000
	maxDepth = 16
	// maxNeeds bounds a list of references in one spec.
	maxNeeds = 1000
	// ledgerEntry is what the ledger takes for a root beside its name.
	ledgerEntry = 32
)

// compile validates the specs and returns their nodes, each after the ones that it needs.
func compile(specs []Spec) ([]*node, error) {
	if len(specs) > maxSpecs {
		return nil, fmt.Errorf("%d specs are over the limit of %d in one call", len(specs), maxSpecs)
	}
	nodes := make([]*node, 0, len(specs)+8)
	for i, spec := range specs {
		if isNil(spec) {
			return nil, &SpecError{Err: fmt.Errorf("spec %d is nil", i)}
		}
		n, err := spec.compile()
		if err != nil {
			return nil, &SpecError{Name: spec.SecretName(), Err: err}
		}
		nodes = append(nodes, n)
		if n.kind == KindCA {
			nodes = append(nodes, bundleOf(n))
		}
	}
	g := graph{byName: make(map[string]*node, len(nodes)), depth: make(map[*node]int, len(nodes)), order: make([]*node, 0, len(nodes))}
	ledgerSize := 0
	for _, n := range nodes {
		if n.root {
			if ledgerSize += len(n.name) + ledgerEntry; ledgerSize > corev1.MaxSecretSize {
				return nil, &SpecError{Name: n.name, Err: errors.New("field Name: the record of roots would be over the limit of 1 MiB; use fewer roots or shorter names")}
			}
		}
		if g.byName[n.name] != nil {
			return nil, &SpecError{Name: n.name, Err: errors.New("field Name: another spec, or a CA's bundle, has the same name")}
		}
		g.byName[n.name] = n
	}
	for _, n := range nodes {
		if err := g.visit(n); err != nil {
			return nil, err
		}
	}
	return g.order, nil
}

type graph struct {
	byName map[string]*node
	depth  map[*node]int // -1 while the node is being visited
	order  []*node
}

func (g *graph) visit(n *node) error {
	if g.depth[n] > 0 {
		return nil
	}
	g.depth[n] = -1
	depth := 1
	for _, ref := range n.needs {
		target := g.byName[ref.name]
		if err := g.check(ref, target); err != nil {
			return ref.refuse(n, err)
		}
		if target != nil {
			if err := g.visit(target); err != nil {
				return err
			}
			if depth = max(depth, g.depth[target]+1); depth > maxDepth {
				return ref.refuse(n, fmt.Errorf("the chain of references is over the limit of %d", maxDepth))
			}
		}
	}
	g.depth[n] = depth
	g.order = append(g.order, n)
	return nil
}

func (g *graph) check(ref need, target *node) error {
	if target == nil {
		return checkName(ref.name)
	}
	if g.depth[target] < 0 {
		return fmt.Errorf("%q leads back to this spec", ref.name)
	}
	if err := ref.accepts(target.kind); err != nil {
		return err
	}
	if ref.user != "" && !target.judge.(ringJudge).keeper.(staticTokens).has(ref.user) {
		return fmt.Errorf("%q has no user %q", ref.name, ref.user)
	}
	return nil
}

func (ref need) accepts(kind Kind) error {
	if ref.kind != "" && ref.kind != kind {
		return fmt.Errorf("%q is of the kind %s, not %s", ref.name, kind, ref.kind)
	}
	return nil
}

func (ref need) refuse(n *node, err error) error {
	return &SpecError{Name: n.name, Err: fmt.Errorf("field %s: %w", ref.field, err)}
}
