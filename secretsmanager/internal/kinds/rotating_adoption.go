package kinds

import (
	"errors"
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// maxAdopted bounds the generations of one adoption.
const maxAdopted = 200

// certified is implemented by the kinds whose keys come with a certificate.
type certified[P any] interface {
	Expired(g *generation[P], in *Situation) bool
	SameCertificate(a, b *generation[P]) bool
	// Adopt notes in a generation from outside what its successors should inherit.
	Adopt(g *generation[P])
	// LastHold returns the expiry at which a rotation moves on whatever the gate says.
	LastHold(k *keyring[P]) int64
	// SignsAtSwitch reports whether SignSuccessor is to be called before the switch.
	SignsAtSwitch(k *keyring[P], in *Situation) bool
	SignSuccessor(k *keyring[P], in *Situation) error
	// CheckStep returns an error if the key that would sign after a step cannot be used now.
	CheckStep(k *keyring[P], to record.Phase, in *Situation) error
	// Complete gives a stored generation what an offered one with the same key has beyond it.
	// It returns a description of that, or "" if there is nothing.
	Complete(stored, offered *generation[P]) string
}

// offeredKeyring is the adoption of a secret that rotates in phases.
type offeredKeyring[P any] struct {
	rotating[P]
	keyring keyring[P]
}

func (r rotating[P]) ReadOffer(offer Offer, in *Situation) (Adoption, error) {
	o := &offeredKeyring[P]{rotating: r}
	var accepted []record.Data
	take := func(field string, data record.Data, role record.Role) error {
		first, others, err := r.Split(data, in)
		accepted = append(accepted, others...)
		if err == nil {
			err = o.add(first, role, in)
		}
		if err != nil {
			return fmt.Errorf("field %s: %w", field, err)
		}
		return nil
	}
	errs := []error{take("Data", offer.Data, record.Current)}
	if offer.Next != nil {
		errs = append(errs, take("Next", offer.Next, record.Next))
	}
	for _, data := range offer.Previous {
		errs = append(errs, take("Previous", data, record.Previous))
	}
	for _, data := range accepted {
		errs = append(errs, o.add(data, record.Trusted, in))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return o, o.findRotation(in)
}

// findRotation sets the phase that the roles of the generations show.
func (o *offeredKeyring[P]) findRotation(in *Situation) error {
	k := &o.keyring
	k.Current().Since = in.Now.Unix()
	coming, going := k.First(record.Next) != nil, k.First(record.Previous) != nil
	switch {
	case coming && going:
		return errors.New("field Next: there are also previous keys, and a rotation has only one direction")
	case coming:
		k.Rotation = record.Rotation{Phase: record.Trust, Since: in.Now.Unix()}
	case going:
		k.Rotation = record.Rotation{Phase: record.Switch, Since: in.Now.Unix()}
	}
	return nil
}

// add adds outside material, unless the keyring has its key already.
func (o *offeredKeyring[P]) add(data record.Data, role record.Role, in *Situation) error {
	k := &o.keyring
	if len(k.All) == maxAdopted {
		return fmt.Errorf("there are more keys than the limit of %d", maxAdopted)
	}
	g := &generation[P]{Generation: record.Generation{Role: role}, Data: data}
	if err := o.Open(g, in); err != nil {
		return err
	}
	kind, isCertified := o.keyKind.(certified[P])
	if isCertified && role.OnlyVerifies() && kind.Expired(g, in) {
		k.History.AddKeys(g.Hashes)
		return nil
	}
	if isCertified && !role.OnlyVerifies() {
		kind.Adopt(g)
	}
	covers := func(other *generation[P]) bool {
		if isCertified && role == record.Trusted {
			return kind.SameCertificate(g, other) // A cross-signed twin has the same key.
		}
		// An encryption configuration can have the same first key as another, and further ones.
		return g.SameKey(other) && record.History{Keys: other.Hashes}.HasKeys(o.ownHashes(g))
	}
	if !slices.ContainsFunc(k.All, covers) {
		k.Add(g, role)
	}
	return nil
}

// ownHashes leaves out the keys of a certificate's issuers.
func (o *offeredKeyring[P]) ownHashes(g *generation[P]) []string {
	if _, ok := o.keyKind.(certified[P]); ok {
		return g.Hashes[:1]
	}
	return g.Hashes
}

func (o *offeredKeyring[P]) Content(in *Situation, replaced *record.Record) (*record.Content, error) {
	k := o.keyring
	k.All = slices.Clone(k.All)
	if replaced != nil {
		k.KeepRemains(replaced, in.Spec.Root)
	}
	return o.pack(&k, in)
}

func (o *offeredKeyring[P]) Meet(in *Situation) (Decision, bool) {
	if !in.Spec.Root {
		return unchanged(), !in.Own.HasState()
	}
	stored, err := o.read(in)
	if err != nil {
		return Decision{}, true
	}
	stored.Remember()
	for _, g := range o.keyring.All {
		if !stored.History.HasKeys(o.ownHashes(g)) {
			return anotherKey(in.Spec.Name), false
		}
	}

	kind, ok := o.keyKind.(certified[P])
	signer, offered := stored.Current(), o.keyring.Current()
	if !ok || !signer.SameKey(offered) {
		return unchanged(), false
	}
	gain := kind.Complete(signer, offered)
	if gain == "" {
		return unchanged(), false
	}
	if err := o.Open(signer, in); err != nil {
		return fail(err), false
	}
	d := stays(o.pack(stored, in))
	if d.Err == nil {
		d.Verdict = outcome.Because(outcome.Update, outcome.Requested, "%s", gain)
	}
	return d, false
}
