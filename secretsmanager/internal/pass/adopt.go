package pass

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/planekeys/planekeys/secretsmanager/internal/kinds"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Adoption is outside material that its kind has read.
type Adoption struct {
	kinds.Adoption
	source record.Data
	// version is that of the record which the material was published from, if it was.
	version record.Version
}

// ReadOffer checks the material for a spec. It strips the spec of its inputs and its hash, so that the
// next pass checks the adopted record against the whole spec.
func (c *Config) ReadOffer(spec *kinds.Spec, offer kinds.Offer, version record.Version, now time.Time) (*Adoption, error) {
	spec.Needs, spec.SpecHash = nil, [len(spec.SpecHash)]byte{}
	read, err := spec.ReadOffer(offer, &kinds.Situation{Spec: spec, Now: now, Signers: c.Signers})
	return &Adoption{Adoption: read, source: offer.Data, version: version}, err
}

func (p *pass) decideAdoption(t *task) decision {
	r := t.Record
	inPlace := errors.Is(p.set.Unusable(t.Entry), outcome.ErrNotOwned) && r.Ownerless()
	if err := p.adoptionObstacle(t, inPlace); err != nil {
		return failed(err)
	}
	switch {
	case r == nil:
		return p.storeOffer(t, outcome.Because(outcome.Create, outcome.Requested, "is adopted"), nil)
	case r.HasState() && r.Kind != t.spec.Kind && !p.survey.IsStranger(t.Entry):
		return failed(outcome.Refusal(t.Name, "it is stored as a %s", r.Kind))
	case inPlace:
		return p.adoptInPlace(t)
	case t.Unreadable != nil:
		d := p.storeOffer(t, outcome.Because(outcome.Create, outcome.Requested, "is adopted"), r)
		d.setsAside = t.spec.Root || p.survey.IsRoot(t.Entry)
		return d
	}
	if p.setAccepts(t) {
		if d, replace := t.adoption.Meet(t.situation); !replace {
			return conclude(p.writerFor(t), decision{Decision: d}, t.situation, r, p.survey.Stamp())
		}
	}
	d := p.storeOffer(t, outcome.Because(outcome.Repair, outcome.Requested, "is restored"), r)
	// Only a kind that has generations can keep the remains in the record itself.
	d.setsAside = d.Err == nil && p.survey.IsRoot(t.Entry) && (!t.spec.Root || len(d.Content.Generations) == 0)
	return d
}

// setAccepts reports whether the set has nothing against a stored record but, at most, the sum of its data.
func (p *pass) setAccepts(t *task) bool {
	if !t.spec.Root {
		return true
	}
	err := p.survey.JudgeRoot(t.Entry)
	return err == nil || errors.Is(err, record.ErrAltered)
}

func (p *pass) adoptionObstacle(t *task, inPlace bool) error {
	if inPlace {
		return p.set.Unusable(p.set.Roots)
	}
	return errors.Join(p.set.Unusable(t.Entry), p.survey.Unconfirmed(t.Entry), p.set.Unusable(p.set.Roots))
}

// storeOffer decides to store the adopted material, in the lineage that the set remembers.
func (p *pass) storeOffer(t *task, why outcome.Verdict, replaced *record.Record) decision {
	d := decided(why)
	d.base = p.latestVersion(t)
	if published := t.adoption.version; published.Lineage != "" {
		if t.Record != nil && t.Record.Version.After(published) {
			d.base = t.Record.Version // It counts even if a foreign record of roots disowns it.
		}
		if p.survey.IsRevoked(t.Name, published.Lineage, t.spec.Root) {
			return failed(outcome.Refusal(t.Name, "the copy is of a secret that the set has given up; clear Version to adopt it all the same"))
		}
		if err := checkPublished(published, d.base); err != nil {
			return failed(outcome.Refusal(t.Name, "%w; find a later copy, or clear Version to adopt it all the same", err))
		}
		d.base = published
	}
	// A stranger's lineage does not go on here.
	d.anew = p.survey.IsStranger(t.Entry)
	var err error
	if d.Content, err = t.adoption.Content(t.situation, replaced); err != nil {
		return failed(err)
	}
	if d.base.Lineage != "" {
		d.Content.History.Restored = d.base.Counter + 1
	}
	return conclude(p.writerFor(t), d, t.situation, t.Record, p.survey.Stamp())
}

// checkPublished returns an error if a published copy is not of the latest version that the set knows.
func checkPublished(published, latest record.Version) error {
	switch {
	case latest.Lineage == "":
		return nil
	case published.Lineage != latest.Lineage:
		return errors.New("the copy is of another lineage than the set remembers")
	case latest.After(published):
		return fmt.Errorf("the copy is of version %d, and the set was at %d, so it may hold a key that was revoked", published.Counter, latest.Counter)
	}
	return nil
}

func (p *pass) adoptInPlace(t *task) decision {
	d := p.storeOffer(t, outcome.Because(outcome.Update, outcome.Requested, "is adopted"), nil)
	if d.Err != nil {
		return d
	}
	if err := checkTakeOver(t.Record, t.adoption.source, d.Content.Data); err != nil {
		return failed(fmt.Errorf("secret %q %w: %w", t.Name, outcome.ErrNotOwned, err))
	}
	return d
}

// checkTakeOver returns an error unless someone else's Secret is the source of the adoption, and
// writing the new data into it destroys nothing.
func checkTakeOver(r *record.Record, source, data record.Data) error {
	if r.Secret.Immutable != nil && *r.Secret.Immutable {
		return errors.New("it is immutable, so adopt its data under another name or into another store")
	}
	for _, key := range source.Keys() {
		if !hasValue(r.Secret.Data, source[key]) {
			return fmt.Errorf("it does not hold the adopted %q", key)
		}
	}
	for _, key := range data.Keys() {
		if old := r.Get(key); !bytes.Equal(old, data[key]) && !hasValue(source, old) {
			return fmt.Errorf("its %q would be overwritten", key)
		}
	}
	return nil
}

// hasValue reports whether data has a value under any key. It has every empty one.
func hasValue(data record.Data, value []byte) bool {
	for _, candidate := range data {
		if bytes.Equal(candidate, value) {
			return true
		}
	}
	return len(value) == 0
}
