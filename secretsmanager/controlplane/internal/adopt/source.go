package adopt

import (
	"context"
	"errors"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// Source is a cluster as another tool keeps it.
type Source struct {
	// outline is the part of the Config that no comparison could find, such as the endpoint.
	outline declare.Config
	read    func(a *adopter, encryption secretsmanager.Material)
	// unclear says what the outline needs and the source does not show.
	unclear error
	// configFunc is the name of the public function that gives the source's Config.
	configFunc string
}

func (s Source) compare(config declare.Config, encryption secretsmanager.Material) (*adopter, error) {
	a, err := newAdopter(config)
	if err != nil {
		return nil, err
	}
	s.read(a, encryption)
	a.checkDuties()
	for _, c := range a.credentials {
		a.checkCredential(c)
	}
	return a, nil
}

// Config returns the Config that describes the source. It leaves faults of the source itself to Adoptions.
func (s Source) Config() (declare.Config, error) {
	if s.unclear != nil {
		return declare.Config{}, fmt.Errorf("no Config describes the cluster: %w", s.unclear)
	}
	// A fix can bring secrets that need fixes of their own: a CA, then its leaves, then their names.
	const rounds = 4
	config := s.outline
	if config.Endpoint == "" {
		config.Endpoint = "unknown.invalid"
	}
	for range rounds {
		a, err := s.compare(config, nil)
		if err != nil {
			return declare.Config{}, fmt.Errorf("no Config describes the cluster: %w", err)
		}
		for _, apply := range a.fixes {
			apply(&config)
		}
	}
	config.Endpoint = s.outline.Endpoint
	shareSubjects(&config)
	return config, nil
}

// Adoptions returns the adoptions in the order of the specs, once a manager has accepted each of
// them and nothing is lost.
func (s Source) Adoptions(config declare.Config, encryption secretsmanager.Material) ([]secretsmanager.Adoption, error) {
	a, err := s.compare(config, encryption)
	if err != nil {
		return nil, err
	}
	a.carryTrust()
	a.carryAddresses()
	trial, err := secretsmanager.New(secretsmanager.NewMemoryStore())
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	var adoptions []secretsmanager.Adoption
	stored := map[string]secretsmanager.Material{}
	for _, spec := range a.specs {
		f := a.taken[spec.SecretName()]
		if f == nil {
			continue
		}
		adoptions = append(adoptions, f.Adoption)
		if stored[spec.SecretName()], err = adoptOnTrial(ctx, trial, f.Adoption); err != nil {
			a.refuse("%s: %w", f.origin, err)
		}
	}
	a.checkTrust(stored)
	if a.configLacks {
		a.refuse("%s gives a Config that describes the cluster as it is", s.configFunc)
	}
	if err := errors.Join(a.errs...); err != nil {
		return nil, fmt.Errorf("adoption %w: %w", secretsmanager.ErrRefused, err)
	}
	return adoptions, nil
}

// adoptOnTrial returns what consumers would read after an adoption.
func adoptOnTrial(ctx context.Context, trial *secretsmanager.Manager, adoption secretsmanager.Adoption) (secretsmanager.Material, error) {
	if _, err := trial.Adopt(ctx, adoption); err != nil {
		return nil, err
	}
	secret, err := trial.Get(ctx, adoption.Spec.SecretName())
	if err != nil {
		return nil, err
	}
	return secret.Data, nil
}

// checkDuties refuses a Config that has split off a duty which the cluster has not. That takes a
// rotation and other flags, and an adoption changes nothing for the cluster's components.
func (a *adopter) checkDuties() {
	for _, ca := range []string{declare.ClientCA, declare.KubeletCA, declare.EtcdPeerCA} {
		if _, seen := a.taken[ca]; a.Has(ca) && !seen {
			a.refuse("the cluster has no %q: adopt it with Config.ExtraCAs and Config.Identities that do not bring that CA, and add it afterwards, which starts a rotation", ca)
		}
	}
}
