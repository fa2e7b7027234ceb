package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Adoptions reads back from the publisher's copies what the source has lost, for
// [secretsmanager.Manager.Adopt]. It writes nothing, and leaves out whatever is sound in the source.
// Prefer a backup if there is one: a copy has no retired keys, and no key that does not sign yet.
//
// It returns each root of the specs that is lost, damaged or missing. A CA whose key was never
// published comes back without it, together with the missing leaves that it cannot issue again.
// Tokens, passwords and the like come back only if the source has none of the copied secrets.
//
// If some roots cannot be read back, it returns the others and the joined errors. That includes a root
// for which the source has made other keys ([secretsmanager.ErrRefused]).
func (p *Publisher) Adoptions(ctx context.Context, specs ...secretsmanager.Spec) ([]secretsmanager.Adoption, error) {
	ours, err := p.list(ctx)
	if err != nil {
		return nil, err
	}
	found, err := p.findCopied(ctx, ours, specs)
	if err != nil {
		return nil, fmt.Errorf("publish: %w", err)
	}
	wiped := !slices.ContainsFunc(found, func(c *copied) bool { return c.source != nil })

	var adoptions []secretsmanager.Adoption
	var errs []error
	adopt := func(c *copied) {
		adoptions = append(adoptions, secretsmanager.Adoption{Spec: c.spec, Data: c.data, Version: c.copies[0].Version})
	}
	signs := map[string]bool{} // by the name of a CA
	for _, c := range found {
		if !c.form.root {
			continue
		}
		switch err := c.checkRoot(); {
		case err != nil:
			errs = append(errs, fmt.Errorf("publish: root %q: %w", c.spec.SecretName(), err))
		case c.source == nil:
			adopt(c)
			signs[c.spec.SecretName()] = c.data[secretsmanager.DataCAKey] != nil
		default:
			signs[c.spec.SecretName()] = c.source.Data[secretsmanager.DataCAKey] != nil
		}
	}
	for _, c := range found {
		canSign, known := signs[c.form.issuer]
		needed := wiped || known && !canSign
		if !c.form.root && c.source == nil && needed && c.readBack() == nil {
			adopt(c)
		}
	}
	return adoptions, errors.Join(errs...)
}

// copied is a secret of which there are copies.
type copied struct {
	spec   secretsmanager.Spec
	form   form
	copies []*stored      // the latest first
	source *corev1.Secret // nil unless it is sound
	data   secretsmanager.Material
	// ahead is a copy that was made from a later version than any copy has, or nil.
	ahead *stored
}

// findCopied reads the copies of each spec live, and then its secret.
func (p *Publisher) findCopied(ctx context.Context, ours []*stored, specs []secretsmanager.Spec) (found []*copied, _ error) {
	objects := map[string][]string{}
	dependants := map[string][]*stored{}
	for _, s := range ours {
		objects[s.From] = append(objects[s.From], s.secret.Name)
		for name := range s.Inputs {
			dependants[name] = append(dependants[name], s)
		}
	}
	var names []string
	for _, spec := range specs {
		c := &copied{spec: spec, form: formOf(spec)}
		if !c.form.adoptable {
			continue
		}
		for _, object := range objects[spec.SecretName()] {
			secret, err := p.target.Get(ctx, object)
			if errors.Is(err, secretsmanager.ErrNotFound) {
				continue
			} else if err != nil {
				return nil, err
			}
			if s := read(secret); s.usableBy(p.identity) == nil && s.From == spec.SecretName() {
				c.copies = append(c.copies, s)
			}
		}
		if len(c.copies) == 0 {
			continue
		}
		slices.SortStableFunc(c.copies, func(a, b *stored) int {
			return cmp.Or(cmp.Compare(b.Version.Counter, a.Version.Counter), cmp.Compare(b.Serial, a.Serial))
		})
		for _, s := range dependants[spec.SecretName()] {
			if s.Inputs[spec.SecretName()].After(c.copies[0].Version) {
				c.ahead = s
			}
		}
		found, names = append(found, c), append(names, spec.SecretName())
	}

	v := &visit{Publisher: p}
	v.readTogether(ctx, names)
	for _, c := range found {
		var err error
		if c.source, err = v.get(ctx, c.spec.SecretName()); err != nil && !isGone(err) {
			return nil, err
		}
	}
	return found, nil
}

// checkRoot returns an error unless the root is in the source already, or can be read back.
func (c *copied) checkRoot() error {
	if c.source == nil {
		return c.readBack()
	}
	for _, s := range c.copies {
		if s.knownTo(c.source) != nil {
			return fmt.Errorf("%w: the store has version %s, with other keys than the copy %q; if the copy is right, "+
				"first give up the store's with Manager.Abandon, or a whole set that was made by mistake with Manager.Destroy",
				secretsmanager.ErrRefused, secretsmanager.Inspect(c.source, time.Time{}).Version, s.secret.Name)
		}
	}
	return nil
}

// readBack sets data from the copies of the latest version.
func (c *copied) readBack() error {
	latest := c.copies[0]
	if c.ahead != nil {
		return fmt.Errorf("%w: the copy %q was made from a later version than %q has, so that may hold a key which was revoked; "+
			"restore it from a backup, or pass the copy's data to Adopt yourself", secretsmanager.ErrRefused, c.ahead.secret.Name, latest.secret.Name)
	}
	c.data = secretsmanager.Material{}
	for _, s := range c.copies {
		if s.Version.Lineage != latest.Version.Lineage {
			return fmt.Errorf("%w: the copies %q and %q are of different lineages; delete the one that is not in use",
				secretsmanager.ErrRefused, latest.secret.Name, s.secret.Name)
		}
		if s.Version == latest.Version {
			maps.Copy(c.data, s.sourceData())
		}
	}
	for _, key := range c.form.needs {
		if len(c.data[key]) == 0 {
			return fmt.Errorf("%w: its latest copy %q has no %q; restore it from a backup", secretsmanager.ErrRefused, latest.secret.Name, key)
		}
	}
	if c.form.ca {
		c.completeCA()
	}
	return nil
}

// completeCA adds the key if only an earlier copy has it.
func (c *copied) completeCA() {
	cert := c.data[secretsmanager.DataCACert]
	for _, s := range c.copies {
		key := s.sourceData()[secretsmanager.DataCAKey]
		if _, err := pki.LoadCA(cert, key); err == nil {
			c.data[secretsmanager.DataCAKey] = key
		}
	}
}

// sourceData returns the copy's data under the keys of its source.
func (s *stored) sourceData() secretsmanager.Material {
	data := secretsmanager.Material{}
	for _, key := range s.Keys {
		if value := s.secret.Data[key]; len(value) > 0 {
			data[cmp.Or(s.Renamed[key], key)] = slices.Clone(value)
		}
	}
	return data
}
