package e2e_test

import (
	"context"
	"errors"

	"k8s.io/client-go/kubernetes"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/join"
)

// These three functions are all that an installer needs of the library. The rest of wholeCluster
// stands for machines: their processes, a load balancer, and etcdctl.

// generateSecrets makes or renews the secrets of all machines, and deletes those of removed ones.
func generateSecrets(ctx context.Context, manager *secretsmanager.Manager, config controlplane.Config) (*secretsmanager.Result, error) {
	specs, err := controlplane.Specs(config)
	if err != nil {
		return nil, err
	}
	if _, err := manager.Cleanup(ctx, specs); err != nil {
		return nil, err
	}
	return manager.Generate(ctx, specs...)
}

// deployMachine writes a machine's files, and restarts what must restart.
func deployMachine(config controlplane.Config, result *secretsmanager.Result, m controlplane.Machine, restart func(controlplane.Rollout, controlplane.CommandLines)) error {
	files, err := controlplane.FilesOf(config, result, m.Name)
	if err != nil {
		return err
	}
	rollout, err := files.Write(m.Dir)
	if err != nil {
		return err
	}
	restart(rollout, files.Flags)
	return files.MarkRolledOut(m.Dir)
}

// deployNodes has the kubelets with a token join, and brings the others to the present phase.
func deployNodes(ctx context.Context, admin kubernetes.Interface, config controlplane.Config, result *secretsmanager.Result, kubelets ...join.Kubelet) error {
	cluster, err := join.ClusterOf(config, result)
	if err != nil {
		return err
	}
	err = join.Apply(ctx, admin, cluster)
	for _, kubelet := range kubelets {
		if kubelet.Token.ID() != "" {
			err = errors.Join(err, join.Apply(ctx, admin, cluster, kubelet.Token))
		}
		err = errors.Join(err, join.UpdateKubelet(ctx, cluster, kubelet))
	}
	return err
}
