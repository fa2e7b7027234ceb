package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func readAdoptions(o options, config controlplane.Config) ([]secretsmanager.Adoption, error) {
	if o.adopt == "" {
		return nil, nil
	}
	encryption := secretsmanager.Unencrypted()
	if !o.unencrypted {
		file, err := os.ReadFile(o.encryptionConfig)
		if err != nil {
			return nil, err
		}
		encryption = controlplane.Encrypted(file)
	}
	if _, err := os.Stat(filepath.Join(o.adopt, "pki/ca.crt")); err != nil {
		return nil, fmt.Errorf("-adopt takes the directory above pki, such as /etc/kubernetes: %w", err)
	}
	adoptions, err := controlplane.FromKubeadm(config, os.DirFS(o.adopt), encryption)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.adopt, err)
	}
	return adoptions, nil
}

// adoptIntoCopy returns a store in memory that is what the real one will be after the adoption.
func adoptIntoCopy(ctx context.Context, store secretsmanager.Store, adoptions []secretsmanager.Adoption) (secretsmanager.Store, *secretsmanager.Plan, error) {
	scratch, err := copyToMemory(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	manager, err := secretsmanager.New(scratch)
	if err != nil {
		return nil, nil, err
	}
	plan, err := manager.Adopt(ctx, adoptions...)
	return scratch, plan, err
}

// copyToMemory returns a store on which a call can be tried.
func copyToMemory(ctx context.Context, store secretsmanager.Store) (secretsmanager.Store, error) {
	// A damaged record is left out, since an adoption may be its cure.
	secrets, err := store.List(ctx, secretsmanager.DefaultIdentity)
	if damaged := new(secretsmanager.DamagedError); err != nil && !errors.As(err, &damaged) {
		return nil, err
	}
	scratch := secretsmanager.NewMemoryStore()
	for _, secret := range secrets {
		if _, err := scratch.Create(ctx, secret); err != nil {
			return nil, err
		}
	}
	return scratch, nil
}

// showAdopted puts the steps of an adoption in the place of the later ones that say "keep".
func showAdopted(plan, adopted *secretsmanager.Plan) {
	for i, step := range plan.Steps {
		if a := adopted.Step(step.Name); a.Name != "" && a.Action != secretsmanager.ActionKeep {
			plan.Steps[i].Action, plan.Steps[i].Reason, plan.Steps[i].Detail = a.Action, a.Reason, a.Detail
		}
	}
}
