package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

func readAdoptions(o options) ([]secretsmanager.Adoption, error) {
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
	adoptions, err := controlplane.FromKubeadm(o.config, os.DirFS(o.adopt), encryption)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.adopt, err)
	}
	return adoptions, nil
}

// adoptIntoCopy returns a store in memory that is what the real one will be after the adoption.
func adoptIntoCopy(ctx context.Context, store secretsmanager.Store, adoptions []secretsmanager.Adoption) (secretsmanager.Store, *secretsmanager.Plan, error) {
	// A damaged record is left out, since the adoption may be its cure.
	secrets, err := store.List(ctx, secretsmanager.DefaultIdentity)
	if damaged := new(secretsmanager.DamagedError); err != nil && !errors.As(err, &damaged) {
		return nil, nil, err
	}
	scratch := secretsmanager.NewMemoryStore()
	for _, secret := range secrets {
		if _, err := scratch.Create(ctx, secret); err != nil {
			return nil, nil, err
		}
	}
	manager, err := secretsmanager.New(scratch)
	if err != nil {
		return nil, nil, err
	}
	plan, err := manager.Adopt(ctx, adoptions...)
	return scratch, plan, err
}

// showAdopted puts the steps of an adoption in the place of the later ones that say "keep".
func showAdopted(plan, adopted *secretsmanager.Plan) {
	for i, step := range plan.Steps {
		if a := adopted.Step(step.Name); a.Name != "" && a.Action != secretsmanager.ActionKeep {
			plan.Steps[i].Action, plan.Steps[i].Reason, plan.Steps[i].Detail = a.Action, a.Reason, a.Detail
		}
	}
}

// names is what an adopted cluster goes by, and no flag can say. It is kept for later runs, or
// their certificates would lack these names. In your own program, they are part of the Config.
type names struct {
	NodeName         string
	Hosts, EtcdHosts []string
}

func namesFile(o options) string { return filepath.Join(o.dir, "adopted.json") }

func readNames(o options) (n names, err error) {
	data, err := os.ReadFile(namesFile(o))
	switch {
	case err == nil:
		if err := json.Unmarshal(data, &n); err != nil {
			return n, fmt.Errorf("%s: %w", namesFile(o), err)
		}
	case !errors.Is(err, fs.ErrNotExist):
		return n, err
	case o.adopt != "":
		_, n.Hosts = namesIn(filepath.Join(o.adopt, "pki/apiserver.crt"))
		n.NodeName, n.EtcdHosts = namesIn(filepath.Join(o.adopt, "pki/etcd/server.crt")) // kubeadm names it after the node
		_, peers := namesIn(filepath.Join(o.adopt, "pki/etcd/peer.crt"))
		n.EtcdHosts = append(n.EtcdHosts, peers...)
		conf, _ := os.ReadFile(filepath.Join(o.adopt, "kubelet.conf"))
		if info, err := kubeconfig.Inspect(conf); err == nil && strings.HasPrefix(info.User.Name, "system:node:") {
			n.NodeName = strings.TrimPrefix(info.User.Name, "system:node:")
		}
	}
	return n, nil
}

// namesIn finds nothing in a certificate that is missing or damaged, which nobody can rely on.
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

// saveNames writes the file once.
func saveNames(o options, n names) error {
	if _, err := os.Stat(namesFile(o)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := json.MarshalIndent(n, "", "  ")
	if err := errors.Join(err, os.MkdirAll(o.dir, 0o700)); err != nil {
		return err
	}
	return os.WriteFile(namesFile(o), data, 0o600)
}
