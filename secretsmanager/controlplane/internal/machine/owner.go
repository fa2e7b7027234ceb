package machine

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane/internal/declare"
)

// ownerFile has the name of the machine, in the directory of one of Config.Machines.
const ownerFile = ".planekeys-machine"

// owner is the machine that a set of files is for.
type owner struct {
	// node is empty if the files name no machine.
	node string
	// declared means that it is one of Config.Machines.
	declared bool
}

// check refuses the directory of another machine, whose identity the files would overwrite.
func (o owner) check(dir string) error {
	read := func(path string) ([]byte, error) { return readIfExists(filepath.Join(dir, path)) }
	mark, err := read(ownerFile)
	if err != nil {
		return err
	}
	switch marked := hostname.Trim(string(mark)); {
	case marked != "" && !o.declared:
		return fmt.Errorf("%w: %s is the directory of the machine %.300q, which gets only the keys that it needs: write it with FilesOf, or delete %s there if the set no longer has Machines",
			secretsmanager.ErrRefused, dir, marked, ownerFile)
	case marked != "" && marked != o.node:
		return fmt.Errorf("%w: %s is the directory of the machine %.300q, and the files are for %q: write them elsewhere, or move the directory away",
			secretsmanager.ErrRefused, dir, marked, o.node)
	case marked != "" || o.node == "":
		return nil
	}
	node, err := nodeOf(read)
	if err == nil && node != "" && node != o.node {
		return fmt.Errorf("%w: %s has the credentials of the machine %.300q, and the files are for %q: correct the name or the directory; to rename the machine, delete %s and %s there",
			secretsmanager.ErrRefused, dir, node, o.node, ConfPath(declare.Kubelet), BasePath(declare.EtcdPeer)+".crt")
	}
	return err
}

// nodeOf returns the machine that the credentials among some files name, or "". A damaged file names none.
func nodeOf(read func(path string) ([]byte, error)) (string, error) {
	conf, err := read(ConfPath(declare.Kubelet))
	if err != nil {
		return "", err
	}
	if info, err := kubeconfig.Inspect(conf); err == nil {
		user := info.User.Name
		if info.Certificate != nil {
			user = info.Certificate.X509().Subject.CommonName
		}
		if node, ok := strings.CutPrefix(user, "system:node:"); ok {
			return node, nil
		}
	}
	peer, err := read(BasePath(declare.EtcdPeer) + ".crt")
	if err != nil {
		return "", err
	}
	// kubeadm names etcd's certificates after the node, and makes them valid for that name.
	if certs, err := pki.ParseCertificates(peer); err == nil && slices.Contains(certs[0].DNSNames, certs[0].Subject.CommonName) {
		return certs[0].Subject.CommonName, nil
	}
	return "", nil
}
