package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// writeMachines writes every directory that it can, and says what each machine needs.
func writeMachines(o options, config controlplane.Config, result *secretsmanager.Result, out io.Writer) error {
	machines, err := controlplane.MachinesOf(config)
	if err != nil {
		return err
	}
	errs := []error{exceptDue(controlplane.WriteAdmin(o.kubernetesDir(), result))}
	unused := machineDirs(o)
	for _, machine := range machines {
		dir := filepath.Join(o.machinesDir(), machine.Name)
		errs = append(errs, writeMachine(dir, config, machine.Name, result, out))
		unused = slices.DeleteFunc(unused, func(other string) bool { return other == dir })
	}
	for _, dir := range unused {
		_, err := fmt.Fprintf(out, "\n%s is no longer renewed, and its keys still work: delete it, and rotate every root unless the machine was wiped.\n", dir)
		errs = append(errs, err)
	}
	if _, err := os.Stat(filepath.Join(o.kubernetesDir(), "pki/apiserver.crt")); err == nil {
		_, err := fmt.Fprintf(out, "\nThe components' credentials in %s are no longer renewed: run them on their machine's directory, and delete pki/apiserver.crt here.\n", o.kubernetesDir())
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func writeMachine(dir string, config controlplane.Config, name string, result *secretsmanager.Result, out io.Writer) error {
	files, err := controlplane.FilesOf(config, result, name)
	if err != nil {
		return err
	}
	rollout, err := files.Write(dir)
	// An installer would restart the components here, also if only some files could be written.
	// This program is done once it has told you to.
	if !isFirst(&result.Plan) {
		err = errors.Join(err, advise(out, " on "+name, rollout))
	}
	if err != nil {
		return err
	}
	return files.MarkRolledOut(dir)
}

// machineDirs returns the directories that earlier runs have written for machines.
func machineDirs(o options) (dirs []string) {
	entries, _ := os.ReadDir(o.machinesDir()) // there may be none
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			dirs = append(dirs, filepath.Join(o.machinesDir(), entry.Name()))
		}
	}
	return dirs
}
