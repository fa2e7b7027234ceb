package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// settings are kept between runs, or a run that leaves out a flag would take names out of the
// certificates. In your own program, they are simply the Config and the set's ID.
type settings struct {
	controlplane.Config
	// SetID makes an empty or foreign store an error, and never a new cluster.
	SetID string `json:",omitempty"`
}

func (s settings) config() controlplane.Config { return s.Config }

func (s settings) manager(store secretsmanager.Store) (*secretsmanager.Manager, error) {
	return secretsmanager.New(store, secretsmanager.WithSetID(s.SetID))
}

// loadSettings prefers flags to an adopted cluster, which may be nil, and that to the last run.
func loadSettings(o options, adopted *controlplane.Config) (settings, error) {
	var s settings
	data, err := os.ReadFile(o.settingsFile())
	if len(data) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		if s.Config, err = controlplane.ConfigFromKubeadm(os.DirFS(o.kubernetesDir())); err != nil {
			return s, fmt.Errorf("%s: %w", o.kubernetesDir(), err)
		}
	} else if err := cmp.Or(err, yaml.UnmarshalStrict(data, &s)); err != nil {
		return s, fmt.Errorf("%s is unreadable; delete it to take the names from the certificates: %w", o.settingsFile(), err)
	}
	if adopted != nil {
		s.adopt(*adopted)
	}
	if s.Endpoint == "" || o.given["endpoint"] {
		s.Endpoint = o.endpoint
	}
	if o.given["service-cidr"] {
		s.ServiceCIDRs = o.serviceCIDRs
	}
	if o.given["key"] {
		s.Key = pki.KeyAlgorithm(o.key)
	}
	if o.given["machines"] {
		if err := s.setMachines(o.machines); err != nil {
			return s, err
		}
	}
	if len(s.Machines) == 0 && len(machineDirs(o)) > 0 {
		return s, fmt.Errorf("%s has machines, and %s names none: give -machines again", o.machinesDir(), o.settingsFile())
	}
	return s, nil
}

// adopt takes the Config of a cluster, and keeps what its directories cannot show.
func (s *settings) adopt(cluster controlplane.Config) {
	cluster.Key, cluster.Endpoint = s.Key, cmp.Or(cluster.Endpoint, s.Endpoint)
	if cluster.ServiceCIDRs == nil {
		cluster.ServiceCIDRs = s.ServiceCIDRs
	}
	if showsNoMachine := cluster.Hosts == nil; showsNoMachine {
		cluster.Machines, cluster.NodeName, cluster.Hosts, cluster.EtcdHosts = s.Machines, s.NodeName, s.Hosts, s.EtcdHosts
		cluster.ClusterDomain, cluster.ExternalEtcd = s.ClusterDomain, s.ExternalEtcd
		if s.Roles != nil {
			cluster.Roles = s.Roles
		}
	}
	s.Config = cluster
}

// setMachines keeps what adoption has learned of the machines that stay, and forgets the others.
func (s *settings) setMachines(typed []controlplane.Machine) error {
	machines, err := controlplane.MachinesOf(controlplane.Config{Endpoint: s.Endpoint, Machines: typed})
	if err != nil {
		return err
	}
	for i, m := range machines {
		machines[i] = controlplane.Machine{Name: m.Name, Address: m.Address} // without the defaults, which follow the endpoint
	}
	before := s.Machines
	s.Machines = machines
	for _, old := range before {
		i := slices.IndexFunc(machines, func(m controlplane.Machine) bool { return m.Name == old.Name && m.Address == old.Address })
		if i >= 0 {
			s.Machines[i] = old
			continue
		}
		maps.DeleteFunc(s.Roles, func(secret string, _ controlplane.Role) bool {
			_, machine, _ := strings.Cut(secret, ".")
			return machine == old.Name
		})
	}
	// The components of a first machine may have dialled it by its address, which the others must not.
	for _, component := range []string{controlplane.ControllerManager, controlplane.Scheduler, "kubelet"} {
		if role, ok := s.Roles[component]; ok {
			role.Server = ""
			s.Roles[component] = role
		}
	}
	return nil
}

// save replaces the file in one step, since another run may be reading it.
func (s settings) save(path string) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if old, _ := os.ReadFile(path); bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".settings")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
