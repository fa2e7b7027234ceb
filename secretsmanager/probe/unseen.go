package probe

import (
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/secretsmanager"
	"github.com/planekeys/planekeys/secretsmanager/controlplane"
)

// unseenUsers lists the users of the set that no server's answer covers.
func (p *prober) unseenUsers(answers []Finding) []Finding {
	findings := slices.Concat(
		p.behindBalancer(p.apiServerRole(), p.APIServers, answers),
		p.behindBalancer(p.etcdRole(), p.Etcd, answers),
		p.behindBalancer(p.etcdPeerRole(), p.EtcdPeers, answers),
	)
	for name, status := range p.secrets {
		holder := Finding{Part: Holder, Name: name}.about(Uses, p.withInputs(name)...)
		outside := Finding{Part: Outside, Name: name}.about(Uses, name)
		askedAPIServers := len(p.APIServers) > 0
		switch status.Kind {
		case secretsmanager.KindBundle:
			// Whoever mounts it is an outsider of its CAs.
		case secretsmanager.KindCA:
			findings = append(findings, outside.about(Uses, p.withInputs(name)...).unseen(
				"copies of its bundle, and certificates that are not in the store, cannot be seen",
				"hand out the present bundle, and at switch have the certificates issued again"))
		case secretsmanager.KindSigningKey:
			findings = append(findings, outside.unseen(
				"the tokens that it has signed, and other verifiers than API servers, cannot be seen",
				"hand out the public keys, and at switch let the old tokens expire or replace them"))
		case secretsmanager.KindSSHKey:
			findings = append(findings, outside.unseen("authorized_keys on the machines cannot be seen", "put the present file on each"))
		case secretsmanager.KindEncryptionKey:
			if !askedAPIServers || name != controlplane.EncryptionKey {
				findings = append(findings, holder.unseen("no API server was asked about it", cureRestart))
			}
		case secretsmanager.KindStaticTokens:
			if !askedAPIServers || name != controlplane.StaticTokens {
				findings = append(findings, holder.unseen("no API server was asked about it", cureRestart))
			}
			findings = append(findings, outside.unseen(
				"copies of its tokens, and whether a token that is no longer stored still works, cannot be seen",
				"hand out the present tokens, and at done restart the API servers"))
		default:
			if _, seen := p.seen.Load(name); !seen {
				findings = append(findings, holder.unseen("what it has loaded cannot be seen", cureRestart))
			}
		}
	}
	return findings
}

// behindBalancer lists the machines that have not answered, if an address that is no one machine's may
// have been meant to stand for them. These are servers that could be asked, so the check is not Uses.
func (p *prober) behindBalancer(r *role, addresses []string, answers []Finding) (findings []Finding) {
	shared := slices.IndexFunc(addresses, func(address string) bool { return r.leavesFor(address) != 1 })
	// A server that is down may be the missing machine, and holds the gate already.
	oneIsDown := slices.ContainsFunc(answers, func(f Finding) bool { return f.Part == r.part && f.Check == Presents && f.State == Unproven })
	if shared < 0 || len(r.leaves) < 2 || oneIsDown {
		return nil
	}
	for _, l := range r.leaves {
		if _, seen := p.seen.Load(l.name); !seen {
			findings = append(findings, Finding{Part: Holder, Name: l.name}.about(Presents, p.secretsOf(r)...).unseen(
				fmt.Sprintf("it was not asked, and %s may be a load balancer", addresses[shared]), "list each server by its own address"))
		}
	}
	return findings
}
