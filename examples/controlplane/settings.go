package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// settings are kept between runs, or a run that leaves out a flag would take names out of the
// certificates. In your own program, they are simply the Config.
type settings struct {
	Endpoint         string
	ServiceCIDRs     []string
	Key              pki.KeyAlgorithm
	NodeName         string
	Hosts, EtcdHosts []string
	Machines         []controlplane.Machine `json:",omitempty"`
}

func (s settings) config() controlplane.Config {
	return controlplane.Config{
		Endpoint: s.Endpoint, ServiceCIDRs: s.ServiceCIDRs, Key: s.Key,
		NodeName: s.NodeName, Hosts: s.Hosts, EtcdHosts: s.EtcdHosts, Machines: s.Machines,
	}
}

// loadSettings prefers flags to an adopted directory, and that to the last run.
func loadSettings(o options) (settings, error) {
	s := settings{Endpoint: defaultEndpoint}
	data, err := os.ReadFile(o.settingsFile())
	if len(data) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		s.inherit(o.kubernetesDir())
	} else if err := cmp.Or(err, yaml.UnmarshalStrict(data, &s)); err != nil {
		return s, fmt.Errorf("%s is unreadable; delete it to take the names from the certificates: %w", o.settingsFile(), err)
	}
	if o.adopt != "" {
		s.inherit(o.adopt)
	}
	if o.given["endpoint"] {
		s.Endpoint = o.endpoint
	}
	if o.given["service-cidr"] {
		s.ServiceCIDRs = o.serviceCIDRs
	}
	if o.given["key"] {
		s.Key = pki.KeyAlgorithm(o.key)
	}
	if o.given["machines"] {
		s.Machines = o.machines
	}
	if len(s.Machines) == 0 && len(machineDirs(o)) > 0 {
		return s, fmt.Errorf("%s has machines, and %s names none: give -machines again", o.machinesDir(), o.settingsFile())
	}
	return s, nil
}

// inherit takes what a cluster goes by from a directory in kubeadm's layout. It finds nothing in a
// file that is missing or damaged, which nobody can rely on.
func (s *settings) inherit(dir string) {
	_, hosts := namesIn(filepath.Join(dir, "pki/apiserver.crt"))
	node, etcd := namesIn(filepath.Join(dir, "pki/etcd/server.crt")) // kubeadm names it after the node
	_, peers := namesIn(filepath.Join(dir, "pki/etcd/peer.crt"))
	if name, ok := strings.CutPrefix(inspect(filepath.Join(dir, "kubelet.conf")).User.Name, "system:node:"); ok {
		node = name
	}
	s.Endpoint = cmp.Or(inspect(filepath.Join(dir, "admin.conf")).Server, s.Endpoint)
	s.NodeName = cmp.Or(node, s.NodeName)
	s.Hosts, s.EtcdHosts = union(s.Hosts, hosts), union(s.EtcdHosts, etcd, peers)
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

func inspect(path string) *kubeconfig.Info {
	data, _ := os.ReadFile(path)
	if info, err := kubeconfig.Inspect(data); err == nil {
		return info
	}
	return &kubeconfig.Info{}
}

func namesIn(path string) (commonName string, hosts []string) {
	data, _ := os.ReadFile(path)
	certs, err := pki.ParseCertificates(data)
	if err != nil {
		return "", nil
	}
	hosts = certs[0].DNSNames
	for _, ip := range certs[0].IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return certs[0].Subject.CommonName, hosts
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
