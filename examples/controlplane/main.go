// Command controlplane creates, renews, rotates and adopts the secrets of one control plane. It keeps
// its store in DIR/state, and writes DIR/kubernetes in kubeadm's layout.
//
//	go run ./examples/controlplane -endpoint api.example.com:6443
//	go run ./examples/controlplane -rotate ca -id spring -to trust
//	go run ./examples/controlplane -check
//
// With -machines cp1=10.0.0.1,cp2=10.0.0.2 it writes DIR/machines/NAME for each machine, and
// DIR/kubernetes has the roots and the administrators' kubeconfigs.
//
// -endpoint, -service-cidr, -key and -machines hold for later runs too: they are kept in DIR/settings.json.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
)

func main() {
	err := run(context.Background(), os.Args[1:], os.Stdout, os.Stderr)
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "controlplane:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out, usage io.Writer) error {
	o, err := parseFlags(args, usage)
	if err != nil {
		return err
	}
	cluster, adoptions, err := readCluster(o)
	if err != nil {
		return err
	}
	current, err := loadSettings(o, cluster)
	if err != nil {
		return err
	}
	specs, err := controlplane.Specs(current.config())
	if err != nil {
		return err
	}
	store, err := dirstore.New(filepath.Join(o.dir, "state"))
	if err != nil {
		return err
	}
	if o.checks {
		return checkCluster(ctx, o, current, store, specs, out)
	}

	// An adoption is tried on a copy first, so that one that cannot end well leaves nothing behind.
	trial, adopted := store, &secretsmanager.Plan{}
	if cluster != nil {
		if trial, adopted, err = adoptIntoCopy(ctx, current, store, adoptions); err != nil {
			return err
		}
	}
	plan, err := preview(ctx, o, current, trial, specs)
	if err != nil {
		return err
	}
	if o.plan {
		showAdopted(plan, adopted)
		_, err = fmt.Fprint(out, plan)
		return errors.Join(err, adviseOnManifests(o, out))
	}

	// The settings are saved before the pass, so that a crash loses no name, and again with the set's ID.
	changes := slices.ContainsFunc(plan.Steps, func(step secretsmanager.Step) bool { return step.Action != secretsmanager.ActionKeep })
	save := func() error {
		if !changes && !o.given["machines"] {
			return nil
		}
		return current.save(o.settingsFile())
	}
	if err := save(); err != nil {
		return err
	}
	result, err := apply(ctx, o, current, store, adoptions, specs)
	if result == nil || stops(&result.Plan, err) {
		return err
	}
	current.SetID = result.SetID
	showAdopted(&result.Plan, adopted)
	return errors.Join(err, save(), write(o, current.config(), result, out))
}

// stops reports whether the error of a pass is a reason to write nothing. A certificate that is due
// and cannot be renewed is none, since the others would then expire with it.
func stops(plan *secretsmanager.Plan, err error) bool {
	failed := func(step secretsmanager.Step) bool { return exceptDue(step.Err) != nil }
	return exceptDue(err) != nil || slices.ContainsFunc(plan.Steps, failed)
}

// write prints a result, writes its files, and says what the components need.
func write(o options, config controlplane.Config, result *secretsmanager.Result, out io.Writer) error {
	if _, err := fmt.Fprint(out, result); err != nil {
		return err
	}
	if err := adviseOnManifests(o, out); err != nil {
		return err
	}
	if len(config.Machines) > 0 {
		return writeMachines(o, config, result, out)
	}
	err := exceptDue(controlplane.WriteKubeadm(o.kubernetesDir(), result))
	if isFirst(&result.Plan) {
		return err // nothing runs yet
	}
	// Some files may be written in spite of an error, and the next pass would show no change for them.
	return errors.Join(err, advise(out, "", controlplane.RolloutOf(result)))
}

// exceptDue drops an error about certificates that are due. The pass reports those once, at the end.
func exceptDue(err error) error {
	if errors.Is(err, secretsmanager.ErrDue) {
		return nil
	}
	return err
}

// preview returns what apply would do, or why it would fail, and writes nothing.
func preview(ctx context.Context, o options, s settings, store secretsmanager.Store, specs []secretsmanager.Spec) (*secretsmanager.Plan, error) {
	manager, err := s.manager(store)
	if err != nil {
		return nil, err
	}
	var plan *secretsmanager.Plan
	if len(o.rotation.Names) > 0 {
		plan, err = manager.PlanRotation(ctx, o.rotation, specs...)
	} else {
		plan, err = manager.Plan(ctx, specs...)
	}
	if errors.Is(err, secretsmanager.ErrWrongSet) {
		return nil, fmt.Errorf("restore the store, or -adopt the files, or delete %s to start anew: %w", o.dir, err)
	}
	if plan == nil || stops(plan, err) {
		return nil, err
	}
	// Without the set's ID, a lost store looks like a first run. Only the files can tell the two apart.
	for _, dir := range append(machineDirs(o), o.kubernetesDir()) {
		if err := controlplane.CheckKubeadm(ctx, dir, store); err != nil {
			return nil, err
		}
	}
	if len(o.rotation.Names) > 0 && isFirst(plan) {
		return nil, fmt.Errorf("%s has no control plane to rotate: check -dir", o.dir)
	}
	return plan, checkManifests(o)
}

func isFirst(plan *secretsmanager.Plan) bool {
	return plan.Step(controlplane.CA).Reason == secretsmanager.ReasonMissing
}

func apply(ctx context.Context, o options, s settings, store secretsmanager.Store, adoptions []secretsmanager.Adoption, specs []secretsmanager.Spec) (*secretsmanager.Result, error) {
	manager, err := s.manager(store)
	if err != nil {
		return nil, err
	}
	if len(adoptions) > 0 {
		if _, err := manager.Adopt(ctx, adoptions...); err != nil {
			return nil, err
		}
	}
	var result *secretsmanager.Result
	if len(o.rotation.Names) > 0 {
		result, err = manager.Rotate(ctx, o.rotation, specs...)
	} else {
		result, err = manager.Generate(ctx, specs...)
	}
	if err == nil && o.given["machines"] {
		_, err = manager.Cleanup(ctx, specs) // deletes the credentials of machines that were left out
	}
	return result, err
}

// advise says what the components need. where is empty, or names their machine.
func advise(out io.Writer, where string, rollout controlplane.Rollout) error {
	var text string
	if len(rollout.Restart) > 0 {
		text += "\nRestart" + where + ": " + strings.Join(rollout.Restart, ", ") + "\n"
	}
	if len(rollout.Reload) > 0 {
		text += "\nReload by themselves" + where + ": " + strings.Join(rollout.Reload, ", ") + "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}
