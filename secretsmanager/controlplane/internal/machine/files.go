package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// File is one file of a directory.
type File struct {
	Path string
	Data []byte
	Mode fs.FileMode
}

// Set is what one directory gets from a result.
type Set struct {
	// Files are in the order of writing.
	Files []File
	// Overdue names the secrets that could not be renewed, and do not stand in the way of the rest.
	Overdue error
	// Flags and Checksums are set by FilesOf alone.
	Flags     CommandLines
	Checksums Checksums

	// owner says whose directory the files may go into.
	owner owner
	// layout is the part of the whole layout that the set covers.
	layout []layoutFile
	// stored are the secrets that the guard must see.
	stored map[string]*corev1.Secret
	// readers are the components that read each file, by its path.
	readers map[string][]reader
	// unneeded are the files that one of several machines gets only if it already has them.
	unneeded []unneededFile
}

type unneededFile struct {
	layoutFile
	stored *corev1.Secret
}

// FilesOf returns the files of one machine. In a Config without Machines, they are the whole layout.
func FilesOf(config declare.Config, result *secretsmanager.Result, name string) (*Set, error) {
	p, err := find(config, declare.Machine{Name: name})
	if err != nil {
		return nil, err
	}
	if p, err = p.At(result); err != nil {
		return nil, err
	}
	name = p.Machine.Name
	inputs := inputsOf(p)
	readers := readersOf(inputs)
	wanted := layout()
	if name != "" {
		wanted = slices.DeleteFunc(wanted, func(f layoutFile) bool { return !f.forMachine(len(readers[f.path]) > 0) })
	}
	s, err := collect(result, wanted, name)
	if err != nil {
		return nil, err
	}
	for _, f := range layout() {
		if stored := result.Secret(f.secret); stored != nil && !slices.Contains(wanted, f) {
			s.unneeded = append(s.unneeded, unneededFile{f, stored})
		}
	}
	s.owner = owner{node: p.NodeName, declared: name != ""}
	if s.owner.declared {
		s.Files = slices.Insert(s.Files, 0, File{ownerFile, []byte(name + "\n"), public})
	}
	s.Flags, s.Checksums, s.readers = commandLines(p), checksumsOf(inputs, s.Files), readers
	return s, nil
}

// forMachine reports whether one of several machines gets the file, given whether a component reads it.
func (f layoutFile) forMachine(read bool) bool {
	if f.mode == private {
		return read || f.secret == declare.EtcdHealthClient // for etcd's probes, and etcdctl
	}
	return f.key != secretsmanager.DataSSHPublicKey
}

// kubeadmFiles returns the whole layout, for a set without Machines.
func kubeadmFiles(result *secretsmanager.Result) (*Set, error) {
	if result != nil && slices.ContainsFunc(result.Steps, func(step secretsmanager.Step) bool {
		return strings.HasPrefix(step.Name, declare.APIServer+".")
	}) && result.Step(declare.APIServer).Name == "" {
		return nil, errors.New("nothing is written, since the set has Machines: write each one's directory with FilesOf, and an administrator's with WriteAdmin")
	}
	s, err := collect(result, layout(), "")
	if err != nil {
		return nil, err
	}
	// With no Config, the identities show by a client that only OpenShift's have. A role may omit
	// that one, so this counts only where something moves.
	if len(declare.Moving(result)) > 0 {
		if err := declare.CheckKubeletCA(result, result.Step(declare.BootstrapClient).Name != ""); err != nil {
			return nil, err
		}
	}
	s.owner.node, _ = nodeOf(s.data)
	return s, nil
}

// adminFiles returns the files that belong to no one machine.
func adminFiles(result *secretsmanager.Result) (*Set, error) {
	return collect(result, slices.DeleteFunc(layout(), func(f layoutFile) bool { return declare.PerMachine(f.secret) }), "")
}

// collect takes the files of a layout from a result, which alone says whether a secret is sound.
func collect(result *secretsmanager.Result, layout []layoutFile, machine string) (*Set, error) {
	if result == nil {
		return nil, errors.New("there is no result to write")
	}
	s := &Set{layout: layout, stored: map[string]*corev1.Secret{}}
	reported := map[string]bool{}
	for _, f := range layout {
		name := declare.SecretName(f.secret, machine)
		step, secret := result.Step(name), result.Secret(name)
		switch {
		case secret == nil && step.Err != nil && !pastRenewal(f, step):
			return nil, fmt.Errorf("nothing is written, since %s needs %q: %w", f.path, name, step.Err)
		case secret == nil && step.Err == nil && !f.optional:
			return nil, fmt.Errorf("nothing is written, since %s needs %q, which is not in the result", f.path, name)
		case secret == nil:
		case len(secret.Data[f.key]) > 0:
			s.Files = append(s.Files, File{f.path, secret.Data[f.key], f.mode})
		case f.key != secretsmanager.DataCAKey:
			return nil, fmt.Errorf("nothing is written, since %s needs the key %q of %q", f.path, f.key, name)
		}
		if secret != nil && f.versioned() {
			s.stored[name] = secret
		}
		if step.Err != nil && !reported[name] {
			reported[name] = true
			s.Overdue = errors.Join(s.Overdue, step.Err)
		}
	}
	return s, nil
}

// pastRenewal reports whether a leaf has failed only in that it cannot be renewed. Its file stays as
// it is, and holding back the others would only let them expire too.
func pastRenewal(f layoutFile, step secretsmanager.Step) bool {
	return !f.versioned() && errors.Is(step.Err, secretsmanager.ErrDue)
}

// data returns the content of a file of the set, or nil.
func (s *Set) data(path string) ([]byte, error) {
	if i := slices.IndexFunc(s.Files, func(f File) bool { return f.Path == path }); i >= 0 {
		return s.Files[i].Data, nil
	}
	return nil, nil
}
