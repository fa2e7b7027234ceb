// Package staticpod reads the manifests of a directory in kubeadm's layout: each component's flags,
// and which files of the directory they name.
package staticpod

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/internal/text"
)

// The components, whose manifests are named after them.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// maxFiles bounds the files that one pod's flags name. kubeadm's API server has 13.
const maxFiles = 100

// Manifest returns the path of a component's manifest.
func Manifest(component string) string { return "manifests/" + component + ".yaml" }

// Flag is one flag of a component.
type Flag struct {
	Component, Name, Value string
}

// String names the flag and its manifest, for errors.
func (f Flag) String() string {
	return fmt.Sprintf("--%s=%.300s in %s", f.Name, f.Value, Manifest(f.Component))
}

type pod struct {
	flags []Flag
	// mounts has the path on the host for each path in the container.
	mounts map[string]string
}

// Dir is a directory with the manifests that it has, which may be none.
type Dir struct {
	fs.FS
	pods map[string]pod
	// roots are the paths on the host that stand for the directory.
	roots []string
}

// Read reads the manifests. One that is damaged is an error, and the Dir then has the others.
func Read(dir fs.FS) (*Dir, error) {
	d := &Dir{FS: dir, pods: map[string]pod{}}
	var errs []error
	for _, component := range components() {
		data, err := ReadFile(dir, Manifest(component))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = d.add(component, data)
		}
		errs = append(errs, err)
	}
	d.findRoots()
	return d, errors.Join(errs...)
}

func components() []string { return []string{Etcd, APIServer, ControllerManager, Scheduler} }

// ReadFile reads a file that a Secret could hold.
func ReadFile(dir fs.FS, name string) ([]byte, error) {
	// A flag may name a pipe or a socket, and opening one could block.
	if info, err := fs.Stat(dir, name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: it is not a regular file", name)
	}
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, corev1.MaxSecretSize+1))
	if err == nil && len(data) > corev1.MaxSecretSize {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB", name)
	}
	return data, err
}

func (d *Dir) add(component string, data []byte) error {
	var manifest corev1.Pod
	data, err := text.Decode(data)
	if err != nil || yaml.Unmarshal(data, &manifest) != nil {
		// The parser's error is left out, since it can quote a credential from the environment.
		return fmt.Errorf("%s is not the YAML or JSON of a Pod: repair it, or move it away", Manifest(component))
	}
	containers := manifest.Spec.Containers
	if len(containers) == 0 {
		return nil
	}
	// Any other container is a sidecar.
	container := containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == component }))]
	p := pod{flags: parseFlags(component, slices.Concat(container.Command, container.Args)), mounts: hostMounts(container, manifest.Spec.Volumes)}
	if files := len(p.files()); files > maxFiles {
		return fmt.Errorf("%s names %d files, over the limit of %d", Manifest(component), files, maxFiles)
	}
	d.pods[component] = p
	return nil
}

// parseFlags reads "--name=value" and "--name value", also within a command for a shell.
func parseFlags(component string, args []string) []Flag {
	var words []string
	for _, arg := range args {
		if strings.HasPrefix(arg, "--") {
			words = append(words, arg)
		} else {
			words = append(words, strings.Fields(arg)...)
		}
	}
	var flags []Flag
	for i, word := range words {
		word, isFlag := strings.CutPrefix(word, "--")
		if !isFlag {
			continue
		}
		name, value, hasValue := strings.Cut(word, "=")
		if !hasValue && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			value = words[i+1]
		}
		// Kubernetes takes an underscore in a flag's name for a hyphen.
		flags = append(flags, Flag{component, strings.ReplaceAll(name, "_", "-"), strings.Trim(value, `"'`)})
	}
	return flags
}

func hostMounts(container corev1.Container, volumes []corev1.Volume) map[string]string {
	hostPaths := map[string]string{}
	for _, volume := range volumes {
		if volume.HostPath != nil {
			hostPaths[volume.Name] = volume.HostPath.Path
		}
	}
	mounts := map[string]string{}
	for _, mount := range container.VolumeMounts {
		if hostPath, ok := hostPaths[mount.Name]; ok {
			mounts[path.Clean(mount.MountPath)] = path.Join(hostPath, mount.SubPath)
		}
	}
	return mounts
}

// Has reports whether a component has a manifest.
func (d *Dir) Has(component string) bool {
	_, ok := d.pods[component]
	return ok
}

// Flag returns the last flag of a name, which is the one that counts. Its Value is empty if there is none.
func (d *Dir) Flag(component, name string) Flag {
	for _, flag := range slices.Backward(d.pods[component].flags) {
		if flag.Name == name {
			return flag
		}
	}
	return Flag{Component: component, Name: name}
}

// IsOn reports whether a switch is given, either with no value or as true.
func (d *Dir) IsOn(component, name string) bool {
	flag := d.Flag(component, name)
	on, _ := strconv.ParseBool(cmp.Or(flag.Value, "true")) // the component exits on anything else
	return on && slices.Contains(d.pods[component].flags, flag)
}

// List returns the entries of a flag that takes a list, and may be repeated.
func (d *Dir) List(component, name string) []string {
	var entries []string
	for _, flag := range d.pods[component].flags {
		if flag.Name == name && flag.Value != "" {
			entries = append(entries, strings.Split(flag.Value, ",")...)
		}
	}
	return entries
}
