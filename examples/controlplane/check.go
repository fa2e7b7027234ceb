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

	findings, note := report.Findings, ""
	if isUsualEtcd := len(s.Machines) == 0 && !o.given["etcd"]; isUsualEtcd {
		// That address is on loopback, so etcd answers there only on the machine itself.
		findings = slices.DeleteFunc(findings, func(f probe.Finding) bool { return isEtcd(f) && hasNotAnswered(f) })
	}
	if !slices.ContainsFunc(findings, isEtcd) {
		note = "etcd was not checked: give its address with -etcd.\n"
	}
	failed := notCurrent(findings)
	if failed == nil {
		note += "Every server that was asked is current.\n"
	}
	if _, err := io.WriteString(out, describe(findings)+note); err != nil || failed == nil {
		return err
	}
	return fmt.Errorf("not current: %v", failed)
}

func isEtcd(f probe.Finding) bool { return f.Part == probe.Etcd || f.Part == probe.EtcdPeer }

func hasNotAnswered(f probe.Finding) bool { return f.State == probe.Unproven && !f.Unseen }

// describe has a line for each finding that is not current, and one for all that is never seen.
func describe(findings []probe.Finding) (text string) {
	unseen := 0
	for _, f := range findings {
		if f.Check == probe.Uses {
			unseen++
		} else if f.State != probe.Current {
			text += f.String() + "\n"
		}
	}
	return text + fmt.Sprintf("%d other users of the keys, such as the scheduler, cannot be seen from outside.\n", unseen)
}

// notCurrent returns the addresses of the servers that are behind or do not answer. A ConfigMap follows
// the servers, so it decides nothing.
func notCurrent(findings []probe.Finding) (names []string) {
	nodesUnlisted := false
	for _, f := range findings {
		switch {
		case f.State == probe.Current || f.Unseen || f.Part == probe.ConfigMap:
		case f.Part == probe.Node:
			nodesUnlisted = true
		default:
			names = append(names, f.Name)
		}
	}
	if names == nil && nodesUnlisted { // and no server explains that
		return []string{"the Nodes cannot be listed"}
	}
	slices.Sort(names)
	return slices.Compact(names)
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

// clusterOf returns where the servers run on the flags of [controlplane.Flags]. Without -machines, the
// one API server is known only by the endpoint.
func clusterOf(o options, config controlplane.Config) (probe.Cluster, error) {
	cluster := probe.Cluster{Login: "super-admin", NodeRanges: o.nodeRanges, Etcd: o.etcd}
	machines, err := controlplane.MachinesOf(config)
	if err != nil {
		return cluster, err
	}
	for _, machine := range machines {
		cluster.APIServers = append(cluster.APIServers, net.JoinHostPort(machine.Address, strconv.Itoa(machine.Port)))
		if !o.given["etcd"] && !config.ExternalEtcd {
			cluster.Etcd = append(cluster.Etcd, machine.Etcd)
			cluster.EtcdPeers = append(cluster.EtcdPeers, machine.EtcdPeer)
		}
	}
	if len(config.Machines) == 0 {
		cluster.APIServers[0], err = kubeconfig.ServerURL(config.Endpoint)
	}
	return cluster, err
}
