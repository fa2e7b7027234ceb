package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/internal/testenv"
	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/dirstore"
)

// With a version, an address and a runtime's socket, kubeadm looks none of them up.
const kubeadmSettings = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: node-1, criSocket: %q}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
certificatesDir: %q
`

func kubeadmPhases(b *bench, runs int) outcome {
	kubeadm := testenv.Program(b, "kubeadm")
	var dir, settings string
	prepare := func() {
		dir = b.TempDir()
		settings = filepath.Join(dir, "kubeadm.yaml")
		require.NoError(b, os.WriteFile(settings, fmt.Appendf(nil, kubeadmSettings, "unix://"+dir+"/none", filepath.Join(dir, "pki")), 0o600))
	}
	phase := func(args ...string) error {
		if out, err := exec.CommandContext(b.Context(), kubeadm, append(args, "--config", settings)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}
	sides := b.measure(runs,
		side{label: "kubeadm", prepare: prepare, work: func() error {
			if err := phase("init", "phase", "certs", "all"); err != nil {
				return err
			}
			return phase("init", "phase", "kubeconfig", "all", "--kubeconfig-dir", dir)
		}},
		side{label: "planekeys", prepare: prepare, work: func() error { return b.writeKubeadm(dir, "") }, extra: 2},
		side{label: "planekeys with RSA-2048", prepare: prepare, work: func() error { return b.writeKubeadm(dir, pki.RSA2048) }},
	)
	return outcome{
		sides: sides, time: wall, cause: "other algorithms, " + cores(),
		note: fmt.Sprintf("kubeadm starts twice and makes RSA-2048 keys. planekeys runs in this process with its defaults, and syncs a "+
			"directory store and the same files to disk. With RSA-2048 throughout it takes %s (%s).",
			seconds(sides[2].mean(wall)), times(sides[0].mean(wall)/sides[2].mean(wall))),
	}
}

func (b *bench) writeKubeadm(dir string, key pki.KeyAlgorithm) error {
	specs, err := controlplane.Specs(controlplane.Config{Endpoint: "192.0.2.10:6443", NodeName: "node-1", Key: key, SSHKey: pki.Ed25519})
	if err != nil {
		return err
	}
	store, err := dirstore.New(filepath.Join(dir, "store"))
	if err != nil {
		return err
	}
	manager, err := secretsmanager.New(store)
	if err != nil {
		return err
	}
	result, err := manager.Generate(b.Context(), specs...)
	if err != nil {
		return err
	}
	return controlplane.WriteKubeadm(dir, result)
}
