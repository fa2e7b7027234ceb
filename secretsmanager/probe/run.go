package probe

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/planekeys/planekeys/internal/parallel"
	"github.com/planekeys/planekeys/secretsmanager"
)

// Run asks every part of the cluster once, and compares it with the result of the whole set.
//
// What a part answers, or fails to, is a finding and never an error. Run fails only for a bad
// Cluster, before it dials, and when ctx ends.
func Run(ctx context.Context, result *secretsmanager.Result, cluster Cluster) (*Report, error) {
	p, err := newProber(result, cluster)
	if err != nil {
		return nil, err
	}
	findings := p.askAll(ctx)
	if ctx.Err() != nil {
		return nil, fmt.Errorf("probe: %w", context.Cause(ctx))
	}
	report := &Report{Findings: append(findings, p.unseenUsers(findings)...), related: map[string][]string{}, rotating: map[string]bool{}}
	slices.SortFunc(report.Findings, compareFindings)
	for i := range report.Findings {
		f := &report.Findings[i]
		f.Secrets = slices.Clone(f.Secrets) // servers of one role share theirs
		f.Vouched = p.vouched(*f)
	}
	for name, status := range p.secrets {
		report.related[name], report.rotating[name] = p.related(name), rotating(status)
	}
	return report, nil
}

// prober is the state of one run.
type prober struct {
	Cluster
	*expected
	nodeRanges []netip.Prefix
	login      login
	apiServers *role
	others     []*role // one for each of Servers
	// knownSubjects are those of every CA in a bundle or among ForeignCAs.
	knownSubjects map[string]bool
	// seen has the names of the stored certificates whose server has answered.
	seen sync.Map
}

func newProber(result *secretsmanager.Result, cluster Cluster) (*prober, error) {
	p := &prober{knownSubjects: map[string]bool{}}
	if err := p.prepare(result, cluster); err != nil {
		return nil, fmt.Errorf("probe: %w", err)
	}
	return p, nil
}

func (p *prober) prepare(result *secretsmanager.Result, cluster Cluster) (err error) {
	if result == nil {
		return errors.New("the result is nil")
	}
	if p.Cluster, p.nodeRanges, err = cluster.normalize(); err != nil {
		return err
	}
	if p.expected, err = readResult(result); err != nil {
		return err
	}
	known := slices.Clone(p.ForeignCAs)
	for _, ca := range p.cas {
		known = append(known, ca.bundle...)
	}
	for _, cert := range known {
		p.knownSubjects[string(cert.RawSubject)] = true
	}
	for i, server := range p.Servers {
		r, err := p.otherRole(server)
		if err != nil {
			return fmt.Errorf("field Servers[%d]: %w", i, err)
		}
		p.others = append(p.others, r)
	}
	if len(p.APIServers) > 0 {
		p.apiServers = p.apiServerRole()
		p.login, err = p.readLogin(p.Login)
	}
	return err
}

func (p *prober) vouched(f Finding) bool {
	return f.Unseen && p.Vouch != nil && p.Vouch(p.result, f)
}

// askAll asks the control plane, and then the kubelets that it knows of.
func (p *prober) askAll(ctx context.Context) []Finding {
	var (
		mu       sync.Mutex
		findings []Finding
		workers  parallel.Group
	)
	workers.SetLimit(p.Concurrency)
	start := func(ask func() []Finding) {
		if ctx.Err() != nil {
			return
		}
		workers.Go(func() error {
			found := ask()
			mu.Lock()
			defer mu.Unlock()
			findings = append(findings, found...)
			return nil
		})
	}
	startServers := func(r *role, addresses ...string) {
		for _, address := range addresses {
			start(func() []Finding {
				found, _ := p.askServer(ctx, r, address)
				return found
			})
		}
	}

	for _, address := range p.APIServers {
		start(func() []Finding { return p.askAPIServer(ctx, address) })
	}
	startServers(p.etcdRole(), p.Etcd...)
	startServers(p.etcdPeerRole(), p.EtcdPeers...)
	_ = workers.Wait() // no worker fails

	kubelets := slices.Clone(p.Kubelets)
	if len(p.APIServers) > 0 {
		p.withClient(p.bestAPIServer(findings), func(_ *rest.Config, client kubernetes.Interface) {
			objects, ofNodes := p.readObjects(ctx, client)
			findings, kubelets = append(findings, objects...), append(kubelets, ofNodes...)
		})
	}
	slices.Sort(kubelets)
	startServers(p.kubeletRole(), slices.Compact(kubelets)...)
	for i, server := range p.Servers {
		startServers(p.others[i], server.Address)
	}
	_ = workers.Wait()
	return findings
}

// bestAPIServer returns the first API server that has answered every request, or else the first.
func (p *prober) bestAPIServer(findings []Finding) string {
	for _, address := range p.APIServers {
		failed := func(f Finding) bool { return f.Name == address && f.State == Unproven && !f.Unseen }
		if !slices.ContainsFunc(findings, failed) {
			return address
		}
	}
	return p.APIServers[0]
}
