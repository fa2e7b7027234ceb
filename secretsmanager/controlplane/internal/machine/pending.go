package machine

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/staticpod"
)

// rolloutFile has the Checksums of what was last rolled out from a directory.
const rolloutFile = ".planekeys-rollout.json"

// Checksums is controlplane.Checksums.
type Checksums map[string]Checksum

// Checksum is controlplane.Checksum. Both name the same unnamed struct, so that the maps convert.
type Checksum = struct {
	Restart string `json:"restart,omitempty"`
	Reload  string `json:"reload,omitempty"`
}

// input is one thing that a component runs on: a flag, and the file that it names, if any.
type input struct {
	reader
	flag, path string
}

// reader is a component, and whether it notices by itself when a file changes.
type reader struct {
	component string
	reloads   bool
}

// inputsOf returns what the components of a machine run on, wherever its directory is.
func inputsOf(p *declare.Plane) []input {
	anywhere := *p
	anywhere.Machine.Dir = declare.DefaultDir
	lines := commandLines(&anywhere)
	inputs := []input{{reader{sshd, true}, "", SSHAuthorityFile}}
	// The kubelet dials the API server with the one, and verifies its own clients with the other.
	for _, path := range []string{ConfPath(declare.Kubelet), BasePath(p.Signer(declare.KubeletCA)) + ".crt"} {
		inputs = append(inputs, input{reader{declare.Kubelet, false}, "", path})
	}
	for component, flags := range map[string][]string{
		etcd: lines.Etcd, declare.APIServer: lines.APIServer, declare.ControllerManager: lines.ControllerManager, declare.Scheduler: lines.Scheduler,
	} {
		for _, flag := range flags {
			name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
			if strings.HasPrefix(name, "initial-") {
				continue // etcd reads these only while it has no data
			}
			inputs = append(inputs, input{reader: reader{component, false}, flag: flag})
			if path, isFile := strings.CutPrefix(filepath.ToSlash(value), declare.DefaultDir+"/"); isFile {
				inputs = append(inputs, input{reader{component, reloads(component, name)}, name, path})
			}
		}
	}
	return inputs
}

// reloads reports whether a component is known to read the file of a flag again while it runs.
func reloads(component, flag string) bool {
	clientTrust := flag == "client-ca-file" || flag == "requestheader-client-ca-file"
	switch component {
	case etcd:
		return slices.Contains([]string{"cert-file", "key-file", "peer-cert-file", "peer-key-file"}, flag)
	case declare.APIServer:
		return clientTrust || slices.Contains([]string{"tls-cert-file", "tls-private-key-file", "etcd-certfile", "etcd-keyfile", "encryption-provider-config"}, flag)
	case declare.ControllerManager:
		return clientTrust || strings.HasPrefix(flag, "cluster-signing-")
	}
	return false
}

func readersOf(inputs []input) map[string][]reader {
	readers := map[string][]reader{}
	for _, in := range inputs {
		if in.path != "" {
			readers[in.path] = append(readers[in.path], in.reader)
		}
	}
	return readers
}

func checksumsOf(inputs []input, files []File) Checksums {
	content := map[string][]byte{}
	for _, f := range files {
		content[f.Path] = f.Data
	}
	hashes := map[reader]hash.Hash{}
	for _, in := range inputs {
		if hashes[in.reader] == nil {
			hashes[in.reader] = sha256.New()
		}
		_, _ = fmt.Fprintf(hashes[in.reader], "%q %q %x\n", in.flag, in.path, sha256.Sum256(content[in.path])) // a hash cannot fail
	}
	sums := Checksums{}
	for r, h := range hashes {
		sums.set(r, hex.EncodeToString(h.Sum(nil)))
	}
	return sums
}

func (c Checksums) set(r reader, value string) {
	sum := c[r.component]
	if r.reloads {
		sum.Reload = value
	} else {
		sum.Restart = value
	}
	c[r.component] = sum
}

// Since returns what the components need to go from what they last ran on to c.
func (c Checksums) Since(last Checksums) Rollout {
	var r Rollout
	for component, sum := range c {
		if sum.Restart != last[component].Restart {
			r.restart(component)
		} else if sum.Reload != last[component].Reload {
			r.reload(component)
		}
	}
	return r.sorted()
}

// notePending records in dir which components will be behind once some files change, and returns
// them. It forgets what they ran on: any of them may restart on the new files unseen, so going back
// to the old ones before the rollout is marked must ask for a restart too.
func (s *Set) notePending(dir string, pods *staticpod.Dir, changed []File) (Rollout, error) {
	last, err := readRolledOut(dir)
	if err != nil {
		return Rollout{}, err
	}
	for component, sum := range s.Checksums {
		if sum.Restart != last[component].Restart {
			last.set(reader{component, false}, "")
		}
		if sum.Reload != last[component].Reload {
			last.set(reader{component, true}, "")
		}
	}
	for _, f := range changed {
		for _, r := range s.readers[f.Path] {
			last.set(r, "")
		}
		// Our own flags have the automatic reload, and a manifest may not.
		if f.Path == EncryptionFile && pods.Has(staticpod.APIServer) && !reloadsEncryption(pods) {
			last.set(reader{declare.APIServer, false}, "")
		}
	}
	return s.Checksums.Since(last), writeRolledOut(dir, last)
}

// MarkRolledOut records in dir that some components, or else all, run on the set.
func (s *Set) MarkRolledOut(dir string, components ...string) error {
	all := slices.Sorted(maps.Keys(s.Checksums))
	if len(components) == 0 {
		components = all
	}
	unlock, err := lock(dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := s.owner.check(dir); err != nil {
		return err
	}
	last, err := readRolledOut(dir)
	if err != nil {
		return err
	}
	for _, component := range components {
		if !slices.Contains(all, component) {
			return fmt.Errorf("%.100q is not one of the machine's components %q", component, all)
		}
		last[component] = s.Checksums[component]
	}
	return writeRolledOut(dir, last)
}

// readRolledOut knows nothing if the file is missing or damaged, so everything will restart.
func readRolledOut(dir string) (Checksums, error) {
	data, err := readIfExists(filepath.Join(dir, rolloutFile))
	var last Checksums
	if json.Unmarshal(data, &last) != nil || last == nil {
		last = Checksums{}
	}
	return last, err
}

func writeRolledOut(dir string, last Checksums) error {
	data, err := json.Marshal(last)
	if err != nil {
		return err
	}
	return writeIfChanged(filepath.Join(dir, rolloutFile), data, private)
}
