package secretsmanager

import (
	"context"
	"errors"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/pass"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Adoption brings existing key material into a set.
type Adoption struct {
	Spec Spec
	// Data is the material that signs, encrypts or is presented now, under the data keys of its kind:
	//
	//	CA              ca.crt and ca.key, or tls.crt and tls.key; ancestors may follow or be in chain.crt
	//	signing key     signing.key, and optionally signing.pub
	//	SSH key         ssh-privatekey, and optionally authorized_keys
	//	encryption key  encryption-config.yaml, or the result of Unencrypted
	//	static tokens   static_tokens.csv
	//	certificate     tls.crt and tls.key
	//	kubeconfig      tls.crt and tls.key, or server, or both
	//	basic auth      password
	//	TLS-auth key    vpn.tlsauth
	//
	// A CA without its key signs through [WithSigners], or not at all. Further CAs in ca.crt, all
	// in bundle.crt, and further public keys stay trusted through rotations: see [Rotation.Exclusive]. A
	// ca.crt that is only a chain makes no ancestor trusted, so pass the file that verifiers read as
	// bundle.crt too. A CA's successors keep its lifetime, unless the spec sets one. A kubeconfig goes
	// on dialling the given server, also through renewals, until its spec names another than it does now.
	Data Material
	// Next and Previous are for material that is being rotated: the generation that is accepted but
	// not yet used, or those that are still accepted. The secret is then in PhaseTrust or PhaseSwitch
	// of a rotation that the first ID takes over.
	Next     Material
	Previous []Material
	// Version is for material from a published copy, which has it. The secret then goes on in that
	// lineage, and a copy that is older than the set remembers is refused.
	Version Version
}

// Adopt stores existing material, which Generate then keeps and uses. It checks all adoptions before
// it writes any, and repeating it changes nothing.
//
// It never displaces a sound root: one with other keys is refused ([ErrRefused]), and moving to them
// is a [Rotation] with a successor. It does restore a root that is lost or damaged, and keeps what
// was there as [Retired]. A stored CA takes in its renewed certificate, and its key if it had
// none. A Secret that has the spec's name and belongs to no set is taken over in place, provided that
// it is mutable and holds the very material that is adopted. A root then loses its owners, since
// garbage collection would take the key with them.
//
// A leaf takes the place of a stored one only if it was issued later. If its CA cannot sign, it is
// kept until it is due even though it is off its spec, and the difference is pending.
func (m *Manager) Adopt(ctx context.Context, adoptions ...Adoption) (*Plan, error) {
	return m.adopt(ctx, adoptions, false)
}

// PlanAdoption returns what Adopt would do, and writes nothing.
func (m *Manager) PlanAdoption(ctx context.Context, adoptions ...Adoption) (*Plan, error) {
	return m.adopt(ctx, adoptions, true)
}

func (m *Manager) adopt(ctx context.Context, adoptions []Adoption, dry bool) (*Plan, error) {
	if len(adoptions) > maxSpecs {
		return nil, fmt.Errorf("%d adoptions are over the limit of %d in one call", len(adoptions), maxSpecs)
	}
	job := pass.Job{Dry: dry, Adoptions: make(map[string]*pass.Adoption, len(adoptions))}
	for i, a := range adoptions {
		if isNil(a.Spec) {
			return nil, &SpecError{Err: fmt.Errorf("adoption %d has no spec", i)}
		}
		if err := m.addAdoption(&job, a); err != nil {
			return nil, &SpecError{Name: a.Spec.SecretName(), Err: publicError(err)}
		}
	}
	return planOf(m.run(ctx, job))
}

func (m *Manager) addAdoption(job *pass.Job, a Adoption) error {
	spec, err := a.Spec.compile()
	if err != nil {
		return err
	}
	if job.Adoptions[spec.Name] != nil {
		return errors.New("field Name: it is adopted twice")
	}
	offer := kinds.Offer{Data: record.Data(a.Data), Next: record.Data(a.Next)}
	for _, data := range a.Previous {
		offer.Previous = append(offer.Previous, record.Data(data))
	}
	job.Specs = append(job.Specs, spec)
	job.Adoptions[spec.Name], err = m.config.ReadOffer(spec, offer, record.Version(a.Version), m.now())
	return err
}
