package machine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// contents has files by their paths.
type contents map[string][]byte

// fitForPods returns the files on which the static pods of dir can run, and an error if that is not
// all of them. The clock starts rotations too, so holding everything back would let the leaves expire.
func fitForPods(pods *staticpod.Dir, files []File) ([]File, error) {
	next := contents{}
	for _, f := range files {
		next[f.Path] = f.Data
	}
	faults := manifestFaults(pods, next, nil)
	if len(faults) == 0 {
		return files, nil
	}
	held := heldBack(pods, next)
	fit := slices.DeleteFunc(slices.Clone(files), func(f File) bool { return slices.Contains(held, f.Path) })
	return fit, fmt.Errorf("all else is written, but a change of %s is %w", strings.Join(held, ", "), refusalOf(faults))
}

// heldBack returns the paths that must stay as they are: those with a fault, the other files of their
// secrets, and then whatever would not work with these.
func heldBack(pods *staticpod.Dir, next contents) (held []string) {
	links, state := trustLinks(next), maps.Clone(next)
	for {
		var blamed []string
		for _, f := range manifestFaults(pods, state, nil) {
			blamed = append(blamed, f.path)
		}
		for _, link := range links {
			if state[link.verifier] != nil && state[link.holder] != nil && !link.holdsIn(state) {
				blamed = append(blamed, link.verifier, link.holder)
			}
		}
		more := slices.DeleteFunc(withSiblings(blamed), func(path string) bool { return next[path] == nil || slices.Contains(held, path) })
		if len(more) == 0 {
			return held
		}
		for _, path := range more {
			state[path] = pods.Peek(path)
		}
		held = append(held, more...)
	}
}

// withSiblings returns the paths of all files of the secrets that some paths belong to.
func withSiblings(paths []string) (all []string) {
	secrets := map[string]bool{}
	for _, f := range layout() {
		secrets[f.secret] = secrets[f.secret] || slices.Contains(paths, f.path)
	}
	for _, f := range layout() {
		if secrets[f.secret] {
			all = append(all, f.path)
		}
	}
	return all
}

// trustLink says that the CAs in one file must accept the certificate in another.
type trustLink struct{ verifier, holder string }

// trustLinks returns the links that hold among the files of one result.
func trustLinks(files contents) (links []trustLink) {
	var candidates []trustLink
	for _, f := range layout() {
		switch {
		case f.key == secretsmanager.DataKubeconfig:
			candidates = append(candidates, trustLink{f.path, BasePath(declare.APIServer) + ".crt"})
		case f.isBundle():
			for _, holder := range layout() {
				if !holder.isBundle() {
					candidates = append(candidates, trustLink{f.path, holder.path})
				}
			}
		}
	}
	return slices.DeleteFunc(candidates, func(link trustLink) bool { return !link.holdsIn(files) })
}

func (f layoutFile) isBundle() bool {
	return f.key == secretsmanager.DataBundle || f.path == ClientCAsFile
}

func (l trustLink) holdsIn(files contents) bool {
	trusted, presented := files[l.verifier], files[l.holder]
	if info, err := kubeconfig.Inspect(trusted); err == nil {
		trusted = info.CA
	}
	if info, err := kubeconfig.Inspect(presented); err == nil {
		presented = info.User.CertPEM
	}
	chain, _ := pki.ParseCertificates(presented) // any other file has no link
	return IssuedUnder(trusted, chain)
}
