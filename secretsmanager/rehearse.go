package secretsmanager

import (
	"sync"
	"time"

	"github.com/planekeys/planekeys/pki"
)

// standIn is a throwaway CA with the constraints of a spec and of the specs above it.
type standIn struct {
	create      func() (*pki.CA, error)
	limitsNames bool
}

// rehearse returns the error of a spec that the CAs declared above it would refuse to sign. It has
// stand-ins sign, so that the rules are pki's own. That is public-key work, and so it is only for a
// pass that is about to write.
func rehearse(order []*slot, now time.Time) error {
	standIns := map[*slot]*standIn{}
	for _, s := range order {
		if s.node == nil || s.node.key == "" {
			continue
		}
		var issuer *standIn
		if len(s.inputs) > 0 {
			issuer = standIns[s.inputs[0]] // CA or Parent
		}
		switch j := s.node.judge.(type) {
		case *credential:
			if issuer != nil && issuer.limitsNames {
				if err := issuer.issue(*j.request, now); err != nil {
					return &SpecError{Name: s.name, Err: err}
				}
			}
		case ringJudge:
			if k, ok := j.keeper.(*authority); ok {
				if standIns[s] = newStandIn(k.req, issuer, now); issuer != nil {
					if _, err := standIns[s].create(); err != nil {
						return s.node.needs[0].refuse(s.node, err)
					}
				}
			}
		}
	}
	return nil
}

func newStandIn(req pki.CARequest, parent *standIn, now time.Time) *standIn {
	req.Key, req.Now = pki.Ed25519, now
	return &standIn{
		limitsNames: len(req.PermittedNames)+len(req.ExcludedNames) > 0 || parent != nil && parent.limitsNames,
		create: sync.OnceValues(func() (*pki.CA, error) {
			if parent == nil {
				return pki.NewCA(req)
			}
			ca, err := parent.create()
			if err != nil {
				return nil, err
			}
			return ca.NewIntermediate(req)
		}),
	}
}

func (s *standIn) issue(req pki.Request, now time.Time) error {
	ca, err := s.create()
	if err == nil {
		req.Key, req.Now = pki.Ed25519, now
		_, err = ca.Issue(req)
	}
	return err
}
