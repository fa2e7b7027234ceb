package kinds

import (
	"sync"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
)

// standIn is a throwaway CA with the constraints of a spec and of the specs above it.
type standIn struct {
	create      func() (*pki.CA, error)
	limitsNames bool
	// signsAnyCA means that it is a root with no constraints.
	signsAnyCA bool
}

// signed is implemented by the logic of a kind that a CA signs.
type signed interface {
	// rehearse has a stand-in, which may be nil, sign the secret. A CA returns its own stand-in.
	rehearse(spec *Spec, issuer *standIn, now time.Time) (*standIn, error)
}

// Rehearse returns the error of a spec that the CAs declared above it would refuse to sign. The specs
// come each after those that it needs. It has stand-ins sign, so that the rules are pki's own. That is
// public-key work, and so it is only for a pass that is about to write.
func Rehearse(specs []*Spec, now time.Time) (err error) {
	standIns := map[string]*standIn{}
	for _, spec := range specs {
		logic, ok := spec.Logic.(signed)
		if !ok {
			continue
		}
		var issuer *standIn
		for _, need := range spec.Needs {
			if need.Signs && need.Field != fieldFormerCA {
				issuer = standIns[need.Name]
			}
		}
		if standIns[spec.Name], err = logic.rehearse(spec, issuer, now); err != nil {
			return err
		}
	}
	return nil
}

func (l caLogic) rehearse(spec *Spec, parent *standIn, now time.Time) (*standIn, error) {
	req := l.authority.req
	req.Key, req.Now = pki.Ed25519, now
	own := &standIn{limitsNames: len(req.PermittedNames)+len(req.ExcludedNames) > 0}
	if parent == nil {
		own.signsAnyCA = !own.limitsNames && req.MaxPathLen == nil
		own.create = sync.OnceValues(func() (*pki.CA, error) { return pki.NewCA(req) })
		return own, nil
	}
	own.limitsNames = own.limitsNames || parent.limitsNames
	own.create = sync.OnceValues(func() (*pki.CA, error) {
		ca, err := parent.create()
		if err != nil {
			return nil, err
		}
		return ca.NewIntermediate(req)
	})
	if parent.signsAnyCA {
		return own, nil
	}
	if _, err := own.create(); err != nil {
		return nil, spec.BadNeed(spec.Needs[0], err)
	}
	return own, nil
}

func (c *credential) rehearse(spec *Spec, issuer *standIn, now time.Time) (*standIn, error) {
	if issuer == nil || !issuer.limitsNames {
		return nil, nil
	}
	ca, err := issuer.create()
	if err == nil {
		req := *c.request
		req.Key, req.Now = pki.Ed25519, now
		_, err = ca.Issue(req)
	}
	if err != nil {
		return nil, &outcome.SpecError{Name: spec.Name, Err: err}
	}
	return nil, nil
}
