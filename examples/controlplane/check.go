package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
	"github.com/planekeys/planekeys/secretsmanager/probe"
)

// checkCluster compares the running control plane with the store, and writes nothing.
func checkCluster(ctx context.Context, o options, s settings, store secretsmanager.Store, specs []secretsmanager.Spec, out io.Writer) error {
	result, err := storedResult(ctx, o, s, store, specs)
	if err != nil {
		return err
	}
	cluster, err := clusterOf(o, s.Config)
	if err != nil {
		return err
	}
	report, err := probe.Run(ctx, result, cluster)
	if err != nil {
		return err
	}

	var text string
	var failed []string
	unseen := 0
	for _, f := range report.Findings {
		if f.Check == probe.Uses {
			unseen++
		} else if f.State != probe.Current {
			text += f.String() + "\n"
		}
		// A ConfigMap follows the servers, so it is shown and decides nothing.
		if f.State != probe.Current && !f.Unseen && f.Part != probe.ConfigMap && f.Part != probe.Node {
			failed = append(failed, f.Name)
		}
	}
	if len(cluster.Etcd) == 0 {
		text += "etcd was not asked: give -etcd.\n"
	}
	text += fmt.Sprintf("%d other users of the keys, such as the scheduler, cannot be seen from outside.\n", unseen)
	if failed == nil {
		text += "Every server that was asked is current.\n"
	}
	if _, err := io.WriteString(out, text); err != nil || failed == nil {
		return err
	}
	slices.Sort(failed)
	return fmt.Errorf("not current: %v", slices.Compact(failed))
}

// storedResult runs a pass on a copy of the store, which yields the stored set if nothing is due.
func storedResult(ctx context.Context, o options, s settings, store secretsmanager.Store, specs []secretsmanager.Spec) (*secretsmanager.Result, error) {
	scratch, err := copyToMemory(ctx, store)
	if err != nil {
		return nil, err
	}
	manager, err := s.manager(scratch)
	if err != nil {
		return nil, err
	}
	result, err := manager.Generate(ctx, specs...)
	switch {
	case result == nil || stops(&result.Plan, err):
		return nil, err
	case isFirst(&result.Plan):
		return nil, fmt.Errorf("%s has no control plane to check: check -dir", o.dir)
	case len(result.Changed()) > 0:
		return nil, errors.New("secrets are due or off their settings: run without -check, roll that out, and check again")
	}
	return result, nil
}

// clusterOf returns where the servers run. Without machines only the endpoint is known.
func clusterOf(o options, config controlplane.Config) (probe.Cluster, error) {
	cluster := probe.Cluster{Login: "super-admin", NodeRanges: o.nodeRanges}
	if len(config.Machines) == 0 {
		endpoint, err := kubeconfig.ServerURL(config.Endpoint)
		cluster.APIServers, cluster.Etcd = []string{endpoint}, o.etcd
		return cluster, err
	}
	machines, err := controlplane.MachinesOf(config)
	for _, machine := range machines {
		cluster.APIServers = append(cluster.APIServers, net.JoinHostPort(machine.Address, strconv.Itoa(machine.Port)))
		cluster.Etcd = append(cluster.Etcd, machine.Etcd)
		cluster.EtcdPeers = append(cluster.EtcdPeers, machine.EtcdPeer)
	}
	if o.given["etcd"] {
		cluster.Etcd, cluster.EtcdPeers = o.etcd, nil
	}
	return cluster, err
}
