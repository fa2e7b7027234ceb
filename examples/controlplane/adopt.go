package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// readCluster returns the Config and the keys of the cluster to adopt, or nothing without -adopt.
func readCluster(o options) (*controlplane.Config, []secretsmanager.Adoption, error) {
	if len(o.adopt) == 0 {
		return nil, nil, nil
	}
	encryption := secretsmanager.Unencrypted()
	if !o.unencrypted {
		file, err := os.ReadFile(o.encryptionConfig)
		if err != nil {
			return nil, nil, err
		}
		encryption = controlplane.Encrypted(file)
	}
	var dirs []fs.FS
	for _, dir := range o.adopt {
		if _, err := os.Stat(filepath.Join(dir, "pki/ca.crt")); err != nil {
			return nil, nil, fmt.Errorf("-adopt takes the directory above pki, such as /etc/kubernetes: %w", err)
		}
		dirs = append(dirs, os.DirFS(dir))
	}
	config, err := controlplane.ConfigFromKubeadm(dirs...)
	var adoptions []secretsmanager.Adoption
	if err == nil {
		complete := config
		complete.Endpoint = cmp.Or(config.Endpoint, o.endpoint) // only a kubeconfig shows it
		adoptions, err = controlplane.FromKubeadmMachines(complete, dirs, encryption)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", strings.Join(o.adopt, ", "), err)
	}
	return &config, adoptions, nil
}

// checkManifests refuses to start a rotation that the static pods in one of the directories could not follow.
func checkManifests(o options) error {
	if o.rotation.To != secretsmanager.PhaseTrust {
		return nil
	}
	dirs := machineDirs(o)
	if dirs == nil {
		dirs = []string{o.kubernetesDir()}
	}
	for _, dir := range dirs {
		if err := controlplane.CheckManifests(dir, o.rotation.Names...); err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
	}
	return nil
}

// adviseOnManifests says what the adopted cluster's static pods lack for a rotation, which the clock may start.
func adviseOnManifests(o options, out io.Writer) error {
	for _, dir := range o.adopt {
		if unfit := controlplane.CheckManifests(dir); unfit != nil {
			if _, err := fmt.Fprintf(out, "\nA rotation of %s would be %v\n", dir, unfit); err != nil {
				return err
			}
		}
	}
	return nil
}

// adoptIntoCopy returns a store in memory that is what the real one will be after the adoption.
func adoptIntoCopy(ctx context.Context, s settings, store secretsmanager.Store, adoptions []secretsmanager.Adoption) (secretsmanager.Store, *secretsmanager.Plan, error) {
	scratch, err := copyToMemory(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	manager, err := s.manager(scratch)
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
